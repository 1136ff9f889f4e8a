import sys
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import chain
from pathlib import Path

import click
import msgspec

from mailfilter.cli.inputs import read_mail, table_options
from mailfilter.cli.shared import config_option, show_progress
from mailfilter.core import config_file
from mailfilter.core.parallel import map_in_parallel
from mailfilter.core.text import escape_unprintable
from mailfilter.filtering.context import Envelope
from mailfilter.filtering.pipeline import Detail
from mailfilter.filtering.verdict import Verdict
from mailfilter.mail.sources.message import SourceMessage
from mailfilter.mail.tables import TableOptions
from mailfilter.services.check import check_messages, load_resources
from mailfilter.services.reading import read_table_rows


@click.command("check")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--labelled", metavar="FILE", multiple=True, help="A table whose rows are to be scored.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@click.option("--explain", is_flag=True, help="Show what the score is made of, and the strongest words each way.")
@click.option("--client-ip", type=ip_address, metavar="IP", help="The sending server. Turns the DNS checks on.")
@click.option("--helo", default="", metavar="NAME", help="The name that the sending server gave.")
@click.option("--sender", default="", metavar="ADDRESS", help="The envelope sender.")
@click.option("--recipient", "recipients", multiple=True, metavar="ADDRESS", help="Apply this recipient's policy.")
@table_options
@config_option
def check_command(
    paths: tuple[str, ...],
    labelled: tuple[str, ...],
    as_json: bool,
    explain: bool,
    client_ip: IPv4Address | IPv6Address | None,
    helo: str,
    sender: str,
    recipients: tuple[str, ...],
    config_path: Path | None,
    **table: str,
) -> None:
    """Score mail from each PATH, or from standard input. No daemon is needed."""
    detail = Detail.EXPLANATION if explain else Detail.NONE
    resources = load_resources(config_file.load_config(config_path))
    envelope = Envelope(
        client_address=str(client_ip or ""),
        helo=helo,
        sender=sender.strip("<>"),
        recipients=[recipient.strip("<>") for recipient in recipients],
    )
    rows = (found for path in labelled for found, _ in read_table_rows(path, TableOptions(**table)))
    mail = chain(read_mail(paths or ([] if labelled else ["-"])), rows)
    format_verdict = _format_json if as_json else _format_text

    def score_batch(batch: list[SourceMessage]) -> list[bytes]:
        verdicts = check_messages(resources, batch, detail, envelope)
        return [format_verdict(item.source, verdict, explain) for item, verdict in zip(batch, verdicts, strict=True)]

    lines = map_in_parallel(score_batch, mail, lambda item: len(item.data))
    sys.stdout.buffer.writelines(lines if sys.stdout.isatty() or not paths else show_progress(lines, "Scoring", None))
    sys.stdout.buffer.flush()


def _format_json(source: str, verdict: Verdict, explain: bool) -> bytes:
    fields = {
        "source": escape_unprintable(source),
        "verdict": verdict.label,
        "score": verdict.score,
        "probability": verdict.probability,
        "tests": verdict.tests,
    }
    if explain:
        fields["contributions"] = [
            {"name": signal.name, "points": signal.points, "description": signal.description}
            for signal in verdict.signals
        ]
        fields["evidence"] = [item._asdict() for item in verdict.evidence]
    return msgspec.json.encode(fields) + b"\n"


def _format_text(source: str, verdict: Verdict, explain: bool) -> bytes:
    lines = [
        f"{verdict.label:6} {verdict.shown_score:>6}  {escape_unprintable(source)}  {' '.join(verdict.tests)}".rstrip()
    ]
    if explain:
        signals = sorted(verdict.signals, key=lambda signal: -signal.points)
        lines += [f"{signal.points:+13.2f}  {escape_unprintable(signal.description)}" for signal in signals]
        lines += ["       strongest words:"] if verdict.evidence else []
        lines += [f"{weight:+17.2f}  {escape_unprintable(token)}" for token, weight in verdict.evidence]
    return "\n".join((*lines, "")).encode()
