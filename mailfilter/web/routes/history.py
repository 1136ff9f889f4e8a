"""Search the history, show one message, and act on it."""

from enum import StrEnum, auto
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response

from mailfilter.core.errors import InputError
from mailfilter.core.feedback import FeedbackAction, FeedbackEffect
from mailfilter.core.list_entries import ListKind
from mailfilter.core.times import parse_start_time
from mailfilter.services.corrections import correct_verdict
from mailfilter.services.history import find_entries, load_text, search_history
from mailfilter.services.lists import UNAUTHENTICATED_SENDER_NOTE, add_sender
from mailfilter.storage.history import Page
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import Correction, Entry
from mailfilter.web.cookies import Notice
from mailfilter.web.handlers import PageRequest, Routes, describe_error, parser_lock

PAGE_SIZE = 50
SEARCH_TIMEOUT_SECONDS = 0.2

routes = Routes()


class MessageAction(StrEnum):
    SPAM = auto()
    HAM = auto()
    UNDO = auto()
    ALLOW = auto()
    BLOCK = auto()


class VerdictFilter(StrEnum):
    ANY = ""
    HAM = auto()
    UNSURE = auto()
    SPAM = auto()
    RESCUED = auto()
    MISSED = auto()


def parse_query(page: PageRequest) -> Query:
    since, verdict = page.get_text("since"), page.get_value("verdict", VerdictFilter, VerdictFilter.ANY)
    correction = {VerdictFilter.RESCUED: Correction.HAM, VerdictFilter.MISSED: Correction.SPAM}.get(verdict)
    return Query(
        sender=page.get_text("from"),
        recipient=page.get_text("to"),
        subject=page.get_text("subject"),
        since=parse_start_time(since) if since else None,
        before=page.get_value("before", float, 0.0) or None,
        verdict="" if correction else verdict,
        correction=correction,
        is_overruled=bool(correction),
    )


@routes.add_route("GET", "/history")
def show_history(page: PageRequest) -> Response:
    if identifier := page.get_text("id"):
        return RedirectResponse(f"/history/{quote(identifier, safe='')}", 303)
    try:
        results = search_history(page.access, parse_query(page), PAGE_SIZE, SEARCH_TIMEOUT_SECONDS)
    except InputError as error:
        return page.render_page("history.html", 400, results=Page([], None), problem=describe_error(page.access, error))
    return page.render_page("history.html", results=results, is_partial=len(results.entries) < PAGE_SIZE)


@routes.add_route("GET", "/history/{identifier}")
def show_message(page: PageRequest) -> Response:
    entries = find_entries(page.access, page.http.path_params["identifier"])
    if len(entries) > 1:
        return page.render_page("history.html", results=Page(entries, None))
    with parser_lock:
        text = load_text(page.access, entries[0])
    return page.render_page("message.html", entry=entries[0], text=text)


@routes.add_route("POST", "/history/{identifier}")
def act_on_message(page: PageRequest) -> Response:
    entry = find_entries(page.access, page.http.path_params["identifier"])[0]
    action = page.get_value("action", MessageAction)
    if action in (MessageAction.ALLOW, MessageAction.BLOCK):
        notice = list_sender(page, entry, ListKind(action))
    else:
        notice = _record_correction(page, entry, FeedbackAction(action))
    return page.redirect_back(f"/history/{entry.id}", notice)


def list_sender(page: PageRequest, entry: Entry, kind: ListKind) -> Notice:
    listing = add_sender(page.access, entry, kind)
    for scope in listing.scopes:
        page.log_change(kind, f"{listing.entry} for {scope}")
    recipients = listing.scopes[0] if len(listing.scopes) == 1 else f"{len(listing.scopes)} recipients"
    text = f"{kind.title()}ed {listing.entry} for {recipients}."
    return Notice(text) if listing.is_effective else Notice(f"{text} {UNAUTHENTICATED_SENDER_NOTE}", is_warning=True)


def _record_correction(page: PageRequest, entry: Entry, action: FeedbackAction) -> Notice:
    with parser_lock:
        effect = correct_verdict(page.access, entry, action)
    page.log_change(action, entry.id)
    if action is FeedbackAction.UNDO:
        return Notice("Your correction was undone.")
    consequence = {
        None: "Its text was not kept, so the filter cannot learn from it here.",
        FeedbackEffect.SHARED: "The filter has learned from it.",
        FeedbackEffect.PERSONAL: "This sender's mail to you will be marked as spam.",
        FeedbackEffect.DEFERRED: "The filter will learn from it at its next training.",
    }[effect]
    if effect is None and action is FeedbackAction.SPAM:
        consequence += " Block the sender, or move the message to Junk in the mail program."
    text = f"Marked as {'spam' if action is FeedbackAction.SPAM else 'not spam'}. {consequence}"
    undo_fields = {"action": MessageAction.UNDO.value, "next": page.get_text("next")[:200]}
    return Notice(text, effect is None, f"/history/{entry.id}", undo_fields)
