"""The model that serves a command."""

from contextlib import suppress

from mailfilter.classifier.features import FEATURES_VERSION
from mailfilter.classifier.model import Model
from mailfilter.classifier.model_file import load_initial_model, load_model
from mailfilter.core.config import Config
from mailfilter.core.errors import MailfilterError
lazy from mailfilter.services.trainer import refit_outdated_model


def load_serving_model(config: Config) -> Model | None:
    """The model file, else the initial model. A file from an older release is refitted first, where possible."""
    if not config.model_file.exists():
        return load_initial_model(config.classifier)
    model = load_model(config.model_file)
    if model.info.features_version != FEATURES_VERSION:
        with suppress(MailfilterError):  # this user may not write the store; the daemon will refit
            refit_outdated_model(config, model.info)
            return load_model(config.model_file)
    return model
