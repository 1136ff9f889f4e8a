"""What `prune` and `erase` share."""

import click

from mailfilter.cli.model_output import print_damaged_records, print_fit_summary
from mailfilter.core.config import Config
from mailfilter.core.store_address import redact_store_address
from mailfilter.core.text import escape_unprintable
from mailfilter.services.maintenance import RemovalResult, Removed

dry_run_option = click.option("--dry-run", is_flag=True, help="Only count what would be removed.")


def print_removal(config: Config, result: RemovalResult, dry_run: bool) -> None:
    counts = result.counts
    summary = f"{'would remove' if dry_run else 'removed'} {counts[Removed.MESSAGES]:,} messages"
    if counts[Removed.CORRECTIONS]:
        summary += f" and {'undo' if dry_run else 'undid'} {counts[Removed.CORRECTIONS]:,} corrections"
    if others := [f"{counts[kind]:,} {kind}" for kind in (Removed.HISTORY_ROWS, Removed.CONTACT_ROWS) if counts[kind]]:
        summary += f"; also {'; '.join(others)}"
    click.echo(escape_unprintable(f"store {redact_store_address(config.store)}: {summary}"))
    if not result.fit:  # a fit names them itself
        print_damaged_records(result.damaged_digests)
    print_fit_summary(config, result.fit)
