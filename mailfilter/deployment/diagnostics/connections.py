"""Check the daemon's listeners, next hops and resolver."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from mailfilter.clients.smtp_relay.connection import PROXY_HOSTNAME
from mailfilter.core.addresses import Address, connect_socket
from mailfilter.core.config import Config
from mailfilter.deployment import units
from mailfilter.deployment.diagnostics.finding import SETUP_FIX, Finding, Severity
from mailfilter.services.dns import diagnose_dns

_TIMEOUT_SECONDS = 5
_MAX_GREETING_BYTES = 1000


def check_listeners(config: Config) -> Iterator[Finding]:
    for name, listener in config.get_listeners().items():
        address = listener.listen
        if not address or not (address.path or address.port):
            continue
        try:
            connect_socket(address, _TIMEOUT_SECONDS).close()
            yield Finding(Severity.OK, f"{name} listens on {address}")
        except PermissionError:
            fix = "run doctor as root, or join the socket's group"
            yield Finding(Severity.WARNING, f"you may not connect to {address}", fix)
        except OSError as error:
            text = f"{name} does not answer on {address}: {error.strerror or 'timed out'}"
            yield Finding(Severity.FAULT, text, "systemctl restart mailfilter; journalctl -u mailfilter")


def check_socket_unit(
    config: Config, config_path: Path | None, unit_directory: Path = units.UNIT_DIRECTORY
) -> Iterator[Finding]:
    service, socket = unit_directory / units.SERVICE, unit_directory / units.SOCKET
    if not service.exists() or f"--config {shlex.quote(str(config_path))}\n" not in service.read_text():
        return
    unit_streams = units.parse_listen_streams(socket.read_text()) if socket.exists() else []
    configured = list(map(units.format_listen_stream, units.list_activated_addresses(config)))
    for stream in configured:
        if stream not in unit_streams:
            yield Finding(Severity.WARNING, f"{units.SOCKET} lacks {stream}, so a restart closes it", SETUP_FIX)
    for stream in unit_streams:
        if stream not in configured:
            yield Finding(Severity.WARNING, f"{units.SOCKET} holds {stream}, which nothing serves", SETUP_FIX)


def check_relays(config: Config) -> Iterator[Finding]:
    if config.smtp.listen:
        fix = "add the reinjection listener to Postfix and reload it; or, with only the milter, set smtp.listen: null"
        yield _check_relay("smtp.relay", config.smtp.relay, b"EHLO", fix)
    if config.lmtp.listen and config.lmtp.relay:
        fix = "start Dovecot, and set lmtp.relay to an LMTP listener that the user mailfilter may open"
        yield _check_relay("lmtp.relay", config.lmtp.relay, b"LHLO", fix)
    if config.quarantine.relay:
        yield _check_relay("quarantine.relay", config.quarantine.relay, b"EHLO", SETUP_FIX)
    elif config.policy.quarantine_score is not None and not config.smtp.listen:  # else smtp.relay is used
        text = "quarantined mail cannot be released, because quarantine.relay is not set"
        yield Finding(Severity.WARNING, text, "run `mailfilter setup` to see a value for it")


def _check_relay(key: str, address: Address, hello_command: bytes, fix: str) -> Finding:
    try:
        with connect_socket(address, _TIMEOUT_SECONDS) as connection:
            greeting = reply = connection.recv(_MAX_GREETING_BYTES).decode("ascii", "replace").strip()
            if greeting.startswith("220"):
                connection.sendall(hello_command + b" localhost\r\n")
                reply = connection.recv(_MAX_GREETING_BYTES).decode("ascii", "replace").strip()
                connection.sendall(b"QUIT\r\n")
    except OSError as error:
        greeting, reply = "", error.strerror or "timed out"
    if PROXY_HOSTNAME in greeting:
        return Finding(Severity.FAULT, f"mail loop: {key} ({address}) is mailfilter", f"set {key} to the next hop")
    if not reply.startswith("250"):
        return Finding(Severity.FAULT, f"{key} ({address}) does not take mail: {reply}", fix)
    return Finding(Severity.OK, f"{key} ({address}) answers")


def check_resolver(config: Config) -> list[Finding]:
    """A DNS failure is a warning: mail still flows, without the checks that need DNS."""
    if not (config.authentication.enabled or config.dnsbl.ip_zones or config.dnsbl.domain_zones):
        return []
    fix = "set dns.nameservers to a working recursive resolver of your own; remove a zone that still fails"
    problems = [Finding(Severity.WARNING, problem, fix) for problem in diagnose_dns(config)]
    return problems or [Finding(Severity.OK, "the resolver answers")]
