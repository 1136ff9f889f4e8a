from pathlib import Path

import click

from mailfilter.cli.shared import config_option, postfix_option
from mailfilter.core import config_file
from mailfilter.core.text import escape_unprintable
from mailfilter.deployment.diagnostics.finding import Severity
from mailfilter.deployment.diagnostics.runner import run_diagnostics

_COLOURS = {Severity.OK: "green", Severity.WARNING: "yellow", Severity.FAULT: "red"}


@click.command("doctor")
@postfix_option
@config_option
def doctor_command(postfix_dir: Path | None, config_path: Path | None) -> int:
    """Find what is misconfigured, and say how to fix it. It delivers no mail. Exits with 1 on a fault."""
    findings = run_diagnostics(config_file.load_config(config_path), config_path, postfix_dir)
    for severity, text, fix in findings:
        click.echo(click.style(f"{severity:9}", fg=_COLOURS[severity]) + escape_unprintable(text))
        if fix:
            click.echo(f"{'':9}fix: {escape_unprintable(fix)}")
    return int(any(finding.severity is Severity.FAULT for finding in findings))
