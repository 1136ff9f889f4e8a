from pathlib import Path
from typing import BinaryIO, cast

import click

from mailfilter.cli.model_output import print_damaged_records, print_fit_summary
from mailfilter.cli.shared import config_option, show_progress
from mailfilter.core import config_file
from mailfilter.core.store_address import redact_store_address
from mailfilter.core.text import escape_unprintable
from mailfilter.services.backup import import_store


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--replace", is_flag=True, help="Restore a backup: drop what it lacks, except held mail.")
@config_option
def import_command(file: str, replace: bool, config_path: Path | None) -> None:
    """Add the export in FILE (- is standard input) to the store, and refit."""
    config = config_file.load_config(config_path)
    with click.open_file(file, "rb") as stream:
        result = import_store(config, cast(BinaryIO, stream), file, replace, show_progress)
    print_damaged_records(result.damaged_digests, "train on that mail again")
    summary = f"{'restored' if replace else 'imported'} {result.label_count:,} labels"
    click.echo(escape_unprintable(f"store {redact_store_address(config.store)}: {summary}"))
    print_fit_summary(config, result.fit)
