"""The newest fitted model, which a fleet's nodes fetch, and a description of each recent one."""

import time
from enum import StrEnum

import msgspec

from mailfilter.storage.batches import to_storable_text
from mailfilter.storage.database import Database

_MAX_BATCH_VERSIONS, _MAX_OTHER_VERSIONS = 50, 10


class ModelSource(StrEnum):
    """Why a model was fitted. The values are stored."""

    TRAIN = "train"
    IMPORT = "import"
    RESTORE = "restore"
    REFIT = "refit"
    FEEDBACK = "feedback"
    PRUNE = "prune"
    ERASE = "erase"
    ROLLBACK = "rollback"


BATCH_SOURCES = (ModelSource.TRAIN, ModelSource.IMPORT)


class ModelFigures(msgspec.Struct, frozen=True):
    """The rates are out of fold, and None if the fit had too little mail. The field names are stored."""

    ham: int
    spam: int
    false_positive_rate: float | None = None
    false_negative_rate: float | None = None
    ranking_error: float | None = None


class ModelVersion(msgspec.Struct, frozen=True):
    id: int
    created: float
    source: ModelSource
    description: str
    revision: int
    batch_id: int  # the last batch that the fit included
    is_undone: bool
    figures: ModelFigures


class StoredModels:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_revision(self, model_key: str) -> int | None:
        rows = self._database.execute("SELECT revision FROM models WHERE recipe = ?", model_key)
        return rows[0][0] if rows else None

    def read_data(self, model_key: str) -> bytes | None:
        rows = self._database.execute("SELECT data FROM models WHERE recipe = ?", model_key)
        return rows[0][0] if rows else None

    def save_data(self, model_key: str, revision: int, data: bytes) -> None:
        with self._database.open_transaction(writing=True):
            self._database.execute("DELETE FROM models WHERE recipe = ? OR revision < ?", model_key, revision)
            self._database.execute("INSERT INTO models VALUES (?, ?, ?)", model_key, revision, data)
            self.set_fit_error("")

    def delete_data(self) -> None:
        self._database.execute("DELETE FROM models")

    def set_fit_error(self, reason: str) -> None:
        self._database.execute("UPDATE store SET fit_error = ?", to_storable_text(reason))

    def set_next_fit_time(self, timestamp: float) -> None:
        self._database.execute("UPDATE store SET next_fit_time = ?", timestamp)

    def list_versions(self) -> list[ModelVersion]:
        """Newest first."""
        query = f"SELECT {', '.join(ModelVersion.__struct_fields__)} FROM model_versions ORDER BY id DESC"
        rows = [(*row[:-1], msgspec.json.decode(row[-1])) for row in self._database.execute(query)]
        fields = [dict(zip(ModelVersion.__struct_fields__, row, strict=True)) for row in rows]
        return msgspec.convert(fields, list[ModelVersion], strict=False)

    def add_version(self, source: ModelSource, description: str, revision: int, figures: ModelFigures) -> None:
        """The caller holds the fit lock. Frequent refits never push a batch's version out of the list."""
        self._database.execute(
            """INSERT INTO model_versions SELECT (SELECT COALESCE(MAX(id), 0) + 1 FROM model_versions),
               ?, ?, ?, ?, last_batch_id, 0, ? FROM store""",
            *(time.time(), source.value, to_storable_text(description), revision),
            msgspec.json.encode(figures).decode(),
        )
        is_batch = source in BATCH_SOURCES
        similar = [version.id for version in self.list_versions() if (version.source in BATCH_SOURCES) == is_batch]
        expired = similar[_MAX_BATCH_VERSIONS if is_batch else _MAX_OTHER_VERSIONS :]
        self._database.execute_many("DELETE FROM model_versions WHERE id = ?", [(id_,) for id_ in expired])

    def mark_undone_after(self, version_id: int) -> None:
        self._database.execute("UPDATE model_versions SET is_undone = 1 WHERE id > ?", version_id)

    def clear_description(self, version_id: int) -> None:
        self._database.execute("UPDATE model_versions SET description = '' WHERE id = ?", version_id)
