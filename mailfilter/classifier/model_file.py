"""The model file: data only, versioned and checksummed.

Layout: the magic line, a CRC-32 of all that follows it, the length of the ModelInfo, that as JSON, and the tables as
MessagePack. The weights need no decoding: loading is a read, a checksum and a copy. Forked workers share them.
Anything wrong with a file raises ModelError.
"""

import copy
import struct
import zlib
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from mailfilter.classifier.features import FEATURES_VERSION, TABLE_SIZE
from mailfilter.classifier.hyperparameters import HYPERPARAMETERS
from mailfilter.classifier.model import Model, ModelInfo
from mailfilter.classifier.multinomial_model import MultinomialModel
from mailfilter.classifier.scale import Scale
from mailfilter.classifier.signatures import PHRASE_COUNT, Signature, SignatureIndex
from mailfilter.classifier.weighted_model import WeightedModel
from mailfilter.core.config.classifier import ClassifierSettings
from mailfilter.core.errors import ModelError

BASE_MODEL_FILE = Path(__file__).with_name("base_model.bin")
MAX_FILE_BYTES = 128 << 20

_MAGIC = b"mailfilter model 2\n"
_OUTDATED_MAGIC = b"mailfilter model 1\n"
_UINT32 = struct.Struct("<I")
_MAX_LOG_ODDS = 1e6
_UNTRAINED_SCALE = Scale(typical_ham=-1, spam=1, reject=2, odds_slope=0.1, odds_at_spam=0.5)


class _Corrections(msgspec.Struct):
    signatures: list[Signature]
    phrases: bytes
    sample_numbers: bytes


class _Weighted(msgspec.Struct, tag="weighted"):
    scale: Scale
    weights: memoryview
    common_phrases: memoryview | None
    corrections: _Corrections | None


class _Multinomial(msgspec.Struct, tag="multinomial"):
    words: list[str]
    log_odds: bytes
    prior_log_odds: Annotated[float, msgspec.Meta(gt=-_MAX_LOG_ODDS, lt=_MAX_LOG_ODDS)]


def serialize_model(model: Model, info: ModelInfo | None = None) -> bytes:
    """`info` replaces `model.info`."""
    tables: _Weighted | _Multinomial
    if isinstance(model, WeightedModel):
        tables = _pack_weighted(model)
    else:
        assert isinstance(model, MultinomialModel)
        tables = _Multinomial(list(model.vocabulary), model.log_odds.astype("<f8").tobytes(), model.prior_log_odds)
    encoded_info, encoded_tables = msgspec.json.encode(info or model.info), msgspec.msgpack.encode(tables)
    return add_file_header(_UINT32.pack(len(encoded_info)) + encoded_info + encoded_tables)


def add_file_header(body: bytes) -> bytes:
    return _MAGIC + _UINT32.pack(zlib.crc32(body)) + body


def read_model_info(data: bytes) -> ModelInfo:
    """Also reads the file of an earlier release."""
    return _split_file(data)[0]


def deserialize_model(data: bytes) -> Model:
    """For a model with other features, returns the initial model, marked with that `features_version` for a refit."""
    info, encoded_tables = _split_file(data)
    if info.features_version != FEATURES_VERSION:
        return _replace_outdated_model(info)
    return _decode_tables(info, encoded_tables)


def read_model_file(path: Path) -> bytes:
    """Read whole and never mapped: truncating a mapped file would kill the reader."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise ModelError("not a mailfilter model")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(error.strerror) from None


def load_model(path: Path) -> Model:
    try:
        return deserialize_model(read_model_file(path))
    except ModelError as error:
        raise ModelError(f"model {path}: {error}") from None


def load_base_model() -> WeightedModel:
    model = _decode_tables(*_split_file(read_model_file(BASE_MODEL_FILE)))
    assert isinstance(model, WeightedModel)
    return model


def load_initial_model(settings: ClassifierSettings) -> Model | None:
    """The model that serves until the site has a model file."""
    return load_base_model() if settings.uses_starter else None


def create_untrained_model(settings: ClassifierSettings) -> WeightedModel:
    """Scores every message 0."""
    info = ModelInfo(settings, HYPERPARAMETERS.alpha, ham=0, spam=0, vocabulary=0)
    return WeightedModel(info, _UNTRAINED_SCALE, np.zeros(TABLE_SIZE, "<i2"))


def _replace_outdated_model(outdated: ModelInfo) -> Model:
    model = load_base_model() if outdated.settings.uses_starter else create_untrained_model(outdated.settings)
    info = copy.replace(outdated, ham=0, spam=0, vocabulary=0, starter_share=model.info.starter_share, validation=None)
    return copy.replace(model, info=info)


def _split_file(data: bytes) -> tuple[ModelInfo, memoryview]:
    if not data.startswith((_MAGIC, _OUTDATED_MAGIC)):
        raise ModelError("not a mailfilter model, or of an unknown format")
    body = memoryview(data)[len(_MAGIC) + _UINT32.size :]
    if len(body) < _UINT32.size or _UINT32.unpack_from(data, len(_MAGIC))[0] != zlib.crc32(body):
        raise ModelError("truncated or corrupt (wrong checksum)")
    end = _UINT32.size + _UINT32.unpack_from(body)[0]
    try:
        info = msgspec.json.decode(body[_UINT32.size : end], type=ModelInfo)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ModelError(f"damaged description: {error}") from None
    if data.startswith(_OUTDATED_MAGIC) and info.features_version == FEATURES_VERSION:
        raise ModelError(f"format 1 cannot have features_version {FEATURES_VERSION}")
    return info, body[end:]


def _decode_tables(info: ModelInfo, encoded_tables: memoryview) -> Model:
    try:
        tables = msgspec.msgpack.decode(encoded_tables, type=_Weighted | _Multinomial)
        if isinstance(tables, _Weighted):
            return _unpack_weighted(info, tables)
        log_odds = np.frombuffer(tables.log_odds, "<f8")
        if not (np.abs(log_odds) < _MAX_LOG_ODDS).all():
            raise ValueError("a weight is out of range")
        vocabulary = {word: index for index, word in enumerate(tables.words)}
        return MultinomialModel(info, vocabulary, log_odds, tables.prior_log_odds)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ModelError(f"damaged tables: {error}") from None


def _pack_weighted(model: WeightedModel) -> _Weighted:
    corrections = None
    if index := model.corrections:
        arrays = (array.astype("<u4").tobytes() for array in (index.phrases, index.sample_numbers))
        corrections = _Corrections(list(index.signatures), *arrays)
    common_phrases = None if model.common_phrases is None else model.common_phrases.ravel().data
    return _Weighted(model.scale, model.weights.view(np.uint8).data, common_phrases, corrections)


def _unpack_weighted(info: ModelInfo, tables: _Weighted) -> WeightedModel:
    common_phrases = index = None
    if tables.common_phrases is not None:
        common_phrases = np.frombuffer(tables.common_phrases, np.uint8).reshape(2, PHRASE_COUNT // 8).copy()
    if corrections := tables.corrections:
        arrays = (np.frombuffer(data, "<u4") for data in (corrections.phrases, corrections.sample_numbers))
        index = SignatureIndex(corrections.signatures, *arrays)
    # A copy is aligned, which `take` needs, and lets the file's bytes be freed.
    return WeightedModel(info, tables.scale, np.frombuffer(tables.weights, "<i2").copy(), common_phrases, index)
