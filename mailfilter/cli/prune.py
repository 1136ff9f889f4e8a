import time
from datetime import timedelta
from pathlib import Path

import click

from mailfilter.cli.removal_output import dry_run_option, print_removal
from mailfilter.cli.shared import config_option, show_progress
from mailfilter.core import config_file
from mailfilter.services.maintenance import prune_store


@click.command("prune")
@click.option("--older-than", "days", type=click.IntRange(1, 1_000_000), metavar="DAYS", help="The age to keep.")
@click.option("--damaged", is_flag=True, help="Remove the records that cannot be read.")
@dry_run_option
@config_option
def prune_command(days: int | None, damaged: bool, dry_run: bool, config_path: Path | None) -> None:
    """Remove old or damaged mail from the store, and refit.

    Trained mail is as old as its Date header; corrected mail is as old as its correction.
    """
    if days is None and not damaged:
        raise click.UsageError("give --older-than DAYS or --damaged")
    config = config_file.load_config(config_path)
    before = None if days is None else time.time() - timedelta(days).total_seconds()
    print_removal(config, prune_store(config, before, damaged, dry_run, show_progress), dry_run)
