"""Feedback over the Unix sockets."""

import os
import pwd
from contextlib import contextmanager

import pytest

from tests.harness.clients import send_spamd_request
from tests.harness.samples import build_sample


@contextmanager
def switch_effective_user(name):
    os.seteuid(pwd.getpwnam(name).pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to connect as another user")
def test_daily_cap_follows_peer_credentials_not_claimed_user(start_daemon):
    address = start_daemon(
        spamd={"listen": "unix:spamd.sock", "socket_mode": 0o666}, learning={"daily_cap": 1}
    ).get_address("spamd")

    def tell_as_root(seed):
        headers = b"Set: local\r\nMessage-class: spam\r\nUser: root\r\n"
        return send_spamd_request(address, b"TELL", build_sample("spam", f"new {seed}"), headers).split()[1]

    with switch_effective_user("nobody"):
        assert [tell_as_root(1), tell_as_root(2)][-1] == b"77"
    assert [tell_as_root(3), tell_as_root(4)] == [b"0", b"0"]
