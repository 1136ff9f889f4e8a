"""The files of config/postfix/, which are both the manual instructions and the source of `setup`'s changes."""

import re

from mailfilter.core.addresses import Address
from mailfilter.core.config import Config
from mailfilter.core.shipped import get_shipped_path
from mailfilter.deployment.modes import IntegrationMode
from mailfilter.deployment.postfix.settings import Service


def render_snippet(mode: IntegrationMode, file_name: str, config: Config, relay: Address | None = None) -> str:
    """The shipped text for main.cf or master.cf, with the configured addresses. Empty if `mode` has none."""
    replacements = {"127.0.0.1:10026": str(relay or config.smtp.relay)}
    if proxy := config.smtp.listen:
        replacements |= {"[127.0.0.1]:10025": f"[{proxy.host}]:{proxy.port}", "127.0.0.1:10025": str(proxy)}
    for default, address in (
        ("inet:127.0.0.1:10027", config.milter.listen),
        ("inet:127.0.0.1:10028", config.lmtp.listen),
    ):
        if address:
            replacements[default] = str(address) if address.path else f"inet:{address}"
    path = get_shipped_path(f"config/postfix/{mode}.{file_name}")
    text = path.read_text() if path.exists() else ""
    return re.sub("|".join(map(re.escape, replacements)), lambda match: replacements[match[0]], text)


def parse_services(text: str) -> list[Service]:
    return list(map(Service.parse_entry, _split_logical_lines(text)))


def parse_parameters(text: str) -> dict[str, str]:
    assignments = (line.partition("=") for line in _split_logical_lines(text))
    return {name.strip(): value.strip() for name, _, value in assignments}


def _split_logical_lines(text: str) -> list[str]:
    lines = "\n".join(line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#"))
    return re.sub(r"\n +", " ", lines).splitlines()
