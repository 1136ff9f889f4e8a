"""Check how Postfix passes mail to mailfilter."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from mailfilter.core.addresses import Address
from mailfilter.core.config import Config
from mailfilter.deployment.diagnostics.finding import SETUP_FIX, Finding, Severity
from mailfilter.deployment.diagnostics.reinjection import check_reinjection
from mailfilter.deployment.postfix import conflicts
from mailfilter.deployment.postfix.planner import DELIVERY_PARAMETERS
from mailfilter.deployment.postfix.settings import PostfixSettings, Service
from mailfilter.deployment.postfix.syntax import parse_socket_paths, refers_to

_AUTOMATIC_BIND_ADDRESS = "0.0.0.0"


def check_postfix(config: Config, settings: PostfixSettings) -> list[Finding]:
    return _PostfixChecks(config, settings).collect_findings()


class _PostfixChecks:
    def __init__(self, config: Config, settings: PostfixSettings) -> None:
        self._config, self._settings = config, settings
        self._submission = settings.list_submission_servers()
        self._after_queue = self._find_servers("content_filter", config.smtp.listen)
        self._before_queue = self._find_servers("smtpd_proxy_filter", config.smtp.listen)
        self._with_milter = self._find_servers("smtpd_milters", config.milter.listen)
        self._lmtp_parameters = [
            name for name in DELIVERY_PARAMETERS if refers_to(settings.get_value(name), config.lmtp.listen)
        ]
        servers = self._after_queue + self._before_queue + self._with_milter
        self._inbound = {service.name: service for service in servers if service not in self._submission}

    def collect_findings(self) -> list[Finding]:
        findings = list(self._check_ports())
        if not self._inbound and not self._lmtp_parameters:
            severity = Severity.WARNING if self._config.spamd.listen else Severity.FAULT
            return [*findings, Finding(severity, "no Postfix SMTP server sends inbound mail to mailfilter", SETUP_FIX)]
        findings += [
            *self._check_coverage(),
            *self._check_other_spam_filters(),
            *self._check_milter(),
            *self._check_proxy(),
            *self._check_transports(),
            *check_reinjection(self._config, self._settings, self._after_queue + self._before_queue),
        ]
        return findings or [
            Finding(Severity.OK, f"Postfix filters {', '.join([*self._inbound, *self._lmtp_parameters])}")
        ]

    def _find_servers(self, parameter: str, listener: Address | None) -> list[Service]:
        servers = self._settings.list_smtp_servers()
        return [service for service in servers if refers_to(self._settings.get_value(parameter, service), listener)]

    def _check_ports(self) -> Iterator[Finding]:
        for name, listener in self._config.get_listeners().items():
            if listener.listen and not listener.listen.path:
                for service in self._settings.find_listeners(listener.listen):
                    text = f"port conflict: {name}.listen and {service.name}; the one that starts second exits"
                    yield Finding(Severity.FAULT, text, f"set {name}.listen to a free port, and {SETUP_FIX}")

    def _check_coverage(self) -> Iterator[Finding]:
        for service in self._settings.list_public_servers():
            if service.name not in self._inbound and not self._lmtp_parameters:
                yield Finding(Severity.FAULT, f"{service.name} takes mail on port 25 and is not filtered", SETUP_FIX)
        for service in self._submission:
            if service not in self._with_milter:
                text = f"submission ({service.name}) lacks the milter: contacts and outbound checks are off"
                yield Finding(Severity.WARNING, text, f"set milter.listen, and {SETUP_FIX}")

    def _check_other_spam_filters(self) -> Iterator[Finding]:
        if self._config.policy.dry_run:
            return
        for service in self._inbound.values() or self._settings.list_public_servers():
            for other in conflicts.find_spam_filters(self._settings, service, self._config):
                text = f"{service.name} also uses {other.name} ({other.value}); one verdict replaces the other"
                yield Finding(Severity.FAULT, text, "run `mailfilter setup --apply` with --shadow or --replace")

    def _check_milter(self) -> Iterator[Finding]:
        settings, listener = self._settings, self._config.milter.listen
        if refers_to(settings.get_value("non_smtpd_milters"), listener):
            yield Finding(Severity.FAULT, "non_smtpd_milters has the milter, so local mail can bounce", SETUP_FIX)
        for service in self._with_milter:
            milters = settings.get_list("smtpd_milters", service)
            ours = next(milter for milter in milters if refers_to(milter, listener))
            bypass = conflicts.find_milter_bypass(settings, service)
            if _is_reinjection_listener(service):
                if not bypass:
                    text = (
                        f"the milter scans mail again on the reinjection listener {service.name}, where it can bounce"
                    )
                    yield Finding(Severity.FAULT, text, SETUP_FIX)
                continue
            if bypass:
                text = f"{service.name} has {bypass}, which bypasses the milter"
                yield Finding(Severity.FAULT, text, "remove it, or run `mailfilter setup` for another mode")
            yield from self._check_socket_path(service, ours, listener)
            action = ours if "default_action" in ours else settings.get_value("milter_default_action", service)
            if "accept" not in action:
                text = f"{service.name} defers or refuses all mail while the milter is down"
                yield Finding(Severity.WARNING, text, SETUP_FIX)
            if service in self._submission and self._config.milter.scan_authenticated:
                text = f"submission ({service.name}) is filtered"
                yield Finding(Severity.WARNING, text, "set milter.scan_authenticated: false")
            for milter in settings.get_list("smtpd_milters"):
                if milter not in milters and not conflicts.identify_spam_filter(settings, milter):
                    text = f"{service.name} overrides smtpd_milters, and lacks {milter} from main.cf"
                    yield Finding(Severity.WARNING, text, f"add it in master.cf, or {SETUP_FIX}")

    def _check_socket_path(self, service: Service, value: str, listener: Address | None) -> Iterator[Finding]:
        for name in parse_socket_paths(value):
            path = self._settings.resolve_socket_path(name, service)
            if listener and listener.path and path.resolve() != listener.path.resolve() and not path.is_socket():
                text = f"{service.name} looks for {listener} at {path}; in a chroot, paths start at queue_directory"
                fix = f"listen on a loopback port or under {self._settings.queue_directory}, and {SETUP_FIX}"
                yield Finding(Severity.FAULT, text, fix)

    def _check_proxy(self) -> Iterator[Finding]:
        settings, smtp = self._settings, self._config.smtp
        if self._after_queue and smtp.may_reject and self._config.policy.reject_score is not None:
            yield Finding(
                Severity.WARNING if smtp.mode == "after_queue" else Severity.FAULT,
                "spam is rejected after the queue, which bounces it to a forged sender",
                "set smtp.mode: after_queue and smtp.allow_bounces: false, or reject in the milter mode",
            )
        if self._before_queue and not self._after_queue and smtp.mode == "after_queue":
            text = "the proxy runs before the queue, but is set not to reject"
            yield Finding(Severity.WARNING, text, "set smtp.mode: before_queue")
        for parameter, servers in zip(
            conflicts.FILTER_PARAMETERS, (self._after_queue, self._before_queue), strict=True
        ):
            for service in servers:
                if service in self._submission:
                    text = f"submission ({service.name}) is filtered, so your users' own mail can be tagged"
                    yield Finding(Severity.WARNING, text, f"postconf -P {service.name}/{parameter}=")
        for service in self._before_queue:
            yield from self._check_socket_path(service, settings.get_value("smtpd_proxy_filter", service), smtp.listen)
            if settings.get_value("smtpd_milters", service):
                text = f"{service.name} has milters in front of the before-queue proxy, where they see no content"
                yield Finding(Severity.FAULT, text, "run `mailfilter setup milter --apply`")
        for service in self._after_queue:
            if "no_address_mappings" not in settings.get_list("receive_override_options", service):
                text = f"{service.name} expands aliases before the filter, and they may be expanded again after it"
                fix = f"postconf -P {service.name}/receive_override_options=no_address_mappings"
                yield Finding(Severity.WARNING, text, fix)

    def _check_transports(self) -> Iterator[Finding]:
        """The SMTP or LMTP client that connects to mailfilter."""
        settings = self._settings
        destinations = {settings.get_value("content_filter", service) for service in self._after_queue}
        for destination in sorted(destinations | set(map(settings.get_value, self._lmtp_parameters))):
            transport = settings.find_transport(destination)
            if not transport:
                yield Finding(Severity.FAULT, f"master.cf has no transport for {destination}", SETUP_FIX)
                continue
            source = self._find_source_address(transport)
            if source and not parse_socket_paths(destination) and not self._is_client_allowed(source):
                text = f"{transport.name} connects from {source}, outside client_networks, so all mail is deferred"
                fix = f"postconf -P {transport.name}/{transport.command}_bind_address={_AUTOMATIC_BIND_ADDRESS}"
                yield Finding(Severity.FAULT, text, fix)
            for suffix in ("destination_rate_delay", "transport_rate_delay"):
                name = f"{transport.name.removesuffix('/unix')}_{suffix}"
                delay = settings.get_value(name) or settings.get_value(f"default_{suffix}")
                if delay.strip("0smhdw"):
                    text = f"{suffix} throttles {transport.name} to one message in {delay}"
                    yield Finding(Severity.FAULT, text, f"postconf -e {name}=0s")

    def _find_source_address(self, transport: Service) -> str | None:
        """Without a bind address, Postfix binds to inet_interfaces if that has one IPv4 address."""
        if configured := self._settings.get_value(f"{transport.command}_bind_address", transport):
            return None if configured == _AUTOMATIC_BIND_ADDRESS else configured
        interfaces = [name for name in self._settings.get_list("inet_interfaces", transport) if ":" not in name]
        is_single = len(interfaces) == 1 and interfaces[0] not in ("all", "loopback-only", "localhost")
        return interfaces[0] if is_single else None

    def _is_client_allowed(self, host: str) -> bool:
        try:
            return any(ip_address(host) in ip_network(each, strict=False) for each in self._config.client_networks)
        except ValueError:  # a host name, which stands for a public interface
            return False


def _is_reinjection_listener(service: Service) -> bool:
    """A filter's return path is bound to loopback, and trusts XFORWARD or clears content_filter."""
    address, options = service.address, service.options
    is_loopback = bool(address and address.port != 25 and address.host in ("127.0.0.1", "localhost", "::1"))
    return service.is_mailfilter_service or (
        is_loopback and ("smtpd_authorized_xforward_hosts" in options or options.get("content_filter") == "")
    )
