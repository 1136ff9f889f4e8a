from functools import partial

import pytest

from tests.harness.postfix import Postfix
from tests.harness.requirements import require_programs


@pytest.fixture
def postfix(sink):
    """Not started, and not connected to mailfilter."""
    require_programs("postfix", "systemd-sysusers", root=True)
    postfix = Postfix(sink.port)
    yield postfix
    postfix.__exit__()


@pytest.fixture
def run_setup(postfix, tmp_path):
    return partial(postfix.run_setup, tmp_path)
