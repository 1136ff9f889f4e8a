"""Held mail in the store: its original bytes, and a row with a state for each recipient."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from mailfilter.storage.history import MessageTable
from mailfilter.storage.history_query import Conditions
from mailfilter.storage.history_rows import ROW_COLUMNS, ROW_PLACEHOLDERS, HoldState, Row

CHUNK_BYTES = 1 << 20
OPEN_STATES = (HoldState.HELD, HoldState.RELEASING)


class HeldCopy(NamedTuple):
    position: int
    address: str
    state: HoldState


class Quarantine(MessageTable):
    table = "quarantine"

    def add_message(self, rows: Sequence[Row], chunks: Iterable[bytes]) -> None:
        """Does nothing if the message was added before, so a released or deleted one does not come back."""
        insert = f"INSERT INTO quarantine ({ROW_COLUMNS}) VALUES ({ROW_PLACEHOLDERS}) ON CONFLICT DO NOTHING"
        with self._database.open_transaction(writing=True):
            if self._database.execute_many(insert, rows):
                for position, chunk in enumerate(chunks):
                    self._database.modify_rows(
                        "INSERT INTO quarantine_chunks VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                        *(rows[0].id, position, chunk),
                    )

    def iterate_chunks(self, entry_id: str) -> Iterator[bytes]:
        query = "SELECT data FROM quarantine_chunks WHERE id = ? AND position = ?"
        for position in count():
            if not (found := self._database.execute(query, entry_id, position)):
                return
            yield found[0][0]

    def list_copies(self, entry_id: str, scope: str) -> list[HeldCopy]:
        rows = self._select_rows("quarantine", "position, address, state", [entry_id], scope)
        return [HeldCopy(position, address, HoldState(state)) for position, address, state in rows]

    def change_state(self, entry_id: str, position: int, expected: HoldState, state: HoldState) -> bool:
        """Compare and swap: of concurrent callers, one gets True."""
        update = "UPDATE quarantine SET state = ? WHERE id = ? AND position = ? AND state = ?"
        return bool(self._database.modify_rows(update, state, entry_id, position, expected))

    def delete_unreferenced_chunks(self, entry_id: str) -> None:
        self._database.modify_rows(
            """DELETE FROM quarantine_chunks
               WHERE id = ? AND NOT EXISTS (SELECT 1 FROM quarantine WHERE id = ? AND state <> ?)""",
            *(entry_id, entry_id, HoldState.DELETED),
        )

    def count_held(self, scope: str = "") -> int:
        """The number of recipients' copies that wait for a decision."""
        conditions = Conditions(scope)
        conditions.add_membership("state", OPEN_STATES)
        return int(
            self._database.execute(f"SELECT COUNT(*) FROM quarantine WHERE {conditions}", *conditions.values)[0][0]
        )

    def list_unannounced(self, action: str) -> dict[str, list[str]]:
        """For each recipient, the IDs of the held messages that no digest has listed, newest first."""
        query = """SELECT recipient, id FROM quarantine
                   WHERE state = ? AND action = ? AND is_announced = 0 AND domain <> '' ORDER BY time DESC"""
        ids_by_recipient: dict[str, list[str]] = {}
        for recipient, entry_id in self._database.execute(query, HoldState.HELD, action):
            ids_by_recipient.setdefault(recipient, []).append(entry_id)
        return ids_by_recipient

    def mark_announced(self, recipient: str, entry_ids: Sequence[str], is_announced: bool = True) -> int:
        """Return the number of rows changed, which is 0 if another node was first."""
        with self._database.open_transaction(writing=True):
            return self._database.execute_many(
                "UPDATE quarantine SET is_announced = ? WHERE id = ? AND recipient = ? AND is_announced <> ?",
                [(int(is_announced), entry_id, recipient, int(is_announced)) for entry_id in entry_ids],
            )
