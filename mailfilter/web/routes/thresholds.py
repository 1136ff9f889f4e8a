"""Preview another spam_score on the mail in history."""

import time

import msgspec
from starlette.responses import Response

from mailfilter.services.access import parse_access_scope
from mailfilter.services.history import search_history
from mailfilter.services.report import MAX_PREVIEW_SCORE, preview_threshold, sum_by_domain
from mailfilter.storage.history import Page
from mailfilter.storage.history_rows import DAY_SECONDS
from mailfilter.web.handlers import PageRequest, Role, Routes
from mailfilter.web.routes.history import PAGE_SIZE, SEARCH_TIMEOUT_SECONDS

_MAX_PERIOD_DAYS = 28

routes = Routes()


@routes.add_route("GET", "/thresholds", Role.DOMAIN)
def show_threshold_preview(page: PageRequest) -> Response:
    access = page.access.narrow_scope(parse_access_scope(page.get_text("domain", page.access.scope) or None))
    day_count = max(int(min(access.config.history.retention_days, _MAX_PERIOD_DAYS)), 1)
    since = time.time() - (day_count - 1) * DAY_SECONDS
    preview = preview_threshold(access, page.get_value("score", float) if page.get_text("score") else None, since)
    results = Page([], None)
    if preview.newly_spam_count or preview.no_longer_spam_count:
        query = msgspec.structs.replace(preview.query, before=page.get_value("before", float, 0.0) or None)
        results = search_history(access, query, PAGE_SIZE, SEARCH_TIMEOUT_SECONDS)
    return page.render_page(
        "thresholds.html",
        preview=preview,
        results=results,
        scope=access.scope,
        domains=[domain for domain in sum_by_domain(page.access, since) if domain],
        day_count=day_count,
        max_score=MAX_PREVIEW_SCORE,
    )
