"""Settings that conflict with mailfilter. `setup` refuses them, and `doctor` reports them."""

import re
from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.deployment.ports import find_listening_command
from mailfilter.deployment.postfix.settings import PostfixSettings, Service
from mailfilter.deployment.postfix.syntax import parse_tcp_endpoints, refers_to

FILTER_PARAMETERS = ("content_filter", "smtpd_proxy_filter")
_SPAM_FILTER_NAME = re.compile(r"rspamd|spamass\w*|spampd|spamc|spamd|amavis|mimedefang|bogofilter|dspam", re.I)
_SPAM_FILTER_PORTS = {11332: "rspamd", 10024: "amavis"}


class SpamFilter(NamedTuple):
    name: str
    parameter: str
    value: str


def find_spam_filters(settings: PostfixSettings, service: Service, config: Config) -> list[SpamFilter]:
    """The other spam filters that scan the mail of `service`."""
    candidates = [("smtpd_milters", milter) for milter in settings.get_list("smtpd_milters", service)]
    candidates += [(parameter, settings.get_value(parameter, service)) for parameter in FILTER_PARAMETERS]
    return [
        SpamFilter(name, parameter, value)
        for parameter, value in candidates
        if value
        and not refers_to(value, config.milter.listen)
        and not value.startswith("mailfilter:")
        and (name := identify_spam_filter(settings, value))
    ]


def identify_spam_filter(settings: PostfixSettings, value: str) -> str | None:
    """By a socket path or transport name, a `pipe` command, the listening process, or a well-known port."""
    transport, endpoints = settings.find_transport(value), parse_tcp_endpoints(value)
    commands = [find_listening_command(endpoint) for endpoint in endpoints]
    if any("mailfilter serve" in command for command in commands):
        return None
    if match := _SPAM_FILTER_NAME.search(" ".join([value, *(transport.operands if transport else []), *commands])):
        return match[0].lower()
    return next((_SPAM_FILTER_PORTS[each.port] for each in endpoints if each.port in _SPAM_FILTER_PORTS), None)


def find_milter_bypass(settings: PostfixSettings, service: Service) -> str | None:
    """The setting that keeps mail of `service` from the milters in smtpd_milters, as name=value."""
    if "no_milters" in settings.get_list("receive_override_options", service):
        return "receive_override_options=no_milters"
    for parameter in ("smtpd_proxy_filter", "smtpd_milter_maps"):
        if value := settings.get_value(parameter, service):
            return f"{parameter}={value}"
    return None


def collect_reserved_ports(settings: PostfixSettings) -> set[int]:
    """The ports that Postfix listens on or connects to. The program behind one may be stopped at the moment."""
    services = settings.services.values()
    assignments = [*settings.main.items(), *(option for service in services for option in service.options.items())]
    destinations = (
        value for name, value in assignments if re.search(r"(filter|milters|transport|restrictions)$", name)
    )
    return {service.address.port for service in services if service.address} | {
        endpoint.port for value in destinations for endpoint in parse_tcp_endpoints(value)
    }
