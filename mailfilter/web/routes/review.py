"""Label unsure mail and suspect training labels, one message at a time."""

from starlette.responses import Response

from mailfilter.core.errors import InputError
from mailfilter.core.feedback import FeedbackAction
from mailfilter.services.history import extract_text, find_entries, load_text
from mailfilter.services.review_queue import label_suspect, list_scored_suspects, list_unsure_entries
from mailfilter.web.cookies import Notice
from mailfilter.web.handlers import PageRequest, Role, Routes, parser_lock
lazy from mailfilter.mail.content import extract_content

_NOTICE_BY_ACTION = {
    FeedbackAction.SPAM: "Relabelled as spam.",
    FeedbackAction.HAM: "Confirmed as not spam.",
    FeedbackAction.UNDO: "Your correction was undone.",
}

routes = Routes()


@routes.add_route("GET", "/review")
def show_unsure_message(page: PageRequest) -> Response:
    entries = list_unsure_entries(page.access)
    if not entries:
        return page.render_page("review.html", queue_length=0)
    index = _get_index(page, len(entries))
    entry = find_entries(page.access, entries[index].id)[0]
    with parser_lock:
        text = load_text(page.access, entry)
    return page.render_page("review.html", queue_length=len(entries), index=index, entry=entry, text=text)


@routes.add_route("GET", "/review/suspects", Role.OPERATOR)
def show_suspect(page: PageRequest) -> Response:
    with parser_lock:
        if not (suspects := list_scored_suspects(page.access)):
            return page.render_page("review.html", queue_length=0)
        index = _get_index(page, len(suspects))
        message = suspects[index].suspect.record.parse_message()
        content, text = extract_content(message), extract_text(message)
    values = suspects[index]._asdict()
    return page.render_page(
        "review.html", queue_length=len(suspects), index=index, content=content, text=text, **values
    )


@routes.add_route("POST", "/review/suspects", Role.OPERATOR)
def record_suspect_label(page: PageRequest) -> Response:
    action, digest = page.get_value("action", FeedbackAction), page.get_text("digest")
    try:
        notice, digest_bytes = Notice(_NOTICE_BY_ACTION[action]), bytes.fromhex(digest)
    except KeyError, ValueError:
        raise InputError("expected a hexadecimal digest, and the action spam, ham or undo") from None
    label_suspect(page.access, digest_bytes, action)
    page.log_change(action, digest)
    if action is not FeedbackAction.UNDO:
        notice.undo_path = "/review/suspects"
        notice.undo_fields = {"action": "undo", "digest": digest, "next": page.get_text("next")[:200]}
    return page.redirect_back("/review/suspects", notice)


def _get_index(page: PageRequest, queue_length: int) -> int:
    return min(max(page.get_value("index", int, 0), 0), queue_length - 1)
