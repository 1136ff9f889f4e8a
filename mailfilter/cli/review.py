import sys
import textwrap
from collections.abc import Sequence
from enum import StrEnum, auto
from pathlib import Path

import click

from mailfilter.cli.feedback_client import FeedbackClient
from mailfilter.cli.inputs import read_mail
from mailfilter.cli.shared import config_option, show_progress
from mailfilter.core import config_file
from mailfilter.core.feedback import FeedbackAction
from mailfilter.core.text import escape_unprintable
from mailfilter.mail.sources.message import SourceMessage
from mailfilter.services.check import load_resources
from mailfilter.services.review import MessagePreview, build_preview, find_unsure_messages
from mailfilter.services.training import Suspect, list_suspects

_PREVIEW_LINE_COUNT = 12
_PREVIEW_WORD_COUNT = 6


class _Choice(StrEnum):
    SPAM = auto()
    HAM = auto()
    SKIP = auto()
    QUIT = auto()


_CHOICE_BY_KEY = {
    "s": _Choice.SPAM,
    "h": _Choice.HAM,
    **dict.fromkeys(("n", " "), _Choice.SKIP),
    **dict.fromkeys(("q", ""), _Choice.QUIT),
}


@click.command("review")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--user", metavar="NAME", help="Who gives the labels. Default: your login name.")
@config_option
def review_command(paths: tuple[str, ...], user: str | None, config_path: Path | None) -> None:
    """Label messages with one key each.

    With no PATH: the suspect ham that `train` set aside. With PATH: the mail there that the model is unsure of,
    least certain first.
    """
    config = config_file.load_config(config_path)
    resources = load_resources(config)
    items: Sequence[SourceMessage | Suspect]
    if paths:
        items = find_unsure_messages(resources, show_progress(read_mail(paths), "Scoring", None))
    else:
        items = list(list_suspects(config))
    labelled_count = 0
    with FeedbackClient(config, user) as client:
        for number, item in enumerate(items, 1):
            click.secho(escape_unprintable(f"[{number}/{len(items)}] {item.source}"), bold=True)
            if isinstance(item, Suspect):
                click.echo(f"Reason:  {item.reason}")
            message = item.record.parse_message() if isinstance(item, Suspect) else item.parse_message()
            _print_preview(build_preview(resources, message))
            choice = _prompt_for_choice()
            if choice is _Choice.QUIT:
                break
            if choice is _Choice.SKIP:
                continue
            action = FeedbackAction.SPAM if choice is _Choice.SPAM else FeedbackAction.HAM
            if isinstance(item, Suspect):
                client.send_feedback(action, record=item.record)
            else:
                client.send_feedback(action, raw=item.raw)
            labelled_count += 1
        route = f" ({client.route})" if labelled_count else ""
        click.echo(f"labelled {labelled_count} of {len(items)} {'unsure' if paths else 'suspect'} messages{route}")


def _print_preview(preview: MessagePreview) -> None:
    lines = [
        f"From:    {preview.author}",
        f"Subject: {preview.subject}",
        f"Score:   {preview.verdict.shown_score}, probability of spam {preview.verdict.probability:.0%}",
        f"Spammy:  {' '.join(preview.spam_tokens[:_PREVIEW_WORD_COUNT])}",
        f"Hammy:   {' '.join(preview.ham_tokens[:_PREVIEW_WORD_COUNT])}",
        "",
        *textwrap.wrap(preview.excerpt, 78, max_lines=_PREVIEW_LINE_COUNT),
        "",
    ]
    click.echo("\n".join(map(escape_unprintable, lines)))


def _prompt_for_choice() -> _Choice:
    click.echo("[s]pam  [h]am  [n]ext  [q]uit: ", nl=False)
    while (key := (click.getchar() if sys.stdin.isatty() else sys.stdin.read(1)).lower()) not in _CHOICE_BY_KEY:
        pass
    click.echo(f"{_CHOICE_BY_KEY[key]}\n")
    return _CHOICE_BY_KEY[key]
