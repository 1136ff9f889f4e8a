import threading
import time

import pytest

from mailfilter.core.errors import UnavailableError
from mailfilter.filtering.policy import Action
from mailfilter.services import recorder
from mailfilter.services.access import NotFoundError, open_access
from mailfilter.services.history import find_entries, iterate_history, load_text, search_history
from mailfilter.services.report import compare_filters, preview_threshold, sum_by_domain
from mailfilter.storage import history_maintenance
from mailfilter.storage.connection import open_database, open_export
from mailfilter.storage.history import History
from mailfilter.storage.history_query import Query
from mailfilter.storage.history_rows import Correction
from tests.harness.samples import build_message, build_multipart


def search_ids(traffic, scope="", **criteria):
    with open_access(traffic.config, scope) as access:
        return [entry.id for entry in iterate_history(access, Query(**criteria))]


def find_entry(traffic, identifier, scope=""):
    with open_access(traffic.config, scope) as access:
        (entry,) = find_entries(access, identifier)
        return entry, load_text(access, entry)


def test_finds_by_each_criterion(traffic):
    invoice = traffic.add_message(
        "=?utf-8?q?Rechnung_f=C3=BCr_M=C3=A4rz?= 100%",
        "Acme Billing <Billing@Acme.example>",
        ["Kim+shop@Example.org"],
        sender="Bounce-7@mail.esp.example",
        login="Alex@example.org",
        score=6.0,
        age_days=3,
    )
    other = traffic.add_message("1000 offers", "notbilling@acme.example.net", ["lee@example.net"])
    senders = (
        "billing@acme.example",
        "<BILLING@acme.example>",
        "acme b",
        "bounce-7@mail.esp.example",
        "*@mail.esp.example",
    )
    for sender in (*senders, "alex@example.org"):
        assert search_ids(traffic, sender=sender) == [invoice], sender
    for recipient in ("kim@example.org", "KIM+other@example.org", "kim", "example.org", "@example.org"):
        assert search_ids(traffic, recipient=recipient) == [invoice], recipient
    for subject in ("FÜR MÄRZ", "100%"):
        assert search_ids(traffic, subject=subject) == [invoice], subject
    assert search_ids(traffic, verdict="spam") == [invoice]
    assert search_ids(traffic, since=time.time() - 86400) == [other]
    assert search_ids(traffic, sender="acme") == [other, invoice]
    assert search_ids(traffic, sender="billing@acme.example", recipient="lee@example.net") == []
    for text in ("_____________", "\\", "'", "\0", "\udcff"):
        assert search_ids(traffic, subject=text) == search_ids(traffic, sender=f"{text}@a.example") == []


def test_pages_cover_each_message_once(traffic):
    recipients = [f"user{index}@example.org" for index in range(5)]
    ids = [traffic.add_message(to=recipients[: age % 5 + 1], age_days=age / 2, synchronize=False) for age in range(12)]
    traffic.recorder.synchronize_state()
    with open_access(traffic.config) as access:
        for timeout in (60, 0):
            for sender in ("", "news@shop.example"):
                found, page = [], None
                while page is None or page.next_before:
                    page = search_history(access, Query(sender=sender, before=page and page.next_before), 4, timeout)
                    found += [entry.id for entry in page.entries]
                assert found == ids


def test_scope_hides_other_mail_and_other_recipients(traffic):
    shared = traffic.add_message(to=["kim@example.org", "lee@example.org", "sam@example.net"], queue_id="4F2A")
    foreign = traffic.add_message(to=["sam@example.net"], queue_id="4F2B")
    assert find_entry(traffic, "4F2A")[0].recipients == ["kim@example.org", "lee@example.org", "sam@example.net"]
    assert find_entry(traffic, shared, "example.org")[0].recipients == ["kim@example.org", "lee@example.org"]
    assert find_entry(traffic, shared, "lee@example.org")[0].recipients == ["lee@example.org"]
    for scope in ("example.org", "lee@example.org"):
        assert search_ids(traffic, scope) == [shared]
        assert (
            search_ids(traffic, scope, recipient="sam@example.net") == search_ids(traffic, scope, recipient="sam") == []
        )
        for identifier in (foreign, "4F2B"):
            with pytest.raises(NotFoundError):
                find_entry(traffic, identifier, scope)


def test_keeps_text_of_tagged_and_unsure_mail_only(traffic):
    attachment = b"Content-Type: application/octet-stream; name=a.bin\r\n\r\nsecret attachment"
    ham, unsure = traffic.add_message(), traffic.add_message(score=4.0)
    spam = traffic.add_message(score=9.0, raw=build_multipart(b"\r\nvisible text", attachment))
    opted_out = traffic.add_message(score=9.0, action=Action.SKIP)
    with open_database(traffic.config.store) as database:
        texts = [History(database).load_raw(entry_id) for entry_id in (ham, opted_out, unsure, spam)]
    assert texts[:2] == [None, None]
    assert f"text of {unsure}".encode() in texts[2]
    assert b"visible text" in texts[3]
    assert b"secret attachment" not in texts[3]


def test_stores_hostile_and_oversize_values(traffic):
    noise = "".join(chr(0x20000 + index * 7919 % 40000) for index in range(2000))
    entry_id = traffic.add_message(
        f"=?utf-8?q?a=00b?= {noise}", to=[f"a\0@{noise}"], sender=f"\0{noise}", queue_id=f"\0{noise}", login="\0"
    )
    assert find_entry(traffic, entry_id)[0].sender == f"\0{noise}"


def test_feedback_lookups(traffic):
    raw = build_message("text", sender="news@shop.example", tag="same")
    kim, lee = (
        traffic.add_message(raw=raw, to=[f"{name}@example.org"], is_authenticated=True) for name in ("kim", "lee")
    )
    traffic.add_message(to=["sam@example.org"])  # forged
    with open_database(traffic.config.store) as database:
        history = History(database)
        assert history.find_by_message_id("<same@example.org>", "kim@example.org").id == kim
        assert history.find_by_message_id("<same@example.org>", "unknown").id == lee
        assert history.find_by_message_id("<other@example.org>") is history.find_by_message_id("") is None
        assert history.has_other_ham_recipients("news@shop.example", "kim@example.org")
        history.set_correction(lee, "", Correction.SPAM)
        assert not history.has_other_ham_recipients("news@shop.example", "kim@example.org")


def test_totals_count_each_recipient_and_follow_corrections(traffic):
    spam = traffic.add_message(to=["kim@example.org", "lee@example.org", "sam@example.net"], score=7.0)
    missed = traffic.add_message()
    traffic.add_message(action=Action.DEFER)
    traffic.hold_message()
    with open_access(traffic.config) as access:
        history = History(access.database)
        for correction in (Correction.SPAM, Correction.NONE, Correction.HAM, Correction.HAM):
            history.set_correction(spam, "kim@example.org", correction)
        history.set_correction(missed, "", Correction.SPAM)
        totals = sum_by_domain(access, 0)
    own = totals["example.org"]
    assert (own.messages, own.spam, own.quarantined, own.rescues, own.misses, own.catch_rate) == (4, 3, 1, 1, 1, 2 / 3)
    assert (totals["example.net"].messages, totals["example.net"].rescues) == (1, 0)
    with open_access(traffic.config, "lee@example.org") as access:
        assert [(domain, each.messages) for domain, each in sum_by_domain(access, 0).items()] == [("example.org", 1)]


def test_compares_with_other_filter_in_dry_run(traffic):
    def add_shadowed(score, header):
        return traffic.add_message(raw=build_message("text", extra=header), score=score, action=Action.DRY_RUN)

    add_shadowed(9.0, "X-Spam: Yes\n")
    add_shadowed(0.0, "X-Spam-Status: No, score=0.1\n")
    ours = add_shadowed(9.0, "X-Spamd-Result: default: False [1.00 / 15.00]\n")
    theirs = add_shadowed(0.0, "X-Rspamd-Action: add header\n")
    traffic.add_message(raw=build_message("text", extra="X-Spam-Flag: YES\n"))
    assert search_ids(traffic, disagrees=True) == [theirs, ours]
    with open_access(traffic.config) as access:
        comparison = compare_filters(access, 0)
    assert comparison == type(comparison)(1, 1, 1, 1)


def test_threshold_preview_agrees_with_its_query(create_traffic):
    traffic = create_traffic(policy={"overrides": {"example.net": {"spam_score": 8}}})
    ids = {score: traffic.add_message(score=score) for score in (-100.0, 2.9, 3.0, 4.9, 5.0, 6.9, 7.0, 100.0)}
    overridden = traffic.add_message(to=["sam@example.net"], score=6.0)
    for scope, proposed, expected in (
        ("", 3, [ids[4.9], ids[3.0]]),
        ("", 7, [ids[6.9], ids[5.0]]),
        ("", None, []),
        ("example.net", 6, [overridden]),
    ):
        with open_access(traffic.config, scope) as access:
            preview = preview_threshold(access, proposed, 0)
            assert [entry.id for entry in iterate_history(access, preview.query)] == expected
            assert preview.newly_spam_count + preview.no_longer_spam_count == len(expected)


def test_expires_by_age_and_size_and_keeps_totals(create_traffic):
    traffic = create_traffic(history={"max_rows": 3, "max_text_bytes": 250})
    ids = [traffic.add_message(score=9.0, age_days=age, synchronize=False) for age in (15, 4, 3, 2, 1)]
    traffic.recorder.synchronize_state()
    traffic.expire_rows()
    assert search_ids(traffic) == ids[:1:-1]
    assert [find_entry(traffic, entry_id)[1] is not None for entry_id in ids[2:]] == [False, True, True]
    with open_access(traffic.config) as access:
        assert sum_by_domain(access, 0)["example.org"].messages == 5


def test_erases_address_everywhere_but_keeps_mail_held_for_others(traffic):
    traffic.add_message(author="kim@example.org", to=["lee@example.org"])
    traffic.add_message("about Kim@example.org", to=["lee@example.org"], score=9.0)
    traffic.hold_message(to=["kim+shop@example.org"])
    shared = traffic.hold_message(to=["kim@example.org", "lee@example.org"])
    mention = traffic.add_message(raw=build_message("write to kim@example.org"), to=["lee@example.org"], score=9.0)
    similar = traffic.add_message(author="joakim@example.org", to=["kim@example.org.uk"], score=9.0)
    with open_database(traffic.config.store) as database, database.open_transaction(writing=True):
        history_maintenance.erase_address(database, "Kim@example.org")
        assert database.execute("SELECT id FROM quarantine_chunks") == [(shared,)]
        assert database.execute("SELECT id FROM history_texts") == [(similar,)]
    assert search_ids(traffic) == [similar, mention, shared]
    assert find_entry(traffic, shared)[0].recipients == ["lee@example.org"]


def test_export_carries_history_and_held_mail(traffic, tmp_path):
    entry_id = traffic.hold_message()
    with open_database(traffic.config.store) as store, open_export(str(tmp_path / "export")) as export:
        with store.open_transaction(writing=False), export.open_transaction(writing=True):
            history_maintenance.copy_rows(store, export)
        original = store.execute("SELECT * FROM quarantine_chunks")
        for table in ("quarantine", "quarantine_chunks"):
            store.modify_rows(f"DELETE FROM {table}")
        with export.open_transaction(writing=False), store.open_transaction(writing=True):
            history_maintenance.delete_all_rows(store)
            history_maintenance.copy_rows(export, store)
        assert store.execute("SELECT * FROM quarantine_chunks") == original
    assert search_ids(traffic) == [entry_id]


def test_retention_of_zero_records_nothing(create_traffic):
    traffic = create_traffic(history={"retention_days": 0})
    traffic.add_message(score=9.0)
    held = traffic.hold_message()
    assert search_ids(traffic) == []
    assert find_entry(traffic, held)[0].state == "held"


def test_queue_is_bounded_and_survives_an_outage(create_traffic, postgresql, monkeypatch):
    traffic = create_traffic(store=postgresql.create_database())
    first = traffic.add_message()
    monkeypatch.setattr(recorder, "MAX_QUEUED_BYTES", 5000)
    results = [traffic.create_result() for _ in range(10)]
    postgresql.stop_server()
    try:
        queued = [result.id for result in results if traffic.recorder.enqueue_result(result, Action.ACCEPT)]
        with pytest.raises(UnavailableError):
            traffic.recorder.synchronize_state()
    finally:
        postgresql.start_server()
    traffic.recorder.synchronize_state()
    assert 0 < len(queued) < len(results)
    assert search_ids(traffic) == [*reversed(queued), first]
    assert traffic.recorder.enqueue_result(traffic.create_result(), Action.ACCEPT)


def test_recording_during_a_write_loses_nothing(traffic):
    results = [traffic.create_result() for _ in range(1500)]
    producer = threading.Thread(
        target=lambda: [traffic.recorder.enqueue_result(each, Action.ACCEPT) for each in results]
    )
    producer.start()
    while producer.is_alive():
        traffic.recorder.synchronize_state()
    traffic.recorder.synchronize_state()
    with open_database(traffic.config.store) as database:
        assert database.execute("SELECT COUNT(*) FROM history") == [(len(results),)]
