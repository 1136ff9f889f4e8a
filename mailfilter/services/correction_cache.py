"""The parsed form of the newest corrections, kept in a file so that a publication parses only the new ones.

The file is derived data, and is rebuilt if it is missing, damaged or from another release. Callers hold the lock of the
model file.
"""

from compression import zstd
from itertools import batched
from pathlib import Path

import msgspec
import numpy as np

from mailfilter import __version__
from mailfilter.classifier.features import FEATURES_VERSION
from mailfilter.classifier.near_duplicates import MAX_CORRECTIONS, Correction, build_correction
from mailfilter.core.files import create_private_file
from mailfilter.storage.batches import PAGE_SIZE
from mailfilter.storage.corpus import Corpus

type _Corrections = dict[bytes, Correction]  # by digest

_FILE_NAME = "corrections.cache"
_HEADER = f"mailfilter {__version__} corrections, features {FEATURES_VERSION}\n".encode()
# Hashes barely compress, so the frame is there for its checksum.
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.checksum_flag: 1,
    zstd.CompressionParameter.compression_level: -100,
}


def load_corrections(state_dir: Path, corpus: Corpus) -> list[Correction]:
    """Newest first. The file then holds exactly these. The caller holds a transaction. Raises OSError."""
    path, labels = state_dir / _FILE_NAME, corpus.list_corrections(MAX_CORRECTIONS)
    cached = _read_cache(path)
    for digests in batched([label.digest for label in labels if label.digest not in cached], PAGE_SIZE, strict=False):
        for digest, record in corpus.find_records(digests).items():
            if not record.is_damaged():
                cached[digest] = build_correction(record.parse_message(), is_spam=False)
    corrections = {
        label.digest: cached[label.digest]._replace(is_spam=bool(label.is_spam), sender_key=label.sender_key)
        for label in labels
        if label.digest in cached
    }
    data = msgspec.msgpack.encode(corrections, enc_hook=lambda array: array.astype("<u4").data)
    create_private_file(path)
    path.write_bytes(_HEADER + zstd.compress(data, options=_ZSTD_OPTIONS))
    return list(corrections.values())


def delete_correction_cache(state_dir: Path) -> None:
    (state_dir / _FILE_NAME).unlink(missing_ok=True)


def _read_cache(path: Path) -> _Corrections:
    try:
        if not (data := path.read_bytes()).startswith(_HEADER):
            return {}
        encoded = zstd.decompress(memoryview(data)[len(_HEADER) :])
        return msgspec.msgpack.decode(
            encoded, type=dict[bytes, Correction], dec_hook=lambda _, buffer: np.frombuffer(buffer, "<u4")
        )
    except FileNotFoundError, zstd.ZstdError, msgspec.DecodeError:
        return {}
