"""A connection that a background thread keeps open between its uses."""

from collections.abc import Iterator
from contextlib import contextmanager

from mailfilter.storage.connection import open_database
from mailfilter.storage.database import Database


class ReconnectingDatabase:
    """Connects on first use, after a failure, and after the store's file was replaced."""

    def __init__(self, location: str, sqlite_pragmas: tuple[str, ...] = ()) -> None:
        self._location, self._sqlite_pragmas = location, sqlite_pragmas
        self._database: Database | None = None

    @contextmanager
    def use_connection(self) -> Iterator[Database]:
        try:
            if self._database and self._database.was_replaced():
                self.close()
            if not self._database:
                self._database = open_database(self._location)
                for pragma in () if self._database.is_shared else self._sqlite_pragmas:
                    self._database.execute(f"PRAGMA {pragma}")
            yield self._database
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()
