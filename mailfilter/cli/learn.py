import os
import stat
import sys
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import cast

import click

from mailfilter.cli.feedback_client import FeedbackClient
from mailfilter.cli.inputs import read_mail
from mailfilter.cli.shared import config_option, print_note
from mailfilter.core import config_file
from mailfilter.core.feedback import FeedbackAction, FeedbackEffect
from mailfilter.core.text import escape_unprintable
from mailfilter.mail.sources.restore import extract_forwarded


@click.command("learn")
@click.argument("label", type=click.Choice(["spam", "ham", "forget"]))
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--id", "history_ids", metavar="ID", multiple=True, help="A message in the history, by ID or queue ID.")
@click.option("--user", metavar="NAME", help="Who makes the correction. Default: your login name.")
@config_option
def learn_command(
    label: str, paths: tuple[str, ...], history_ids: tuple[str, ...], user: str | None, config_path: Path | None
) -> None:
    """Correct the filter, with mail from each PATH, from the history or from standard input.

    `forget` removes a message from the store. `forget --user NAME` undoes that person's corrections alone:
    on the messages given, or with none, all of them.
    """
    action = FeedbackAction.UNDO if label == "forget" and user else FeedbackAction(label)
    if not all(history_id.strip() for history_id in history_ids):
        raise click.UsageError("--id needs an ID")
    with FeedbackClient(config_file.load_config(config_path), user) as client:
        if action is FeedbackAction.UNDO and not (paths or history_ids or _has_standard_input()):
            summary = f"undid {client.send_feedback(action).changed_count:,} corrections by {user}"
        else:
            # All of it is read first, so that a wrong path changes nothing.
            messages = _read_messages(paths or ([] if history_ids else ["-"]), action)
            results = [client.send_feedback(action, history_id=history_id.strip()) for history_id in history_ids]
            results += [client.send_feedback(action, raw) for raw in messages]
            verb = "forgot" if label == "forget" else f"learned as {label}"
            summary = f"{verb}: {sum(result.changed_count for result in results):,} of {len(results):,} messages"
            if muted_count := sum(result.effect is FeedbackEffect.PERSONAL for result in results):
                print_note(f"others receive the sender of {muted_count:,} as ham, so it is muted for this user alone")
        click.echo(escape_unprintable(f"{summary} ({client.route})"))


def _read_messages(paths: Sequence[str], action: FeedbackAction) -> list[bytes]:
    messages = [message.raw for message in read_mail(paths, as_ham=action is FeedbackAction.HAM)]
    if action is FeedbackAction.HAM:
        return messages
    attached = [inner for raw in messages for inner in extract_forwarded(raw)]
    # A forward may have been learned whole, as ham or by a move to Junk.
    return attached if action is FeedbackAction.SPAM else list(dict.fromkeys(attached + messages))


def _has_standard_input() -> bool:
    """A terminal, /dev/null and a pipe that closes without data give no message. An empty file is a bad one."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    stream = cast(BufferedReader, sys.stdin.buffer)
    return stat.S_ISREG(os.fstat(stream.fileno()).st_mode) or bool(stream.peek(1))
