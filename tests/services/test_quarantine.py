import email
import email.policy
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from mailfilter.core.errors import RefusedError, UnavailableError
from mailfilter.filtering.policy import Action
from mailfilter.services.access import NotFoundError, open_access
from mailfilter.services.digest import send_digests
from mailfilter.services.history import find_entries
from mailfilter.services.logins import find_login_scope
from mailfilter.services.quarantine import delete_message, find_held, iterate_held, iterate_original, release_message
from mailfilter.storage.history_query import Query
from mailfilter.storage.quarantine_spool import list_spool_files
from tests.harness.samples import build_message
from tests.harness.sink import DISCONNECT

RECIPIENTS = ["Kim+shop@example.org", "lee@example.org"]


def release_entry(traffic, entry_id, scope="", force=False):
    with open_access(traffic.config, scope) as access:
        return release_message(access, *find_held(access, entry_id), force)


def list_states(traffic, scope=""):
    with open_access(traffic.config, scope) as access:
        return {entry.id: entry.state for entry in iterate_held(access, Query())}


def deliver_digests(traffic):
    with open_access(traffic.config) as access:
        return send_digests(access)


def test_releases_original_bytes_and_envelope_once(traffic, sink):
    raw = build_message(".\n..dots, é\n" + ("x" * 70 + "\n") * 40_000)
    entry_id = traffic.hold_message(raw=b"X-Spam-Flag: YES\r\n" + raw, to=RECIPIENTS, sender="")
    assert release_entry(traffic, entry_id) == (RECIPIENTS, {})
    assert release_entry(traffic, entry_id) == release_entry(traffic, entry_id, force=True) == ([], {})
    (delivery,) = sink.deliveries
    assert delivery.content == raw
    assert delivery.commands == [b"MAIL FROM:<> BODY=8BITMIME", *(f"RCPT TO:<{each}>".encode() for each in RECIPIENTS)]
    assert list_states(traffic) == {}


def test_history_and_quarantine_give_a_message_one_time(traffic):
    entry_id = traffic.hold_message()
    with open_access(traffic.config) as access:
        assert find_held(access, entry_id)[0].time == find_entries(access, entry_id)[0].time


def test_release_normalizes_line_endings_and_declares_smtputf8(traffic, sink):
    release_entry(traffic, traffic.hold_message(raw=b"Subject: a\n b\r\n\r\none\n.\ntwo", to=["jörg@example.org"]))
    (delivery,) = sink.deliveries
    assert delivery.content == b"Subject: a\r\n b\r\n\r\none\r\n.\r\ntwo\r\n"
    assert delivery.commands[0].endswith(b" SMTPUTF8")


def test_concurrent_releases_deliver_once(traffic, sink):
    entry_id = traffic.hold_message(to=RECIPIENTS)

    def try_release(_):
        with suppress(UnavailableError):
            release_entry(traffic, entry_id)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(try_release, range(8)))
    assert len(sink.deliveries) == 1
    assert list_states(traffic) == {}


def test_refused_recipient_stays_held(traffic, sink):
    entry_id = traffic.hold_message(to=RECIPIENTS)
    sink.script = lambda step, line: b"452 mailbox full" if b"<lee@" in line else None
    assert release_entry(traffic, entry_id) == (RECIPIENTS[:1], {"lee@example.org": "452 mailbox full"})
    sink.script = lambda step, line: None
    assert release_entry(traffic, entry_id) == (RECIPIENTS[1:], {})


@pytest.mark.parametrize(
    ("step", "reply"), [("CONNECT", DISCONNECT), ("MAIL", b"550 no"), ("DATA", b"451 later"), ("DOT", b"451 later")]
)
def test_failed_release_can_be_repeated(create_traffic, sink, step, reply):
    traffic = create_traffic(quarantine={"relay": f"127.0.0.1:{sink.port}"})
    entry_id = traffic.hold_message()
    sink.script = lambda current_step, line: reply if current_step == step else None
    with pytest.raises(UnavailableError):
        release_entry(traffic, entry_id)
    sink.script = lambda step, line: None
    release_entry(traffic, entry_id)
    assert len(sink.deliveries) == 1


def test_lost_reply_neither_repeats_nor_loses_the_message(traffic, sink):
    entry_id = traffic.hold_message()
    sink.script = lambda step, line: DISCONNECT if step == "AFTER_DOT" else None
    with pytest.raises(UnavailableError):
        release_entry(traffic, entry_id)
    sink.script = lambda step, line: None
    with pytest.raises(UnavailableError, match="--force"):
        release_entry(traffic, entry_id)
    assert (list_states(traffic), len(sink.deliveries)) == ({entry_id: "releasing"}, 1)
    assert release_entry(traffic, entry_id, force=True).delivered


def test_scope_changes_only_its_own_copy(traffic, sink):
    entry_id = traffic.hold_message(to=[*RECIPIENTS, "sam@example.net"])
    with pytest.raises(NotFoundError):
        release_entry(traffic, entry_id, "other@example.org")
    with open_access(traffic.config, "lee@example.org") as access:
        (entry,) = find_held(access, entry_id)
        with pytest.raises(RefusedError):
            iterate_original(access, entry)
        delete_message(access, entry)
    assert release_entry(traffic, entry_id, "example.org").delivered == RECIPIENTS[:1]
    assert (list_states(traffic, "example.org"), list_states(traffic)) == ({}, {entry_id: "held"})
    with open_access(traffic.config) as access:
        delete_message(access, entry)
        assert access.database.execute("SELECT id FROM quarantine_chunks") == []


def test_spool_file_left_by_a_crash_does_not_undo_a_release(traffic, sink, tmp_path):
    entry_id = traffic.hold_message(synchronize=False)
    (path,) = list_spool_files(traffic.config.state_dir)
    assert path.stat().st_mode & 0o077 == 0
    shutil.copy(path, tmp_path / "copy")
    release_entry(traffic, entry_id)
    shutil.copy(tmp_path / "copy", path)
    assert release_entry(traffic, entry_id) == ([], {})
    assert not path.exists()


def test_other_node_releases_what_was_held_during_an_outage(create_traffic, postgresql, sink):
    settings = {"store": postgresql.create_database(), "quarantine": {"relay": f"127.0.0.1:{sink.port}"}}
    holder, releaser = create_traffic(**settings), create_traffic(**settings)
    postgresql.stop_server()
    try:
        entry_id = holder.hold_message(synchronize=False)
        with pytest.raises(UnavailableError):
            holder.recorder.synchronize_state()
    finally:
        postgresql.start_server()
    create_traffic(**settings, state_dir="node0").recorder.synchronize_state()  # the holder, after a restart
    assert release_entry(releaser, entry_id).delivered


def test_hold_raises_if_the_disk_refuses(create_traffic):
    traffic = create_traffic()
    traffic.config.state_dir.mkdir()
    (traffic.config.state_dir / "quarantine").touch()
    with pytest.raises(OSError, match="quarantine"):
        traffic.hold_message()


def test_size_limit_applies_to_rejected_mail_only(create_traffic):
    traffic = create_traffic(quarantine={"max_rejected_bytes": 250})
    traffic.hold_message(age_days=31)
    held = traffic.hold_message(raw=build_message("x" * 500), age_days=29)
    rejected = [traffic.hold_message(action=Action.REJECT, age_days=age) for age in (3, 2, 1)]
    traffic.hold_message(raw=build_message("x" * 500), action=Action.REJECT)
    traffic.expire_rows()
    assert list(list_states(traffic)) == [rejected[2], rejected[1], held]


def test_digest_lists_new_mail_once_with_own_link(create_traffic, sink):
    traffic = create_traffic(quarantine={"relay": f"127.0.0.1:{sink.port}"}, web={"url": "https://spam.example.org/"})
    entry_id = traffic.hold_message("=?utf-8?q?Go=0D=0Ato_https://evil.example/x_=E2=80=AE?=", to=RECIPIENTS)
    rejected = traffic.hold_message(action=Action.REJECT)
    sink.script = lambda step, line: b"450 later" if b"<lee@" in line else None
    assert deliver_digests(traffic) == (1, {"lee@example.org": "450 later"})
    sink.script = lambda step, line: None
    assert [deliver_digests(traffic), deliver_digests(traffic)] == [(1, {}), (0, {})]
    for delivery, recipient, other in zip(sink.deliveries, ("kim", "lee"), ("lee", "kim"), strict=True):
        text = email.message_from_bytes(delivery.content, policy=email.policy.default).get_content()
        assert delivery.commands[1:] == [f"RCPT TO:<{recipient}@example.org>".encode()]
        assert entry_id in text
        assert not any(part in text for part in (rejected, f"{other}@", "\u202e", "evil.example/"))
        (link,) = [word for word in text.split() if "://" in word]
        with open_access(traffic.config) as access:
            token = link.removeprefix("https://spam.example.org/login?token=")
            assert find_login_scope(access.database, token) == f"{recipient}@example.org"


@pytest.mark.parametrize("listen", [None, "127.0.0.1:9726", "[::1]:9726", "0.0.0.0:9726"])
def test_digest_has_no_link_to_loopback(create_traffic, sink, listen):
    traffic = create_traffic(quarantine={"relay": f"127.0.0.1:{sink.port}"}, web={"listen": listen})
    traffic.hold_message()
    deliver_digests(traffic)
    assert b"/login" not in sink.deliveries[0].content
    assert b"send its ID to your mail administrator" in sink.deliveries[0].content
