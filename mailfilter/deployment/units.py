"""The systemd units of systemd/, adapted to this installation and its configuration."""

import re
import shlex
import sys
from pathlib import Path

from mailfilter.core.addresses import Address
from mailfilter.core.config import SYSTEM_CONTROL_SOCKET, SYSTEM_STATE_DIR, Config
from mailfilter.core.errors import ConfigError
from mailfilter.core.shipped import get_shipped_path
from mailfilter.deployment.ports import resolve_bind_address

UNIT_DIRECTORY = Path("/etc/systemd/system")
SERVICE, SOCKET = "mailfilter.service", "mailfilter.socket"
DIGEST_SERVICE, DIGEST_TIMER = "mailfilter-digest.service", "mailfilter-digest.timer"
UNIT_NAMES = (SERVICE, SOCKET, DIGEST_SERVICE, DIGEST_TIMER)
SCRIPT_PATH = Path(sys.executable).with_name("mailfilter")


def list_activated_addresses(config: Config) -> list[Address]:
    """The listeners that carry mail. systemd keeps them open while the daemon restarts."""
    listeners = (config.smtp, config.milter, config.lmtp, config.spamd)
    return [each.listen for each in listeners if each.listen and (each.listen.path or each.listen.port)]


def format_listen_stream(address: Address) -> str:
    try:
        return str(address.path or resolve_bind_address(address)[1]).replace("%", "%%")
    except OSError as error:
        raise ConfigError(f"cannot resolve the listen address {address}: {error.strerror}") from None


def parse_listen_streams(unit_text: str) -> list[str]:
    return re.findall(r"(?m)^ListenStream=(.+)", unit_text)


def render_units(config: Config, config_path: Path) -> dict[str, str]:
    units = {name: get_shipped_path(f"systemd/{name}").read_text() for name in UNIT_NAMES}
    streams = "".join(f"ListenStream={format_listen_stream(each)}\n" for each in list_activated_addresses(config))
    units[SOCKET] = re.sub(r"(?m)(?:^ListenStream=.*\n)+", lambda _: streams, units[SOCKET])
    for name in (SERVICE, DIGEST_SERVICE):
        units[name] = _adapt_service(units[name], config, config_path)
    return units


def _adapt_service(text: str, config: Config, config_path: Path) -> str:
    program = [str(SCRIPT_PATH)] if SCRIPT_PATH.exists() else [sys.executable, "-m", "mailfilter"]

    def format_command(match: re.Match[str]) -> str:
        return match[1] + shlex.join([*program, *match[2].split(), "--config", str(config_path)]).replace("%", "%%")

    text = re.sub(r"(?m)^(Exec\w+=)/usr/bin/env mailfilter (.*)", format_command, text)
    directories = {config.state_dir, config.model_file.parent}
    directories |= {
        each.listen.path.parent for each in config.get_listeners().values() if each.listen and each.listen.path
    }
    for directory in sorted(directories - {SYSTEM_STATE_DIR, SYSTEM_CONTROL_SOCKET.parent}, reverse=True):
        value = shlex.quote(f"-{directory}").replace("%", "%%")
        text = text.replace("ProtectSystem=strict\n", f"ProtectSystem=strict\nReadWritePaths={value}\n")
    code_paths = (Path(sys.prefix), Path(sys.base_prefix), Path(__file__))
    if any(path.resolve().is_relative_to(home) for path in code_paths for home in ("/home", "/root")):
        text = text.replace("ProtectHome=yes", "ProtectHome=read-only")
    return text
