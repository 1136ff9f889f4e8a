"""Verify the store, and remove from it what is old, damaged or about one person."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.core.errors import InputError
from mailfilter.core.parallel import Progress, skip_progress
from mailfilter.filtering.recipients import normalize_recipient
from mailfilter.services.feedback_queue import FeedbackQueue
from mailfilter.services.fitting import FitSummary, refit_model
from mailfilter.storage import contacts, history_maintenance
from mailfilter.storage.connection import open_database, open_existing_database
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.database import database_exists
from mailfilter.storage.models import ModelSource, StoredModels
from mailfilter.storage.quarantine_spool import flush_spool


class Removed(StrEnum):
    MESSAGES = "messages"
    CORRECTIONS = "corrections"
    HISTORY_ROWS = "history, quarantine and list entries"
    CONTACT_ROWS = "contact entries"


class RemovalResult(NamedTuple):
    counts: Counter[Removed]
    fit: FitSummary | None
    damaged_digests: list[bytes]  # which could not be searched


def find_damaged_records(config: Config) -> list[str]:
    """The digest of each, in hexadecimal."""
    if not database_exists(config.store):
        return []
    with open_database(config.store) as database, database.open_transaction(writing=False):
        return [record.digest.hex() for record in Corpus(database).iterate_records() if record.is_damaged()]


def prune_store(
    config: Config, before: float | None, damaged: bool, dry_run: bool, progress: Progress = skip_progress
) -> RemovalResult:
    """Remove what is older than the timestamp `before`, and with `damaged` the records that cannot be read."""
    with open_existing_database(config.store) as database, database.acquire_fit_lock(wait=True):
        corpus = Corpus(database)
        damaged_digests = [bytes.fromhex(name) for name in find_damaged_records(config)] if damaged else []

        def delete_rows(counts: Counter[Removed]) -> None:
            old_digests = [] if before is None else corpus.find_older_digests(before)
            counts[Removed.MESSAGES] = _delete_messages(corpus, {*damaged_digests, *old_digests})
            if before is not None:
                counts[Removed.HISTORY_ROWS] = history_maintenance.delete_rows_before(database, before)
                counts[Removed.CONTACT_ROWS] = contacts.delete_rows_before(database, before)

        return _remove_and_refit(config, corpus, delete_rows, ModelSource.PRUNE, dry_run, progress)


def erase_address(config: Config, address: str, dry_run: bool, progress: Progress = skip_progress) -> RemovalResult:
    """Remove every message that names `address`, every correction made by it, and its other entries."""
    if not re.fullmatch(r"[^@\s<>]+@[^@\s<>]+", address):
        raise InputError(f"{address!r} is not an address such as name@example.org")
    local_part, domain = map(re.escape, address.split("@"))
    pattern = re.compile(rf"(?<![\w.+-]){local_part}(?:\+[^@\s]*)?@{domain}(?!\.?[\w-])", re.IGNORECASE)
    with open_existing_database(config.store) as database, database.acquire_fit_lock(wait=True):
        corpus, stored_models = Corpus(database), StoredModels(database)
        flush_spool(config.state_dir, database)
        FeedbackQueue(config).flush_to_store()
        matching_digests, damaged_digests = [], []
        with database.open_transaction(writing=False):
            for record in progress(corpus.iterate_records(), "Searching", None):
                if record.is_damaged():
                    damaged_digests.append(record.digest)
                elif pattern.search(record.extract_searchable_text()):
                    matching_digests.append(record.digest)

        def delete_rows(counts: Counter[Removed]) -> None:
            labels = corpus.delete_labels("recipient = ?", normalize_recipient(address))  # by a login without a domain
            for user in corpus.count_corrections_by_user():
                if user.lower() == address.lower():
                    labels += corpus.delete_labels("user_name = ?", user)
            counts[Removed.CORRECTIONS] = len({label.digest for label in labels})
            counts[Removed.MESSAGES] = _delete_messages(corpus, matching_digests)
            counts[Removed.HISTORY_ROWS] = history_maintenance.erase_address(database, address)
            counts[Removed.CONTACT_ROWS] = contacts.erase_address(database, address)
            corpus.erase_sources(pattern)
            for version in stored_models.list_versions():
                if pattern.search(version.description):
                    stored_models.clear_description(version.id)

        result = _remove_and_refit(config, corpus, delete_rows, ModelSource.ERASE, dry_run, progress)
        return result._replace(damaged_digests=damaged_digests)


def _delete_messages(corpus: Corpus, digests: Iterable[bytes]) -> int:
    return sum(bool(corpus.delete_labels("digest = ?", digest)) for digest in digests)


def _remove_and_refit(
    config: Config,
    corpus: Corpus,
    delete_rows: Callable[[Counter[Removed]], None],
    source: ModelSource,
    dry_run: bool,
    progress: Progress,
) -> RemovalResult:
    """A dry run deletes too, and rolls back, so that its counts are exact."""
    counts: Counter[Removed] = Counter()
    with corpus.database.open_transaction(writing=True, commit=not dry_run), corpus.lock_for_writing():
        delete_rows(counts)
        if requires_refit := bool(counts[Removed.MESSAGES] or counts[Removed.CORRECTIONS]):
            corpus.increment_revision()
            StoredModels(corpus.database).delete_data()  # it is derived from the deleted mail
    if dry_run:
        return RemovalResult(counts, None, [])
    fit = refit_model(config, corpus, source, progress=progress) if requires_refit else None
    corpus.database.purge_deleted_rows()
    return RemovalResult(counts, fit, [])
