"""Corrections, through the daemon and without it."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from mailfilter.classifier.model_file import load_model
from mailfilter.core.addresses import Address
from mailfilter.core.feedback import FeedbackAction
from mailfilter.services.feedback import Feedback, record_feedback
from tests.harness.clients import is_spam, send_spamd_request
from tests.harness.mailboxes import write_file
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message, build_sample, generate_words
from tests.harness.store import (
    FAST_CLASSIFIER,
    IMMEDIATE_REFIT,
    NO_REFIT,
    build_blocking_program,
    get_store_state,
    wait_until_fitted,
)
from tests.harness.system import wait_until

NEWSLETTER = (
    "Dear neighbour, the allotment society reminds you that water will be turned off on Saturday while the pipes by "
    "the east gate are replaced, so fill your barrels on Friday and keep dogs away from the trench"
)


@pytest.fixture
def start_small_daemon(deployment, small_corpus):
    """Start a daemon whose refits are cheap."""

    def start_daemon(**learning):
        deployment.update_config(learning=learning, classifier={"starter": False})
        deployment.train_corpus(small_corpus)
        return deployment.start_daemon()

    return start_daemon


@pytest.mark.parametrize(("kind", "label"), [("ham", "spam"), ("spam", "ham")])
def test_one_correction_flips_a_message_and_its_near_copies_only(start_daemon, kind, label):
    deployment, sender = start_daemon(policy={"reject_score": 15}, learning=NO_REFIT), "news@allotment.example"
    text = f"{generate_words(kind, 'odd', 50)} {NEWSLETTER}"
    original = build_message(text, sender=sender)
    reworded = build_message(text.replace("Saturday", "Sunday").replace("dogs", "your cats"), "again", sender, tag="2")
    unrelated = build_message(generate_words(kind, "other"), sender=sender, tag="3")
    assert [is_spam(deployment, m) for m in (original, reworded, unrelated)] == [kind == "spam"] * 3
    assert "through the daemon" in deployment.run_command("learn", label, stdin=original).out
    wait_until(lambda: is_spam(deployment, original) == (label == "spam"))
    assert (is_spam(deployment, reworded), is_spam(deployment, unrelated)) == (label == "spam", kind == "spam")
    assert deployment.check_mail(stdin=original)[0]["score"] < 15
    assert deployment.read_metric("learned_total", label=label) == 1
    assert "every correction is in effect" in deployment.run_command("status").out
    assert not deployment.read_events("refit_started")
    deployment.reload_config(learning=IMMEDIATE_REFIT)
    wait_until(
        lambda: deployment.read_metric("pending_changes") == 0 < deployment.read_metric("last_lesson_timestamp_seconds")
    )
    wait_until_fitted(deployment)
    assert [is_spam(deployment, m) for m in (original, reworded, unrelated)] == [label == "spam"] * 2 + [kind == "spam"]


def test_learning_twice_relabelling_and_forgetting_are_exact(deployment, small_corpus):
    deployment.update_config(classifier={"starter": False})
    deployment.train_corpus(small_corpus)
    before = deployment.check_mail(small_corpus)
    deployment.run_command("learn", "spam", stdin=SAMPLE_HAM)
    assert deployment.check_mail(stdin=SAMPLE_HAM)[0]["verdict"] == "spam"
    assert deployment.get_status()["model"]["spam"] == 40  # no refit
    deployment.run_command("train")
    once = deployment.check_mail(small_corpus)
    delivered = b"Return-Path: <x>\nX-Spam-Status: No\n" + SAMPLE_HAM.replace(b"\r\n", b"\n")
    assert "0 of 1" in deployment.run_command("learn", "spam", stdin=delivered).out
    assert deployment.check_mail(small_corpus) == once != before
    deployment.run_command("learn", "ham", stdin=SAMPLE_HAM)
    deployment.run_command("learn", "forget", stdin=delivered)
    assert deployment.check_mail(small_corpus) == before


def test_one_users_corrections_are_capped_and_can_be_undone(start_small_daemon, small_corpus):
    deployment = start_small_daemon(daily_cap=2, **IMMEDIATE_REFIT)
    trained = small_corpus / "ham/00001.eml"
    deployment.run_command("learn", "spam", "--user", "kim", stdin=SAMPLE_SPAM)
    wait_until_fitted(deployment)
    before = deployment.check_mail(trained)
    deployment.run_command("learn", "spam", "--user", "eve", trained)
    deployment.run_command("learn", "ham", "--user", "eve", stdin=SAMPLE_SPAM)
    refused = deployment.run_command("learn", "ham", "--user", "eve", stdin=build_sample("spam", "third"), ok=False)
    assert (refused.returncode, "daily cap" in refused.err) == (77, True)
    wait_until_fitted(deployment)
    assert deployment.check_mail(trained)[0]["verdict"] == "spam"
    assert "undid 2" in deployment.run_command("learn", "forget", "--user", "eve").out
    wait_until_fitted(deployment)
    assert deployment.check_mail(trained) == before
    assert deployment.get_status()["store"]["lessons_by_user"] == {"kim": 1}


def test_refit_on_wrong_corrections_is_refused_until_they_are_undone(start_small_daemon, tmp_path):
    deployment, inbox = start_small_daemon(**NO_REFIT), tmp_path / "inbox"
    for seed in range(1000, 1120):
        write_file(inbox / f"{seed}.eml", build_sample("ham", seed))
    deployment.run_command("learn", "spam", "--user", "eve", inbox)
    deployment.reload_config(learning=IMMEDIATE_REFIT)
    wait_until(lambda: "clearly worse" in get_store_state(deployment).fit_error)
    assert (deployment.read_metric("model_spam_messages"), is_spam(deployment, SAMPLE_HAM)) == (40, False)
    deployment.stop_daemon()
    assert "learn forget --user" in deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM).err
    assert deployment.run_command("train", ok=False).returncode == 77
    deployment.run_command("learn", "forget", "--user", "eve")
    assert (deployment.get_status()["model"]["spam"], get_store_state(deployment).fit_error) == (41, "")


def test_refit_accepts_many_corrections_that_the_serving_model_ranks_the_other_way(deployment, small_corpus):
    deployment.update_config(classifier={"starter": False})
    deployment.train_corpus(small_corpus)
    for label, kind, text in (("ham", "spam", NEWSLETTER), ("spam", "ham", NEWSLETTER[::-1])):
        for seed in range(22):
            raw = build_message(f"{generate_words(kind, seed, 12)} {text}", tag=f"{label}{seed}")
            record_feedback(deployment.config, Feedback(FeedbackAction(label), "kim", raw))
    assert "fitted on 62 ham and 62 spam" in deployment.run_command("train").out


def test_cached_corrections_give_the_same_index_and_are_removed_with_their_label(deployment):
    cache_path = deployment.config.state_dir / "corrections.cache"
    deployment.run_command("learn", "spam", stdin=SAMPLE_HAM)
    first_cache = cache_path.read_bytes()
    indexes = []
    for cache in (first_cache, first_cache[:-20] + bytes(20), b""):
        cache_path.write_bytes(cache)
        deployment.run_command("learn", "ham", stdin=SAMPLE_SPAM)
        index = load_model(deployment.model_file).corrections
        indexes.append((index.signatures, index.phrases.tolist()))
        deployment.run_command("learn", "forget", stdin=SAMPLE_SPAM)
        assert cache_path.read_bytes() == first_cache
    assert indexes[0] == indexes[1] == indexes[2]
    assert cache_path.stat().st_mode & 0o777 == 0o600


def test_scanning_changes_no_label(start_daemon):
    deployment = start_daemon()
    before = deployment.get_status()["store"]
    assert is_spam(deployment, SAMPLE_SPAM)
    assert deployment.get_status()["store"] == before


def test_correction_survives_sigkill(start_daemon):
    deployment = start_daemon(trained=False)
    deployment.run_command("learn", "spam", stdin=SAMPLE_HAM)
    deployment.kill_daemon()
    deployment.start_daemon()
    wait_until(lambda: is_spam(deployment, SAMPLE_HAM))
    assert deployment.get_status()["store"]["spam"] == 1


def test_killed_fit_is_reported_and_retried(deployment, small_corpus, tmp_path):
    deployment.update_config(learning=IMMEDIATE_REFIT, classifier={"starter": False})
    deployment.train_corpus(small_corpus)
    deployment.start_daemon(build_blocking_program(tmp_path / "blocked"))
    trainer = psutil.Process(deployment.list_pids("trainer")[0])
    deployment.run_command("learn", "spam", stdin=SAMPLE_HAM)
    wait_until(lambda: deployment.read_events("refit_started"))
    (fit,) = trainer.children()
    assert fit.nice() > trainer.nice() > os.nice(0)
    fit.send_signal(signal.SIGKILL)
    wait_until(lambda: "killed by signal 9" in get_store_state(deployment).fit_error)
    wait_until(lambda: is_spam(deployment, SAMPLE_HAM))
    (tmp_path / "blocked").unlink()
    wait_until_fitted(deployment)
    wait_until(lambda: not get_store_state(deployment).fit_error)
    assert deployment.read_metric("errors_total", kind="train") == 1


def test_failing_fit_backs_off_and_status_gives_the_reason(deployment, small_corpus):
    deployment.update_config(classifier=FAST_CLASSIFIER, learning=IMMEDIATE_REFIT)
    deployment.train_corpus(small_corpus)
    fault = "import mailfilter.classifier.fit as f; f.fit_model = lambda *_: bytearray(1 << 62)"
    deployment.start_daemon([sys.executable, "-c", f"{fault}; from mailfilter.cli import main; main()"])
    deployment.run_command("learn", "spam", stdin=SAMPLE_HAM)
    wait_until(lambda: len(deployment.read_events("train_failed")) == 2)
    assert [event["reason"].rpartition("; ")[2] for event in deployment.read_events("train_failed")] == [
        "retrying in 2 s",
        "retrying in 4 s",
    ]
    assert "the last fit failed: MemoryError" in deployment.run_command("status").out


def test_refit_waits_for_its_cpu_budget_while_corrections_take_effect(start_small_daemon):
    deployment = start_small_daemon(refit_delay_seconds=0, refit_cpu_share=0.00001)
    deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM)
    wait_until(lambda: get_store_state(deployment).next_fit_time > time.time() + 600)
    deployment.reload_config()
    for seed in range(3):
        raw = build_sample("ham", f"budget {seed}")
        deployment.run_command("learn", "spam", stdin=raw)
        wait_until(lambda raw=raw: is_spam(deployment, raw))
    assert len(deployment.read_events("refit_started")) == 1
    assert "not before" in deployment.run_command("status").out


def test_forget_with_a_message_on_stdin_undoes_only_that_correction(deployment):
    for raw in (SAMPLE_HAM, SAMPLE_SPAM):
        deployment.run_command("learn", "spam", "--user", "kim", stdin=raw)
    assert "1 of 1" in deployment.run_command("learn", "forget", "--user", "kim", stdin=SAMPLE_HAM).out
    (deployment.directory / "empty.eml").touch()
    with (deployment.directory / "empty.eml").open() as empty:
        assert (
            subprocess.run(deployment.build_command("learn", "forget", "--user", "kim"), stdin=empty).returncode == 65
        )
    assert deployment.get_status()["store"]["lessons_by_user"] == {"kim": 1}
    assert deployment.check_mail(stdin=SAMPLE_HAM)[0]["verdict"] != "spam"


def test_learned_spam_is_tagged_under_a_raised_spam_score(deployment):
    deployment.update_config(policy={"spam_score": 8})
    deployment.run_command("learn", "spam", stdin=SAMPLE_HAM)
    assert deployment.check_mail(stdin=SAMPLE_HAM)[0]["verdict"] == "spam"


def test_learn_fails_when_the_store_of_the_model_was_deleted(start_daemon):
    deployment = start_daemon()
    for path in deployment.model_file.parent.glob("store.*"):
        path.unlink()
    assert "has been deleted" in deployment.run_command("learn", "spam", stdin=SAMPLE_HAM, ok=False).err
    deployment.stop_daemon()
    assert "has been deleted" in deployment.run_command("learn", "spam", stdin=SAMPLE_HAM, ok=False).err
    assert "has been deleted" in deployment.run_command("status").out


def test_daily_cap_follows_the_peer_credentials(start_daemon):
    require_programs(root=True)
    deployment = start_daemon(learning={"daily_cap": 1} | NO_REFIT)

    def learn_as_nobody(user, seed):
        deployment.config.control_socket.chmod(0o666)
        os.seteuid(pwd.getpwnam("nobody").pw_uid)
        try:
            headers = b"User: %b\r\nSet: local\r\nMessage-class: spam\r\n" % user
            return b"DidSet" in send_spamd_request(address, b"TELL", build_sample("spam", f"cap {seed}"), headers)
        finally:
            os.seteuid(0)

    address = Address(path=deployment.config.control_socket)
    assert [learn_as_nobody(user, index) for index, user in enumerate([b"root", b"root", b"kim"])] == [
        True,
        False,
        False,
    ]
    deployment.reload_config(learning={"trusted_callers": ["nobody"]})
    users = [b"kim", b"eve", b"kim", b"root", b"root"]
    assert [learn_as_nobody(user, 10 + index) for index, user in enumerate(users)] == [True, True, False, True, False]
    deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM)


def test_with_neither_daemon_nor_store_learn_exits_75(deployment):
    deployment.update_config(state_dir="/dev/null/nowhere")
    assert deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM, ok=False).returncode == 75


def test_foreign_model_is_replaced_only_by_train_or_import(start_daemon, trained_deployment):
    deployment = start_daemon(trained=False)
    shutil.copy(trained_deployment.model_file, deployment.model_file)
    assert "not in effect" in deployment.run_command("learn", "spam", stdin=SAMPLE_HAM).err
    wait_until(lambda: deployment.read_events("refit_skipped"))
    deployment.stop_daemon()
    deployment.run_command("learn", "ham", stdin=SAMPLE_SPAM)
    assert deployment.model_file.read_bytes() == trained_deployment.model_file.read_bytes()
    assert "another store" in deployment.run_command("status").out


def test_other_feature_code_or_settings_refit_by_themselves(deployment, small_corpus):
    deployment.update_config(classifier={"starter": False})
    outdated_program = (
        "import mailfilter.classifier.features as f; f.FEATURES_VERSION = 0; from mailfilter.cli import main; main()"
    )
    arguments = deployment.build_command("train", "--ham", small_corpus / "ham", "--spam", small_corpus / "spam")[1:]
    subprocess.run([sys.executable, "-c", outdated_program, *arguments], check=True, capture_output=True)
    deployment.start_daemon()
    wait_until(lambda: deployment.read_metric("model_ham_messages") == 40)
    deployment.reload_config(classifier={"kind": "multinomial"})
    wait_until(lambda: deployment.get_status()["daemon"]["model"]["settings"]["kind"] == "multinomial")


def test_daemon_restores_a_truncated_model_file_at_start(deployment, small_corpus):
    deployment.update_config(classifier={"starter": False})
    deployment.train_corpus(small_corpus)
    intact_data = deployment.model_file.read_bytes()
    deployment.model_file.write_bytes(intact_data[:100])
    deployment.start_daemon()
    wait_until(lambda: deployment.read_metric("model_ham_messages") == 40)
    assert deployment.model_file.read_bytes() == intact_data


def test_files_written_by_root_belong_to_the_owner_of_the_state_directory(deployment, small_corpus):
    require_programs(root=True)
    deployment.update_config(classifier=FAST_CLASSIFIER)
    deployment.model_file.parent.mkdir()
    shutil.chown(deployment.model_file.parent, "nobody")
    assert deployment.config.store in deployment.train_corpus(small_corpus).out
    assert {path.stat().st_uid for path in deployment.model_file.parent.iterdir()} == {pwd.getpwnam("nobody").pw_uid}


def test_the_model_is_private_and_owned_by_the_service_user_in_any_directory(deployment, small_corpus):
    require_programs(root=True)
    deployment.config.state_dir.mkdir()
    shutil.chown(deployment.config.state_dir, "nobody")
    deployment.update_config(model_file=str(deployment.directory / "roots" / "model.bin"), classifier=FAST_CLASSIFIER)
    deployment.train_corpus(small_corpus)
    model = deployment.config.model_file
    assert (model.owner(), model.stat().st_mode & 0o777) == ("nobody", 0o640)


def test_daemon_creates_a_new_store_after_store_and_model_are_deleted(start_daemon):
    deployment = start_daemon()
    wait_until(lambda: deployment.read_metric("last_lesson_timestamp_seconds"))
    for path in (deployment.model_file, *deployment.model_file.parent.glob("store.*")):
        path.unlink()
    deployment.run_command("learn", "spam", stdin=SAMPLE_HAM)
    wait_until(lambda: deployment.read_metric("model_spam_messages") == 1)
