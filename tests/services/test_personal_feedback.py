"""Feedback on mail that a daemon has scanned, with a sender that SPF authenticates."""

import json
import re

import pytest

from mailfilter.storage.lists import StoredLists
from tests.harness.clients import MilterClient
from tests.harness.dns import run_nsd
from tests.harness.requirements import require_programs
from tests.harness.samples import build_message, generate_words
from tests.harness.store import FAST_CLASSIFIER, NO_REFIT, open_corpus
from tests.harness.system import wait_until

SENDER, SENDER_IP, OTHER_IP = "news@letters.example", b"192.0.2.1", b"198.51.100.7"
USERS = [f"{name}@example.test" for name in ("kim", "eve", "joe", "ann")]


@pytest.fixture
def deployment(start_daemon):
    require_programs("nsd")
    with run_nsd([("letters.example", "TXT", f"v=spf1 ip4:{SENDER_IP.decode()} ?all")]) as nameserver:
        yield start_daemon(authentication={"enabled": True}, dns={"nameservers": [nameserver]}, learning=NO_REFIT)


def build_newsletter(seed, kind="ham"):
    return build_message(generate_words(kind, f"letter {seed}"), sender=SENDER, tag=f"letter{seed}")


def deliver_message(deployment, raw, recipient, client_ip=SENDER_IP):
    """Return the message's history row."""

    def list_rows():
        return [json.loads(line) for line in deployment.run_command("history", "--json").out.splitlines()]

    row_count = len(list_rows())
    with MilterClient(deployment.get_address("milter"), client=client_ip) as client:
        client.send_message(raw, sender=SENDER.encode(), to=[recipient.encode()])
    return wait_until(lambda: (rows := list_rows())[: len(rows) - row_count])[0]


def list_entries(deployment):
    with open_corpus(deployment) as corpus:
        return {(entry.scope, entry.kind, entry.entry) for entry in StoredLists(corpus.database).list_entries()}


def wait_for_signal(deployment, raw, recipient, name):
    return wait_until(lambda: name in deliver_message(deployment, raw, recipient)["tests"])


def test_junking_mutes_the_sender_for_one_user_until_three_agree(deployment):
    first = build_newsletter(1)
    for user in USERS:
        deliver_message(deployment, first, user)
    assert "muted for this user" in deployment.run_command("learn", "spam", "--user", "kim", stdin=first).err
    wait_for_signal(deployment, build_newsletter(2), USERS[0], "MUTED_SENDER")
    assert deliver_message(deployment, first, USERS[3])["verdict"] == "ham"

    deployment.run_command("learn", "spam", "--user", USERS[1], stdin=first)
    assert deployment.get_status()["store"]["spam"] == 250
    assert "muted" not in deployment.run_command("learn", "spam", "--user", USERS[2], stdin=first).err
    assert deployment.get_status()["store"]["spam"] == 251
    wait_until(lambda: deployment.check_mail(stdin=first)[0]["verdict"] == "spam")

    deployment.run_command("learn", "forget", "--user", "kim")
    assert deployment.get_status()["store"]["spam"] == 250
    assert list_entries(deployment) == {(user, "mute", SENDER) for user in USERS[1:3]}
    wait_until(lambda: deployment.check_mail(stdin=first)[0]["verdict"] == "ham")


def test_operator_and_unauthenticated_feedback_is_shared(deployment):
    genuine, forged = build_newsletter(1), build_newsletter(2)
    for user in USERS[:2]:
        deliver_message(deployment, genuine, user)
    deliver_message(deployment, forged, USERS[0], OTHER_IP)
    deployment.run_command("learn", "spam", "--user", USERS[0], stdin=forged)
    deployment.run_command("learn", "spam", stdin=genuine)
    assert (deployment.get_status()["store"]["spam"], list_entries(deployment)) == (252, set())


def test_rescue_by_id_allows_the_sender_and_credits_no_forgery(deployment):
    invoice = build_newsletter(1, "spam")
    row = deliver_message(deployment, invoice, USERS[0])
    assert row["verdict"] == "spam"
    assert "1 of 1" in deployment.run_command("learn", "ham", "--id", row["id"], "--user", USERS[0]).out
    assert "0 of 1" in deployment.run_command("learn", "ham", "--user", USERS[0], stdin=invoice).out
    assert json.loads(deployment.run_command("explain", "--json", row["id"]).out)["correction"] == "ham"
    wait_for_signal(deployment, build_newsletter(2, "spam"), USERS[0], "ALLOWLIST_SENDER")
    wait_for_signal(deployment, invoice, USERS[1], "LEARNED_HAM")
    assert deliver_message(deployment, invoice, USERS[0], OTHER_IP)["verdict"] == "spam"

    deployment.run_command("learn", "forget", "--id", row["id"], "--user", USERS[0])
    assert list_entries(deployment) == set()
    assert "correction" not in json.loads(deployment.run_command("explain", "--json", row["id"]).out)


def test_erase_removes_a_correction_that_names_the_address_only_as_its_recipient(deployment):
    invoice = build_newsletter(1, "spam")
    for user in USERS[:2]:
        deliver_message(deployment, invoice, user)
    for login in ("kim", "eve"):
        deployment.run_command("learn", "ham", "--user", login, stdin=invoice)
    deployment.stop_daemon()
    deployment.update_config(classifier=FAST_CLASSIFIER)
    deployment.run_command("erase", USERS[1])
    assert deployment.get_status()["store"]["lessons_by_user"] == {"kim": 1}


def test_learn_by_id_explains_what_it_cannot_find(deployment):
    row = deliver_message(deployment, build_newsletter(1), USERS[0])
    error = deployment.run_command("learn", "spam", "--id", row["id"], ok=False).err
    assert re.search("has no text .* for privacy, .* delivered as ham .*`mailfilter learn spam FILE`", error)
    assert "no message has the ID" in deployment.run_command("learn", "spam", "--id", "unknown", ok=False).err
