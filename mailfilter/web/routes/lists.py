"""The stored allow and block lists, and the effective policy of a recipient."""

from starlette.responses import Response

from mailfilter.core.errors import InputError
from mailfilter.core.list_entries import ListKind
from mailfilter.services.access import parse_scope_name
from mailfilter.services.lists import add_entry, describe_own_policy, list_entries, parse_entry, remove_entry
from mailfilter.web.cookies import Notice
from mailfilter.web.handlers import PageRequest, Routes, describe_error

_MAX_LISTED_ENTRIES = 200

routes = Routes()


@routes.add_route("GET", "/lists")
def show_lists(page: PageRequest) -> Response:
    return _render_lists(page)


@routes.add_route("POST", "/lists")
def add_list_entry(page: PageRequest) -> Response:
    try:
        scope, kind, entry = _parse_form(page)
        add_entry(page.access, scope, kind, entry)
    except InputError as error:
        return _render_lists(page, 400, problem=describe_error(page.access, error), form=page.form)
    page.log_change(kind, f"{entry} for {scope or 'all recipients'}")
    return page.redirect_back("/lists", Notice(f"Added {entry} to the {kind} list for {scope or 'everyone'}."))


@routes.add_route("POST", "/lists/remove")
def remove_list_entry(page: PageRequest) -> Response:
    scope, kind, entry = _parse_form(page)
    if remove_entry(page.access, scope, kind, entry):
        page.log_change(f"remove_{kind}", f"{entry} for {scope or 'all recipients'}")
    undo_fields = {"scope": scope, "kind": kind.value, "entry": entry}
    return page.redirect_back("/lists", Notice(f"Removed {entry}.", undo_path="/lists", undo_fields=undo_fields))


@routes.add_route("GET", "/policy")
def show_policy(page: PageRequest) -> Response:
    recipient = page.get_text("recipient", page.access.scope)
    try:
        policy = describe_own_policy(page.access, parse_scope_name(recipient)) if recipient else None
    except InputError as error:
        problem = describe_error(page.access, error)
        return page.render_page("policy.html", 400, recipient=recipient, policy=None, problem=problem)
    return page.render_page("policy.html", recipient=recipient, policy=policy, limit=_MAX_LISTED_ENTRIES)


def _render_lists(page: PageRequest, status_code: int = 200, **values: object) -> Response:
    text = page.get_text("filter").lower()
    entries = [stored for stored in list_entries(page.access) if text in f"{stored.entry} {stored.scope}"]
    return page.render_page("lists.html", status_code, entries=entries, limit=_MAX_LISTED_ENTRIES, **values)


def _parse_form(page: PageRequest) -> tuple[str, ListKind, str]:
    scope = parse_scope_name(page.get_text("scope", page.access.scope) or None)
    return scope, page.get_value("kind", ListKind), parse_entry(page.get_text("entry"))
