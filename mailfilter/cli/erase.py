from pathlib import Path

import click

from mailfilter.cli.removal_output import dry_run_option, print_removal
from mailfilter.cli.shared import config_option, show_progress
from mailfilter.core import config_file
from mailfilter.services.maintenance import erase_address


@click.command("erase")
@click.argument("address")
@dry_run_option
@config_option
def erase_command(address: str, dry_run: bool, config_path: Path | None) -> None:
    """Remove the mail, history, contacts and list entries that name ADDRESS, and its corrections; then refit."""
    config = config_file.load_config(config_path)
    print_removal(config, erase_address(config, address, dry_run, show_progress), dry_run)
