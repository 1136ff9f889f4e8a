from pathlib import Path

import click
import msgspec

from mailfilter.cli.history_output import print_entries
from mailfilter.cli.shared import config_option, print_note
from mailfilter.core import config_file
from mailfilter.core.text import escape_unprintable
from mailfilter.core.times import parse_start_time
from mailfilter.services.access import Access, open_access, parse_access_scope
from mailfilter.services.history import iterate_history
from mailfilter.services.report import Totals, add_totals, compare_filters, sum_by_week_and_domain
from mailfilter.storage.history_query import Query

_HEADINGS: tuple[str, ...] = ("Messages", "Spam", "Unsure", "Held", "Rejected", "Rescues", "Misses", "Caught")


@click.command("report")
@click.option("--since", default="4w", metavar="WHEN", help="Such as 7d or 2027-01-31. Default: 4w.")
@click.option("--domain", metavar="DOMAIN", help="Only mail to this domain.")
@click.option("--compare", is_flag=True, help="List the disagreements with another filter, in shadow mode.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@config_option
def report_command(since: str, domain: str | None, compare: bool, as_json: bool, config_path: Path | None) -> None:
    """Show traffic, catch and corrections, by week and domain."""
    start_time = parse_start_time(since)
    with open_access(config_file.load_config(config_path), parse_access_scope(domain)) as access:
        (_print_comparison if compare else _print_totals)(access, start_time, as_json)


def _print_totals(access: Access, since: float, as_json: bool) -> None:
    groups = sum_by_week_and_domain(access, since)
    if as_json:
        for (week, domain), totals in groups.items():
            fields = {"week": week, "domain": domain, **msgspec.structs.asdict(totals), "catch_rate": totals.catch_rate}
            click.echo(msgspec.json.encode(fields))
        return
    if not groups:
        print_note("no mail was recorded in this period")
        return
    rows = [("Week of", "Domain", _HEADINGS)]
    rows += [(str(week), domain or "(other)", _format_cells(totals)) for (week, domain), totals in groups.items()]
    rows.append(("Total", "", _format_cells(add_totals(list(groups.values())))))
    width = max(len(domain) for _, domain, _ in rows)
    for week_text, domain, cells in rows:
        click.echo(escape_unprintable(f"{week_text:12}{domain:{width}}" + "".join(f"{cell:>10}" for cell in cells)))


def _format_cells(totals: Totals) -> tuple[str, ...]:
    counts = (
        totals.messages,
        totals.spam,
        totals.unsure,
        totals.quarantined,
        totals.rejected,
        totals.rescues,
        totals.misses,
    )
    return *(f"{count:,}" for count in counts), "-" if totals.catch_rate is None else f"{totals.catch_rate:.1%}"


def _print_comparison(access: Access, since: float, as_json: bool) -> None:
    if not as_json:
        counts = msgspec.structs.astuple(compare_filters(access, since))
        if not any(counts):
            print_note("no verdicts of another filter were recorded in this period; see `mailfilter setup --shadow`")
            return
        labels = "spam for both", "spam for neither", "spam for mailfilter only", "spam for the other filter only"
        click.echo("".join(f"{count:10,}  {label}\n" for count, label in zip(counts, labels, strict=True)))
    print_entries(iterate_history(access, Query(since=since, disagrees=True)), as_json, limit=0)
