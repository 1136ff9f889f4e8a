"""Stream the members of zip and tar archives. Nothing is extracted to disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mailfilter.core.errors import InputError
from mailfilter.mail.sources import formats
from mailfilter.mail.sources.formats import Format, Stream

MAX_EXPANSION_RATIO = 200
MIN_EXPANSION_LIMIT_BYTES = 1 << 30

_ZIP_ENCRYPTED_FLAG = 1


class Member(NamedTuple):
    path: PurePosixPath
    byte_count: int
    stream: Stream  # valid until the next member is requested


class ExpansionLimit:
    """Raises InputError once an archive has expanded to more than mail plausibly does."""

    def __init__(self, path: str) -> None:
        self._path, self._byte_count = path, 0
        self._limit = max(MAX_EXPANSION_RATIO * Path(path).stat().st_size, MIN_EXPANSION_LIMIT_BYTES)

    def add_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        if self._byte_count > self._limit:
            raise InputError(
                f"{self._path}: expands to more than {self._limit >> 20:,} MB, the limit for an archive of its size; "
                "unpack it first"
            )


def iterate_members(path: str, archive_format: Format) -> Iterator[Member]:
    """The regular files, in archive order. Use within `translate_errors`."""
    limit = ExpansionLimit(path)
    for member in _iterate_zip(path) if archive_format is Format.ZIP else _iterate_tar(path):
        limit.add_bytes(member.byte_count)
        yield member


@contextmanager
def translate_errors(path: str, archive_format: Format) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(f"{path}: damaged {archive_format}: {error}") from None
    except NotImplementedError as error:
        raise InputError(f"{path}: unsupported {archive_format}: {error}; unpack it first") from None


def _iterate_zip(path: str) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise InputError(f"{path}: the zip archive is encrypted; unpack it first")
            if not info.is_dir():
                with archive.open(info) as stream:
                    yield Member(PurePosixPath(_decode_zip_name(info).replace("\\", "/")), info.file_size, stream)


def _decode_zip_name(info: zipfile.ZipInfo) -> str:
    """Info-ZIP and macOS write UTF-8 names without the flag that says so, and zipfile then assumes CP437."""
    try:
        return info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _iterate_tar(path: str) -> Iterator[Member]:
    with Path(path).open("rb") as file:
        compression = formats.detect_format(file.peek(1024))
        is_compressed = compression in formats.COMPRESSED_FORMATS
        stream = formats.open_decompressed(b"", file, compression, path) if is_compressed else file
        with tarfile.open(fileobj=stream, mode="r|", stream=True) as archive:  # type: ignore[call-overload]
            while info := archive.next():
                if info.isfile():
                    yield Member(PurePosixPath(info.name), info.size, archive.extractfile(info))
        stream.read(formats.HEAD_BYTES)  # reaches the checksum of the compressed stream
