"""Labels and records, on both databases."""

import stat

from mailfilter.core.feedback import FeedbackAction
from mailfilter.services.feedback import Feedback, record_feedback
from mailfilter.storage.batches import Batch, open_batch
from mailfilter.storage.connection import open_database
from mailfilter.storage.records import LabelledRecord, Record
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message, build_multipart
from tests.harness.store import count_stored_messages, open_corpus


def build_dated_message(year):
    return build_message("text", extra=f"Date: 1 Jan {year} 00:00:00 +0000\n")


def add_batch(corpus, *mail):
    with open_batch(corpus) as batch:
        batch.add_training_page([LabelledRecord(Record.from_raw(raw), is_spam) for raw, is_spam in mail])
        with corpus.lock_for_writing():
            batch.commit({})
    return batch.changed_count


def test_newest_correction_decides_and_undo_restores_the_previous_label(deployment):
    def send_feedback(action, user, raw=SAMPLE_HAM):
        return record_feedback(deployment.config, Feedback(FeedbackAction(action), user, raw)).changed_count

    with open_corpus(deployment) as corpus:
        labels = []
        for run_step in (
            lambda: send_feedback("spam", "kim"),
            lambda: add_batch(corpus, (SAMPLE_HAM, False)),
            lambda: send_feedback("ham", "eve"),
            lambda: send_feedback("spam", "kim"),
            lambda: send_feedback("undo", "kim", None),
            lambda: send_feedback("undo", "eve", None),
            lambda: send_feedback("forget", "eve"),
        ):
            assert run_step() == 1
            labels.append(corpus.read_deciding_labels().get(Record.from_raw(SAMPLE_HAM).digest))
        assert labels == [True, True, False, True, False, False, None]
        assert corpus.get_state().revision == 7
    assert count_stored_messages(deployment) == 0


def test_fit_reads_the_newest_of_each_class(deployment):
    with open_corpus(deployment) as corpus:
        add_batch(corpus, *[(build_dated_message(year), year % 2 == 1) for year in range(2000, 2010)])
        record_feedback(deployment.config, Feedback(FeedbackAction.SPAM, "kim", build_dated_message(1999)))
        with corpus.database.open_transaction(writing=False):
            years = [item.record.parse_message().get_header("date")[6:10] for item in corpus.iterate_newest(2)]
    assert sorted(years) == ["1999", "2006", "2008", "2009"]


def test_batch_of_a_killed_run_is_invisible_and_the_next_run_discards_it(deployment):
    with open_corpus(deployment) as corpus:
        Batch(corpus).add_training_page([LabelledRecord(Record.from_raw(SAMPLE_SPAM), True)])
        assert (corpus.count_messages(), corpus.count_messages(include_pending=True)) == ((0, 0), (0, 1))
        add_batch(corpus, (SAMPLE_HAM, False))
        assert corpus.count_messages() == (1, 0)
    assert count_stored_messages(deployment) == 1


def test_record_keeps_raw_headers_and_text_but_no_verdict_or_binary_attachment():
    attachment = b"Content-Type: image/png\r\nContent-Disposition: attachment; filename=pay.png\r\n\r\nsalaries"
    record = Record.from_raw(b"X-Spam-Flag: YES\r\n\tfolded\r\n" + build_multipart(b"\r\nh\xe9llo", attachment))
    assert b"h\xe9llo" in record.get_raw()
    assert b"salaries" not in record.get_raw()
    assert [part.filename for part in record.parse_message().parts] == ["", "pay.png"]
    assert [name for name, _ in record.parse_message().headers] == ["subject", "content-type"]


def test_digest_of_a_part_that_ends_in_a_soft_line_break_ignores_line_ends():
    raw = build_multipart(b"Content-Transfer-Encoding: quoted-printable\r\n\r\ntext=")
    assert Record.from_raw(raw).digest == Record.from_raw(raw.replace(b"\r\n", b"\n")).digest


def test_sqlite_files_are_private(tmp_path):
    with open_database(str(tmp_path / "store")):
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
