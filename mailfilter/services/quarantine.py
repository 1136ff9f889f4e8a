"""List, release and delete held mail. Each recipient's copy has its own state."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import msgspec

from mailfilter.core.addresses import Address
from mailfilter.core.config import Config
from mailfilter.core.errors import ConfigError, UnavailableError
from mailfilter.mail.header_fields import RawMessage
from mailfilter.mail.headers import HeaderEdits, apply_header_edits
from mailfilter.mail.spool import Spool
from mailfilter.services.access import Access, NotFoundError
from mailfilter.services.history import confine_query
from mailfilter.storage.history import Page
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import Entry, HoldState
from mailfilter.storage.quarantine import OPEN_STATES, HeldCopy, Quarantine
lazy from mailfilter.clients.submission import RelayRefusedError, open_submission


class Release(NamedTuple):
    """Both are empty if the message had been released before."""

    delivered: list[str]
    refused: dict[str, str]  # the relay's reply for each recipient whose copy is still held


def iterate_held(access: Access, query: Query) -> Iterator[Entry]:
    """The mail that is neither released nor deleted, newest first."""
    return Quarantine(access.database).iterate_entries(_confine_to_held(access, query))


def search_held(access: Access, query: Query, page_size: int) -> Page:
    return Quarantine(access.database).search_page(_confine_to_held(access, query), page_size)


def count_held(access: Access) -> int:
    return Quarantine(access.database).count_held(access.scope)


def find_held(access: Access, identifier: str) -> list[Entry]:
    """By our ID, or by Postfix's queue ID. Released mail is included."""
    entries = Quarantine(access.database).find_by_id(identifier.strip(), access.scope)
    if entries := [entry for entry in entries if entry.state is not HoldState.DELETED]:
        return entries
    raise NotFoundError(f"the quarantine has no message with the ID {identifier[:100]!r}")


def iterate_original(access: Access, entry: Entry) -> Iterator[bytes]:
    """The header names the other recipients, so only the operator gets the bytes."""
    access.require_operator()
    return Quarantine(access.database).iterate_chunks(entry.id)


def get_relay(config: Config) -> Address:
    """The SMTP proxy's next hop is also a way past the filter."""
    if relay := config.quarantine.relay or (config.smtp.relay if config.smtp.listen else None):
        return relay
    raise ConfigError("quarantine.relay is not set: it names an SMTP listener that delivers mail without a scan")


def release_message(access: Access, entry: Entry, force: bool = False) -> Release:
    """Deliver the original, less any forged verdict headers, to each recipient in scope who has not had it.

    A copy is claimed just before the final dot. If the reply to that is lost, it stays in the state RELEASING,
    and only `force` sends it again.
    """
    quarantine = Quarantine(access.database)
    for copy in quarantine.list_copies(entry.id, access.scope) if force else ():
        quarantine.change_state(entry.id, copy.position, HoldState.RELEASING, HoldState.HELD)
    copies = [copy for copy in quarantine.list_copies(entry.id, access.scope) if copy.state in OPEN_STATES]
    if not copies:
        return Release([], {})
    if not (copies := [copy for copy in copies if copy.state is HoldState.HELD]):
        raise UnavailableError(
            f"a release of {entry.id} is in progress, or was interrupted and may have delivered it; "
            "`quarantine release --force` sends it again"
        )
    edits = HeaderEdits([], authserv_id=access.config.authentication.authserv_id)
    with _load_original(quarantine, entry) as raw, open_submission(get_relay(access.config)) as submission:
        refused = submission.send_envelope(entry.sender, [copy.address for copy in copies])
        if copies := [copy for copy in copies if copy.address not in refused]:
            submission.send_content(apply_header_edits(raw, edits))
            _change_states(access, entry, copies, HoldState.HELD, HoldState.RELEASING)
            try:
                submission.commit_message()
            except RelayRefusedError:
                _change_states(access, entry, copies, HoldState.RELEASING, HoldState.HELD)
                raise
            _change_states(access, entry, copies, HoldState.RELEASING, HoldState.RELEASED)
    return Release([copy.address for copy in copies], refused)


def delete_message(access: Access, entry: Entry) -> None:
    """Delete the copies of the recipients in scope. The bytes go with the last copy."""
    quarantine = Quarantine(access.database)
    with access.database.open_transaction(writing=True):
        for copy in quarantine.list_copies(entry.id, access.scope):
            quarantine.change_state(entry.id, copy.position, copy.state, HoldState.DELETED)
        quarantine.delete_unreferenced_chunks(entry.id)


def _confine_to_held(access: Access, query: Query) -> Query:
    return msgspec.structs.replace(confine_query(access, query), states=OPEN_STATES)


@contextmanager
def _load_original(quarantine: Quarantine, entry: Entry) -> Iterator[RawMessage]:
    with closing(Spool(entry.details.size)) as spool:
        for chunk in quarantine.iterate_chunks(entry.id):
            spool.write(chunk)
        raw = spool.get_contents()
        if spool.error or spool.size != entry.details.size:
            raise UnavailableError(f"cannot read {entry.id}: {spool.error or 'it has just been deleted'}")
        yield raw


def _change_states(access: Access, entry: Entry, copies: list[HeldCopy], expected: HoldState, state: HoldState) -> None:
    """All of `copies`, or none."""
    quarantine = Quarantine(access.database)
    with access.database.open_transaction(writing=True):
        if not all(quarantine.change_state(entry.id, copy.position, expected, state) for copy in copies):
            raise UnavailableError(f"{entry.id} was released or deleted by a concurrent request")
