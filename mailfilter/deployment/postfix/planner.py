"""Plan the changes that connect Postfix to mailfilter, keeping what Postfix already has."""

from ipaddress import ip_address

from mailfilter.core.addresses import Address
from mailfilter.core.config import Config
from mailfilter.core.errors import ConfigError
from mailfilter.deployment.modes import IntegrationMode, Migration
from mailfilter.deployment.postfix import conflicts
from mailfilter.deployment.postfix.changes import Change, ChangeKind, apply_change
from mailfilter.deployment.postfix.settings import PostfixSettings, Service
from mailfilter.deployment.postfix.snippets import parse_parameters, parse_services, render_snippet
from mailfilter.deployment.postfix.syntax import refers_to, split_list

DELIVERY_PARAMETERS = ("virtual_transport", "mailbox_transport", "local_transport")
_OVERRIDES = "receive_override_options"


def find_lmtp_transport(settings: PostfixSettings) -> tuple[str, list[str]]:
    """The transport:nexthop of final delivery over LMTP, and the parameters that have this value."""
    values = {
        name: value
        for name in DELIVERY_PARAMETERS
        if (transport := settings.find_transport(value := settings.get_value(name))) and transport.command == "lmtp"
    }
    if len(set(values.values())) != 1:
        found = ", ".join(f"{name}={value}" for name, value in values.items()) or "none"
        raise ConfigError(
            f"the lmtp mode needs one LMTP destination in {', '.join(DELIVERY_PARAMETERS)}; Postfix has {found}"
        )
    return next(iter(values.values())), list(values)


def list_reinjection_addresses(mode: IntegrationMode, config: Config) -> list[Address]:
    """Where Postfix must accept mail without filtering it: from the proxy, and from the quarantine."""
    addresses = [config.smtp.relay] if mode.smtp_mode else []
    release = config.quarantine.relay
    if release and _is_loopback(release) and not any(address.accepts_connections_to(release) for address in addresses):
        addresses.append(release)
    return addresses


def _is_loopback(address: Address) -> bool:
    try:
        return ip_address(address.host).is_loopback
    except ValueError:
        return address.host == "localhost"


class Planner:
    """Applies each change to `settings` as it is planned. Raises ConfigError for a layout that cannot work."""

    def __init__(self, settings: PostfixSettings, config: Config, service_names: tuple[str, ...]) -> None:
        self._settings, self._config = settings, config
        self._changes: list[Change] = []
        if unknown := [name for name in service_names if name not in settings.services]:
            raise ConfigError(f"Postfix has no service {unknown[0]}; `postconf -M` lists them, write one as smtp/inet")
        self._public = [settings.services[name] for name in service_names] or settings.list_public_servers()
        if not self._public:
            raise ConfigError("Postfix has no SMTP server on port 25; name the one to filter with --service")
        if invalid := [service for service in self._public if service.command != "smtpd"]:
            raise ConfigError(f"{invalid[0].name} runs {invalid[0].command}; --service takes an smtpd service")

    def plan_changes(self, mode: IntegrationMode, migration: Migration | None) -> list[Change]:
        self._detach_global_milter()
        for service in self._public:
            self._resolve_spam_filters(service, migration)
        if mode is IntegrationMode.MILTER:
            release_filter = self._plan_milter()
        elif mode is IntegrationMode.LMTP:
            release_filter = self._plan_lmtp()
        else:
            release_filter = self._plan_proxy(mode)
        self._plan_submission()
        for address in list_reinjection_addresses(mode, self._config):
            self._add_reinjection_listener(mode, address, release_filter)
        return self._changes

    def _detach_global_milter(self) -> None:
        """In main.cf the milter would also scan local mail, and mail that other filters reinject."""
        for name in ("smtpd_milters", "non_smtpd_milters"):
            milters = split_list(self._settings.main.get(name, ""))
            if ours := [milter for milter in milters if refers_to(milter, self._config.milter.listen)]:
                self._edit_list(None, name, remove=ours)

    def _resolve_spam_filters(self, service: Service, migration: Migration | None) -> None:
        for other in conflicts.find_spam_filters(self._settings, service, self._config):
            if migration is None:
                raise ConfigError(
                    f"{service.name} already uses {other.name} ({other.parameter}={other.value}), whose verdict "
                    "mailfilter would remove; add --shadow for a dry run beside it, or --replace to take over"
                )
            if migration is Migration.SHADOW:
                continue
            if other.parameter == "smtpd_milters":
                self._edit_list(service, other.parameter, remove=[other.value])
            else:
                self._set_value(service, other.parameter, "")
                # Aliases were expanded on that filter's reinjection listener.
                self._edit_list(service, _OVERRIDES, remove=["no_address_mappings"])

    def _plan_milter(self) -> str:
        """Returns the content filter that comes after the milter, which released mail has yet to pass."""
        for service in self._public:
            if bypass := conflicts.find_milter_bypass(self._settings, service):
                raise ConfigError(
                    f"{service.name} has {bypass}, which bypasses the milter; remove it, or choose another mode"
                )
            self._attach_milter(service)
        _, cleanup = parse_services(render_snippet(IntegrationMode.MILTER, "master.cf", self._config))
        servers = [*self._public, *self._settings.list_submission_servers()]
        for name in sorted({f"{self._settings.get_value('cleanup_service_name', each)}/unix" for each in servers}):
            if name in self._settings.services:
                for parameter, value in cleanup.options.items():
                    self._set_value(self._settings.services[name], parameter, value)
        return self._settings.get_value("content_filter", self._public[0])

    def _plan_submission(self) -> None:
        """The milter records contacts and checks outbound mail, in every mode."""
        if self._config.milter.listen:
            for service in self._settings.list_submission_servers():
                if service not in self._public and not conflicts.find_milter_bypass(self._settings, service):
                    self._attach_milter(service)

    def _attach_milter(self, service: Service) -> None:
        listener = self._config.milter.listen
        assert listener
        template, _ = parse_services(render_snippet(IntegrationMode.MILTER, "master.cf", self._config))
        milter = template.options["smtpd_milters"].replace(str(listener), self._format_endpoint(listener, service))
        existing = [item for item in self._settings.get_list("smtpd_milters", service) if refers_to(item, listener)]
        if existing != [milter]:
            self._edit_list(service, "smtpd_milters", add=milter, remove=existing)

    def _plan_proxy(self, mode: IntegrationMode) -> str:
        listener = self._config.smtp.listen
        assert listener
        template, *additions = parse_services(render_snippet(mode, "master.cf", self._config))
        for service in self._public:
            self._detach_milter(service)
            self._refuse_proxy_conflicts(mode, service)
            for name, value in template.options.items():
                if name == _OVERRIDES:
                    self._edit_list(service, name, add=value)
                else:
                    self._set_value(
                        service, name, value.replace(str(listener), self._format_endpoint(listener, service))
                    )
        for name, value in parse_parameters(render_snippet(mode, "main.cf", self._config)).items():
            self._set_value(None, name, value)
        for service in additions:
            if service.command == "smtp":
                self._add_service(service)
        return ""

    def _detach_milter(self, service: Service) -> None:
        milters = self._settings.get_list("smtpd_milters", service)
        ours = [milter for milter in milters if refers_to(milter, self._config.milter.listen)]
        self._edit_list(service, "smtpd_milters", remove=ours)

    def _refuse_proxy_conflicts(self, mode: IntegrationMode, service: Service) -> None:
        for name in conflicts.FILTER_PARAMETERS:
            existing = self._settings.get_value(name, service)
            if existing and not refers_to(existing, self._config.smtp.listen):
                raise ConfigError(f"{service.name} has {name}={existing}; remove it, or choose the milter or lmtp mode")
        milters = self._settings.get_value("smtpd_milters", service)
        if mode is IntegrationMode.BEFORE_QUEUE and milters:
            raise ConfigError(
                f"{service.name} has milters ({milters}), which see no content in front of a before-queue proxy; "
                "choose another mode"
            )

    def _plan_lmtp(self) -> str:
        """Returns the original transport, by which released mail reaches the mailbox without a second scan."""
        listener = self._config.lmtp.listen
        assert listener
        original, parameters = find_lmtp_transport(self._settings)
        if refers_to(original, listener):
            raise ConfigError(f"{parameters[0]} already is {original}; set it back to Dovecot and run setup again")
        for service in self._public:
            self._detach_milter(service)
        (client,) = parse_services(render_snippet(IntegrationMode.LMTP, "master.cf", self._config))
        self._add_service(client)
        values = parse_parameters(render_snippet(IntegrationMode.LMTP, "main.cf", self._config))
        destination = values.pop("virtual_transport")
        for name, value in (values | dict.fromkeys(parameters, destination)).items():
            self._set_value(None, name, value)
        return original

    def _add_reinjection_listener(self, mode: IntegrationMode, address: Address, content_filter: str) -> None:
        is_proxy_relay = bool(mode.smtp_mode) and address is self._config.smtp.relay
        for other in self._settings.find_listeners(address):
            if not other.is_mailfilter_service:
                key = "smtp.relay" if is_proxy_relay else "quarantine.relay"
                raise ConfigError(f"Postfix already has a service {other.name}; set {key} to a free port")
        template = mode if mode.smtp_mode else IntegrationMode.AFTER_QUEUE
        *_, listener, cleanup = parse_services(render_snippet(template, "master.cf", self._config, address))
        listener.options["content_filter"] = content_filter
        # Aliases expand once: before the LMTP front end, or on the other filter's own reinjection listener.
        is_deferred = content_filter and "no_address_mappings" in self._settings.get_list(_OVERRIDES, self._public[0])
        if mode is IntegrationMode.LMTP or is_deferred:
            listener.options[_OVERRIDES] += ",no_address_mappings"
        self._add_service(listener)
        self._add_service(cleanup)

    def _format_endpoint(self, listener: Address, service: Service) -> str:
        if not listener.path or not self._settings.is_chrooted(service):
            return str(listener)
        queue_directory, path = self._settings.queue_directory.resolve(), listener.path.resolve()
        if not path.is_relative_to(queue_directory):
            raise ConfigError(
                f"{service.name} is chrooted and cannot open {listener}; "
                f"listen on a loopback port, or on a socket under {queue_directory}"
            )
        return f"unix:{path.relative_to(queue_directory)}"

    def _add_service(self, service: Service) -> None:
        existing = self._settings.services.get(service.name)
        if existing != service:
            before = existing.format_entry() if existing else None
            self._record_change(Change(ChangeKind.SERVICE, service.name, service.format_entry(), before))

    def _edit_list(self, service: Service | None, name: str, add: str = "", remove: list[str] | None = None) -> None:
        expanded = self._settings.get_list(name, service)
        removed = tuple(item for item in expanded if item in (remove or ()))
        added = add if add not in expanded or add in removed else ""
        if added or removed:
            # Macros stay unexpanded, unless an item to remove is inside one.
            items = split_list(self._settings.get_raw_value(name, service))
            items = [item for item in (items if set(removed) <= set(items) else expanded) if item not in removed]
            self._set_value(service, name, ",".join(filter(None, [*items, added])), added, removed)

    def _set_value(
        self, service: Service | None, name: str, value: str, added: str = "", removed: tuple[str, ...] = ()
    ) -> None:
        kind, key = (ChangeKind.OPTION, f"{service.name}/{name}") if service else (ChangeKind.MAIN, name)
        before = (service.options if service else self._settings.main).get(name)
        self._record_change(Change(kind, key, value, before, added, removed))

    def _record_change(self, change: Change) -> None:
        apply_change(self._settings, change)
        self._changes.append(change)
