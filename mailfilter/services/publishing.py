"""Write the model file: fitted weights, with an index of the store's newest corrections on top.

Replacing the index takes milliseconds, so a correction is in effect long before the next fit includes it.
"""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from mailfilter.classifier.features import FEATURES_VERSION
from mailfilter.classifier.model import Model, ModelInfo
from mailfilter.classifier.model_file import (
    deserialize_model,
    load_initial_model,
    load_model,
    read_model_file,
    read_model_info,
    serialize_model,
)
from mailfilter.classifier.near_duplicates import replace_corrections
from mailfilter.core.config import Config
from mailfilter.core.config.classifier import ClassifierSettings
from mailfilter.core.errors import ModelError, UnavailableError
from mailfilter.core.files import acquire_file_lock, write_atomically
from mailfilter.services.correction_cache import delete_correction_cache, load_corrections
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.models import StoredModels

FOREIGN_MODEL_TEXT = (
    "the model file comes from another store, so corrections do not change it; `mailfilter train` replaces it"
)
_ABANDONED_FILE_SECONDS = 3600


def publish_model(config: Config, corpus: Corpus, fitted: Model | None = None, replace_foreign: bool = False) -> bool:
    """Publish `fitted`, or else the newest weights at hand. Return False if a foreign model was kept."""
    try:
        with acquire_file_lock(_get_origin_path(config)):
            installed, state = read_installed_info(config.model_file), corpus.get_state()
            if is_foreign_model(installed, state.id) and not replace_foreign:
                delete_correction_cache(config.state_dir)  # or it would outlast an `erase`
                return False
            if not fitted and installed and _has_newest_weights(config, corpus, installed):
                if installed.corrections_revision >= state.revision:
                    return True
                fitted = load_model(config.model_file)
            if model := fitted or _find_weights(config, corpus, installed):
                _write_model(config, corpus, model)
            return True
    except OSError as error:
        raise UnavailableError(f"cannot write {error.filename or config.model_file}: {error.strerror}") from None


def _has_newest_weights(config: Config, corpus: Corpus, installed: ModelInfo) -> bool:
    model_key = encode_model_key(config.classifier)
    if encode_model_key(installed.settings, installed.features_version) != model_key:
        return False
    # On one server, a fit installs its model itself, and the operator may have put an older file back since.
    if installed.store_revision and not corpus.database.is_shared:
        return True
    return installed.store_revision >= (StoredModels(corpus.database).get_revision(model_key) or 0)


def _find_weights(config: Config, corpus: Corpus, installed: ModelInfo | None) -> Model | None:
    stored_models = StoredModels(corpus.database)
    if data := stored_models.read_data(encode_model_key(config.classifier)):
        with suppress(ModelError):
            return deserialize_model(data)
        stored_models.delete_data()  # damaged; its absence causes a refit
    if installed and installed.features_version == FEATURES_VERSION:
        return load_model(config.model_file)
    return load_initial_model(config.classifier)


def _write_model(config: Config, corpus: Corpus, model: Model) -> None:
    path = config.model_file
    with corpus.database.open_transaction(writing=False):
        state, corrections = corpus.get_state(), load_corrections(config.state_dir, corpus)
    # A multinomial model has no index, so only a fit brings its corrections into effect.
    revision = state.revision if model.info.settings.kind == "weighted" else model.info.store_revision
    info = msgspec.structs.replace(
        model.info, created=model.info.created or state.changed, store_id=state.id, corrections_revision=revision
    )
    for abandoned in path.parent.glob(f".{path.name}.*.tmp"):
        if abandoned.stat().st_mtime < time.time() - _ABANDONED_FILE_SECONDS:
            abandoned.unlink(missing_ok=True)
    # Words and phrases of the site's mail can be worked out from a model, hashed or not.
    data = serialize_model(replace_corrections(model, corrections), info)
    write_atomically(path, data, 0o640, owned_like=config.state_dir)
    _get_origin_path(config).write_text(state.id)


def encode_model_key(settings: ClassifierSettings, features_version: int = FEATURES_VERSION) -> str:
    """All that a model depends on, besides the mail."""
    return msgspec.json.encode([features_version, settings]).decode()


def read_installed_info(path: Path) -> ModelInfo | None:
    try:
        return read_model_info(read_model_file(path))
    except ModelError:
        return None


def load_fitted_model(config: Config, store_id: str) -> Model | None:
    """The model file, if it was fitted on this store, with the current settings and features."""
    with suppress(ModelError):
        info = (model := load_model(config.model_file)).info
        is_fitted_here = info.store_revision and not is_foreign_model(info, store_id)
        if is_fitted_here and (info.settings, info.features_version) == (config.classifier, FEATURES_VERSION):
            return model
    return None


def is_foreign_model(info: ModelInfo | None, store_id: str | None) -> bool:
    """Whether the model comes from another store. Only `train` and `import` replace such a model."""
    return info is not None and info.store_id != store_id


def describe_lost_store(config: Config, info: ModelInfo) -> str | None:
    """For a foreign model: the problem, if it was published here, so that its store has been deleted or replaced."""
    with suppress(OSError):
        if info.store_id and _get_origin_path(config).read_text() == info.store_id:
            return (
                f"the store that {config.model_file} was fitted from has been deleted or replaced, so corrections "
                "would have no effect; restore it with `mailfilter import FILE`, or delete the model file to start anew"
            )
    return None


def _get_origin_path(config: Config) -> Path:
    """The file that writers of the model file lock. It holds the ID of the store that they last published from."""
    return config.state_dir / "model.origin"
