"""Open the store, or an export of it, in the current format. Each result is a context manager."""

from mailfilter.core.errors import InputError
from mailfilter.core.store_address import is_postgresql
from mailfilter.storage.database import Database, PostgresqlDatabase, SqliteDatabase, database_exists
from mailfilter.storage.migrations import migrate_database


def open_database(location: str, deadline: float | None = None) -> Database:
    """Create the store if it is missing. Waits fail once `time.monotonic()` passes `deadline`."""
    return _migrate_or_close((PostgresqlDatabase if is_postgresql(location) else SqliteDatabase)(location, deadline))


def open_existing_database(location: str) -> Database:
    if not database_exists(location):
        raise InputError(f"there is no store at {location}")
    return open_database(location)


def open_export(path: str) -> Database:
    return _migrate_or_close(SqliteDatabase(path, is_export=True))


def _migrate_or_close(database: Database) -> Database:
    try:
        migrate_database(database)
    except BaseException:
        database.close()
        raise
    return database
