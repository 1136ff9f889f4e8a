"""The options that give `train` and `evaluate` labelled mail, and the table of what was read."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from mailfilter.cli.inputs import PASSWORD_VARIABLE, collect_passwords, table_options
from mailfilter.core.config import Config
from mailfilter.core.text import escape_unprintable
from mailfilter.mail.sources.labels import Label
from mailfilter.mail.tables import TableOptions
from mailfilter.services.labelling import MailSources, ReadOptions, SummaryRow

_SOURCE_OPTIONS = {
    "mailbox": "Mail to label by mailbox and flags: a Maildir, mbox, archive, imaps://USER@HOST or doveadm:PATTERN.",
    "ham": "Good mail: a message, or any source that --mailbox takes. Junk, Trash and Sent in it are skipped.",
    "spam": "Spam: a message, or any source that --mailbox takes.",
    "labelled": "A TSV or CSV table of labels and texts.",
}
_MAX_ALIGNED_NAME_CHARS = 70


class MultiSourceCommand(click.Command):
    """Accepts `--ham A B` for `--ham A --ham B`, so that a shell glob may follow a source option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        option = None
        for argument in args:
            if argument.startswith("-") and argument != "-":
                name = argument.partition("=")[0]
                option = name if name.removeprefix("--").removeprefix("test-") in _SOURCE_OPTIONS else None
            elif option and expanded[-1] != option:
                expanded.append(option)
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def source_options[Command: Callable[..., Any]](prefix: str = "") -> Callable[[Command], Command]:
    """For `get_sources`."""

    def add_options(command: Command) -> Command:
        for name, description in reversed(_SOURCE_OPTIONS.items()):
            text = f"As --{name}, to test on." if prefix else description
            metavar = "FILE..." if name == "labelled" else "SOURCE..."
            command = click.option(f"--{prefix}{name}", metavar=metavar, multiple=True, help=text)(command)
        return command

    return add_options


def read_options[Command: Callable[..., Any]](command: Command) -> Command:
    """For `build_read_options`."""
    exclude_help = "Skip mailboxes and files whose name or path matches. May be repeated."
    password_help = f"A file whose first line is the IMAP password. Default: ${PASSWORD_VARIABLE}, then a prompt."
    command = table_options(command)
    command = click.option("--password-file", type=click.Path(path_type=Path), help=password_help)(command)
    return click.option("--exclude", metavar="GLOB", multiple=True, help=exclude_help)(command)


def get_sources(parameters: dict[str, Any], prefix: str = "") -> MailSources:
    return MailSources(*(parameters[prefix + name] for name in _SOURCE_OPTIONS))


def build_read_options(config: Config, parameters: dict[str, Any], *all_sources: MailSources) -> ReadOptions:
    paths = [path for sources in all_sources for path in sources.list_mail_sources()]
    table = TableOptions(*(parameters[name] for name in ("label_column", "text_column", "spam_label", "encoding")))
    get_password = collect_passwords(paths, parameters["password_file"])
    return ReadOptions(get_password, parameters["exclude"], config.policy.list_subject_tags(), table)


def format_summary(rows: Sequence[SummaryRow]) -> str:
    lines = [("mailbox", "label", "count", "reason")]
    for mailbox, label, count, reason in rows:
        lines.append((escape_unprintable(mailbox or "(any)"), label or "skip", f"{count:,}" if count else "-", reason))
    for label in Label:
        lines.append(("total", label, f"{sum(row.message_count for row in rows if row.label is label):,}", ""))
    width = min(max(len(line[0]) for line in lines), _MAX_ALIGNED_NAME_CHARS)
    return "\n".join(f"{name:{width}}  {label:5} {count:>9}  {reason}".rstrip() for name, label, count, reason in lines)
