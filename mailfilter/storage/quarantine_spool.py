"""Held mail on local disk, from before the 250 reply until the store has committed it.

A file holds the length of its header in four bytes, the header (the message's `Row`s), then the original bytes.
"""

import fcntl
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from mailfilter.core.files import make_directory, replace_atomically
from mailfilter.core.logging import log_event
from mailfilter.storage.database import Database
from mailfilter.storage.history_rows import Row
from mailfilter.storage.quarantine import CHUNK_BYTES, Quarantine

_ABANDONED_AFTER_SECONDS = 3600


def write_spool_file(state_dir: Path, rows: Sequence[tuple[Any, ...]], blocks: Iterable[bytes]) -> None:
    """Durable on return. Raises OSError, and then leaves no file."""
    directory, header = state_dir / "quarantine", msgspec.msgpack.encode(rows)
    if not directory.is_dir():
        make_directory(state_dir)
        directory.mkdir(mode=0o700, exist_ok=True)
        _synchronize_directory(state_dir)
    with replace_atomically(directory / f"{rows[0][0]}.held", 0o600) as path, path.open("wb") as file:
        file.write(len(header).to_bytes(4) + header)
        file.writelines(blocks)


def list_spool_files(state_dir: Path) -> list[Path]:
    return list((state_dir / "quarantine").glob("*.held"))


def flush_spool(state_dir: Path, database: Database, wait: bool = True) -> None:
    """Move each file into the store. Without `wait`, skip those that another process is moving."""
    for path in list_spool_files(state_dir):
        with suppress(FileNotFoundError, BlockingIOError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if not os.fstat(file.fileno()).st_nlink:
                continue
            try:
                rows = msgspec.msgpack.decode(file.read(int.from_bytes(file.read(4))), type=list[Row])
            except msgspec.DecodeError:
                log_event("quarantine_file_damaged", path=path.rename(path.with_suffix(".damaged")))
                continue
            Quarantine(database).add_message(rows, iter(partial(file.read, CHUNK_BYTES), b""))
            path.unlink()


def remove_abandoned_files(state_dir: Path) -> None:
    """Remove what a killed worker left half written. Those messages were never acknowledged."""
    for path in (state_dir / "quarantine").glob(".*.tmp"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                path.unlink()


def _synchronize_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
