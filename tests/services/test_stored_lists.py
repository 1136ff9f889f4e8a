from contextlib import closing

import pytest

from mailfilter.core.errors import InputError, RefusedError, UnavailableError
from mailfilter.core.list_entries import ListKind
from mailfilter.services.access import open_access
from mailfilter.services.history import find_entries
from mailfilter.services.lists import add_entry, add_sender, list_entries, remove_entry
from mailfilter.services.policy import describe_policy
from mailfilter.storage.lists import ListReplica, Origin, StoredLists

ALLOW, BLOCK, MUTE = ListKind.ALLOW, ListKind.BLOCK, ListKind.MUTE


def test_replica_reloads_only_on_change(traffic):
    with closing(ListReplica(traffic.config)) as replica, open_access(traffic.config, creates_store=True) as access:
        assert add_entry(access, "", BLOCK, "*@Shop.example")
        assert replica.synchronize_state()
        assert replica.entries == {"": {BLOCK: {"shop.example"}}}
        assert not add_entry(access, "", BLOCK, "@shop.example")
        assert not replica.synchronize_state()
        assert add_entry(access, "", ALLOW, "shop.example")
        assert replica.synchronize_state()
        assert replica.entries == {"": {ALLOW: {"shop.example"}}}
        assert not remove_entry(access, "", BLOCK, "shop.example")
        assert remove_entry(access, "", ALLOW, "shop.example")
        assert replica.synchronize_state()
        assert replica.entries == {}


def test_feedback_never_changes_a_manual_entry(traffic):
    with open_access(traffic.config, creates_store=True) as access:
        lists, scope, sender = StoredLists(access.database), "kim@example.org", "news@shop.example"
        assert lists.add_entry(scope, MUTE, sender, Origin.FEEDBACK)
        assert lists.add_entry(scope, ALLOW, sender, Origin.FEEDBACK)
        assert lists.add_entry(scope, ALLOW, sender)
        assert not lists.add_entry(scope, MUTE, sender, Origin.FEEDBACK)
        assert not lists.remove_entry(scope, ALLOW, sender, Origin.FEEDBACK)
        assert [entry[:4] for entry in lists.list_entries()] == [(scope, sender, ALLOW, Origin.MANUAL)]


def test_scope_sees_and_edits_only_its_own_lists(traffic):
    scopes = [
        "",
        "example.org",
        "kim@example.org",
        "kim+shop@example.org",
        "lee@example.org",
        "sub.example.org",
        "kim@example.net",
    ]
    with open_access(traffic.config, creates_store=True) as access:
        for scope in scopes:
            add_entry(access, scope, BLOCK, "shop.example")
    for own_scope, visible in (("example.org", scopes[1:5]), ("kim@example.org", scopes[2:4])):
        with open_access(traffic.config, own_scope) as access:
            assert {entry.scope for entry in list_entries(access)} == set(visible)
            for scope in set(scopes) - set(visible):
                for edit in (add_entry, remove_entry):
                    with pytest.raises(RefusedError):
                        edit(access, scope, BLOCK, "shop.example")


def test_lists_sender_for_recipients_in_scope(create_traffic):
    traffic = create_traffic()
    signed = traffic.add_message(to=["Kim+a@example.org", "sam@example.net"], is_authenticated=True)
    unsigned, anonymous = traffic.add_message(), traffic.add_message(raw=b"Subject: none\r\n\r\ntext")
    with open_access(traffic.config, "example.org") as access:
        assert add_sender(access, *find_entries(access, signed), ALLOW) == (
            "news@shop.example",
            ["kim@example.org"],
            True,
        )
        assert not add_sender(access, *find_entries(access, unsigned), ALLOW).is_effective
        with pytest.raises(InputError, match="no sender"):
            add_sender(access, *find_entries(access, anonymous), BLOCK)


@pytest.mark.parametrize("sender", ["*@shop.example", "a?b@shop.example"])
def test_sender_of_a_message_is_never_read_as_a_pattern(create_traffic, sender):
    traffic = create_traffic()
    entry_id = traffic.add_message(author=sender)
    with open_access(traffic.config) as access:
        with pytest.raises(InputError, match="no plain address"):
            add_sender(access, *find_entries(access, entry_id), BLOCK)
        assert not StoredLists(access.database).add_entry("", MUTE, sender, Origin.FEEDBACK)
        access.database.modify_rows("INSERT INTO list_entries VALUES ('', ?, 'block', 'feedback', 0)", sender)
        add_entry(access, "", BLOCK, "junk.example")
    assert [entry.value for entry in describe_policy(traffic.config, "example.org").list_entries] == ["junk.example"]


def test_node_that_starts_during_an_outage_has_the_last_entries(create_traffic, postgresql):
    config = create_traffic(store=postgresql.create_database()).config
    with closing(ListReplica(config)) as replica, open_access(config) as access:
        add_entry(access, "", ALLOW, "shop.example")
        replica.synchronize_state()
    postgresql.stop_server()
    try:
        restarted = ListReplica(config)
        with pytest.raises(UnavailableError):
            restarted.synchronize_state()
    finally:
        postgresql.start_server()
    assert restarted.entries == {"": {ALLOW: {"shop.example"}}}
