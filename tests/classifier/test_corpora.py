"""Public mail and tables. MAILFILTER_WHOLE_CORPUS=1 sends every test message through Postfix, not a sample."""

import json
import os
import re

import pytest

from mailfilter.mail.mime import parse_message
from mailfilter.mail.tables import TableOptions, read_table
from tests.harness import corpora
from tests.harness.clients import SmtpClient, parse_score, run_spamc
from tests.harness.daemon import Deployment
from tests.harness.postfix import SMTP_MODES, Postfix, build_smtp_settings, strip_added_headers
from tests.harness.requirements import require_corpora, require_programs

TABLES = corpora.CORPORA_DIRECTORY / "tables"


@pytest.fixture(autouse=True)
def require_corpus_files():
    require_corpora()


def test_the_textbook_result_on_sms(deployment):
    deployment.update_config(classifier={"kind": "multinomial", "alpha": 1})
    assert "7,301 words" in deployment.run_command("train", "--labelled", TABLES / "sms-train.tsv").out
    verdicts = [result["verdict"] for result in deployment.check_mail("--labelled", TABLES / "sms-test.tsv")]
    labels = [line.partition("\t")[0] for line in (TABLES / "sms-test.tsv").read_text().split("\n")[:-1]]
    assert (len(labels), sum(a == b for a, b in zip(verdicts, labels, strict=True))) == (1672, 1656)


@pytest.mark.parametrize(
    ("name", "count"), [("SMSSpamCollection", 5574), ("spam.csv", 5572), ("quoted-1000.csv", 1000)]
)
def test_tables_as_users_meet_them(name, count):
    rows = read_table(str(TABLES / name), TableOptions())
    assert len(rows) == count
    assert any("£" in row.text for row in rows)


def test_mime_samples_are_scored_and_relayed_intact(start_daemon, sink):
    paths = [
        path
        for path in corpora.unpack_corpus("mime").rglob("*")
        if path.suffix == ".eml" or path.name.startswith("msg_")
    ]
    assert len(paths) > 150
    with SmtpClient(start_daemon().get_address("smtp")) as client:
        for path in paths:
            message = corpora.to_wire_format(path.read_bytes())
            assert client.send_message(message).startswith(b"250"), path
            delivered = sink.deliveries[-1].content
            assert b"SCAN_ERROR" not in delivered[:100], path
            assert delivered.endswith(remove_verdicts(re.sub(rb"\r(?!\n)", b" ", message))), path


def remove_verdicts(message):
    head, blank, body = message.partition(b"\r\n\r\n")
    verdicts = rb"(?im)^X-Spam-(Status|Flag|Level|Score|Report|Checker-Version):.*\n([ \t].*\n)*"
    return re.sub(verdicts, b"", head + blank) + body


def test_mime_samples_read_as_expected():
    checked_count = 0
    for path in (corpora.unpack_corpus("mime") / "stalwart-mail-parser").rglob("*.eml"):
        expected = json.loads(path.with_suffix(".json").read_text())
        actual = "".join("".join(part.text for part in parse_message(path.read_bytes()).parts).split())
        for index in {*expected["text_body"], *expected["html_body"]}:
            body = expected["parts"][index]["body"]
            if text := body.get("Text") or body.get("Html"):
                checked_count += 1
                assert "".join(text.split()) in actual, path
    assert checked_count > 25


@pytest.fixture(scope="module")
def trained_site(tmp_path_factory):
    require_corpora()
    deployment = Deployment(tmp_path_factory.mktemp("trained"))
    deployment.train_corpus(corpora.unpack_corpus("spamassassin") / "train")
    return deployment


def test_real_mail_gets_one_score_by_every_way_and_arrives_as_without_us(start_daemon, sink, trained_site):
    require_programs("postfix", "spamc", root=True)
    paths = [path for path, _ in corpora.list_messages("spamassassin", "test")]
    paths = paths if os.environ.get("MAILFILTER_WHOLE_CORPUS") else paths[::12]
    scores = [result["score"] for result in trained_site.check_mail(*paths)]

    def deliver_all(postfix, port):
        sink.deliveries.clear()
        with SmtpClient(port) as client:
            for number, path in enumerate(paths):
                assert client.send_message(
                    corpora.to_wire_format(path.read_bytes()), sender=b"%d@x.test" % number
                ).startswith(b"250")
        postfix.drain_queue()
        numbered = sorted((int(re.search(rb"<(\d+)", d.commands[0])[1]), d.content) for d in sink.deliveries)
        assert [number for number, _ in numbered] == list(range(len(paths)))
        return [content for _, content in numbered]

    for smtp_mode in SMTP_MODES:
        deployment = start_daemon(
            trained=False, model_file=str(trained_site.model_file), smtp=build_smtp_settings(smtp_mode)
        )
        with Postfix(sink.port, smtp_mode, deployment.config) as postfix:
            if smtp_mode == SMTP_MODES[0]:
                unfiltered = [
                    remove_verdicts(strip_added_headers(content)) for content in deliver_all(postfix, postfix.plain)
                ]
            filtered = deliver_all(postfix, postfix.port)
        for path, actual, plain, score in zip(paths, filtered, unfiltered, scores, strict=True):
            assert actual.partition(b"\r\n\r\n")[0].count(b"X-Spam-Status:") == 1, path
            assert strip_added_headers(actual) == plain, (smtp_mode, path)
            assert parse_score(actual) == round_as_shown(score), (smtp_mode, path)
    for path, score in zip(paths, scores, strict=True):
        assert float(
            run_spamc(deployment.get_address("spamd"), "-c", message=path.read_bytes())[1].split(b"/")[0]
        ) == round_as_shown(score), path


def round_as_shown(score):
    return round(score, 1) if score >= 5 else min(round(score, 1), 4.9)
