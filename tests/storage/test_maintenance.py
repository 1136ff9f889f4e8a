"""export, import, prune, erase and model rollback, on both databases."""

import json
import stat
import subprocess

import pytest

from mailfilter.storage.records import Record
from tests.harness.daemon import Deployment
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message
from tests.harness.store import FAST_CLASSIFIER, count_stored_messages, open_corpus


@pytest.fixture
def deployment(deployment):
    deployment.update_config(classifier=FAST_CLASSIFIER)
    return deployment


def list_models(deployment):
    return [json.loads(line) for line in deployment.run_command("model", "list", "--json").out.splitlines()]


def export_to_stdout(deployment):
    return subprocess.run(deployment.build_command("export", "-"), capture_output=True, check=True).stdout


def get_class_counts(deployment):
    status = deployment.get_status()
    assert (status["model"]["ham"], status["model"]["spam"]) == (status["store"]["ham"], status["store"]["spam"])
    return status["store"]["ham"], status["store"]["spam"]


def test_export_and_import_keep_everything(deployment, small_corpus, tmp_path):
    origin, restored = (Deployment(tmp_path / name, classifier=FAST_CLASSIFIER) for name in ("origin", "restored"))
    origin.train_corpus(small_corpus)
    origin.run_command("learn", "spam", "--user", "kim", stdin=SAMPLE_HAM)
    origin.run_command("block", "pest.example")
    with origin:
        origin.run_command("export", tmp_path / "first")
    assert stat.S_IMODE((tmp_path / "first").stat().st_mode) == 0o600
    deployment.run_command("import", tmp_path / "first")
    assert "imported 0" in deployment.run_command("import", tmp_path / "first").out
    assert len(list_models(deployment)) == 1
    restored.run_command("import", "-", stdin=export_to_stdout(deployment))
    assert origin.check_mail(small_corpus) == deployment.check_mail(small_corpus) == restored.check_mail(small_corpus)
    assert restored.get_status()["store"]["lessons_by_user"] == {"kim": 1}
    assert "BLOCKLIST_DOMAIN" in restored.check_mail(stdin=build_message("hi", sender="a@pest.example"))[0]["tests"]
    for damaged in (b"", b"not a database", (tmp_path / "first").read_bytes()[:20_000]):
        (tmp_path / "damaged").write_bytes(damaged)
        assert "not a whole" in deployment.run_command("import", "--replace", tmp_path / "damaged", ok=False).err
    assert get_class_counts(deployment) == (40, 41)


def test_import_replace_restores_a_backup(deployment, small_corpus, tmp_path):
    deployment.train_corpus(small_corpus)
    blocked = build_message("hi", sender="a@pest.example")
    expected = deployment.check_mail(small_corpus), deployment.check_mail(stdin=blocked)
    deployment.run_command("export", tmp_path / "backup")
    deployment.run_command("learn", "spam", small_corpus / "ham/00001.eml", "-", stdin=SAMPLE_HAM)
    deployment.run_command("block", "pest.example")
    deployment.run_command("import", "--replace", tmp_path / "backup")
    assert (deployment.check_mail(small_corpus), deployment.check_mail(stdin=blocked)) == expected
    assert (get_class_counts(deployment), count_stored_messages(deployment)) == ((40, 40), 80)


def test_rollback_undoes_training_runs_and_keeps_corrections(deployment, small_corpus):
    deployment.train_corpus(small_corpus)
    first_scores = deployment.check_mail(small_corpus)
    deployment.run_command("learn", "spam", "--user", "kim", stdin=SAMPLE_SPAM)
    corrected_scores = deployment.check_mail(small_corpus)
    deployment.run_command(
        "train", "--force", "--spam", small_corpus / "ham/00001.eml", "--spam", "-", stdin=SAMPLE_HAM
    )
    assert get_class_counts(deployment) == (39, 43)
    assert [model["source"] for model in list_models(deployment)] == ["train", "feedback", "train"]

    assert "removed 2 labels" in deployment.run_command("model", "rollback").out
    assert (deployment.check_mail(small_corpus), count_stored_messages(deployment)) == (corrected_scores, 81)
    assert "(undone)" in deployment.run_command("model", "list").out
    assert "was undone" in deployment.run_command("model", "rollback", 3, ok=False).err
    deployment.run_command("model", "rollback", 1, "--discard-corrections")
    assert deployment.check_mail(small_corpus) == first_scores != corrected_scores
    deployment.run_command("model", "rollback")
    assert get_class_counts(deployment) == (0, 0)
    assert "no `train` or `import` to undo" in deployment.run_command("model", "rollback", ok=False).err


def test_prune_and_erase(deployment, small_corpus):
    extras = [
        build_message("text", extra="Date: 1 Jan 2001 00:00:00 +0000\n"),
        build_message("write to Ann@example.net."),
        build_message("hi", sender="ann+shop@example.net"),
        build_message("joann@example.net or ann@example.network"),
    ]
    for index, raw in enumerate(extras):
        (small_corpus / "ham" / f"ann@example.net+{index}.eml").write_bytes(raw)
    deployment.train_corpus(small_corpus)
    deployment.run_command("learn", "spam", "--user", "ann@example.net", stdin=SAMPLE_SPAM)
    deployment.run_command("block", "pest.example", "--for", "ann@example.net")
    assert "would remove 1 " in deployment.run_command("prune", "--older-than", 365, "--dry-run").out
    assert "removed 1 " in deployment.run_command("prune", "--older-than", 365).out
    assert "would remove 2 " in deployment.run_command("erase", "ann@example.net", "--dry-run").out
    assert (
        "removed 2 messages and undid 1 corrections; also 1 " in deployment.run_command("erase", "ann@example.net").out
    )
    assert get_class_counts(deployment) == (41, 40)
    files = b"".join(path.read_bytes() for path in deployment.model_file.parent.iterdir() if path.is_file())
    assert Record.from_raw(extras[1]).body not in files
    assert b"ann@example.net" not in export_to_stdout(deployment)


def test_damaged_record_is_named_and_skipped(deployment, small_corpus, tmp_path):
    deployment.train_corpus(small_corpus)
    record = Record.from_raw((small_corpus / "spam/00001.eml").read_bytes())

    def damage_record():
        with open_corpus(deployment) as corpus:
            body = record.body[:-9] + bytes([record.body[-9] ^ 1]) + record.body[-8:]
            assert corpus.database.modify_rows("UPDATE messages SET body = ? WHERE digest = ?", body, record.digest)

    damage_record()
    assert record.digest.hex() in deployment.run_command("train").err
    assert deployment.get_status()["model"]["spam"] == 39
    exported = deployment.run_command("export", tmp_path / "backup")
    assert ("exported 79" in exported.out, record.digest.hex() in exported.err) == (True, True)
    assert record.digest.hex() in deployment.run_command("doctor", ok=False).out
    assert "damaged" not in deployment.train_corpus(small_corpus).err
    assert get_class_counts(deployment) == (40, 40)
    damage_record()
    assert "removed 1 " in deployment.run_command("prune", "--damaged").out
    assert get_class_counts(deployment) == (40, 39)
