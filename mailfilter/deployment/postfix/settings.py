"""An editable copy of main.cf and master.cf."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mailfilter.core.addresses import Address
from mailfilter.deployment.postfix.syntax import split_list, split_words

_PORT_NUMBERS = {"smtp": 25, "submission": 587, "submissions": 465, "smtps": 465}
_MACRO = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_MAX_MACRO_DEPTH = 5
_CHROOT_COLUMN = 2


@dataclass
class Service:
    """One entry of master.cf."""

    name: str  # NAME/TYPE, as postconf writes it
    columns: list[str]  # private, unprivileged, chroot, wakeup, process limit
    command: str
    flags: list[str] = field(default_factory=list)  # such as -v
    options: dict[str, str] = field(default_factory=dict)  # -o name=value
    operands: list[str] = field(default_factory=list)  # such as the command line of a `pipe` service

    @classmethod
    def parse_entry(cls, entry: str) -> Self:
        words = split_words(entry)
        service = cls("/".join(words[:2]), words[2:7], words[7])
        remaining = iter(words[8:])
        for word in remaining:
            if word == "-o":
                option = next(remaining, "")
                name, _, value = (option[1:-1] if option.startswith("{") else option).partition("=")
                service.options[name.strip()] = value.strip()
            elif word.startswith("-"):
                service.flags.append(word)
            else:
                service.operands = [word, *remaining]
        return service

    def format_command(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        words = (f"-o {{{option}}}" if " " in option else f"-o {option}" for option in options)
        return " ".join([self.command, *self.flags, *words, *self.operands])

    def format_entry(self) -> str:
        return " ".join([*self.name.rsplit("/", 1), *self.columns, self.format_command()])

    @property
    def address(self) -> Address | None:
        """None unless the type is inet. Without a host, the service binds inet_interfaces, which may be all."""
        host, _, port = self.name.removesuffix("/inet").rpartition(":")
        number = int(port) if port.isdigit() else _PORT_NUMBERS.get(port)
        return Address(host.strip("[]") or "0.0.0.0", number) if number and self.name.endswith("/inet") else None

    @property
    def is_mailfilter_service(self) -> bool:
        return "mailfilter" in self.name + self.options.get("syslog_name", "")


@dataclass
class PostfixSettings:
    defaults: dict[str, str]
    main: dict[str, str]  # what main.cf sets
    services: dict[str, Service]

    def get_raw_value(self, name: str, service: Service | None = None) -> str:
        layers = (service.options if service else {}, self.main, self.defaults)
        return next((layer[name] for layer in layers if name in layer), "")

    def get_value(self, name: str, service: Service | None = None) -> str:
        """The value in effect for `service`, with $name macros expanded."""
        value = self.get_raw_value(name, service)
        for _ in range(_MAX_MACRO_DEPTH):
            value = _MACRO.sub(lambda macro: self.get_raw_value(macro[1] or macro[2] or macro[3], service), value)
        return value.strip()

    def get_list(self, name: str, service: Service | None = None) -> list[str]:
        return split_list(self.get_value(name, service))

    @property
    def queue_directory(self) -> Path:
        return Path(self.get_value("queue_directory"))

    def is_chrooted(self, service: Service) -> bool:
        column = service.columns[_CHROOT_COLUMN]
        return column == "y" or (column == "-" and self.get_value("compatibility_level") in ("", "0"))

    def resolve_socket_path(self, path: str, service: Service) -> Path:
        """The file that `service` opens for unix:`path`. Its working directory is queue_directory."""
        return self.queue_directory / (path.lstrip("/") if self.is_chrooted(service) else path)

    def find_transport(self, destination: str) -> Service | None:
        """The service that a transport:nexthop value names."""
        return self.services.get(f"{destination.partition(':')[0]}/unix")

    def find_listeners(self, address: Address) -> list[Service]:
        """The services whose socket conflicts with one bound to `address`."""
        return [
            service
            for service in self.services.values()
            if service.address
            and service.address.port == address.port
            and (service.address.accepts_connections_to(address) or "0.0.0.0" in (service.address.host, address.host))
        ]

    def list_smtp_servers(self) -> list[Service]:
        return [service for service in self.services.values() if service.command == "smtpd"]

    def list_public_servers(self) -> list[Service]:
        return [service for service in self.list_smtp_servers() if 25 in self._collect_ports(service)]

    def list_submission_servers(self) -> list[Service]:
        def is_submission(service: Service) -> bool:
            ports, syslog_name = self._collect_ports(service), service.options.get("syslog_name", "")
            return 25 not in ports and bool(ports & {465, 587} or re.search("submission|smtps", syslog_name))

        return list(filter(is_submission, self.list_smtp_servers()))

    def _collect_ports(self, server: Service) -> set[int]:
        """A `pass` service has the ports of the postscreen services that hand connections to it."""
        listeners = [server] + [
            service
            for service in self.services.values()
            if service.command == "postscreen"
            and f"{self.get_value('smtpd_service_name', service)}/pass" == server.name
        ]
        return {listener.address.port for listener in listeners if listener.address}
