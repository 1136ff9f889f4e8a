"""Writing files so that a crash leaves the old one, and so that root leaves them usable by the daemon."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def chown_to_service_user(descriptor: int, *directories: Path) -> None:
    """What root creates goes to the service user: the owner of the first of `directories` that is not root's."""
    if os.geteuid() == 0:
        for owner in (directory.stat() for directory in directories if directory.exists()):
            if owner.st_uid != 0:
                os.fchown(descriptor, owner.st_uid, owner.st_gid)
                return


def make_directory(directory: Path) -> None:
    directory.mkdir(mode=0o755, parents=True, exist_ok=True)


def create_private_file(path: Path) -> None:
    """Does nothing if the file exists."""
    make_directory(path.parent)
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    except FileExistsError:
        return
    chown_to_service_user(descriptor, path.parent)
    os.close(descriptor)


@contextmanager
def acquire_file_lock(path: Path, wait: bool = True) -> Iterator[bool]:
    """Yield whether the lock was acquired. It excludes other processes, and is not inherited by a child."""
    create_private_file(path)
    with path.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_acquired = True
        except BlockingIOError, PermissionError:
            is_acquired = False
        yield is_acquired


@contextmanager
def replace_atomically(path: Path, mode: int, owned_like: Path | None = None) -> Iterator[Path]:
    """Yield a sibling file to fill, which then replaces `path` atomically."""
    make_directory(path.parent)
    descriptor, name = tempfile.mkstemp(".tmp", f".{path.name}.", path.parent)
    try:
        chown_to_service_user(descriptor, path.parent, owned_like or path.parent)
        yield Path(name)
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        os.close(descriptor)
        Path(name).unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def write_atomically(path: Path, data: bytes, mode: int = 0o644, owned_like: Path | None = None) -> None:
    with replace_atomically(path, mode, owned_like) as temporary_path:
        temporary_path.write_bytes(data)
