"""Corrections that Dovecot's script leaves in the queue directory."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from mailfilter.core.errors import UnavailableError
from mailfilter.core.shipped import get_shipped_path
from mailfilter.services.feedback_queue import FeedbackQueue
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_sample
from tests.harness.store import FAST_CLASSIFIER, count_stored_messages, open_corpus


@pytest.fixture
def queue_directory(deployment):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    FeedbackQueue(deployment.config).create_directory()
    return deployment.config.state_dir / "feedback"


def enqueue_feedback(directory, label, user, raw, age_seconds=0):
    """Runs the shipped script, and returns the file that it wrote."""
    script = get_shipped_path("config/dovecot/queue-feedback").read_text()
    script = script.replace("/var/lib/mailfilter/feedback", str(directory))
    earlier_paths = set(directory.iterdir())
    subprocess.run(["sh", "-c", script, "queue-feedback", label, user], input=raw, check=True)
    (path,) = set(directory.iterdir()) - earlier_paths
    os.utime(path, (time.time() - age_seconds,) * 2)
    return path


def flush_queue(deployment):
    """Returns the user and the label of each correction that then decides its message, newest first."""
    FeedbackQueue(deployment.config).flush_to_store()
    with open_corpus(deployment) as corpus:
        return [(label.user_name, bool(label.is_spam)) for label in corpus.list_corrections()]


@pytest.mark.parametrize("later_user", ["kim", "lee"])
def test_a_queued_correction_does_not_overrule_a_later_one(deployment, queue_directory, later_user):
    enqueue_feedback(queue_directory, "spam", "kim", SAMPLE_HAM, age_seconds=60)
    deployment.run_command("learn", "ham", "--user", later_user, stdin=SAMPLE_HAM)
    assert flush_queue(deployment) == [(later_user, False)]


def test_files_recorded_again_after_a_crash_change_nothing(deployment, queue_directory, tmp_path):
    for label, age_seconds in (("spam", 20), ("ham", 10)):
        enqueue_feedback(queue_directory, label, "k%sm \\0 ü", SAMPLE_HAM + b"\0", age_seconds)
    backup = queue_directory.copy(tmp_path / "backup", preserve_metadata=True)
    assert flush_queue(deployment) == [("k%sm \\0 ü", False)]
    before = deployment.get_status()["store"]
    backup.replace(queue_directory)
    assert flush_queue(deployment) == [("k%sm \\0 ü", False)]
    assert (deployment.get_status()["store"], list(queue_directory.iterdir())) == (before, [])


def test_files_stay_queued_while_the_store_is_unavailable(deployment, queue_directory):
    enqueue_feedback(queue_directory, "spam", "kim", SAMPLE_SPAM)
    Path(deployment.config.store).mkdir()
    with pytest.raises(UnavailableError):
        FeedbackQueue(deployment.config).flush_to_store()
    Path(deployment.config.store).rmdir()
    assert flush_queue(deployment) == [("kim", True)]


def test_the_daily_cap_counts_the_day_of_the_move(deployment, queue_directory):
    deployment.update_config(learning={"daily_cap": 1})
    for index, age_seconds in enumerate((200_000, 199_000, 0)):
        enqueue_feedback(queue_directory, "spam", "kim", build_sample("spam", index), age_seconds)
    assert (flush_queue(deployment), list(queue_directory.iterdir())) == ([("kim", True)] * 2, [])


def test_unusable_files_do_not_block_the_queue(deployment, queue_directory):
    deployment.update_config(limits={"message_bytes": 10_000})
    enqueue_feedback(queue_directory, "forget", "eve", SAMPLE_HAM)
    enqueue_feedback(queue_directory, "spam", "eve", b"")
    enqueue_feedback(queue_directory, "spam", "eve", SAMPLE_HAM * 100)
    enqueue_feedback(queue_directory, "spam", "eve", SAMPLE_HAM, age_seconds=7200).rename(queue_directory / ".old")
    enqueue_feedback(queue_directory, "spam", "eve", SAMPLE_HAM).rename(queue_directory / ".incomplete")
    (queue_directory / "link").symlink_to(".incomplete")
    enqueue_feedback(queue_directory, "spam", "kim", SAMPLE_SPAM)
    assert flush_queue(deployment) == [("kim", True)]
    assert {path.name for path in queue_directory.iterdir()} == {".incomplete", "link"}


def test_erase_covers_the_queue(deployment, queue_directory):
    deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM)
    enqueue_feedback(queue_directory, "ham", "kim@example.net", SAMPLE_HAM)
    deployment.run_command("erase", "kim@example.net")
    assert (count_stored_messages(deployment), list(queue_directory.iterdir())) == (1, [])
