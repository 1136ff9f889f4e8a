"""Policy by recipient, and lists from files."""

import json

import pytest

from mailfilter.core.errors import ConfigError
from mailfilter.core.list_entries import ListKind, parse_list_entry, read_list_file
from mailfilter.filtering.list_index import load_configured_lists
from mailfilter.filtering.pipeline import validate_check_settings
from mailfilter.filtering.policy import Action
from tests.harness.samples import GTUBE, SAMPLE_HAM, SAMPLE_SPAM, build_message
from tests.harness.scanner import Scanner

POLICY = {
    "reject_score": 5,
    "overrides": {
        "Shop.example": {"reject_score": None, "subject_tag": "[SPAM]"},
        "kim@shop.example": {"spam_score": 99},
        "kim+strict@shop.example": {"spam_score": 5},
        "lee@shop.example": {"enabled": False},
        "sam@shop.example": {"quarantine_score": 5},
        "bücher.example": {"dry_run": True},
        "other.example": {"reject_score": None, "subject_tag": "***"},
    },
}


@pytest.mark.parametrize(
    ("recipients", "action", "subject_tag"),
    [
        (["a@unlisted.example"], "reject", None),
        (["a@sub.shop.example"], "reject", None),
        (["a@SHOP.example"], "tag", "[SPAM]"),
        (["Kim+news@shop.example"], "accept", None),
        (["kim+strict@shop.example"], "tag", "[SPAM]"),
        (["lee@shop.example"], "skip", "[SPAM]"),
        (["sam@shop.example"], "quarantine", "[SPAM]"),
        (["a@xn--bcher-kva.example"], "dry_run", None),
        (["a@unlisted.example", "sam@shop.example"], "quarantine", None),
        (["sam@shop.example", "a@shop.example"], "tag", "[SPAM]"),
        (["a@shop.example", "a@other.example"], "tag", None),
        (["a@unlisted.example", "kim@shop.example", "a@shop.example"], "accept", None),
    ],
)
def test_overrides_inherit_and_the_most_lenient_applies(create_scanner, recipients, action, subject_tag):
    decision = create_scanner(policy=POLICY).decide_action(SAMPLE_SPAM, recipients=recipients)
    assert (decision.action, decision.subject_tag) == (action, subject_tag)
    assert "example" not in str(decision.verdict.format_headers()).replace("from:example", "")


def test_quarantine_has_the_guards_of_rejection(create_scanner):
    scan = create_scanner(policy={"quarantine_score": 5, "reject_score": 15})
    assert scan.decide_action(GTUBE, [Action.QUARANTINE], recipients=["a@x"]).action == "quarantine"
    assert scan.decide_action(GTUBE, [Action.QUARANTINE], recipients=["abuse@x"]).action == "tag"
    assert scan.decide_action(GTUBE, [], recipients=["a@x"]).action == "tag"


def test_outbound_mail_is_scored_and_left_unchanged(create_scanner):
    decision = create_scanner(policy={"reject_score": 5}).decide_action(GTUBE, login="kim", recipients=["a@x"])
    assert (decision.verdict.label, decision.action, decision.edits_headers) == ("spam", "skip", False)


def test_a_recipients_list_comes_before_the_sites(create_scanner):
    overrides = {"kim@shop.example": {"lists": {"allow": {"networks": ["192.0.2.0/24"]}}}}
    scan = create_scanner(None, lists={"block": {"domains": ["example.org"]}}, policy={"overrides": overrides})
    tests = [scan(SAMPLE_HAM, client_address="192.0.2.1", recipients=[f"{n}@shop.example"]).tests for n in ("kim", "a")]
    assert tests == [("ALLOWLIST_NETWORK",), ("BLOCKLIST_DOMAIN",)]


@pytest.mark.parametrize(
    ("entry", "author"),
    [
        ("junk.test", "a@junk.test <a@junk.test>"),
        ("junk.test", "[Shop] <a@junk.test>"),
        ("junk.test", '"Shop <a@junk.test>'),
        ("junk.test.", "a@junk.test"),
        ("junk.test", "a@mail.junk.test."),
        ("bücher.test", "a@xn--bcher-kva.test"),
        ("xn--bcher-kva.test", "a@BÜCHER.test"),
        ("test", "a@junk.test"),
        ("*@junk.test", "a@junk.test"),
    ],
)
def test_a_block_entry_matches_every_spelling(create_scanner, entry, author):
    scan = create_scanner(None, lists={"block": {"domains": [entry]}})
    assert scan(build_message("hello", sender=author)).tests == ("BLOCKLIST_DOMAIN",)
    assert scan(build_message("hello", sender="a@junk.example")).tests == ("UNTRAINED", "UNSURE")


def test_list_files_of_other_filters(tmp_path):
    path = tmp_path / "list"
    path.write_bytes(
        b"\xef\xbb\xbf# a comment\r\n@a.test\r\n\r\n Kim@B.test # Kim\r\n192.0.2.7/24\r\n"
        b"whitelist_from *@good.test\r\nblocklist_from *@*.bad.test x@bad.test\r\n"
    )
    common = ["a.test", "kim@b.test", "192.0.2.0/24"]
    assert [entry.value for entry in read_list_file(path, ListKind.ALLOW)] == [*common, "good.test"]
    assert [entry.value for entry in read_list_file(path, ListKind.BLOCK)] == [*common, "bad.test", "x@bad.test"]


@pytest.mark.parametrize("line", ["/regex/i", "sales*@a.test", "*", "*@*", "score BAYES_00 1", "999.0.2.1"])
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "list").write_text(f"a.test\n{line}\n")
    with pytest.raises(ConfigError, match="list, line 2"):
        read_list_file(tmp_path / "list", ListKind.BLOCK)


def test_a_changed_file_is_read_again_unless_it_is_bad(create_scanner, tmp_path):
    path = tmp_path / "blocked"
    path.write_text("")
    scan = create_scanner(None, lists={"block": {"files": ["blocked"]}})
    lists = scan.resources.get_instance(load_configured_lists)
    path.write_text("example.org\n")
    lists.synchronize_state()
    path.write_text("/regex/\n")
    with pytest.raises(ConfigError):
        lists.synchronize_state()
    assert scan(SAMPLE_HAM).tests == ("BLOCKLIST_DOMAIN",)


def test_scans_use_the_entries_that_validation_read(deployment):
    path = deployment.directory / "blocked"
    path.write_text("example.org\n")
    deployment.update_config(lists={"block": {"files": ["blocked"]}})
    config = validate_check_settings(deployment.config)
    path.write_text("/regex/\n")  # as when a worker restarts after a bad edit
    assert Scanner(config, None)(SAMPLE_HAM).tests == ("BLOCKLIST_DOMAIN",)
    with pytest.raises(ConfigError, match="line 1"):
        validate_check_settings(deployment.config)


def test_equivalent_entries_are_equal():
    assert parse_list_entry('"Kim"@Example.org.') == parse_list_entry("kim@example.org")
    assert len({parse_list_entry(text) for text in ("A.test", "@a.test", "*@a.test", "*.a.test", ".a.test.")}) == 1


def test_policy_show_names_each_source(deployment):
    deployment.update_config(policy=POLICY, lists={"block": {"domains": ["junk.test"]}})
    description = json.loads(deployment.run_command("policy", "show", "Kim+news@shop.example", "--json").out)
    settings = {each["key"]: (each["value"], each["source"]) for each in description["settings"]}
    assert settings["spam_score"] == (99, "policy.overrides: kim@shop.example")
    assert settings["reject_score"] == (None, "policy.overrides: shop.example")
    assert settings["dry_run"] == (False, "default")
    assert "junk.test" in deployment.run_command("policy", "show", "shop.example").out


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"policy": {"overrides": {"a.test": {"spam_scor": 1}}}}, "nearest is 'policy.overrides.a.test.spam_score'"),
        ({"policy": {"overrides": {"a.test": {}, "A.test": {}}}}, "name the same recipients"),
        ({"policy": {"quarantine_score": 1}}, "quarantine_score (1) is below spam_score (5)"),
        ({"policy": {"subject_tag": "a\nb"}}, "plain ASCII"),
        ({"signal_scores": {"SPF_FALE": 1}}, "unknown signal 'SPF_FALE'"),
        ({"lists": {"allow": {"files": ["absent"]}}}, "cannot read"),
    ],
)
def test_a_bad_setting_is_named(deployment, settings, problem):
    deployment.update_config(**settings)
    completed = deployment.run_command("check", stdin=SAMPLE_HAM, ok=False)
    assert (completed.returncode, problem in completed.err) == (78, True), completed.err


def test_check_applies_the_envelope_and_signal_scores(deployment):
    lists = {"block": {"senders": ["bad@x.test"]}}
    deployment.update_config(
        policy={"overrides": {"shop.example": {"lists": lists}}}, signal_scores={"BLOCKLIST_SENDER": 8}
    )
    options = ("--explain", "--sender", "bad@x.test", "--recipient", "kim@shop.example")
    (result,) = deployment.check_mail(*options, stdin=SAMPLE_HAM)
    assert (result["score"], [(each["name"], each["points"]) for each in result["contributions"]]) == (
        8,
        [("BLOCKLIST_SENDER", 8)],
    )
