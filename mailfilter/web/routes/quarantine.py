"""List held mail, and release or delete a selection."""

from enum import StrEnum, auto

from starlette.responses import Response

from mailfilter.core.errors import MailfilterError, UnavailableError
from mailfilter.core.feedback import FeedbackAction
from mailfilter.core.list_entries import ListKind
from mailfilter.services.corrections import correct_verdict
from mailfilter.services.quarantine import delete_message, find_held, release_message, search_held
from mailfilter.storage.history_rows import Entry
from mailfilter.web.cookies import Notice
from mailfilter.web.handlers import PageRequest, Routes, describe_error, parser_lock
from mailfilter.web.routes.history import PAGE_SIZE, list_sender, parse_query

routes = Routes()


class QuarantineAction(StrEnum):
    RELEASE = auto()
    RESEND = auto()  # after an interrupted release
    RESCUE = auto()  # release, learn as ham, and allow the sender
    DELETE = auto()


@routes.add_route("GET", "/quarantine")
def show_quarantine(page: PageRequest) -> Response:
    return page.render_page("quarantine.html", results=search_held(page.access, parse_query(page), PAGE_SIZE))


@routes.add_route("POST", "/quarantine")
def act_on_selection(page: PageRequest) -> Response:
    action = page.get_value("action", QuarantineAction)
    identifiers = dict.fromkeys(map(str, page.form.getlist("id")))
    entries = [entry for identifier in identifiers for entry in find_held(page.access, identifier)]
    if not entries:
        return page.redirect_back("/quarantine", Notice("Select at least one message.", is_warning=True))
    done_count, warnings = 0, []
    for entry in entries:
        try:
            done_count += _delete_or_release(page, entry, action)
            if action is QuarantineAction.RESCUE:
                with parser_lock:
                    correct_verdict(page.access, entry, FeedbackAction.HAM)
                page.log_change(FeedbackAction.HAM, entry.id)
                if (listing := list_sender(page, entry, ListKind.ALLOW)).is_warning:
                    warnings.append(listing.text)
        except MailfilterError as error:
            warnings.insert(0, describe_error(page.access, error))
    count = "1 message" if len(entries) == done_count == 1 else f"{done_count} of {len(entries)} selected messages"
    if done_count == len(entries) > 1:
        count = f"{done_count} messages"
    text = f"{'Deleted' if action is QuarantineAction.DELETE else 'Released'} {count}."
    if action is QuarantineAction.RESCUE and not warnings:
        text += " The filter has learned from it, and the sender is allowed."
    return page.redirect_back("/quarantine", Notice(" ".join([text, *warnings[:1]]), is_warning=bool(warnings)))


def _delete_or_release(page: PageRequest, entry: Entry, action: QuarantineAction) -> bool:
    """Return False if the message had been released before."""
    if action is QuarantineAction.DELETE:
        delete_message(page.access, entry)
        page.log_change(action, entry.id)
        return True
    delivered, refused = release_message(page.access, entry, force=action is QuarantineAction.RESEND)
    if delivered:
        page.log_change(QuarantineAction.RELEASE, entry.id)
    if refused:
        recipient, reply = next(iter(refused.items()))
        raise UnavailableError(f"the relay refused {recipient}, whose copy stays held: {reply}")
    return bool(delivered)
