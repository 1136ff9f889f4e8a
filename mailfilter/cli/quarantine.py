import os
import sys
from pathlib import Path
from typing import Any

import click

from mailfilter.cli.history_output import build_query, print_entries, search_options
from mailfilter.cli.shared import config_option, print_note
from mailfilter.core import config_file
from mailfilter.core.errors import UnavailableError
from mailfilter.core.feedback import FeedbackAction
from mailfilter.core.list_entries import ListKind
from mailfilter.core.text import escape_unprintable
from mailfilter.core.users import get_user_name
from mailfilter.services.access import Access, open_access, parse_access_scope
from mailfilter.services.lists import UNAUTHENTICATED_SENDER_NOTE, add_sender
from mailfilter.services.quarantine import delete_message, find_held, iterate_held, iterate_original, release_message
from mailfilter.storage.history_rows import Entry
lazy from mailfilter.services.corrections import correct_verdict
lazy from mailfilter.services.digest import send_digests

_identifiers_argument = click.argument("identifiers", nargs=-1, required=True, metavar="ID...")
_scope_option = click.option("--for", "scope", metavar="RECIPIENT", help="Only this recipient's, or domain's, copy.")


@click.group("quarantine")
def quarantine_command() -> None:
    """List, release and delete held mail. An ID is ours, or Postfix's queue ID."""


@quarantine_command.command("list")
@search_options
@config_option
def list_command(as_json: bool, limit: int | None, config_path: Path | None, **criteria: Any) -> None:
    """List quarantined and rejected mail, newest first."""
    query = build_query(**criteria)
    with open_access(config_file.load_config(config_path)) as access:
        print_entries(iterate_held(access, query), as_json, limit)


@quarantine_command.command("show")
@_identifiers_argument
@config_option
def show_command(identifiers: tuple[str, ...], config_path: Path | None) -> None:
    """Print the original message. On a terminal, control characters are escaped."""
    with open_access(config_file.load_config(config_path)) as access:
        for entry in [find_held(access, identifier)[0] for identifier in identifiers]:
            if sys.stdout.isatty():
                for line in b"".join(iterate_original(access, entry)).splitlines():
                    click.echo(escape_unprintable(line.decode(errors="replace").expandtabs()))
            else:
                sys.stdout.buffer.writelines(iterate_original(access, entry))
    sys.stdout.flush()


@quarantine_command.command("release")
@_identifiers_argument
@_scope_option
@click.option("--learn", is_flag=True, help="Also learn the message as ham.")
@click.option("--allow", is_flag=True, help="Also allow its sender, for its recipients.")
@click.option("--force", is_flag=True, help="Send again after an interrupted release, at the risk of a duplicate.")
@config_option
def release_command(
    identifiers: tuple[str, ...], scope: str | None, learn: bool, allow: bool, force: bool, config_path: Path | None
) -> None:
    """Deliver held mail once, untagged and without a second scan."""
    config, refusals = config_file.load_config(config_path), []
    with open_access(config, parse_access_scope(scope)) as access:
        for entry in _find_all(access, identifiers):
            delivered, refused = release_message(access, entry, force)
            refusals += [f"{entry.id} for {recipient}: {reply}" for recipient, reply in refused.items()]
            if delivered:
                _print_line(f"released {entry.id} to {', '.join(delivered)}")
            elif not refused:
                _print_line(f"{entry.id} has already been released")
            if allow:
                listing = add_sender(access, entry, ListKind.ALLOW)
                _print_line(f"allowed {listing.entry} for {', '.join(listing.scopes)}")
                if not listing.is_effective:
                    print_note(UNAUTHENTICATED_SENDER_NOTE)
            if learn:
                correct_verdict(Access(config, access.database), entry, FeedbackAction.HAM, get_user_name(os.geteuid()))
                _print_line(f"learned {entry.id} as ham")
    if refusals:
        raise UnavailableError(f"the relay refused, so these stay held: {'; '.join(refusals)}")


@quarantine_command.command("delete")
@_identifiers_argument
@_scope_option
@config_option
def delete_command(identifiers: tuple[str, ...], scope: str | None, config_path: Path | None) -> None:
    """Delete held mail for good."""
    with open_access(config_file.load_config(config_path), parse_access_scope(scope)) as access:
        for entry in _find_all(access, identifiers):
            delete_message(access, entry)
            _print_line(f"deleted {entry.id}")


@quarantine_command.command("digest")
@config_option
def digest_command(config_path: Path | None) -> None:
    """Mail each recipient a list of what has been held for them since the last digest."""
    with open_access(config_file.load_config(config_path)) as access:
        sent_count, failures = send_digests(access)
    if sent_count:
        _print_line(f"sent {sent_count:,} digest{'s' * (sent_count > 1)}")
    for recipient, reason in failures.items():
        print_note(f"no digest for {recipient}: {reason}")
    if failures:
        raise UnavailableError(f"the relay refused {len(failures):,} of {sent_count + len(failures):,} digests")


def _find_all(access: Access, identifiers: tuple[str, ...]) -> list[Entry]:
    """Every ID is looked up first, so that a wrong one changes nothing."""
    return [entry for identifier in identifiers for entry in find_held(access, identifier)]


def _print_line(text: str) -> None:
    click.echo(escape_unprintable(text))
