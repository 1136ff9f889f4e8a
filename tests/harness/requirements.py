"""What a test needs of the machine. Without it the test is skipped with the reason; in CI it fails."""

import os

import pytest

from tests.harness import corpora
from tests.harness.system import find_program


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_programs(*programs, root=False):
    for name in programs:
        if not find_program(name):
            skip_or_fail(f"{name} is not installed")
    if root and os.geteuid() != 0:
        skip_or_fail("needs root")


def require_corpora():
    """They are no part of the project, so CI passes without them too."""
    if not corpora.CORPORA_DIRECTORY.is_dir():
        pytest.skip("the public corpora are not here; set MAILFILTER_CORPORA")
