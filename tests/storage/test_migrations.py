"""Stores, exports and models that the first release wrote."""

import shutil
from pathlib import Path

import psycopg
import pytest

from mailfilter.classifier.features import FEATURES_VERSION
from mailfilter.core.store_address import is_postgresql
from mailfilter.mail.identity import compute_identity
from mailfilter.storage import migrations
from mailfilter.storage.records import BodyFormat
from tests.harness.clients import is_spam
from tests.harness.daemon import Deployment
from tests.harness.samples import SAMPLE_HAM
from tests.harness.store import FAST_CLASSIFIER, count_stored_messages, open_corpus
from tests.harness.system import wait_until

DATA = Path(__file__).parents[1] / "data"
RELEASED = DATA / "format-1"
RELEASED_COUNTS = {"ham": 6, "spam": 7, "lessons_by_user": {"kim": 1}}


def install_released_store(deployment):
    if is_postgresql(deployment.config.store):
        with psycopg.connect(deployment.config.store) as connection:
            connection.execute((RELEASED / "postgresql.sql").read_text())
    else:
        deployment.model_file.parent.mkdir()
        shutil.copy(RELEASED / "store.sqlite", deployment.config.store)


def list_records(deployment):
    with open_corpus(deployment) as corpus, corpus.database.open_transaction(writing=False):
        return list(corpus.iterate_records())


@pytest.mark.parametrize("origin", ["store", "export"])
def test_format_1_migrates_whole_and_training_again_stores_nothing_twice(deployment, origin):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    install_released_store(deployment) if origin == "store" else deployment.run_command("import", RELEASED / "export")
    assert RELEASED_COUNTS.items() <= deployment.get_status()["store"].items()
    assert "Встреча в среду" in [
        part.text for record in list_records(deployment) for part in record.parse_message().parts
    ]
    arguments = "--ham", RELEASED / "ham", "--spam", RELEASED / "spam", "--labelled", RELEASED / "rows.tsv"
    assert " 0 new" in deployment.run_command("train", *arguments).out
    assert RELEASED_COUNTS.items() <= deployment.get_status()["store"].items()
    records = list_records(deployment)
    assert len(records) == 13
    assert {record.body_format for record in records} == {BodyFormat.MIME, BodyFormat.TEXT}
    assert "1 of 1" in deployment.run_command("learn", "forget", RELEASED / "spam/tagged-subject.eml").out
    assert count_stored_messages(deployment) == 12


def test_oldest_sample_store_opens_whole(tmp_path):
    """The file must never be rewritten. It holds the model-written mail of format-1.mbox."""
    deployment = Deployment(tmp_path, classifier=FAST_CLASSIFIER)
    deployment.model_file.parent.mkdir()
    shutil.copy(DATA / "format-1.sqlite", deployment.config.store)
    assert {"ham": 2, "spam": 1, "lessons_by_user": {"kim": 1}}.items() <= deployment.get_status()["store"].items()
    texts = sorted(record.parse_message().parts[0].text for record in list_records(deployment))
    assert texts == ["<p>Claim your <b>prize</b> today</p>", "Lunch at noon?", "Schöne Grüße"]
    assert "0 new" in deployment.run_command("train", "--ham", DATA / "format-1.mbox").out
    assert deployment.get_status()["model"]["spam"] == 1


def test_digest_ignores_what_delivery_changes():
    raw = (RELEASED / "ham/latin-1-undeclared.eml").read_bytes()
    head, body = raw.split(b"\n\n")
    recoded = head + b"\nContent-Transfer-Encoding: quoted-printable\n\nSch=F6ne Gr=FC=DFe=\n aus K=F6ln\n"
    copies = [raw, recoded, b"From x Mon May  6 09:00:00 2024\nReceived: by mx\n" + raw.replace(b"\n", b"\r\n")]
    assert len({compute_identity(copy).digest for copy in copies}) == 1
    assert compute_identity(head + b"\n\nother " + body).digest != compute_identity(raw).digest


@pytest.mark.parametrize("command", ["check", "learn", "serve"])
def test_model_file_of_format_1_is_refitted(tmp_path, command):
    deployment = Deployment(tmp_path)
    install_released_store(deployment)
    shutil.copy(RELEASED / "model.bin", deployment.model_file)
    assert "older release" in deployment.run_command("status").out
    if command == "serve":
        with deployment:
            assert not is_spam(deployment, SAMPLE_HAM)
            wait_until(lambda: deployment.read_metric("model_ham_messages") == 6)
    else:
        deployment.run_command(*(["check"] if command == "check" else ["learn", "spam"]), stdin=SAMPLE_HAM)
    model = deployment.get_status()["model"]
    assert (model["features_version"], model["ham"]) == (FEATURES_VERSION, 6)


def test_migration_runs_once_and_a_newer_store_is_refused(deployment, monkeypatch):
    install_released_store(deployment)
    step = ("ALTER TABLE labels ADD COLUMN remark TEXT",)
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, step])
    for _ in range(2):
        with open_corpus(deployment) as corpus:
            assert corpus.database.execute("SELECT is_spam, remark FROM labels WHERE user_name = 'kim'") == [(1, None)]
    assert "newer release" in deployment.run_command("train", ok=False).err
