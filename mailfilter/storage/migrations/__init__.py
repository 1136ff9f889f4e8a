"""The store's schema. Each format is one step from the last, and a released step never changes.

In a statement, `{blob}` is the database's binary type and `{new_id}` is 16 random hexadecimal digits.
"""

import secrets

from mailfilter.core.errors import InputError
from mailfilter.storage.database import Database
from mailfilter.storage.migrations import format1, format2_contacts, format2_corpus, format2_history

MIGRATIONS: list[tuple[str, ...]] = [
    format1.STATEMENTS,
    (*format2_corpus.STATEMENTS, *format2_contacts.STATEMENTS, *format2_history.STATEMENTS),
]


def migrate_database(database: Database) -> None:
    """Bring a new or older store to the current format, in one transaction."""
    if _read_format(database) == len(MIGRATIONS):
        return
    with database.open_transaction(writing=True):
        database.lock_schema()
        for step in MIGRATIONS[_read_format(database) :]:
            for statement in step:
                database.execute(statement.format(blob=database.blob_type, new_id=secrets.token_hex(8)))
        database.execute("UPDATE store SET format = ?", len(MIGRATIONS))


def _read_format(database: Database) -> int:
    store_format: int = database.execute("SELECT format FROM store")[0][0] if database.has_table("store") else 0
    if store_format > len(MIGRATIONS):
        raise InputError(f"the store has format {store_format}, from a newer release; upgrade mailfilter")
    return store_format
