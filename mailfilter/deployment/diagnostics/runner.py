"""Run every diagnostic check."""

from pathlib import Path

from mailfilter.core.config import Config
from mailfilter.core.errors import UnavailableError
from mailfilter.deployment.diagnostics.connections import (
    check_listeners,
    check_relays,
    check_resolver,
    check_socket_unit,
)
from mailfilter.deployment.diagnostics.finding import Finding, Severity
from mailfilter.deployment.diagnostics.permissions import check_permissions
from mailfilter.deployment.diagnostics.postfix import check_postfix
from mailfilter.deployment.diagnostics.training import check_model, check_records
from mailfilter.deployment.postfix.instance import PostfixInstance
from mailfilter.filtering.pipeline import validate_check_settings


def run_diagnostics(config: Config, config_path: Path | None, postfix_directory: Path | None = None) -> list[Finding]:
    """Blocks: it reads every stored record, and waits for connections and DNS."""
    validate_check_settings(config)
    findings = [
        Finding(Severity.OK, f"configuration: {config_path or 'built-in defaults'}"),
        *check_permissions(config, config_path),
        *check_model(config),
        *check_records(config),
        *check_listeners(config),
        *check_socket_unit(config, config_path),
        *check_relays(config),
        *check_resolver(config),
    ]
    try:
        settings = PostfixInstance(postfix_directory).read_settings()
    except UnavailableError as error:
        text = f"cannot read Postfix's settings: {error}"
        return [*findings, Finding(Severity.WARNING, text, "name its directory with --postfix-dir")]
    return findings + check_postfix(config, settings)
