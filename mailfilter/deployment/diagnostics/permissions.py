"""Check the owners and modes of mailfilter's files."""

import stat
from collections.abc import Iterator
from pathlib import Path

from mailfilter.core.config import SYSTEM_CONFIG, Config
from mailfilter.core.store_address import is_postgresql, redact_store_address
from mailfilter.core.users import get_user_name
from mailfilter.deployment.diagnostics.finding import Finding, Severity


def exposes_password(config: Config, config_path: Path) -> bool:
    return redact_store_address(config.store) != config.store and bool(config_path.stat().st_mode & stat.S_IROTH)


def check_permissions(config: Config, config_path: Path | None) -> list[Finding]:
    findings = []
    if config_path and exposes_password(config, config_path):
        text = f"every user can read the database password in {config_path}"
        findings.append(Finding(Severity.FAULT, text, f"chgrp mailfilter {config_path}; chmod 640 {config_path}"))
    if config.state_dir.is_dir():
        findings += _check_state_files(config, is_system=config_path == SYSTEM_CONFIG)
    return findings or [Finding(Severity.OK, "permissions")]


def _check_state_files(config: Config, is_system: bool) -> Iterator[Finding]:
    directory, store, model = config.state_dir, Path(config.store), config.model_file
    directory_status = directory.stat()
    owner = get_user_name(directory_status.st_uid)
    if is_system and owner != "mailfilter":
        text = f"{directory} belongs to {owner}, not to the service user"
        yield Finding(Severity.WARNING, text, f"chown -R mailfilter: {directory}")
    if directory_status.st_mode & stat.S_IWOTH:
        yield Finding(Severity.FAULT, f"every user can replace the model in {directory}", f"chmod o-w {directory}")
    if not is_postgresql(config.store) and store.exists():
        if store.stat().st_mode & stat.S_IRWXO:
            yield Finding(Severity.FAULT, f"every user can read the mail in {store}", f"chmod 600 {store}")
        if directory_status.st_uid not in (0, store.stat().st_uid):
            yield Finding(Severity.FAULT, f"{owner} cannot write {store}", f"chown {owner}: {store}*")
    if model.exists():
        model_status = model.stat()
        is_group_readable = model_status.st_gid == directory_status.st_gid and model_status.st_mode & stat.S_IRGRP
        if model_status.st_mode & stat.S_IROTH:
            text = f"every user can read {model}, which discloses phrases of the mail"
            yield Finding(Severity.WARNING, text, f"chown {owner}: {model}; chmod 640 {model}")
        elif directory_status.st_uid not in (0, model_status.st_uid) and not is_group_readable:
            yield Finding(Severity.FAULT, f"{owner} cannot read {model}", f"chown {owner}: {model}")
