"""Name servers on loopback: nsd, rbldnsd, one that never answers, and one that answers from a table."""

import contextlib
import ipaddress
import socket
import subprocess
import threading
from pathlib import Path

import dns.exception
import dns.message
import dns.query

from mailfilter.clients.dns import DnsClient, DnsSession
from mailfilter.core.config_file import build_config
from tests.harness.system import create_shared_directory, find_free_port, find_program, wait_until

_NSD_CONFIG = """
server:
  ip-address: 127.0.0.1@{port}
  username: ""
  chroot: ""
  zonesdir: "{directory}"
  database: ""
  pidfile: ""
  zonelistfile: "{directory}/zone.list"
  xfrdfile: ""
  xfrdir: "{directory}"
  logfile: "{directory}/log"
  rrl-ratelimit: 0
remote-control:
  control-enable: no
zone:
  name: "."
  zonefile: "root.zone"
"""
_ROOT_ZONE = "$TTL 300\n. SOA ns.test. root.test. 1 3600 600 86400 300\n. NS ns.test.\n"


def create_client(address, timeout=20):
    return DnsClient(build_config({"state_dir": ".", "dns": {"nameservers": [address], "timeout": timeout}}, Path()))


def create_session(address, timeout=20):
    return DnsSession(create_client(address, timeout))


def format_txt(text):
    """Zone file syntax for one TXT record of any length."""
    data = text.encode() if isinstance(text, str) else text
    chunks = [data[offset : offset + 255] for offset in range(0, len(data) or 1, 255)]
    return " ".join('"' + "".join(f"\\{byte:03d}" for byte in chunk) + '"' for chunk in chunks)


@contextlib.contextmanager
def run_nsd(records, failing_zones=()):
    """Serve `records`, which are (name, type, value), as the root zone, and yield the server's address.

    Names in `failing_zones` get SERVFAIL.
    """
    with create_shared_directory() as directory:
        port = find_free_port()
        lines = [f"{name}. {kind} {format_txt(value) if kind == 'TXT' else value}\n" for name, kind, value in records]
        (directory / "root.zone").write_text(_ROOT_ZONE + "".join(lines))
        unloaded_zones = "".join(f'zone:\n  name: "{zone}"\n  zonefile: "missing"\n' for zone in failing_zones)
        (directory / "nsd.conf").write_text(_NSD_CONFIG.format(port=port, directory=directory) + unloaded_zones)
        with _run_server([find_program("nsd"), "-d", "-c", directory / "nsd.conf"], port):
            yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def run_rbldnsd(zones):
    """Serve `zones`, which map a name to its dataset type and lines, and yield the server's address."""
    with create_shared_directory() as directory:
        port = find_free_port()
        for name, (_, lines) in zones.items():
            (directory / name).write_text("".join(f"{line}\n" for line in lines))
        specifications = [f"{name}:{dataset}:{name}" for name, (dataset, _) in zones.items()]
        command = [find_program("rbldnsd"), "-n", "-w", directory, "-b", f"127.0.0.1/{port}", *specifications]
        with _run_server(command, port):
            yield f"127.0.0.1:{port}"


@contextlib.contextmanager
def run_silent_server():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{listener.getsockname()[1]}"


class ScriptedServer:
    """Answers with `answer_query(request)`, which returns a response or None, and records each question."""

    def __init__(self, answer_query):
        self.questions = []
        self._answer_query = answer_query
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self._thread = threading.Thread(target=self._serve_queries, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()

    def _serve_queries(self):
        while (packet := self._socket.recvfrom(4096))[0]:
            request = dns.message.from_wire(packet[0])
            question = request.question[0]
            self.questions.append((format_name(question.name), question.rdtype.name))
            if response := self._answer_query(request):
                self._socket.sendto(response.to_wire(max_size=65000), packet[1])


def format_name(name):
    return b".".join(name.labels[:-1]).decode("latin-1").lower()


def create_forwarder(default_address, zone_addresses):
    """One resolver address in front of several servers, chosen by the end of the name."""

    def forward_query(request):
        name = format_name(request.question[0].name)
        address = next((value for zone, value in zone_addresses.items() if name.endswith(zone)), default_address)
        host, port = address.split(":")
        assert ipaddress.ip_address(host).is_loopback
        return dns.query.udp(request, host, timeout=10, port=int(port))

    return ScriptedServer(forward_query)


@contextlib.contextmanager
def _run_server(command, port):
    def is_answering():
        assert process.poll() is None, process.stdout.read()
        with contextlib.suppress(dns.exception.Timeout, OSError):
            return dns.query.udp(dns.message.make_query(".", "SOA"), "127.0.0.1", timeout=0.1, port=port)

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            wait_until(lambda: is_answering() is not None)
            yield
        finally:
            process.terminate()
