from pathlib import Path

import click
import msgspec

from mailfilter.cli.shared import config_option
from mailfilter.core import config_file
from mailfilter.core.text import escape_unprintable
from mailfilter.services.policy import describe_policy


@click.group("policy")
def policy_command() -> None:
    """Inspect the policy."""


@policy_command.command("show")
@click.argument("recipient")
@click.option("--json", "as_json", is_flag=True, help="One JSON object.")
@config_option
def show_command(recipient: str, as_json: bool, config_path: Path | None) -> None:
    """Show the settings and lists in effect for RECIPIENT, an address or a domain, and where each comes from."""
    description = describe_policy(config_file.load_config(config_path), recipient)
    if as_json:
        click.echo(msgspec.json.encode(description))
        return
    rows = [(each.key, msgspec.json.encode(each.value).decode(), each.source) for each in description.settings]
    rows += [(entry.kind, entry.value, entry.source) for entry in description.list_entries]
    value_width = max(len(value) for _, value, _ in rows)
    for key, value, source in rows:
        click.echo(escape_unprintable(f"{key:18}{value:{value_width}}  {source}"))
