"""Generate the daemon's configuration for an integration mode, or validate the operator's own."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import yaml

from mailfilter.core.addresses import Address
from mailfilter.core.config import Config
from mailfilter.core.errors import ConfigError
from mailfilter.core.shipped import get_shipped_path
from mailfilter.deployment.modes import IntegrationMode, Migration
from mailfilter.deployment.postfix.planner import find_lmtp_transport
from mailfilter.deployment.postfix.settings import PostfixSettings
from mailfilter.deployment.postfix.syntax import parse_socket_paths, parse_tcp_endpoints

_DOVECOT_LMTP_SOCKET = Path("/run/dovecot/lmtp")
_DEFAULT_PORTS = {
    "smtp.listen": 10025,
    "smtp.relay": 10026,
    "milter.listen": 10027,
    "lmtp.listen": 10028,
    "metrics.listen": 9725,
    "web.listen": 9726,
}


def choose_addresses(
    mode: IntegrationMode, previous: Config | None, is_available: Callable[[Address], bool]
) -> dict[str, Address | None]:
    """For each key the previous port, else the default, else the next one that is available."""
    unused = {"smtp.listen": not mode.smtp_mode, "lmtp.listen": mode is not IntegrationMode.LMTP}
    preferred_ports = {}
    for key, default in _DEFAULT_PORTS.items():
        section, name = key.split(".")
        address = getattr(getattr(previous, section), name) if previous else None
        preferred_ports[key] = address.port if address else default
    reserved = {*preferred_ports.values(), *_DEFAULT_PORTS.values()}
    addresses: dict[str, Address | None] = {}
    for key, preferred in preferred_ports.items():
        candidates = (Address("127.0.0.1", p) for p in count(preferred) if p == preferred or p not in reserved)
        addresses[key] = None if unused.get(key) else next(filter(is_available, candidates))
        reserved |= {address.port for address in addresses.values() if address}
    return addresses | {"quarantine.relay": addresses["smtp.relay"]}


def find_lmtp_relay(settings: PostfixSettings) -> Address:
    """An address of Postfix's LMTP destination that the service user can connect to."""
    destination, _ = find_lmtp_transport(settings)
    transport = settings.find_transport(destination)
    assert transport
    for name in parse_socket_paths(destination):
        path = settings.resolve_socket_path(name, transport)
        if not path.is_relative_to(settings.queue_directory / "private"):
            return Address(path=path)
        if not _DOVECOT_LMTP_SOCKET.is_socket():
            raise ConfigError(
                f"only Postfix can open {path}, and {_DOVECOT_LMTP_SOCKET} does not exist; "
                "start Dovecot, or set lmtp.listen and lmtp.relay in the configuration"
            )
        return Address(path=_DOVECOT_LMTP_SOCKET)
    host = destination.partition(":")[2].removeprefix("inet:").strip("[]")
    return next(iter(parse_tcp_endpoints(destination)), Address(host, 24))


def render_config(values: dict[str, object], is_system: bool) -> str:
    """The sample configuration with `values` in place of the defaults; the keys are dotted paths."""
    text = get_shipped_path("config/mailfilter.yaml").read_text()
    if not is_system:  # the system paths are defaults only in the system's file
        text = re.sub(r"(?m)^# (state_dir|control_socket): ", r"\1: ", text)
    for key, value in values.items():
        node = yaml.compose(text)
        assert node
        for name in key.split("."):
            node = next(child for label, child in node.value if label.value == name)
        is_plain = isinstance(value, str | Address) and re.fullmatch(r"\w[\w.:/-]*", str(value))
        scalar = str(value) if is_plain else json.dumps(value, default=str, ensure_ascii=False)
        text = text[: node.start_mark.index] + scalar + text[node.end_mark.index :]
    return text


def validate_config(config: Config, mode: IntegrationMode, migration: Migration | None) -> None:
    if requirement := next(_find_unmet_requirements(config, mode, migration), None):
        raise ConfigError(f"your configuration is kept, but {requirement}; set it and run setup again")


def _find_unmet_requirements(config: Config, mode: IntegrationMode, migration: Migration | None) -> Iterator[str]:
    if mode is IntegrationMode.MILTER and not config.milter.listen:
        yield "the milter mode needs milter.listen"
    if mode is IntegrationMode.LMTP and not (config.lmtp.listen and config.lmtp.relay):
        yield "the lmtp mode needs lmtp.listen and lmtp.relay"
    if mode.smtp_mode:
        if not config.smtp.listen or config.smtp.mode != mode.smtp_mode:
            yield f"the {mode} mode needs smtp.listen, and smtp.mode: {mode.smtp_mode}"
        elif config.smtp.relay.path:
            yield f"the {mode} mode needs host:port in smtp.relay, not a unix: address"
        elif config.smtp.listen.path and mode is IntegrationMode.AFTER_QUEUE:
            yield f"the {mode} mode needs host:port in smtp.listen, not a unix: address"
    if migration and config.policy.dry_run != (migration is Migration.SHADOW):
        yield f"--{migration} needs policy.dry_run: {json.dumps(migration is Migration.SHADOW)}"


def list_missing_settings(config: Config, suggestions: dict[str, object]) -> list[str]:
    """The optional settings that a generated configuration would have and `config` lacks, as `key: value`."""
    current = {
        "local_domains": config.local_domains,
        "milter.listen": config.milter.listen,
        "quarantine.relay": config.quarantine.relay,
        "web.listen": config.web.listen,
    }
    return [
        f"{key}: {json.dumps(suggestions[key], default=str, ensure_ascii=False)}"
        for key, value in current.items()
        if not value and suggestions[key]
    ]
