"""Export the store to one SQLite file, and import such a file. Damaged records are named and left out."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import batched
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mailfilter.core.config import Config
from mailfilter.core.errors import InputError, UnavailableError
from mailfilter.core.files import replace_atomically
from mailfilter.core.parallel import Progress, skip_progress
from mailfilter.services.fitting import FitSummary, fit_candidate, refit_model
from mailfilter.services.training import commit_batch, commit_unchanged_batch
from mailfilter.storage import contacts, history_maintenance
from mailfilter.storage.batches import PAGE_SIZE, Batch, open_batch
from mailfilter.storage.connection import open_database, open_existing_database, open_export
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.database import Database, SqliteDatabase
from mailfilter.storage.labels import Label
from mailfilter.storage.models import ModelSource, StoredModels
from mailfilter.storage.quarantine_spool import flush_spool
from mailfilter.storage.records import Record


class ExportResult(NamedTuple):
    message_count: int
    damaged_digests: list[bytes]


class ImportResult(NamedTuple):
    label_count: int
    damaged_digests: list[bytes]
    fit: FitSummary


def export_store(config: Config, path: Path) -> ExportResult:
    """Write one snapshot, also while the daemon runs."""
    in_use = [config.model_file, *(Path(config.store + suffix) for suffix in ("", "-wal", "-shm"))]
    if path.resolve() in map(Path.resolve, in_use):
        raise InputError(f"{path} is in use; export to another file")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; use `export -` for standard output")
    damaged_digests: list[bytes] = []
    message_count = 0
    with (
        open_existing_database(config.store) as source,
        replace_atomically(path, 0o600) as temporary_path,
        open_export(str(temporary_path)) as target,
    ):
        flush_spool(config.state_dir, source)
        with source.open_transaction(writing=False), target.open_transaction(writing=True):
            exported = Corpus(target)
            for records, labels in _iterate_pages(Corpus(source), damaged_digests):
                exported.add_records(records)
                exported.add_labels([label._replace(batch_id=0, revision=0) for label in labels])
                message_count += len(records)
            exported.increment_revision()
            _copy_other_tables(source, target)
    return ExportResult(message_count, damaged_digests)


def export_to_stream(config: Config, stream: BinaryIO) -> ExportResult:
    with tempfile.TemporaryDirectory() as directory:
        result = export_store(config, path := Path(directory, "export"))
        with path.open("rb") as file:
            shutil.copyfileobj(file, stream)
    stream.flush()
    return result


def import_store(
    config: Config, stream: BinaryIO, name: str, replace: bool = False, progress: Progress = skip_progress
) -> ImportResult:
    """Add the export in `stream` as a batch that can be undone, or with `replace` restore the store to it. Refit."""
    damaged_digests: list[bytes] = []
    with (
        _open_copy(stream, name) as source,
        source.open_transaction(writing=False),
        open_database(config.store) as target,
        target.acquire_fit_lock(wait=True),
    ):
        corpus, pages = Corpus(target), _iterate_pages(Corpus(source), damaged_digests)
        if replace:
            with corpus.lock_for_writing():
                corpus.delete_all_mail()
                StoredModels(target).mark_undone_after(0)
                batch = _fill_batch(Batch(corpus), pages)
                batch.commit({})
                corpus.increment_revision()
                _copy_other_tables(source, target, replace=True)
            fit = refit_model(config, corpus, ModelSource.RESTORE, name, progress, replace_foreign=True)
        else:
            with target.open_transaction(writing=True):
                _copy_other_tables(source, target)
            with open_batch(corpus) as batch:
                _fill_batch(batch, pages)
                fit = commit_unchanged_batch(config, corpus, batch, {}) or _fit_batch(
                    config, corpus, batch, name, progress
                )
    return ImportResult(batch.changed_count, damaged_digests, fit)


type _Page = tuple[Sequence[Record], Sequence[Label]]


def _iterate_pages(corpus: Corpus, damaged_digests: list[bytes]) -> Iterator[_Page]:
    """The intact records with their current labels. The digests of the others are added to `damaged_digests`."""
    for page in batched(corpus.iterate_records(), PAGE_SIZE, strict=False):
        damaged = {record.digest for record in page if record.is_damaged()}
        damaged_digests += sorted(damaged)
        labels = corpus.find_labels_of([record.digest for record in page if record.digest not in damaged])
        labelled = {label.digest for label in labels}  # the messages of a pending batch have no current label
        yield [record for record in page if record.digest in labelled], labels


def _fill_batch(batch: Batch, pages: Iterator[_Page]) -> Batch:
    for records, labels in pages:
        batch.add_imported_page(records, labels)
    return batch


def _fit_batch(config: Config, corpus: Corpus, batch: Batch, name: str, progress: Progress) -> FitSummary:
    candidate = fit_candidate(config, corpus, progress, include_pending=True)
    source = ModelSource.IMPORT if batch.changed_count else ModelSource.REFIT
    return commit_batch(config, corpus, batch, candidate, source, name, {})


def _copy_other_tables(source: Database, target: Database, replace: bool = False) -> None:
    for tables in (history_maintenance, contacts):
        if replace:
            tables.delete_all_rows(target)
        tables.copy_rows(source, target)


@contextmanager
def _open_copy(stream: BinaryIO, name: str) -> Iterator[Database]:
    """Opening an older export migrates it, so open a copy."""
    if Path(f"{name}-wal").exists():
        raise InputError(f"{name} is a store in use; make a copy of it with `mailfilter export`")
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "export")
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file)
        if not _is_intact_export(str(path)):
            raise InputError(f"{name} is not a whole mailfilter export; if it is compressed, decompress it first")
        yield stack.enter_context(open_export(str(path)))


def _is_intact_export(path: str) -> bool:
    try:
        with SqliteDatabase(path, is_export=True) as database:
            has_tables = database.has_table("store") and database.has_table("messages")
            return has_tables and database.execute("PRAGMA integrity_check") == [("ok",)]
    except UnavailableError:
        return False
