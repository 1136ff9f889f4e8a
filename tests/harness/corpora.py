"""The public corpora, which are not part of the project. docs/accuracy.md describes their layout."""

import os
import shutil
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

ROOT = Path(__file__).parents[2]
CORPORA_DIRECTORY = Path(os.environ.get("MAILFILTER_CORPORA") or ROOT.parent / "shared" / "corpora").absolute()


def unpack_corpus(name):
    """The directory of one set, unpacked into the user's cache on first use."""
    cache = user_cache_path("mailfilter-corpora", ensure_exists=True)
    if not (cache / name).is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as directory:
            shutil.unpack_archive(CORPORA_DIRECTORY / f"{name}.tar.xz", directory, filter="data")
            if not (cache / name).is_dir():  # another test process may have been faster
                Path(directory, name).rename(cache / name)
    return cache / name


def list_messages(name, half):
    """Each message's path and whether it is spam, in the corpus's order."""
    paths = sorted((unpack_corpus(name) / half).glob("*/*.eml"), key=lambda path: path.name)
    return [(path, path.parent.name == "spam") for path in paths]


def to_wire_format(raw):
    """A saved message as an SMTP client would send it."""
    if raw.startswith(b"From "):
        raw = raw.partition(b"\n")[2]
    return raw.replace(b"\r\n", b"\n").removesuffix(b"\n").replace(b"\n", b"\r\n") + b"\r\n"
