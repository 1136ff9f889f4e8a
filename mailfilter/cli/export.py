import sys
from pathlib import Path

import click

from mailfilter.cli.model_output import print_damaged_records
from mailfilter.cli.shared import config_option
from mailfilter.core import config_file
from mailfilter.core.store_address import redact_store_address
from mailfilter.core.text import escape_unprintable
from mailfilter.services.backup import export_store, export_to_stream


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@config_option
def export_command(file: str, config_path: Path | None) -> None:
    """Write a consistent copy of the store to FILE (- is standard output), also while the daemon runs."""
    config, is_stdout = config_file.load_config(config_path), file == "-"
    if is_stdout and sys.stdout.isatty():
        raise click.UsageError("an export is binary: redirect standard output, or name a file")
    result = export_to_stream(config, sys.stdout.buffer) if is_stdout else export_store(config, Path(file))
    print_damaged_records(result.damaged_digests)
    summary = f"exported {result.message_count:,} messages to {'standard output' if is_stdout else file}"
    click.echo(escape_unprintable(f"store {redact_store_address(config.store)}: {summary}"), err=is_stdout)
