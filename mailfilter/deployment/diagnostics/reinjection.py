"""Check the Postfix listeners that take mail back from the proxy and the quarantine."""

import math
from collections.abc import Iterator

from mailfilter.core.config import Config
from mailfilter.deployment.diagnostics.finding import SETUP_FIX, Finding, Severity
from mailfilter.deployment.ports import find_listening_command
from mailfilter.deployment.postfix.conflicts import FILTER_PARAMETERS
from mailfilter.deployment.postfix.planner import DELIVERY_PARAMETERS
from mailfilter.deployment.postfix.settings import PostfixSettings, Service
from mailfilter.deployment.postfix.syntax import refers_to

_ADDED_HEADER_BYTES = 2000


def check_reinjection(config: Config, settings: PostfixSettings, proxied: list[Service]) -> Iterator[Finding]:
    """`proxied` are the SMTP servers that send mail to the proxy."""
    relays = {"smtp.relay": config.smtp.relay} if proxied else {}
    if config.quarantine.relay and not (proxied and config.smtp.relay.accepts_connections_to(config.quarantine.relay)):
        relays["quarantine.relay"] = config.quarantine.relay
    for key, address in relays.items():
        listeners = settings.find_listeners(address)
        if not listeners:
            text = f"this Postfix does not listen on {key} ({address})"
            yield Finding(Severity.WARNING, text, "run `mailfilter setup` to see the listener")
            continue
        command = find_listening_command(address)
        competitors = [listener.name for listener in listeners[1:]]
        competitors += [command] if command and not command.startswith("smtpd ") and "master" not in command else []
        if competitors:
            text = f"port conflict: {listeners[0].name} and {competitors[0]}; Postfix's master process exits"
            yield Finding(Severity.FAULT, text, f"set {key} to a free port, and {SETUP_FIX}")
        for listener in listeners:
            yield from _check_listener(config, settings, listener)
            if key == "smtp.relay":
                yield from _check_size_limits(config, settings, [s for s in proxied if s != listener], listener)


def _check_listener(config: Config, settings: PostfixSettings, listener: Service) -> Iterator[Finding]:
    for parameter in FILTER_PARAMETERS:
        if refers_to(settings.get_value(parameter, listener), config.smtp.listen):
            text = f"mail loop: {listener.name} sends reinjected mail to mailfilter again"
            yield Finding(Severity.FAULT, text, f"postconf -P {listener.name}/{parameter}=")
    uses_lmtp = any(refers_to(settings.get_value(name), config.lmtp.listen) for name in DELIVERY_PARAMETERS)
    if uses_lmtp and not settings.get_value("content_filter", listener):
        yield Finding(Severity.FAULT, f"mail from {listener.name} is scanned again over LMTP", SETUP_FIX)
    overrides = settings.get_list("receive_override_options", listener)
    if settings.get_value("smtpd_milters", listener) and "no_milters" not in overrides:
        text = f"milters run on the reinjection listener {listener.name}, where a DKIM signer would sign forged mail"
        fix = f"postconf -P {listener.name}/receive_override_options={','.join([*overrides, 'no_milters'])}"
        yield Finding(Severity.FAULT, text, fix)
    for parameter in ("smtpd_discard_ehlo_keywords", "smtpd_discard_ehlo_keyword_address_maps"):
        if settings.get_value(parameter, listener):
            text = f"{parameter} hides SMTP extensions on {listener.name}, so mail that uses them is not delivered"
            yield Finding(Severity.FAULT, text, f"postconf -P {listener.name}/{parameter}=")


def _check_size_limits(
    config: Config, settings: PostfixSettings, proxied: list[Service], listener: Service
) -> Iterator[Finding]:
    def get_size_limit(service: Service) -> float:
        value = settings.get_value("message_size_limit", service)
        return (int(value) if value.isdigit() else 0) or math.inf

    cleanup = settings.services.get(f"{settings.get_value('cleanup_service_name', listener)}/unix", listener)
    largest_size = max(map(get_size_limit, proxied), default=0)
    if min(get_size_limit(listener), get_size_limit(cleanup)) < largest_size + _ADDED_HEADER_BYTES:
        yield Finding(
            Severity.FAULT,
            f"size limits do not match: with our headers, a message just under the limit is refused by {listener.name}",
            "give that listener message_size_limit=0 and a cleanup service with the same, as `mailfilter setup` does",
        )
    if config.limits.message_bytes < largest_size:
        yield Finding(
            Severity.WARNING,
            f"size limits do not match: Postfix accepts more than limits.message_bytes ({config.limits.message_bytes})",
            "raise limits.message_bytes, or lower Postfix's message_size_limit",
        )
