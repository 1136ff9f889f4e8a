import json
import math
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailfilter.classifier import model_file
from mailfilter.classifier.features import FEATURES_VERSION
from mailfilter.classifier.near_duplicates import build_correction, replace_corrections
from mailfilter.core.errors import ModelError
from mailfilter.mail.mime import parse_message
from tests.harness.models import fit_model
from tests.harness.samples import SAMPLE_SPAM


@pytest.fixture(scope="module")
def small_model_bytes():
    return model_file.serialize_model(fit_model(["aa bb"], ["cc dd"], kind="multinomial"))


@pytest.fixture
def corrected_model():
    return replace_corrections(fit_model(["a"], ["b"]), [build_correction(parse_message(SAMPLE_SPAM), True)])


@given(st.integers(0, 10_000), st.integers(1, 255))
def test_any_damage_is_detected(small_model_bytes, offset, mask):
    damaged = bytearray(small_model_bytes)
    damaged[offset % len(damaged)] ^= mask
    for data in (bytes(damaged), small_model_bytes[: offset % len(damaged)]):
        with pytest.raises(ModelError):
            model_file.deserialize_model(data)


def test_damaged_model_with_valid_checksum_scores_or_is_refused(create_scanner, small_model_bytes):
    body = small_model_bytes.partition(b"\n")[2][4:]
    loaded_count = refused_count = 0
    for offset in range(len(body)):
        for mask in (0x01, 0x40, 0xFF):
            damaged = bytearray(body)
            damaged[offset] ^= mask
            try:
                model = model_file.deserialize_model(model_file.add_file_header(bytes(damaged)))
            except ModelError:
                refused_count += 1
                continue
            loaded_count += 1
            verdict = create_scanner(model)(SAMPLE_SPAM + b"aa cc")
            assert "SCAN_ERROR" not in verdict.tests, offset
            assert math.isfinite(verdict.score), offset
    assert min(loaded_count, refused_count) > 50


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("phrases", 0, "out of order"), ("phrases", 1 << 30, "out of range"), ("sample_numbers", 2, "out of range")],
)
def test_invalid_corrections_are_refused(corrected_model, column, value, message):
    getattr(corrected_model.corrections, column)[-1] = value
    with pytest.raises(ModelError, match=message):
        model_file.deserialize_model(model_file.serialize_model(corrected_model))


def test_loaded_model_survives_truncation_of_its_file(tmp_path):
    path = tmp_path / "model.bin"
    path.write_bytes(model_file.BASE_MODEL_FILE.read_bytes())
    model = model_file.load_model(path)
    path.write_bytes(b"")
    assert np.array_equal(model.weights, model_file.load_base_model().weights)


@pytest.mark.parametrize(("starter", "expected_test"), [(True, "STARTER_MODEL"), (False, "UNTRAINED")])
def test_format_1_loads_as_the_initial_model_and_is_marked_for_a_refit(create_scanner, starter, expected_test):
    info = {"settings": {"starter": starter}, "alpha": 0.1, "ham": 2000, "spam": 900, "vocabulary": 5}
    encoded_info = json.dumps(info | {"features_version": 3, "store_id": "abc"}).encode()
    body = struct.pack("<I", len(encoded_info)) + encoded_info + b"tables"
    model = model_file.deserialize_model(b"mailfilter model 1\n" + struct.pack("<I", zlib.crc32(body)) + body)
    assert model.info.features_version != FEATURES_VERSION
    assert (model.info.store_id, model.info.may_reject) == ("abc", False)
    assert expected_test in create_scanner(model)(SAMPLE_SPAM).tests
