"""The search options and the table that `history`, `quarantine list` and `report --compare` share."""

import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import click
import msgspec

from mailfilter.cli.shared import print_note
from mailfilter.core.text import escape_unprintable
from mailfilter.core.times import format_local_time, parse_start_time
from mailfilter.services.history import summarize_entry
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import Entry, HoldState

DEFAULT_LIMIT = 50
_ROW = "{:12}  {:16}  {:7} {:>6}  {:10}  {:28}  {:24}  {}"


def search_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Passes `as_json`, `limit`, and the arguments of `build_query`."""
    limit_help = f"At most this many messages; 0 for all. Default: {DEFAULT_LIMIT}, or all with --json."
    options = (
        click.option("--from", "sender", default="", metavar="TEXT", help="Part of the sender, From or login."),
        click.option("--to", "recipient", default="", metavar="TEXT", help="A recipient, or part of one."),
        click.option("--subject", default="", metavar="TEXT", help="Part of the subject."),
        click.option("--since", metavar="WHEN", help="Such as 2h, 3d, yesterday or 2027-01-31."),
        click.option("--limit", type=click.IntRange(0), metavar="N", help=limit_help),
        click.option("--json", "as_json", is_flag=True, help="One JSON object a line."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def build_query(since: str | None, **criteria: Any) -> Query:
    return Query(since=parse_start_time(since) if since else None, **criteria)


def print_entries(entries: Iterator[Entry], as_json: bool, limit: int | None) -> None:
    limit = (0 if as_json else DEFAULT_LIMIT) if limit is None else limit
    shown = islice(entries, limit or None)
    if as_json:
        sys.stdout.buffer.writelines(msgspec.json.encode(summarize_entry(entry)) + b"\n" for entry in shown)
        sys.stdout.buffer.flush()
        return
    row_count = 0
    for row_count, entry in enumerate(shown, 1):
        if row_count == 1:
            click.echo(_ROW.format("ID", "Time", "Verdict", "Score", "Action", "From", "To", "Subject"))
        click.echo(_format_row(entry))
    if not row_count:
        print_note("no messages found")
    elif next(entries, None):
        print_note(f"showing the newest {row_count:,}; --limit 0 shows all")


def _format_row(entry: Entry) -> str:
    first_recipient, *others = entry.recipients or ["-"]
    texts = entry.author or entry.sender or "<>", f"{first_recipient} +{len(others)}" if others else first_recipient
    action = entry.action if entry.state in (None, HoldState.HELD) else entry.state
    return _ROW.format(
        *(entry.id, format_local_time(entry.time), entry.verdict, f"{entry.score:.1f}", action),
        *map(escape_unprintable, (*texts, entry.subject)),
    ).rstrip()
