from pathlib import Path

import click
import msgspec

from mailfilter.cli.model_output import format_time, print_fit_summary
from mailfilter.cli.shared import config_option, show_progress
from mailfilter.core import config_file
from mailfilter.core.text import escape_unprintable
from mailfilter.services.model_history import list_models, roll_back_model

_ROW = "{:>4}  {:19}  {:>7}  {:>7}  {:>10}  {:>11}  {}"


@click.group("model")
def model_command() -> None:
    """List the recent models, or go back to one."""


@model_command.command("list")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@config_option
def list_command(as_json: bool, config_path: Path | None) -> None:
    """Show the recent models, newest first, with their error rates in cross-validation."""
    versions = list_models(config_file.load_config(config_path))
    if as_json:
        for version in versions:
            click.echo(msgspec.json.encode(version))
        return
    heading = _ROW.format("ID", "Fitted", "Ham", "Spam", "Ham tagged", "Spam missed", "Source")
    click.echo(heading if versions else "no model has been fitted yet")
    for version in versions:
        figures = version.figures
        rates = [
            "-" if rate is None else f"{rate:.2%}"
            for rate in (figures.false_positive_rate, figures.false_negative_rate)
        ]
        source = " ".join(filter(None, (version.source, version.description, "(undone)" * version.is_undone)))
        cells = version.id, format_time(version.created), f"{figures.ham:,}", f"{figures.spam:,}", *rates, source
        click.echo(escape_unprintable(_ROW.format(*cells)))


@model_command.command("rollback")
@click.argument("version_id", metavar="[ID]", type=int, required=False)
@click.option("--discard-corrections", is_flag=True, help="Also delete the corrections made since model ID.")
@config_option
def rollback_command(version_id: int | None, discard_corrections: bool, config_path: Path | None) -> None:
    """Undo the last `train` or `import`, or all of them since model ID, and refit. Corrections stay."""
    config = config_file.load_config(config_path)
    result = roll_back_model(config, version_id, discard_corrections, show_progress)
    corrections = f" and {result.correction_count:,} corrections" if discard_corrections else "; corrections were kept"
    click.echo(f"rolled back {result.description}: removed {result.label_count:,} labels{corrections}")
    print_fit_summary(config, result.fit)
