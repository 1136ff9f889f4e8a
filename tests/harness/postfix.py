"""A private Postfix that touches nothing in /etc, resolves no names, and relays everything to one local port."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from mailfilter.deployment.modes import IntegrationMode
from mailfilter.deployment.postfix.snippets import render_snippet
from tests.harness.clients import OUR_HEADERS
from tests.harness.daemon import PROGRAM
from tests.harness.forked_program import run_forked
from tests.harness.system import find_free_port, find_program, wait_until

SMTP_MODES = ("milter", "after-queue", "before-queue")  # the integration modes that end at the relay host

_DEFAULT_SERVICES = ("smtp inet n - n - - smtpd\n", "cleanup unix n - n - 0 cleanup\n")  # unless in a snippet
_SERVICES = """
pickup unix n - n 60 1 pickup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
smtp unix - - n - - smtp
relay unix - - n - - smtp
lmtp unix - - n - - lmtp
showq unix n - n - - showq
proxymap unix - - n - - proxymap
flush unix n - n 1000? 0 flush
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""
_SERVICES += "".join(f"{name} unix - - n - 0 bounce\n" for name in ("bounce", "defer", "trace"))
_SERVICES += "".join(f"{name} unix - - n - - error\n" for name in ("error", "retry"))


_QUEUE_DIRECTORY_STATS = {}
_RECEIVED_HEADER = re.compile(rb"Received: from \S+ \(.*\n\tby mx\.example\.test \(Postfix.*\n(?:\t.*\n)*")


def strip_added_headers(delivered):
    """Without our headers and this Postfix's Received lines."""
    head, separator, body = delivered.partition(b"\r\n\r\n")
    return _RECEIVED_HEADER.sub(b"", OUR_HEADERS.sub(b"", head + separator)) + body


def build_smtp_settings(mode):
    """The `smtp` section for a daemon that hands mail back to a private Postfix."""
    return {
        "relay": f"127.0.0.1:{find_free_port()}",
        "mode": "before_queue" if mode == "before-queue" else "after_queue",
    }


class Postfix:
    """`port` replaces port 25 and gets the shipped snippet. `submission` has no proxy, `plain` no filter at all.

    In the lmtp mode, mail for example.test goes to `config.lmtp.listen`.
    """

    def __init__(self, sink_port, mode=None, config=None, **settings):
        self.directory = Path(tempfile.mkdtemp(prefix="postfix-"))
        self.directory.chmod(0o755)
        self.config_directory = self.directory / "etc"
        self.port, self.submission, self.plain = find_free_port(), find_free_port(), find_free_port()
        self._master = None
        for name in ("etc", "queue", "data"):
            (self.directory / name).mkdir()
        shutil.chown(self.directory / "data", "postfix")
        main = {
            "compatibility_level": "3.6",
            "queue_directory": self.directory / "queue",
            "data_directory": self.directory / "data",
            "maillog_file": self.directory / "log",
            "maillog_file_prefixes": self.directory,
            "myhostname": "mx.example.test",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "mynetworks": "127.0.0.0/8",
            "relayhost": f"[127.0.0.1]:{sink_port}",
            "smtp_dns_support_level": "disabled",
            "smtpd_peername_lookup": "no",
            "in_flow_delay": 0,
            "notify_classes": "",
            "smtp_line_length_limit": 0,
            "smtpd_error_sleep_time": 0,
            # Our clients represent remote ones, whose headers Postfix leaves alone.
            **dict.fromkeys(("local_header_rewrite_clients", "mydestination", "alias_maps", "alias_database"), ""),
        }
        main |= {"virtual_mailbox_domains": "example.test"} if mode == "lmtp" else {}
        main_cf = "".join(f"{name} = {value}\n" for name, value in (main | settings).items())
        master_cf = ""
        if mode:
            main_cf += render_snippet(IntegrationMode(mode), "main.cf", config)
            master_cf += render_snippet(IntegrationMode(mode), "master.cf", config)
        milter_option = "".join(re.findall(r" -o smtpd_milters=.*", master_cf))
        master_cf += "".join(line for line in _DEFAULT_SERVICES if f"\n{line}" not in master_cf)
        master_cf = master_cf.replace("smtp inet", f"127.0.0.1:{self.port} inet", 1)
        master_cf += f"127.0.0.1:{self.submission} inet n - n - - smtpd -o syslog_name=postfix/submission"
        master_cf += f"{milter_option}\n127.0.0.1:{self.plain} inet n - n - - smtpd -o smtpd_milters=\n"
        (self.config_directory / "main.cf").write_text(main_cf)
        (self.config_directory / "master.cf").write_text(master_cf + _SERVICES)
        self.backdate_files()

    def __enter__(self):
        return self.start_server()

    def __exit__(self, *_):
        if self._master:
            self._master.terminate()
            self._master.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def backdate_files(self):
        """Postfix waits for a file that has just been written to settle."""
        for path in self.config_directory.glob("*.cf"):
            os.utime(path, (time.time() - 10,) * 2)

    def start_server(self):
        self.backdate_files()
        self._create_queue_directories()
        master = Path(self.run_program("postconf", "-h", "daemon_directory").strip(), "master")
        self._master = subprocess.Popen(
            [master, "-c", self.config_directory, "-s"], start_new_session=True, stdout=subprocess.DEVNULL
        )
        # It opens its sockets one by one, and logs this after the last.
        wait_until(lambda: "daemon started" in self.read_log(), describe=self.read_log)
        return self

    def _create_queue_directories(self):
        """`postfix check` costs 0.3 s of CPU, so only the first instance runs it, and the others copy its layout."""
        queue = self.directory / "queue"
        if not _QUEUE_DIRECTORY_STATS:
            existing = set(queue.iterdir())
            self.run_program("postfix", "check")
            _QUEUE_DIRECTORY_STATS.update({path.name: path.stat() for path in set(queue.iterdir()) - existing})
        for name, status in _QUEUE_DIRECTORY_STATS.items():
            (queue / name).mkdir(exist_ok=True)
            os.chown(queue / name, status.st_uid, status.st_gid)
            (queue / name).chmod(status.st_mode)

    def run_program(self, program, *arguments, stdin=None):
        command = [find_program(program), "-C" if program == "sendmail" else "-c", self.config_directory, *arguments]
        result = subprocess.run(command, input=stdin, capture_output=True)
        assert result.returncode == 0, result.stderr.decode() + self.read_log()
        return result.stdout.decode()

    def edit_settings(self, *arguments):
        """Run postconf."""
        self.run_program("postconf", *arguments)
        self.backdate_files()

    def dump_settings(self):
        return self.run_program("postconf", "-n") + self.run_program("postconf", "-M")

    def run_setup(self, root, *arguments, ok=True):
        """Run `mailfilter setup` for `port`, with the system's files under `root`. Returns its output."""
        service = f"127.0.0.1:{self.port}/inet"
        options = ["--root", root, "--postfix-dir", self.config_directory, "--service", service]
        result = run_forked([*PROGRAM, "setup", *map(str, [*arguments, *options])])
        output = (result.stdout + result.stderr).decode()
        assert (result.returncode == 0) == ok and "Traceback" not in output, output
        self.backdate_files()
        return output

    def read_log(self):
        path = self.directory / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def count_queued(self):
        queues = ("maildrop", "incoming", "active", "deferred")
        return sum(len(files) for queue in queues for _, _, files in os.walk(self.directory / "queue" / queue))

    def drain_queue(self, seconds=120):
        """Retry deferred mail until the queue is empty."""
        last_flush_time = 0

        def is_empty():
            nonlocal last_flush_time
            if time.monotonic() > last_flush_time + 1:
                self.run_program("postqueue", "-f")
                last_flush_time = time.monotonic()
            # One pass can miss a file that moves between queues.
            return not self.count_queued() and not self.count_queued()

        wait_until(is_empty, seconds, lambda: self.read_log()[-3000:])
