"""List the recent models, and go back to one.

A fit is a function of the store's labels, so a rollback removes the later labels and refits. It never brings back
what `forget`, `prune` or `erase` deleted.
"""

from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.core.errors import InputError
from mailfilter.core.parallel import Progress, skip_progress
from mailfilter.services.fitting import FitSummary, refit_model
from mailfilter.services.personal_feedback import apply_label_changes
from mailfilter.storage.batches import delete_batches_after
from mailfilter.storage.connection import open_database, open_existing_database
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.database import database_exists
from mailfilter.storage.models import BATCH_SOURCES, ModelSource, ModelVersion, StoredModels


class RollbackResult(NamedTuple):
    description: str
    label_count: int  # of the undone `train` and `import` runs
    correction_count: int  # discarded
    fit: FitSummary


def list_models(config: Config) -> list[ModelVersion]:
    """Newest first."""
    if not database_exists(config.store):
        return []
    with open_database(config.store) as database:
        return StoredModels(database).list_versions()


def roll_back_model(
    config: Config,
    version_id: int | None = None,
    discard_corrections: bool = False,
    progress: Progress = skip_progress,
) -> RollbackResult:
    """Undo every `train` and `import` after model `version_id`; without one, the last of them."""
    if discard_corrections and version_id is None:
        raise InputError("--discard-corrections needs the ID of a model; see `mailfilter model list`")
    with open_existing_database(config.store) as database, database.acquire_fit_lock(wait=True):
        corpus, stored_models = Corpus(database), StoredModels(database)
        with corpus.lock_for_writing():
            version = _find_version(stored_models.list_versions(), version_id)
            offset = 1 if version_id is None else 0  # go back to just before `version`
            labels = delete_batches_after(corpus, version.batch_id - offset)
            corrections = corpus.delete_labels("revision > ?", version.revision) if discard_corrections else []
            apply_label_changes(corpus, labels + corrections)
            stored_models.mark_undone_after(version.id - offset)
            corpus.increment_revision()
        description = f"to {'before ' if offset else ''}model {version.id}"
        fit = refit_model(config, corpus, ModelSource.ROLLBACK, description, progress, replace_foreign=True)
        return RollbackResult(description, len(labels), len(corrections), fit)


def _find_version(versions: list[ModelVersion], version_id: int | None) -> ModelVersion:
    for version in versions:
        if version.id == version_id and version.is_undone:
            raise InputError(f"model {version_id} was undone, and its labels are gone; train on that mail again")
        if version.id == version_id or (
            version_id is None and version.source in BATCH_SOURCES and not version.is_undone
        ):
            return version
    problem = "there is no `train` or `import` to undo" if version_id is None else f"there is no model {version_id}"
    raise InputError(f"{problem}; see `mailfilter model list`")
