"""What every command needs: its configuration, and safe output."""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from mailfilter.core import config_file
from mailfilter.core.text import escape_unprintable


def config_option[Command: Callable[..., Any]](command: Command) -> Command:
    """Passes `config_path`: the file in use, or None for the built-in defaults."""

    def find_config_path(context: click.Context, _option: click.Parameter, given: Path | None) -> Path | None:
        return config_file.find_config(given or context.find_root().params.get("config"))

    description = "The configuration file. Default: $MAILFILTER_CONFIG, then /etc/mailfilter/mailfilter.yaml."
    option = click.option(
        "--config", "config_path", type=click.Path(path_type=Path), callback=find_config_path, help=description
    )
    return option(command)


postfix_option = click.option(
    "--postfix-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The directory of main.cf and master.cf, if not the default.",
)


def print_note(text: str) -> None:
    click.echo(escape_unprintable(text), err=True)


def show_progress[Item](items: Iterable[Item], title: str, total: int | None) -> Iterable[Item]:
    """A progress bar, if stderr is a terminal."""
    if not sys.stderr.isatty():
        return items
    return _track_progress(items, title, total)


def _track_progress[Item](items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield from progress.track(items, total, description=title)
