import time
from contextlib import closing

import pytest

from mailfilter.core.config_file import build_config
from mailfilter.core.errors import UnavailableError
from mailfilter.services.contacts import extract_contact_facts, record_contact_facts
from mailfilter.storage import contacts
from mailfilter.storage.connection import open_database
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.contacts import ContactStore, FactKind
from mailfilter.storage.outbound import OutboundCounter, SendCounts
from tests.harness.senders import build_mail

JANE, JOE = (FactKind.ADDRESS, "jane@northwind.example"), (FactKind.ADDRESS, "joe@northwind.example")
DOMAIN, SENT_ID = (FactKind.DOMAIN, "northwind.example"), (FactKind.MESSAGE_TO, "1@mail.example northwind.example")
DAY_SECONDS = 86400


@pytest.fixture(params=["sqlite", "postgresql"])
def config(request, tmp_path):
    store = request.getfixturevalue("postgresql").create_database() if request.param == "postgresql" else None
    return build_config({"state_dir": ".", "store": store, "outbound": {"action": "hold"}}, tmp_path)


def derive_facts(recipients, extra=""):
    return extract_contact_facts(build_mail("alice@example.test", to=recipients, extra=extra))


def find_facts(config, *facts):
    with closing(ContactReplica(config)) as replica:
        replica.synchronize_state()
        return [fact in replica for fact in facts]


def test_workers_share_additions_and_erasures(config):
    with closing(ContactReplica(config)) as writer, closing(ContactReplica(config)) as reader:
        for fact in (JANE, JOE):
            reader.synchronize_state()
            writer.add_facts(derive_facts(fact[1]))
            assert (fact in writer, fact in reader) == (True, False)
            writer.synchronize_state()
            reader.synchronize_state()
            assert (fact in writer, fact in reader) == (True, True)
        with open_database(config.store) as database:
            contacts.erase_address(database, "Jane@Northwind.example")
            reader.synchronize_state()
            assert [fact in reader for fact in (JANE, JOE, DOMAIN)] == [False, True, True]
            contacts.erase_address(database, JOE[1])
            assert database.execute("SELECT COUNT(*) FROM contact_hashes") == [(0,)]


def test_message_ids_expire_before_contacts(config, monkeypatch):
    assert record_contact_facts(config, [derive_facts(JANE[1])] * 2) == 1
    now = time.time()
    for day_count, expected in ((29, [True, True]), (31, [True, False]), (366, [False, False])):
        monkeypatch.setattr(time, "time", lambda day_count=day_count: now + day_count * DAY_SECONDS)
        assert find_facts(config, JANE, SENT_ID) == expected
    with open_database(config.store) as database:
        assert ContactStore(database).delete_expired_rows(365) > 0
        assert database.execute("SELECT COUNT(*) FROM contact_hashes") == [(0,)]


def test_merged_store_keeps_the_contacts_of_both(config, tmp_path):
    other_config = build_config({"state_dir": "other"}, tmp_path)
    record_contact_facts(config, [derive_facts(JANE[1])])
    record_contact_facts(other_config, [derive_facts(JOE[1])])
    with open_database(other_config.store) as source, open_database(config.store) as target:
        with source.open_transaction(writing=False), target.open_transaction(writing=True):
            contacts.copy_rows(source, target)
        assert find_facts(config, JANE, JOE) == [True, True]
        contacts.erase_address(target, JOE[1])
    assert find_facts(config, JANE, JOE) == [True, False]


def test_store_holds_no_plain_text(tmp_path):
    record_contact_facts(build_config({"state_dir": "."}, tmp_path), [derive_facts(f"Jane Doe <{JANE[1]}>")])
    data = b"".join(path.read_bytes() for path in tmp_path.iterdir()).lower()
    assert [text in data for text in (b"contact_hashes", b"jane", b"northw", b"mail.example")] == [True] + [False] * 3


def test_contacts_outlast_an_unavailable_store(tmp_path):
    config = build_config({"state_dir": "."}, tmp_path)
    (tmp_path / "store.sqlite").mkdir()
    with closing(ContactReplica(config)) as replica:
        replica.add_facts(derive_facts(JANE[1]))
        with pytest.raises(UnavailableError):
            replica.synchronize_state()
        assert JANE in replica
        (tmp_path / "store.sqlite").rmdir()
        replica.synchronize_state()
    assert find_facts(config, JANE) == [True]


def test_zero_retention_records_nothing(tmp_path):
    config = build_config({"state_dir": ".", "outbound": {"contact_retention_days": 0}}, tmp_path)
    replica = ContactReplica(config)
    replica.add_facts(derive_facts(JANE[1]))
    replica.synchronize_state()
    assert record_contact_facts(config, [derive_facts(JANE[1])]) == 0
    assert (replica.is_empty, list(tmp_path.iterdir())) == (True, [])


def test_automatic_reply_and_malformed_recipients_make_no_contact():
    assert derive_facts(JANE[1], "Auto-Submitted: auto-replied\n") == []
    assert derive_facts("(" * 3000) == derive_facts("undisclosed-recipients:;") == []


def test_outbound_counts_are_summed_over_workers_within_the_window(config, monkeypatch):
    with closing(OutboundCounter(config)) as first, closing(OutboundCounter(config)) as second:
        first.record_message("alice", SendCounts(1, 10))
        second.record_message("alice", SendCounts(0, 5))
        assert first.get_counts("alice") == (1, 10)
        for counter in (first, second, first):
            counter.synchronize_state()
        assert [first.get_counts("alice"), second.get_counts("alice"), first.get_counts("bob")] == [
            (1, 15),
            (1, 15),
            (0, 0),
        ]
        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now + 3601)
        first.synchronize_state()
        assert first.get_counts("alice") == second.get_counts("alice") == (0, 0)
