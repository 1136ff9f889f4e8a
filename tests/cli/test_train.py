import contextlib
import os
import pty
import re
import subprocess
from email.utils import formatdate

from tests.harness.mailboxes import parse_summary, read_stored_labels, write_file, write_files
from tests.harness.samples import build_message, build_multipart, build_sample, generate_words
from tests.harness.store import FAST_CLASSIFIER
from tests.harness.system import list_files


def test_bad_input_changes_nothing(deployment, small_corpus, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.csv").write_text("ham,fine\nwhat,else\n")
    assert "only spam" in deployment.run_command("train", "--spam", small_corpus / "spam", ok=False).err
    assert not deployment.model_file.parent.exists()
    deployment.update_config(classifier=FAST_CLASSIFIER)
    deployment.train_corpus(small_corpus)
    before = list_files(deployment.model_file.parent)
    for option, path, expected_error in (
        ("--spam", "nowhere", "No such file"),
        ("--spam", "empty", "no messages"),
        ("--spam", "bad.csv", "--labelled"),
        ("--labelled", "bad.csv", "line 2"),
        ("--labelled", "empty", "Is a directory"),
    ):
        error = deployment.run_command(
            "train", "--ham", small_corpus / "spam/00001.eml", option, tmp_path / path, ok=False
        ).err
        assert re.fullmatch(f"mailfilter: .*{path}.*{expected_error}.*\n", error)
    assert list_files(deployment.model_file.parent) == before


def test_repeated_rows_each_count_but_a_repeated_table_does_not(deployment, tmp_path):
    (tmp_path / "t.tsv").write_text("ham\tok\nham\tok\nspam\twin\n")
    deployment.update_config(classifier=FAST_CLASSIFIER)
    deployment.run_command("train", "--labelled", tmp_path / "t.tsv", "--labelled", tmp_path / "t.tsv")
    assert "0 new" in deployment.run_command("train", "--labelled", tmp_path / "t.tsv").out
    assert (deployment.get_status()["model"]["ham"], deployment.get_status()["model"]["vocabulary"]) == (2, 2)


def test_unchanged_mail_skips_the_fit_and_no_source_refits(deployment, small_corpus):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    deployment.train_corpus(small_corpus)
    model_bytes = deployment.model_file.read_bytes()
    assert "fitted on 40 ham and 40 spam" in deployment.train_corpus(small_corpus).out
    assert deployment.model_file.read_bytes() == model_bytes
    deployment.run_command("train")
    assert deployment.model_file.read_bytes() != model_bytes  # it has a new creation time


def test_progress_bars_on_a_terminal(deployment, small_corpus):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    controller, terminal = pty.openpty()
    command = deployment.build_command("train", "--ham", small_corpus / "ham", "--spam", small_corpus / "spam")
    with subprocess.Popen(
        command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        output = b""
        with contextlib.suppress(OSError):  # the terminal's other end closes
            while block := os.read(controller, 4096):
                output += block
    os.close(controller)
    assert (process.returncode, b"Reading mail" in output, b"Fitting" in output) == (0, True, True)


def test_review_asks_about_unsure_mail_only(start_daemon, tmp_path):
    deployment = start_daemon()
    for number in range(150):
        mixed = generate_words("ham", number, 4 + number % 9).split() + generate_words("spam", number, 10).split()
        (tmp_path / f"{number}.eml").write_bytes(build_message(" ".join(sorted(mixed)), "\x1b]0;title\x07", tag=number))
    unsure = sorted(
        (r for r in deployment.check_mail(tmp_path) if r["verdict"] == "unsure"),
        key=lambda r: abs(r["probability"] - 0.5),
    )
    out = deployment.run_command("review", tmp_path, "--user", "sam", stdin=b"s?nhq").out
    assert re.findall(r"\[\d+/\d+\] (\S+)", out) == [result["source"] for result in unsure[:4]]
    assert "\x1b" not in out
    assert {"ham": 1001, "spam": 251, "lessons_by_user": {"sam": 2}}.items() <= deployment.get_status()["store"].items()


def write_maildir(directory, mailboxes):
    files = {
        f"{name}/cur/{index}:2,S": raw for name, messages in mailboxes.items() for index, raw in enumerate(messages)
    }
    return write_files(directory, files)


def test_dry_run_accounts_for_every_message_and_changes_nothing(deployment, tmp_path):
    ham, spam = ([build_sample(kind, seed) for seed in range(5)] for kind in ("ham", "spam"))
    mailboxes = {
        ".": [*ham[:3], spam[0], b"X-Spam-Flag: YES\r\n" + spam[1], b"\0"],
        ".Junk": [spam[0], spam[2], spam[2]],
        ".News\x1b": [ham[3]],
        ".Old": [ham[4]],
        ".Trash": [spam[3]],
    }
    maildir = write_maildir(tmp_path / "Maildir", mailboxes)
    output = deployment.run_command("train", "--mailbox", maildir, "--exclude", "Old", "--dry-run").out
    assert parse_summary(output.replace(f"{tmp_path}/", "")) == [
        ("Maildir", "ham", 3, ""),
        ("Maildir", "skip", 1, "also filed as spam"),
        ("Maildir", "skip", 1, "marked as spam by a filter; set aside for `review`"),
        ("Maildir", "skip", 1, "not mail: binary data"),
        ("Maildir/.Junk", "spam", 2, ""),
        ("Maildir/.Junk", "skip", 1, "duplicate"),
        ("Maildir/.News\\x1b", "ham", 1, ""),
        ("Maildir/.Old", "skip", 0, "matches --exclude"),
        ("Maildir/.Trash", "skip", 1, "trash"),
        ("total", "ham", 4, ""),
        ("total", "spam", 2, ""),
    ]
    assert not deployment.model_file.parent.exists()


def test_several_paths_follow_one_option_and_spam_paths_are_not_ham(deployment, tmp_path):
    kim = write_maildir(tmp_path / "kim", {".": [build_sample("ham", 0)], ".Unwanted": [build_sample("spam", 0)]})
    lee = write_maildir(tmp_path / "lee", {".": [build_sample("ham", 1)]})
    (lee / ".Unwanted/cur").mkdir(parents=True)
    output = deployment.run_command(
        "train", f"--ham={kim}", lee, "--dry-run", "--spam", *tmp_path.glob("*/.Unwanted")
    ).out
    assert "also filed as spam" not in output
    assert {
        (f"{lee}/.Unwanted", "skip", 0, "no messages"),
        ("total", "ham", 2, ""),
        ("total", "spam", 1, ""),
    } <= set(parse_summary(output))


def test_only_path_of_ham_is_read_whatever_its_name(deployment, tmp_path):
    maildir = write_maildir(tmp_path / "kim", {".": [build_sample("ham", 0)], ".Trash": [build_sample("ham", 1)]})
    for paths in ([maildir / ".Trash"], [maildir / "cur", maildir / ".Trash"]):
        assert ("total", "ham", 1, "") in parse_summary(
            deployment.run_command("train", "--dry-run", "--ham", *paths).out
        )


def test_mailbox_without_spam_refines_the_base_model(deployment, tmp_path):
    maildir = write_maildir(tmp_path / "Maildir", {".": [build_sample("ham", seed) for seed in range(3)]})
    assert "only ham" in deployment.run_command("train", "--ham", maildir, ok=False).err
    deployment.update_config(classifier={"starter": False})
    assert "only ham" in deployment.run_command("train", "--mailbox", maildir, ok=False).err
    deployment.update_config(classifier={"starter": True})
    result = deployment.run_command("train", "--mailbox", maildir)
    assert "fitted on 3 ham and 0 spam" in result.out
    assert "tags nothing" not in result.err


def test_tagged_and_wrapped_copies_are_stored_as_the_original(deployment, tmp_path):
    original = build_sample("spam", 0)
    copies = [original.replace(b"Subject: ", b"Subject: %b " % tag) for tag in (b"***SPAM***", b"[Werbung]")]
    copies.append(
        build_multipart(b"\r\nreport", b"Content-Type: message/rfc822; x-spam-type=original\r\n\r\n" + original)
    )
    deployment.update_config(classifier=FAST_CLASSIFIER, policy={"subject_tag": "[Werbung]"})
    maildir = write_maildir(tmp_path / "Maildir", {".": [build_sample("ham", 0)], ".Junk": copies})
    deployment.run_command("train", "--mailbox", maildir)
    assert sorted(read_stored_labels(deployment).values()) == [False, True]
    assert " 0 new" in deployment.run_command("train", "--spam", write_file(tmp_path / "original.eml", original)).out


def test_review_offers_set_aside_ham_and_its_answer_stands(deployment, small_corpus):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    flagged = write_file(small_corpus / "ham/flagged.eml", b"X-Spam-Flag: YES\r\n" + build_sample("ham", "flagged"))
    deployment.train_corpus(small_corpus)
    assert deployment.get_status()["model"]["ham"] == 40
    assert f"[1/1] {flagged}" in deployment.run_command("review", stdin=b"h").out
    deployment.train_corpus(small_corpus)
    assert deployment.get_status()["model"]["ham"] == 41
    assert "0 of 0" in deployment.run_command("review").out


def test_sent_mail_gives_contacts_but_no_ham(deployment, tmp_path):
    sent = build_message("see you", extra=f"Cc: pat@example.com\nDate: {formatdate()}\n")
    mailboxes = {".": [build_sample("ham", 0)], ".Junk": [build_sample("spam", 0)], ".Gesendet": [sent]}
    deployment.update_config(classifier=FAST_CLASSIFIER)
    output = deployment.run_command("train", "--mailbox", write_maildir(tmp_path / "Maildir", mailboxes)).out
    assert "contacts: 2 from sent mail" in output
    assert sorted(read_stored_labels(deployment).values()) == [False, True]
