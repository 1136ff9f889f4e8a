import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from mailfilter.cli.model_output import describe_model, format_time
from mailfilter.cli.shared import config_option
from mailfilter.core import config_file
from mailfilter.core.config import Config
from mailfilter.core.text import escape_unprintable
from mailfilter.services.status import Component, Status, collect_status

_MAX_USERS_SHOWN = 10


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="One JSON object.")
@config_option
def status_command(as_json: bool, config_path: Path | None) -> None:
    """Show what is loaded and what has been learned."""
    config = config_file.load_config(config_path)
    status = collect_status(config)
    if as_json:
        click.echo(msgspec.json.encode(status))
        return
    sections = [
        ("config", [str(config_path or "built-in defaults")]),
        ("model", [status.model_file, *_format_model(config, status)]),
        ("store", [status.store_name, *_format_store(status)]),
        ("daemon", list(_format_daemon(status))),
        *(("note", [text]) for text in status.notes),
    ]
    for title, lines in sections:
        for index, line in enumerate(lines):
            click.echo(escape_unprintable(f"{'' if index else title + ':':9}{line}"))


def _format_model(config: Config, status: Status) -> Iterator[str]:
    if status.model:
        yield f"{describe_model(status.model)}; made {format_time(status.model.created)}"
    else:
        fallback = "the starter model serves" if config.classifier.uses_starter else "mail is marked UNTRAINED"
        yield status.problems.get(Component.MODEL, f"none yet: {fallback}")
    if problem := status.problems.get(Component.FIT):
        yield problem


def _format_store(status: Status) -> Iterator[str]:
    store, serving = status.store, status.serving_model
    if not (store and store.revision):
        yield status.problems.get(Component.STORE, "empty")
        return
    yield f"{store.ham:,} ham and {store.spam:,} spam; last change {format_time(store.changed)}"
    if store.suspect_count:
        yield f"{store.suspect_count:,} suspect labels are set aside for `mailfilter review`"
    if counts := Counter(store.corrections_by_user).most_common(_MAX_USERS_SHOWN):
        yield "corrections by " + ", ".join(f"{user} ({count:,})" for user, count in counts)
    if not serving or serving.store_id != store.id:
        yield "the corrections are not in effect"
    elif max(serving.store_revision, serving.corrections_revision) < store.revision:
        yield "the newest corrections are not in effect yet"
    elif serving.store_revision >= store.revision:
        yield "every correction is in effect"
    else:
        delay = f", not before {format_time(store.next_fit_time)}" if store.next_fit_time > time.time() else ""
        yield f"every correction is in effect for near copies; the next refit generalizes the newest{delay}"


def _format_daemon(status: Status) -> Iterator[str]:
    if not (daemon := status.daemon):
        yield status.problems[Component.DAEMON]
        return
    yield f"running as process {daemon.pid}, workers scoring: {daemon.workers}"
    yield from (f"{name} on {address}" for name, address in daemon.listeners.items())
    if daemon.model and daemon.model.created and not (status.model and status.model.created == daemon.model.created):
        yield f"still serves the model made {format_time(daemon.model.created)}"
