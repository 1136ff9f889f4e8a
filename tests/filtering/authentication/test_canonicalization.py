import asyncio
import hashlib
from unittest.mock import patch

import pytest
from dkim.canonicalization import ALGORITHMS
from hypothesis import given
from hypothesis import strategies as st

from mailfilter.filtering.authentication import canonicalization
from mailfilter.filtering.authentication.canonicalization import BodyHash, Canonicalization, SignedMessage

LINES = st.lists(st.text(" \tab", max_size=8).map(str.encode), max_size=8)


@pytest.mark.parametrize("algorithm", Canonicalization)
@given(lines=LINES, block_bytes=st.integers(1, 40), newline=st.sampled_from([b"\r\n", b"\n"]))
def test_body_hash_equals_dkimpy_at_any_block_size(algorithm, lines, block_bytes, newline):
    expected = ALGORITHMS[algorithm.value].canonicalize_body(b"".join(line + b"\r\n" for line in lines))
    message = SignedMessage(b"".join(line + newline for line in [b"From: a", b"", *lines]))
    with patch.object(canonicalization, "BLOCK_BYTES", block_bytes):
        assert asyncio.run(message.hash_body(algorithm)) == BodyHash(hashlib.sha256(expected).digest(), len(expected))


async def test_large_body_lets_other_tasks_run():
    message = SignedMessage(b"From: a\r\n\r\n" + b"a  line \r\n" * 300_000)
    task, turn_count = asyncio.create_task(message.hash_body(Canonicalization.RELAXED)), 0
    while not task.done():
        turn_count += 1
        await asyncio.sleep(0)
    assert turn_count > 10
