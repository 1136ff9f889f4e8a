from pathlib import Path
from typing import Any

import click

from mailfilter.cli.labelled import (
    MultiSourceCommand,
    build_read_options,
    format_summary,
    get_sources,
    read_options,
    source_options,
)
from mailfilter.cli.model_output import print_fit_summary
from mailfilter.cli.shared import config_option, print_note, show_progress
from mailfilter.core import config_file
from mailfilter.core.store_address import redact_store_address
from mailfilter.services.source_training import train_from_sources


@click.command("train", cls=MultiSourceCommand)
@source_options()
@click.option("--dry-run", is_flag=True, help="Print how the mail would be labelled, and change nothing.")
@click.option("--force", is_flag=True, help="Publish the model even if it is clearly worse than the serving one.")
@read_options
@config_option
def train_command(dry_run: bool, force: bool, config_path: Path | None, **parameters: Any) -> None:
    """Add mail to the store, fit, and publish the model.

    Several sources may follow one option. With no mail, it refits from the store. The store keeps the headers and
    text of each message, and `model rollback` undoes a run.
    """
    config, sources = config_file.load_config(config_path), get_sources(parameters)
    result, contact_count = train_from_sources(
        config,
        sources,
        build_read_options(config, parameters, sources),
        dry_run=dry_run,
        force=force,
        progress=show_progress,
        report_summary=lambda rows: click.echo(format_summary(rows)),
    )
    counts = f"{result.read_count:,} messages read, {result.changed_count:,} new or relabelled"
    click.echo(f"store {redact_store_address(config.store)}: {counts}{'; dry run, nothing changed' if dry_run else ''}")
    if result.overruled_count:
        print_note(f"{result.overruled_count:,} messages keep the other label, which a person gave them with `learn`")
    if result.suspect_count:
        click.echo(f"set aside: {result.suspect_count:,} ham that may be spam; label it with `mailfilter review`")
    if contact_count:
        click.echo(f"contacts: {contact_count:,} from sent mail")
    print_fit_summary(config, result.fit)
