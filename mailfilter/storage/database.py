"""What differs between SQLite and PostgreSQL. Any failure of either raises UnavailableError.

SQL is written once, with `?` placeholders. A connection serves one thread at a time and must not cross a fork.
"""

import math
import os
import socket
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any, Self

lazy import psycopg

from mailfilter.core.errors import ConfigError, UnavailableError
from mailfilter.core.files import acquire_file_lock, create_private_file
from mailfilter.core.store_address import is_postgresql, redact_passwords, redact_store_address

_LOCK_TIMEOUT_SECONDS = 30  # for a connection without a deadline
_FIT_LOCK_ID, _SCHEMA_LOCK_ID = 0x6D660001, 0x6D660002
_PAGE_ROWS = 500
_MAX_ROWS_PER_INSERT = 128


class Database(ABC):
    """`deadline` is the `time.monotonic()` value at which every wait on this connection fails."""

    is_shared: bool
    blob_type: str
    _connection: Any
    _error_types: tuple[type[Exception], ...]
    _begin_read: str
    _begin_write: str

    def __init__(self, location: str, deadline: float | None) -> None:
        self.name = redact_store_address(location)
        self._location, self._deadline = location, deadline
        self._in_transaction = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def execute(self, sql: str, *values: object) -> list[Any]:
        """Return every result row."""
        with self._open_cursor() as cursor:
            cursor.execute(self._translate_sql(sql), values)
            return cursor.fetchall() if cursor.description else []

    def modify_rows(self, sql: str, *values: object) -> int:
        """Return the number of rows inserted, updated or deleted. SQLite before 3.35 has no RETURNING."""
        with self._open_cursor() as cursor:
            cursor.execute(self._translate_sql(sql), values)
            return int(cursor.rowcount)

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> int:
        """Return the number of rows inserted, updated or deleted."""
        with self._open_cursor() as cursor:
            cursor.executemany(self._translate_sql(sql), rows)
            return max(int(cursor.rowcount), 0)

    def iterate_rows(self, sql: str, *values: object) -> Iterator[Any]:
        """Yield result rows in bounded memory. The caller holds a transaction."""
        with self._open_cursor(streaming=True) as cursor:
            cursor.execute(self._translate_sql(sql), values)
            while rows := cursor.fetchmany(_PAGE_ROWS):
                yield from rows

    @contextmanager
    def open_transaction(self, writing: bool, commit: bool = True) -> Iterator[None]:
        """A read transaction sees one snapshot. A nested transaction joins the outer one."""
        if self._in_transaction:
            yield
            return
        self.execute(self._begin_write if writing else self._begin_read)
        self._in_transaction = True
        try:
            yield
            self.execute("COMMIT" if commit else "ROLLBACK")
        except BaseException:
            with suppress(*self._error_types):  # a lost connection has rolled back already
                self._connection.rollback()
            raise
        finally:
            self._in_transaction = False

    def close(self) -> None:
        self._connection.close()

    def was_replaced(self) -> bool:
        """Whether the location now names other data than this connection sees."""
        return False

    @abstractmethod
    def insert_rows(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Insert whole rows in bulk, except those whose key exists. The caller holds a write transaction."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def lock_schema(self) -> None:
        """Within a write transaction, exclude other nodes that would migrate too."""

    @abstractmethod
    def acquire_fit_lock(self, wait: bool) -> AbstractContextManager[bool]:
        """Yield whether the lock was acquired. It is released when its process ends."""

    @abstractmethod
    def purge_deleted_rows(self) -> None:
        """Clear deleted rows from the files."""

    @abstractmethod
    def _create_cursor(self, streaming: bool) -> Any: ...

    def _translate_sql(self, sql: str) -> str:
        return sql

    def _get_timeout(self) -> float:
        return _LOCK_TIMEOUT_SECONDS if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    @contextmanager
    def _open_cursor(self, streaming: bool = False) -> Iterator[Any]:
        with self._translate_errors(), closing(self._create_cursor(streaming)) as cursor:
            yield cursor

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._error_types as error:
            reason = redact_passwords(" ".join(str(error).split()), self._location)
            prefix = "timed out: " if self._get_timeout() < 0.05 else ""
            raise UnavailableError(f"store {self.name}: {prefix}{reason}") from None


class SqliteDatabase(Database):
    is_shared = False
    blob_type = "BLOB"
    _error_types = (sqlite3.Error, OSError)
    _begin_read = "BEGIN"
    _begin_write = "BEGIN IMMEDIATE"

    def __init__(self, location: str, deadline: float | None = None, is_export: bool = False) -> None:
        """An export is a single file, with no write-ahead log, that no other process has open."""
        super().__init__(location, deadline)
        with self._translate_errors():
            create_private_file(Path(location))
            self._connection = sqlite3.connect(
                location, timeout=self._get_timeout(), isolation_level=None, check_same_thread=False
            )
            self._file_status = Path(location).stat()
        try:
            if not is_export and self.execute("PRAGMA journal_mode") != [("wal",)]:
                # Two processes that both switch a new file to WAL would not wait for each other.
                with self._acquire_file_lock(".init", wait=True):
                    self.execute("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA synchronous = FULL")
            self.execute("PRAGMA secure_delete = ON")
        except BaseException:
            self.close()
            raise

    def was_replaced(self) -> bool:
        with self._translate_errors():
            path = Path(self._location)
            return not (database_exists(self._location) and os.path.samestat(self._file_status, path.stat()))

    def insert_rows(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        # `executemany` would wait for the GIL after each row. Powers of two keep the cached statements few.
        while rows:
            row_count = min(1 << (len(rows).bit_length() - 1), _MAX_ROWS_PER_INSERT)
            values = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * row_count)
            self.modify_rows(f"INSERT INTO {table} VALUES {values} ON CONFLICT DO NOTHING", *chain(*rows[:row_count]))
            rows = rows[row_count:]

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def lock_schema(self) -> None:
        pass  # a write transaction is already exclusive

    def acquire_fit_lock(self, wait: bool) -> AbstractContextManager[bool]:
        return self._acquire_file_lock(".lock", wait)

    def purge_deleted_rows(self) -> None:
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _create_cursor(self, streaming: bool) -> Any:
        if self._deadline is not None:
            self._connection.execute(f"PRAGMA busy_timeout = {self._get_timeout() * 1000:.0f}")
        return self._connection.cursor()

    @contextmanager
    def _acquire_file_lock(self, suffix: str, wait: bool) -> Iterator[bool]:
        with ExitStack() as stack:
            with self._translate_errors():
                is_acquired = stack.enter_context(acquire_file_lock(Path(self._location + suffix), wait))
            yield is_acquired


class PostgresqlDatabase(Database):
    is_shared = True
    blob_type = "BYTEA"
    _begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    _begin_write = "BEGIN"

    def __init__(self, location: str, deadline: float | None = None) -> None:
        super().__init__(location, deadline)
        try:
            self._error_types = (psycopg.Error, UnicodeError)
        except ImportError:
            raise ConfigError("a postgresql:// store needs the extra: install mailfilter[postgresql]") from None
        with self._translate_errors():
            self._connection = psycopg.connect(
                location, autocommit=True, connect_timeout=3, tcp_user_timeout=8000, keepalives_idle=5
            )
        self._cursor_count = 0
        # statement_timeout does not help against a server that has stopped answering.
        self._deadline_timer = threading.Timer(self._get_timeout() + 0.1, self._shut_down_socket)
        self._deadline_timer.daemon = True
        if deadline is not None:
            self._deadline_timer.start()
        settings = {
            # The server must notice a node that vanished with the fit lock, and must not end a session that is fitting.
            **{"tcp_keepalives_idle": 4, "tcp_keepalives_interval": 1, "tcp_keepalives_count": 3},
            **{"idle_session_timeout": 0, "idle_in_transaction_session_timeout": 0, "transaction_timeout": 0},
            "statement_timeout": 0 if deadline is None else max(math.ceil(self._get_timeout() * 1000), 1),
        }
        rows = ", ".join(f"('{name}', '{value}')" for name, value in settings.items())
        # The join leaves out the settings that an older server lacks.
        self.execute(
            f"SELECT set_config(name, value, false) FROM (VALUES {rows}) AS requested (name, value) "
            "JOIN pg_settings USING (name)"
        )

    def close(self) -> None:
        self._deadline_timer.cancel()
        if self._deadline_timer.is_alive():
            self._deadline_timer.join()
        super().close()

    def insert_rows(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        if not rows:
            return
        # COPY is much the cheapest for the client, but has no ON CONFLICT.
        self.execute(f"CREATE TEMPORARY TABLE IF NOT EXISTS new_{table} (LIKE {table}) ON COMMIT DELETE ROWS")
        with self._open_cursor() as cursor, cursor.copy(f"COPY new_{table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        self.execute(f"INSERT INTO {table} SELECT * FROM new_{table} ON CONFLICT DO NOTHING")

    def has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return bool(self.execute(query, name))

    def lock_schema(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK_ID)

    @contextmanager
    def acquire_fit_lock(self, wait: bool) -> Iterator[bool]:
        function = "pg_advisory_lock" if wait else "pg_try_advisory_lock"
        is_acquired = self.execute(f"SELECT {function}(?)", _FIT_LOCK_ID)[0][0] is not False
        try:
            yield is_acquired
        finally:
            if is_acquired and not self._connection.closed:
                self.execute("SELECT pg_advisory_unlock(?)", _FIT_LOCK_ID)

    def purge_deleted_rows(self) -> None:
        tables = self.execute("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = current_schema()")
        self.execute(f"VACUUM {', '.join(name for (name,) in tables)}")

    def _create_cursor(self, streaming: bool) -> Any:
        self._cursor_count += 1
        return self._connection.cursor(f"rows_{self._cursor_count}" if streaming else "")

    def _translate_sql(self, sql: str) -> str:
        return sql.replace("%", "%%").replace("?", "%s")

    def _shut_down_socket(self) -> None:
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self._connection.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


def database_exists(location: str) -> bool:
    """Whether to connect at all: a command that only reads must not create a store."""
    try:
        return is_postgresql(location) or Path(location).exists()
    except OSError as error:
        raise UnavailableError(f"store {location}: {error.strerror}") from None


def copy_table(source: Database, target: Database, table: str, columns: Sequence[str]) -> int:
    """Insert the rows whose keys `target` lacks, and return their number. The caller holds both transactions."""
    names = ", ".join(columns)
    insert = f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(columns))}) ON CONFLICT DO NOTHING"
    pages = batched(source.iterate_rows(f"SELECT {names} FROM {table}"), _PAGE_ROWS, strict=False)
    return sum(target.execute_many(insert, page) for page in pages)
