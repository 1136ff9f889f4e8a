"""A training run as one batch."""

import pytest

from mailfilter.core.feedback import FeedbackAction
from mailfilter.services.feedback import Feedback, record_feedback
from mailfilter.services.model_comparison import WorseModelError
from mailfilter.services.model_history import list_models, roll_back_model
from mailfilter.services.training import SuspectReason, list_suspects, read_source_states, train_model
from mailfilter.storage.records import LabelledRecord, Record
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message, build_samples_of_kind, generate_words
from tests.harness.store import FAST_CLASSIFIER, count_stored_messages


def label_mail(kind, is_spam, count=60, start=0):
    return [LabelledRecord(Record.from_raw(raw), is_spam) for raw in build_samples_of_kind(kind, count, start)]


@pytest.mark.parametrize("start", [0, 1000], ids=["relabelled", "new"])
def test_swapped_labels_are_refused_without_force(deployment, start):
    deployment.update_config(classifier={"starter": False})
    train_model(deployment.config, label_mail("ham", False) + label_mail("spam", True))
    before = deployment.model_file.read_bytes(), deployment.get_status()["store"]
    swapped = label_mail("ham", True, start=start) + label_mail("spam", False, start=start)
    with pytest.raises(WorseModelError, match=r"clearly worse.*\d+%.*--force"):
        train_model(deployment.config, swapped, source_states={"inbox": "7"})
    assert (deployment.model_file.read_bytes(), deployment.get_status()["store"]) == before
    assert (count_stored_messages(deployment), read_source_states(deployment.config)) == (120, {})
    assert train_model(deployment.config, swapped, force=True).changed_count == 120
    assert list_models(deployment.config)[-1].figures.false_positive_rate == 0


def test_newer_spam_that_moves_a_campaign_into_one_fold_is_no_regression(deployment):
    def label_campaign(text, year, count):
        extra = f"Date: 1 Jan {year} 00:00 +0000\n"
        messages = (build_message(text, extra=extra, tag=f"{year}-{index}") for index in range(count))
        return [LabelledRecord(Record.from_raw(raw), True) for raw in messages]

    deployment.update_config(classifier={"starter": False})
    first_text, second_text = generate_words("ham", "campaign"), generate_words("spam", "campaign")
    train_model(deployment.config, label_mail("ham", False, 90) + label_campaign(first_text, 2020, 60))
    assert train_model(deployment.config, label_campaign(second_text, 2025, 120)).fit.info.spam == 180
    assert [model.figures.false_negative_rate > 0.3 for model in list_models(deployment.config)] == [True, False]


def test_spam_given_as_ham_is_refused(deployment):
    deployment.update_config(classifier={"starter": False})
    train_model(deployment.config, label_mail("ham", False, 90) + label_mail("spam", True, 90))
    with pytest.raises(WorseModelError, match="of the spam already in the store"):
        train_model(deployment.config, label_mail("spam", False, 200, start=1000))


def test_ham_among_the_new_spam_is_refused(deployment):
    deployment.update_config(classifier={"starter": False})
    train_model(deployment.config, label_mail("ham", False, 400) + label_mail("spam", True, 200))
    with pytest.raises(WorseModelError, match=r"\d+ of the 300 messages newly labelled as spam"):
        train_model(deployment.config, label_mail("ham", True, 100, 1000) + label_mail("spam", True, 200, 1000))


def test_unchanged_mail_is_refitted_only_if_the_model_is_not_current(deployment):
    def count_models_after_training(**classifier):
        deployment.update_config(classifier=FAST_CLASSIFIER | classifier)
        train_model(deployment.config, label_mail("ham", False, 5) + label_mail("spam", True, 5), description="inbox")
        return len(list_models(deployment.config))

    assert [count_models_after_training() for _ in range(2)] == [1, 1]
    record_feedback(deployment.config, Feedback(FeedbackAction.SPAM, "kim", SAMPLE_SPAM))
    assert [count_models_after_training(), count_models_after_training(alpha=0.5)] == [2, 3]


def test_source_states_follow_their_batch(deployment):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    train_model(deployment.config, label_mail("ham", False, 5) + label_mail("spam", True, 5), source_states={"a": "1"})
    train_model(deployment.config, label_mail("ham", False, 6), source_states={"a": "2", "b": "1"})
    assert read_source_states(deployment.config) == {"a": "2", "b": "1"}
    roll_back_model(deployment.config)
    assert read_source_states(deployment.config) == {"a": "1"}


def test_dry_run_and_failed_reading_create_no_store(deployment):
    def read_mail():
        yield from label_mail("ham", False, 5)
        raise OSError

    with pytest.raises(OSError):
        train_model(deployment.config, read_mail())
    mail = label_mail("ham", False, 5) + label_mail("ham", True, 1)
    result = train_model(deployment.config, mail, dry_run=True)
    assert (result.read_count, result.changed_count) == (5, 5)
    assert not deployment.model_file.parent.exists()


def test_flagged_ham_is_set_aside_until_a_person_labels_it(deployment):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    flagged = [LabelledRecord(Record.from_raw(raw), False, "inbox/\udcff", True) for raw in (SAMPLE_HAM, SAMPLE_SPAM)]
    mail = label_mail("ham", False, 5) + label_mail("spam", True, 5) + flagged
    result = train_model(deployment.config, mail)
    assert (result.suspect_count, result.fit.info.ham) == (2, 5)
    deployment.run_command("learn", "ham", stdin=SAMPLE_HAM)
    assert train_model(deployment.config, mail).fit.info.ham == 6
    (suspect,) = list_suspects(deployment.config)
    assert (suspect.record.digest, suspect.reason) == (flagged[1].record.digest, SuspectReason.FLAGGED)
