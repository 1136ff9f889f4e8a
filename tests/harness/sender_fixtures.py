"""Fixtures for the sender checks. tests/conftest.py loads this module as a plugin."""

import pytest

from tests.harness.daemon import merge_settings
from tests.harness.dns import run_nsd
from tests.harness.requirements import require_programs
from tests.harness.senders import FAILING_ZONE, LOCAL_DOMAIN, list_sender_records


@pytest.fixture(scope="session")
def nameserver():
    require_programs("nsd")
    with run_nsd(list_sender_records(), [FAILING_ZONE]) as address:
        yield address


@pytest.fixture
def sender_settings(nameserver):
    return {
        "local_domains": [LOCAL_DOMAIN],
        "authentication": {"enabled": True},
        "dns": {"nameservers": [nameserver], "timeout": 20},
    }


@pytest.fixture
def create_resources(create_scanner, sender_settings):
    """Each call stands for one worker; all share a store."""
    return lambda **settings: create_scanner(**merge_settings(sender_settings, settings)).resources
