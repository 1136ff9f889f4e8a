"""Traffic, corrections, the model's state and the findings of `doctor`."""

import math
import time
from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from mailfilter.services.report import Totals, add_totals, sum_by_day, sum_by_domain
from mailfilter.storage.history_rows import DAY_SECONDS
from mailfilter.web.cookies import Notice
from mailfilter.web.handlers import PageRequest, Role, Routes
from mailfilter.web.jobs import BackgroundJob
lazy from mailfilter.services.publishing import read_installed_info

_PERIOD_DAYS = (7, 14, 30, 90)
_FINDINGS_MAX_AGE_SECONDS = 900
_MAX_LISTED_DOMAINS = 12

routes = Routes()


@routes.add_route("GET", "/")
def show_overview(page: PageRequest) -> Response:
    access, day_count = page.access, min(max(page.get_value("days", int, 14), 1), max(_PERIOD_DAYS))
    since, today = time.time() - (day_count - 1) * DAY_SECONDS, datetime.now(UTC).date()
    totals_by_day = sum_by_day(access, since)
    days = [today - timedelta(days=age) for age in reversed(range(day_count))]
    values: dict[str, object] = {}
    if access.is_operator:
        if time.time() - page.http.app.state.diagnostics.finished_time > _FINDINGS_MAX_AGE_SECONDS:
            _start_diagnostics(page)
        domains = sorted(sum_by_domain(access, since).items(), key=lambda item: -item[1].messages)
        values = {
            "domains": domains[:_MAX_LISTED_DOMAINS],
            "model": read_installed_info(access.config.model_file),
            "diagnostics": page.http.app.state.diagnostics,
        }
    return page.render_page(
        "overview.html",
        periods=_PERIOD_DAYS,
        days=[(day, totals_by_day.get(day, Totals())) for day in days],
        totals=add_totals(list(totals_by_day.values())),
        axis_maximum=_round_axis_maximum(max((totals.messages for totals in totals_by_day.values()), default=0)),
        **values,
    )


@routes.add_route("POST", "/diagnostics", Role.OPERATOR)
def repeat_diagnostics(page: PageRequest) -> Response:
    _start_diagnostics(page)
    return page.redirect_back("/", Notice("The checks are running again."))


def _start_diagnostics(page: PageRequest) -> None:
    state = page.http.app.state
    job: BackgroundJob = state.diagnostics
    job.start_call("mailfilter.deployment.diagnostics.runner:run_diagnostics", state.config, state.config_path)


def _round_axis_maximum(count: int) -> int:
    """The next number whose quarters are round."""
    magnitude: int = 10 ** max(int(math.log10(max(count / 4, 1))) - 1, 0)
    return next(
        4 * step * magnitude for step in (1, 2, 5, 10, 15, 20, 25, 30, 40, 50, 75, 100) if 4 * step * magnitude >= count
    )
