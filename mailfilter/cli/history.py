from pathlib import Path
from typing import Any

import click

from mailfilter.cli.history_output import build_query, print_entries, search_options
from mailfilter.cli.shared import config_option, print_note
from mailfilter.core import config_file
from mailfilter.services.access import open_access
from mailfilter.services.history import iterate_history


@click.command("history")
@search_options
@click.option(
    "--verdict", type=click.Choice(["ham", "unsure", "spam"], case_sensitive=False), help="Only this verdict."
)
@config_option
def history_command(as_json: bool, limit: int | None, config_path: Path | None, **criteria: Any) -> None:
    """Find scanned mail, newest first."""
    config, query = config_file.load_config(config_path), build_query(**criteria)
    if not config.history.retention_days:
        print_note("history is off: history.retention_days is 0")
    with open_access(config) as access:
        print_entries(iterate_history(access, query), as_json, limit)
