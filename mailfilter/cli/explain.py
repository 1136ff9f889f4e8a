from pathlib import Path

import click
import msgspec

from mailfilter.cli.shared import config_option
from mailfilter.core import config_file
from mailfilter.core.text import escape_unprintable
from mailfilter.core.times import format_local_time
from mailfilter.services.access import open_access
from mailfilter.services.history import describe_outcome, explain_entry, find_entries
from mailfilter.storage.history_rows import Entry, HoldState


@click.command("explain")
@click.argument("identifier", metavar="ID")
@click.option("--json", "as_json", is_flag=True, help="One JSON object for each copy of the message.")
@config_option
def explain_command(identifier: str, as_json: bool, config_path: Path | None) -> None:
    """Show why a message got its verdict. ID is ours, or Postfix's queue ID."""
    with open_access(config_file.load_config(config_path)) as access:
        entries = find_entries(access, identifier)
    if as_json:
        click.echo(b"\n".join(msgspec.json.encode(explain_entry(entry)) for entry in entries))
    else:
        click.echo("\n\n".join(map(_format_explanation, entries)))


def _format_explanation(entry: Entry) -> str:
    details = entry.details
    fields = {
        "ID": f"{entry.id} (queue ID {entry.queue_id})" if entry.queue_id else entry.id,
        "Time": format_local_time(entry.time),
        "From": f"{details.author_name} <{entry.author}>" if details.author_name else entry.author,
        "Subject": entry.subject,
        "Sender": entry.sender or "<>",
        "Recipients": ", ".join(entry.recipients),
        "Client": f"{details.client_address} {details.helo}".strip(),
        "Login": details.login,
        "Authentication": ", ".join(
            f"{method}={result} {domain}".strip() for method, result, domain in details.authentication
        ),
        "Verdict": f"{entry.verdict}, with a score of {entry.score:.1f} (spam from {entry.required:.1f})",
        "Other filter": entry.other_verdict,
        "Outcome": describe_outcome(entry),
        "Corrected to": entry.correction,
    }
    lines = [f"{name + ':':16}{value}" for name, value in fields.items() if value] + [""]
    contributions = sorted(details.contributions, key=lambda contribution: -contribution[1])
    lines += [f"{points:+8.2f}  {description} ({name})" for name, points, description in contributions]
    if details.evidence:
        lines += ["", f"Strongest words: {', '.join(token for token, _ in details.evidence)}"]
    if entry.state is HoldState.HELD:
        lines += ["", f"If it is not spam: mailfilter quarantine release {entry.id} --learn --allow"]
    return "\n".join(map(escape_unprintable, lines))
