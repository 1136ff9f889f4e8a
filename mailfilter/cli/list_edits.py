"""`allow` and `block` differ only in their list."""

from pathlib import Path

import click

from mailfilter.cli.shared import config_option
from mailfilter.core import config_file
from mailfilter.core.errors import InputError
from mailfilter.core.list_entries import ListKind
from mailfilter.core.text import escape_unprintable
from mailfilter.services.access import Access, open_access, parse_scope_name
from mailfilter.services.lists import add_entry, list_entries, parse_entry, remove_entry


def create_list_command(kind: ListKind, summary: str) -> click.Command:
    help_text = f"""{summary}

    ENTRY is an address, a domain (with its subdomains; also @domain or *@domain) or a network.
    A change takes effect within seconds. With no ENTRY, print the list."""

    @click.command(kind.value, help=help_text)
    @click.argument("texts", nargs=-1, metavar="[ENTRY]...")
    @click.option("--for", "scope_name", metavar="RECIPIENT", help="Only for this recipient or domain.")
    @click.option("--remove", is_flag=True, help="Remove the entry.")
    @config_option
    def edit_list(texts: tuple[str, ...], scope_name: str | None, remove: bool, config_path: Path | None) -> None:
        if remove and not texts:
            raise click.UsageError("--remove needs an ENTRY")
        entries, scope = list(dict.fromkeys(map(parse_entry, texts))), parse_scope_name(scope_name)
        config = config_file.load_config(config_path)
        with open_access(config, creates_store=bool(entries) and not remove) as access:
            if entries:
                with access.database.open_transaction(writing=True):
                    lines = [_apply_edit(access, scope, kind, entry, remove) for entry in entries]
            else:
                lines = _format_list(Access(config, access.database, scope), kind)
        for line in lines:
            click.echo(escape_unprintable(line))

    return edit_list


def _apply_edit(access: Access, scope: str, kind: ListKind, entry: str, remove: bool) -> str:
    list_name = f"the {kind} list for {scope or 'all recipients'}"
    if not remove:
        return (
            f"added {entry} to {list_name}"
            if add_entry(access, scope, kind, entry)
            else f"{entry} is already on {list_name}"
        )
    if not remove_entry(access, scope, kind, entry):
        raise InputError(
            f"{entry} is not on {list_name} in the store; `mailfilter policy show` gives each entry's source"
        )
    return f"removed {entry} from {list_name}"


def _format_list(access: Access, kind: ListKind) -> list[str]:
    kinds = (kind, ListKind.MUTE) if kind is ListKind.BLOCK else (kind,)
    return [
        f"{stored.kind:5}  {stored.entry:40}  {stored.scope or 'all recipients':30}  {stored.origin}"
        for stored in list_entries(access)
        if stored.kind in kinds
    ]
