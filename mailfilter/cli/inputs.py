"""The options and messages of commands that read mail."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from mailfilter.cli.shared import print_note
from mailfilter.core.errors import InputError
from mailfilter.mail.sources.labels import Label, SkipReason, label_role
from mailfilter.mail.sources.message import SourceMessage
from mailfilter.services.reading import PasswordProvider, SourceReader, list_imap_accounts

PASSWORD_VARIABLE = "MAILFILTER_IMAP_PASSWORD"


def table_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Passes the fields of TableOptions."""
    for name, metavar, description in (
        ("--encoding", "NAME", "A table's encoding, if not UTF-8, UTF-16 or Windows-1252."),
        ("--spam-label", "TEXT", "The label that marks spam in a table, if not `spam` or 1."),
        ("--text-column", "COLUMN", "A table's text column, by heading or number."),
        ("--label-column", "COLUMN", "A table's label column, by heading or number."),
    ):
        command = click.option(name, metavar=metavar, help=description)(command)
    return command


def collect_passwords(sources: Iterable[str], password_file: Path | None = None) -> PasswordProvider:
    """Prompts now, before any progress bar is drawn."""
    accounts = dict.fromkeys(list_imap_accounts(sources))
    return {account: _read_password(account, password_file) for account in accounts}.__getitem__


def read_mail(sources: Sequence[str], as_ham: bool = False) -> Iterator[SourceMessage]:
    """With `as_ham`, the label rule skips Junk, Trash and the like below each source, but never the source itself."""
    return _read_sources(SourceReader(collect_passwords(sources)), sources, as_ham)


def _read_sources(reader: SourceReader, sources: Sequence[str], as_ham: bool) -> Iterator[SourceMessage]:
    skip_counts: Counter[str] = Counter()
    for source in sources:
        for message in reader.read_messages(source):
            if as_ham and message.source != source:
                outcome = label_role(message.mailbox.nested_role | message.role, Label.HAM)
                if isinstance(outcome, SkipReason):
                    skip_counts[outcome] += 1
                    continue
            yield message
    for (_, reason), count in reader.skipped.items():
        skip_counts[reason] += count
    for reason, count in (+skip_counts).items():
        print_note(f"skipped {count:,}: {reason}")


def _read_password(account: str, password_file: Path | None) -> str:
    if password_file:
        return password_file.read_text("utf-8-sig", "replace").partition("\n")[0]
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise InputError(f"{account}: no password, and no terminal to ask on; set {PASSWORD_VARIABLE}")
    return str(click.prompt(f"Password for {account}", hide_input=True, err=True))
