"""An incoming message: in memory while small, in an unnamed temporary file beyond that."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO

from mailfilter.mail.mime import RawMessage

MEMORY_BYTES = 512 << 10


class Spool:
    """Never raises. Past `limit`, or after an I/O error, it keeps a prefix of the message and sets `error`."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self.error = ""
        self._limit = limit
        self._prefix_blocks: list[bytes] = []
        self._file: IO[bytes] | None = None
        self._mapping: mmap.mmap | None = None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.error:
            return
        if self.size > self._limit:
            self.error = f"message larger than {self._limit} bytes"
        elif self.size <= MEMORY_BYTES:
            self._prefix_blocks.append(data)
        else:
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    self._file.writelines(self._prefix_blocks)
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                self._discard_file(error)

    def finish_writing(self) -> None:
        """Call this after the last `write`. Only then is `error` final."""
        if self._file is not None and self._mapping is None:
            try:
                self._mapping = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
            except OSError as error:
                self._discard_file(error)

    def get_contents(self) -> RawMessage:
        self.finish_writing()
        return b"".join(self._prefix_blocks) if self._mapping is None else self._mapping

    def release_pages(self) -> None:
        """Mapped pages that were read count towards our resident memory until they are released."""
        if self._mapping is not None:
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def release_pages_between(self, blocks: Iterable[bytes]) -> Iterable[bytes]:
        return blocks if self._mapping is None else self._iterate_and_release(blocks)

    def close(self) -> None:
        file, self._file, self._mapping = self._file, None, None
        if file is not None:
            with suppress(OSError):  # close() retries a write that failed
                file.close()

    def _iterate_and_release(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.release_pages()
            yield block

    def _discard_file(self, error: OSError) -> None:
        self.error = f"cannot spool the message: {error.strerror}"
        self.close()
