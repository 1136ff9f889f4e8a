"""Plan the steps of `setup` and of `setup --undo`. Planning changes nothing."""

import copy
import grp
import os
import re
from functools import partial
from pathlib import Path

from mailfilter.core import config_file
from mailfilter.core.addresses import Address
from mailfilter.core.config import SYSTEM_CONFIG, Config
from mailfilter.core.errors import ConfigError
from mailfilter.core.files import write_atomically
from mailfilter.core.shipped import get_shipped_path
from mailfilter.deployment import configuration, units
from mailfilter.deployment.diagnostics.permissions import exposes_password
from mailfilter.deployment.modes import IntegrationMode, Migration
from mailfilter.deployment.plan import Plan, Step, build_command_step
from mailfilter.deployment.ports import find_listening_command, is_port_bound
from mailfilter.deployment.postfix.changes import build_postconf_arguments, revert_changes
from mailfilter.deployment.postfix.conflicts import collect_reserved_ports
from mailfilter.deployment.postfix.domains import read_local_domains
from mailfilter.deployment.postfix.instance import PostfixInstance
from mailfilter.deployment.postfix.planner import Planner, list_reinjection_addresses
from mailfilter.deployment.postfix.settings import PostfixSettings
from mailfilter.deployment.record import SetupRecord, compute_digest, read_record

_SYSUSERS_PATH = Path("/etc/sysusers.d/mailfilter.conf")
_LINK_PATH = Path("/usr/local/bin/mailfilter")
_SERVICE_GROUP = "mailfilter"
_CONFIG_MODE = 0o640  # the file may come to hold a database password
_AFTER_QUEUE_TRANSPORT = "mailfilter"
_ENABLED_UNITS = (units.SOCKET, units.SERVICE, units.DIGEST_TIMER)


class Installer:
    """With `root`, every file is written under that directory, and no service is started."""

    def __init__(self, root: Path | None, postfix_directory: Path | None, config_path: Path | None) -> None:
        self._root = root.absolute() if root else None
        self._postfix = PostfixInstance(postfix_directory or (self._map_path(Path("/etc/postfix")) if root else None))
        self._runtime_config_path = config_path or SYSTEM_CONFIG  # as the daemon sees it
        self._config_path = config_path or self._map_path(SYSTEM_CONFIG)
        self._record_path = self._map_path(SYSTEM_CONFIG.with_name("setup.json"))
        self._record = read_record(self._record_path)
        self._current_settings = self._postfix.read_settings()
        self.has_systemd = not root and Path("/run/systemd/system").is_dir()

    def plan_install(
        self, mode: IntegrationMode | None, service_names: tuple[str, ...], migration: Migration | None
    ) -> Plan:
        """The arguments default to those of the earlier setup. The daemon starts first."""
        mode, service_names = mode or self._record.integration_mode, service_names or self._record.service_names
        plan, settings = Plan(), self._build_original_settings()
        config, config_text = self._prepare_config(plan, settings, mode, migration)
        configuration.validate_config(config, mode, migration)
        migration = migration or (Migration.REPLACE if self._record.replaces_other_filter else None)
        changes = Planner(settings, config, service_names).plan_changes(mode, migration)
        self._validate_ports(config, mode, settings)

        self._add_file(
            plan, self._map_path(_SYSUSERS_PATH), get_shipped_path("systemd/mailfilter.sysusers").read_text()
        )
        root_option = [f"--root={self._root}"] if self._root else []
        plan.steps.append(build_command_step(["systemd-sysusers", *root_option, _SYSUSERS_PATH.name]))
        self._add_config_file(plan, config, config_text)
        link = self._map_path(_LINK_PATH)
        if units.SCRIPT_PATH.exists() and link.parent.is_dir() and not os.path.lexists(link):
            plan.steps.append(Step(f"link {link} to {units.SCRIPT_PATH}", partial(link.symlink_to, units.SCRIPT_PATH)))
            plan.modified_paths.append(link)
        self._add_units(plan, config)

        digest = compute_digest(config_text.encode()) if config_text else None
        record = SetupRecord(mode, service_names, digest, changes, replaces_other_filter=migration is Migration.REPLACE)
        if record != self._record:
            write_record = partial(write_atomically, self._record_path, record.encode_json())
            plan.steps.append(Step(f"record the changes in {self._record_path}", write_record))
            plan.modified_paths.append(self._record_path)
        self._add_postfix_changes(plan, settings)
        return plan

    def plan_undo(self) -> Plan:
        """Postfix is disconnected before the daemon stops. The store and the service user stay."""
        plan = Plan()
        self._add_postfix_changes(plan, self._build_original_settings())
        if installed := [name for name in _ENABLED_UNITS if self._get_unit_path(name).exists()]:
            plan.steps += self._build_systemctl_steps(["disable", "--now", *installed])
            plan.after_rollback[:0] = self._build_systemctl_steps(["enable", "--now", *installed])
        paths = [*map(self._get_unit_path, units.UNIT_NAMES), self._map_path(_SYSUSERS_PATH), self._record_path]
        paths += [self._config_path] if self._has_generated_config() else []
        paths = [path for path in paths if path.exists()]
        plan.modified_paths += paths
        link = self._map_path(_LINK_PATH)
        paths += [link] if link.is_symlink() and link.readlink() == units.SCRIPT_PATH else []
        plan.steps += [Step(f"remove {path}", path.unlink) for path in paths]
        plan.steps += self._build_systemctl_steps(["daemon-reload"]) if installed else []
        return plan

    def _build_original_settings(self) -> PostfixSettings:
        settings = copy.deepcopy(self._current_settings)
        revert_changes(settings, self._record.changes)
        return settings

    def _prepare_config(
        self, plan: Plan, settings: PostfixSettings, mode: IntegrationMode, migration: Migration | None
    ) -> tuple[Config, str | None]:
        """Returns the configuration, and its text unless the operator's own file is kept."""
        previous = self._parse_config(self._config_path.read_bytes()) if self._has_generated_config() else None
        is_kept = self._config_path.exists() and not previous
        kept = config_file.load_config(self._config_path) if is_kept else None
        reserved_ports = collect_reserved_ports(settings)
        own_ports = self._collect_own_ports(previous or kept)

        def is_available(address: Address) -> bool:
            return address.port not in reserved_ports and (address.port in own_ports or not is_port_bound(address))

        domains = read_local_domains(self._postfix)
        values: dict[str, object] = {
            **configuration.choose_addresses(mode, previous or kept, is_available),
            "local_domains": domains.names,
            "policy.dry_run": migration is Migration.SHADOW,
            "smtp.mode": mode.smtp_mode or "after_queue",
        }
        if domains.unlisted_tables and not (kept and kept.local_domains):
            tables = ", ".join(domains.unlisted_tables)
            plan.notes.append(f"Add the domains of {tables} to local_domains: Postfix cannot list such a table.")
        if kept:
            if missing := configuration.list_missing_settings(kept, values):
                heading = f"For all features, set these in {self._config_path} and run setup again:"
                plan.notes.append("\n    ".join([heading, *missing]))
            return kept, None
        if mode is IntegrationMode.LMTP:
            values["lmtp.relay"] = configuration.find_lmtp_relay(settings)
        text = configuration.render_config(values, is_system=self._runtime_config_path == SYSTEM_CONFIG)
        return self._parse_config(text.encode()), text

    def _parse_config(self, content: bytes) -> Config:
        return config_file.build_config(
            config_file.parse_yaml(content), self._runtime_config_path.parent, is_system=True
        )

    def _has_generated_config(self) -> bool:
        return self._config_path.exists() and self._record.is_generated_config(self._config_path.read_bytes())

    def _collect_own_ports(self, installed: Config | None) -> set[int]:
        """The ports that an earlier setup gave to the daemon, or that the running Postfix binds for it."""
        addresses = []
        if installed and self._record.changes:
            addresses += [listener.listen for listener in installed.get_listeners().values()]
        services = [service for service in self._current_settings.services.values() if service.is_mailfilter_service]
        if services and self._postfix.is_running():
            addresses += [service.address for service in services]
        return {address.port for address in addresses if address}

    def _validate_ports(self, config: Config, mode: IntegrationMode, settings: PostfixSettings) -> None:
        """A port conflict makes Postfix's master process exit, at the reload or at the next boot."""
        listeners = {f"{name}.listen": each.listen for name, each in config.get_listeners().items() if each.listen}
        for key, address in listeners.items():
            if not address.path and (services := settings.find_listeners(address)):
                raise ConfigError(f"Postfix already has a service {services[0].name}; set {key} to a free port")
        for address in list_reinjection_addresses(mode, config):
            listeners["smtp.relay" if address is config.smtp.relay else "quarantine.relay"] = address
        own_ports = self._collect_own_ports(config)
        for key, address in listeners.items():
            if not address.path and address.port not in own_ports and is_port_bound(address):
                command = find_listening_command(address)
                if key.endswith(".relay") or "mailfilter serve" not in command:
                    raise ConfigError(
                        f"{address} is in use by {command or 'another program'}; set {key} to a free port"
                    )

    def _add_config_file(self, plan: Plan, config: Config, text: str | None) -> None:
        path = self._config_path
        if text is None:
            plan.steps.append(Step(f"keep {path}", lambda: None))
        is_written = text is not None and self._add_file(plan, path, text, _CONFIG_MODE)
        if is_written or (text is None and exposes_password(config, path)):
            plan.steps.append(Step(f"let only root and the group {_SERVICE_GROUP} read {path}", self._restrict_config))

    def _restrict_config(self) -> None:
        if self._root:
            groups = dict(re.findall(r"(?m)^([^:]+):[^:]*:(\d+):", (self._root / "etc/group").read_text()))
            group_id = int(groups[_SERVICE_GROUP])
        else:
            group_id = grp.getgrnam(_SERVICE_GROUP).gr_gid
        os.chown(self._config_path, -1, group_id)
        self._config_path.chmod(_CONFIG_MODE)

    def _add_units(self, plan: Plan, config: Config) -> None:
        installed = [name for name in _ENABLED_UNITS if self._get_unit_path(name).exists()]
        rendered = units.render_units(config, self._runtime_config_path)
        written = [name for name, text in rendered.items() if self._add_file(plan, self._get_unit_path(name), text)]
        # systemd cannot bind a changed socket while the service runs.
        stop = [["stop", units.SOCKET, units.SERVICE]] if units.SOCKET in written else []
        plan.steps += self._build_systemctl_steps(
            ["daemon-reload"], *stop, ["enable", "--now", units.SOCKET, units.DIGEST_TIMER]
        )
        plan.steps += self._build_systemctl_steps(["enable", units.SERVICE], ["restart", units.SERVICE])
        plan.before_rollback += self._build_systemctl_steps(["disable", "--now", *_ENABLED_UNITS])
        plan.after_rollback += self._build_systemctl_steps(["daemon-reload"])
        plan.after_rollback += self._build_systemctl_steps(["enable", "--now", *installed]) if installed else []

    def _add_postfix_changes(self, plan: Plan, target: PostfixSettings) -> None:
        runs = build_postconf_arguments(self._current_settings, target)
        if not runs:
            return
        plan.steps += [build_command_step(self._postfix.build_command("postconf", *arguments)) for arguments in runs]
        plan.modified_paths += self._postfix.list_config_files()
        is_running = self._postfix.is_running()
        reload = build_command_step(self._postfix.build_command("postfix", "reload"), is_automatic=False)
        # Without systemd the daemon has not been started, so the operator reloads once it has.
        if self.has_systemd and is_running:
            reload = Step(reload.description, self._postfix.reload_config)
            plan.after_rollback.append(Step("start or reload Postfix", self._postfix.start_or_reload))
        plan.steps.append(reload)
        if f"{_AFTER_QUEUE_TRANSPORT}/unix" in self._current_settings.services.keys() - target.services.keys():
            if is_running:
                requeue = partial(self._postfix.requeue_messages, _AFTER_QUEUE_TRANSPORT)
                plan.steps.append(Step("requeue the mail that waits for the filter", requeue))
            else:
                command = self._postfix.build_command("postsuper", "-r", "ALL", "incoming", "deferred")
                plan.steps.append(build_command_step(command, is_automatic=False))

    def _add_file(self, plan: Plan, path: Path, text: str, mode: int = 0o644) -> bool:
        """Returns False if the file already has this content."""
        if path.exists() and path.read_bytes() == text.encode():
            return False
        plan.steps.append(Step(f"write {path}", partial(write_atomically, path, text.encode(), mode), text))
        plan.modified_paths.append(path)
        return True

    def _build_systemctl_steps(self, *commands: list[str]) -> list[Step]:
        return [build_command_step(["systemctl", *arguments], self.has_systemd) for arguments in commands]

    def _get_unit_path(self, name: str) -> Path:
        return self._map_path(units.UNIT_DIRECTORY / name)

    def _map_path(self, path: Path) -> Path:
        return self._root / path.relative_to("/") if self._root else path
