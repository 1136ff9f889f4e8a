"""The commands for history, quarantine, lists and reports, against a running daemon."""

import json
import time

import pytest

from mailfilter.core.errors import InputError
from mailfilter.core.times import parse_start_time
from mailfilter.filtering.policy import Action
from tests.harness.clients import send_message
from tests.harness.samples import SAMPLE_HAM, build_message, generate_words
from tests.harness.system import wait_until
from tests.harness.traffic import Traffic


def read_json_lines(deployment, *arguments):
    return [json.loads(line) for line in deployment.run_command(*arguments, "--json").out.splitlines()]


def test_lost_invoice_is_found_explained_released_and_fixed(start_daemon, sink):
    deployment = start_daemon(policy={"quarantine_score": 5}, lists={"authserv_ids": ["mx.example.test"]})
    results = "Authentication-Results: mx.example.test; dkim=pass header.d=acme.example\n"

    def send_invoice(number):
        raw = build_message(
            generate_words("spam", number), f"Invoice {number}", "billing@acme.example", results, number
        )
        assert send_message(deployment.get_address("smtp"), raw).startswith(b"250")
        return raw

    original = send_invoice(1)
    assert sink.deliveries == []
    (row,) = wait_until(lambda: read_json_lines(deployment, "history", "--from", "acme", "--since", "yesterday"))
    assert row.keys() >= {"id", "time", "queue_id", "sender", "score", "tests"}
    assert (row["from"], row["subject"], row["recipients"]) == ("billing@acme.example", "Invoice 1", ["b@example.test"])
    assert (row["verdict"], row["action"]) == ("spam", "quarantine")
    assert read_json_lines(deployment, "quarantine", "list") == [row]
    (explanation,) = read_json_lines(deployment, "explain", row["id"])
    assert sum(each["points"] for each in explanation["contributions"]) == pytest.approx(row["score"])
    assert "Held in quarantine" in deployment.run_command("explain", row["id"]).out
    assert deployment.run_command("quarantine", "show", row["id"]).stdout == original

    deployment.run_command("quarantine", "release", row["id"], "--learn", "--allow")
    assert "already been released" in deployment.run_command("quarantine", "release", row["id"]).out
    assert [delivery.content for delivery in sink.deliveries] == [original]
    assert deployment.get_status()["store"]["lessons_by_user"]
    assert [(each["domain"], each["rescues"]) for each in read_json_lines(deployment, "report")] == [
        ("example.test", 1)
    ]
    wait_until(lambda: send_invoice(time.time_ns()) and b"ALLOWLIST_SENDER" in sink.deliveries[-1].content)


def test_block_takes_effect_without_a_reload(start_daemon, sink):
    deployment = start_daemon()

    def is_tagged(recipient):
        send_message(deployment.get_address("smtp"), SAMPLE_HAM, to=[recipient])
        return b"X-Spam-Flag: YES" in sink.deliveries[-1].content

    deployment.run_command("block", "*@Example.org", "--for", "Kim@example.test")
    wait_until(lambda: is_tagged(b"kim+shop@example.test"))
    assert not is_tagged(b"lee@example.test")
    assert deployment.run_command("block").out.split() == ["block", "example.org", "kim@example.test", "manual"]
    assert "not on the block list" in deployment.run_command("block", "example.org", "--remove", ok=False).err
    deployment.run_command("block", "@example.org", "--for", "kim@example.test", "--remove")
    wait_until(lambda: not is_tagged(b"kim@example.test"))


def test_reading_creates_no_store_and_bad_input_is_named(deployment):
    for arguments in (("history", "--json"), ("quarantine", "list"), ("quarantine", "digest"), ("report",), ("allow",)):
        assert deployment.run_command(*arguments).out == ""
    for arguments, expected in (
        (("explain", "ABC"), "no message has the ID 'ABC'"),
        (("quarantine", "release", "ABC"), "no message with the ID 'ABC'"),
        (("history", "--since", "soon"), "got 'soon'"),
        (("allow", "good.example", "a*b@example.org"), "wildcards"),
        (("allow", "good.example", "--for", ""), "expected a recipient"),
    ):
        assert expected in deployment.run_command(*arguments, ok=False).err
    assert not deployment.config.state_dir.exists()


def test_tables_escape_control_characters(deployment):
    traffic = Traffic(deployment.config)
    held = traffic.hold_message("=?utf-8?q?a=1B[2J=E2=80=AE?=")
    traffic.add_message(raw=build_message("text", "=?utf-8?q?b=1B[2J?=", extra="X-Spam: Yes\n"), action=Action.DRY_RUN)
    traffic.recorder.close()
    for arguments in (("history",), ("explain", held), ("quarantine", "list"), ("report", "--compare")):
        output = deployment.run_command(*arguments).out
        assert "\\x1b[2J" in output
        assert output.replace("\n", "").isprintable()
    assert deployment.run_command("report").out.splitlines()[-1].split() == [
        "Total",
        "2",
        "1",
        "0",
        "1",
        "0",
        "0",
        "0",
        "100.0%",
    ]


@pytest.mark.parametrize(("text", "seconds"), [("90m", 5400), ("2H", 7200), ("3 days ago", 259200), (" 1w", 604800)])
def test_parses_durations(text, seconds):
    assert time.time() - parse_start_time(text) == pytest.approx(seconds, abs=60)


def test_parses_dates_and_refuses_ambiguous_times():
    assert parse_start_time("2027-01-31T08:00Z") == 1801382400
    assert parse_start_time("2027-01-31") == time.mktime((2027, 1, 31, 0, 0, 0, 0, 0, -1))
    for text in ("3", "1 month", "01/02/2027", "-2d"):
        with pytest.raises(InputError):
            parse_start_time(text)
