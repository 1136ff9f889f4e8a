import json
import re
import time

import pytest

from tests.harness.mailboxes import write_file
from tests.harness.samples import build_message, build_sample, generate_words, write_corpus


def test_prints_metrics_and_changes_nothing(deployment, tmp_path):
    deployment.update_config(classifier={"starter": False})
    corpus = write_corpus(tmp_path / "mail", 200, 100)
    arguments = ["evaluate", "--ham", corpus / "ham", "--spam", corpus / "spam"]
    metrics = json.loads(deployment.run_command(*arguments, "--json").out)
    assert metrics["sizes"] == {"train": 240, "validation": 30, "test": 30}
    assert metrics["confusion"] == {
        "ham": {"ham": 20, "unsure": 0, "spam": 0},
        "spam": {"ham": 0, "unsure": 0, "spam": 10},
    }
    assert metrics["false_positive_interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 20)])
    deployment.update_config(classifier={"kind": "multinomial"})
    assert json.loads(deployment.run_command(*arguments, "--json", "--split", "kfold").out)["sizes"]["test"] == 300
    assert re.search(r"recall +100.00%", deployment.run_command(*arguments, "--split", "time").out)
    assert not deployment.model_file.parent.exists()


def test_a_split_by_time_tests_on_the_newest(deployment, tmp_path):
    for kind, other in (("ham", "spam"), ("spam", "ham")):
        (tmp_path / kind).mkdir()
        for n in range(50):
            text = generate_words(other if n < 5 else kind, n)  # the newest tenth has changed sides
            (tmp_path / kind / f"{n}.eml").write_bytes(
                build_message(text, extra=f"Date: 1 Jan {2024 - n} 00:00 +0000\n")
            )
    deployment.update_config(classifier={"kind": "multinomial"})
    arguments = ["evaluate", "--json", "--ham", tmp_path / "ham", "--spam", tmp_path / "spam", "--split", "time"]
    assert json.loads(deployment.run_command(*arguments).out)["accuracy"] == 0


def test_report_is_self_contained_and_escapes_mail(deployment, small_corpus, tmp_path):
    deployment.update_config(classifier={"starter": False})
    hostile = tmp_path / "<i>\x1b.eml"
    hostile.write_bytes(
        build_message(
            "<img src=//x onerror=alert(1)> " + generate_words("spam", 1), "</b><script>alert(1)</script>\x1b[2J\u202e"
        )
    )
    arguments = ["--ham", small_corpus / "ham", "--spam", small_corpus / "spam", "--test-ham", hostile]
    deployment.run_command("evaluate", *arguments, "--report", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert page.count("<svg") == 4
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search("<(script|img|link|i>)|https?:|[\x1b\u202e]", page)
    assert "\\x1b[2J\\u202e" in page
    opening = page.partition("<svg")[0]
    for expected in (
        time.strftime("%Y-%m"),
        "Good mail tagged: 1 of 1",
        "Thresholds",
        "Suspect labels",
        "What to do next",
    ):
        assert expected in opening


def test_labels_and_fits_exactly_as_train_does(deployment, tmp_path):
    corpus = write_corpus(tmp_path / "mail", 150, 60)
    write_file(corpus / "Trash/1.eml", build_sample("spam", "trash"))
    write_file(corpus / "ham/flagged.eml", b"X-Spam-Flag: YES\r\n" + build_sample("spam", "flagged"))
    for seed in range(60):
        text = f"{generate_words('ham', seed, 30 - seed // 2)} {generate_words('spam', seed, seed)}"
        write_file(tmp_path / f"test/{seed}.eml", build_message(text, tag=seed))
    metrics = json.loads(
        deployment.run_command("evaluate", "--json", "--mailbox", corpus, "--test-spam", tmp_path / "test").out
    )
    deployment.run_command("train", "--mailbox", corpus)
    scores = [result["score"] for result in deployment.check_mail(tmp_path / "test")]
    assert (metrics["suspect_labels"], metrics["alpha"]) == (1, deployment.get_status()["model"]["alpha"])
    missed_counts = [row["spam_missed"] for row in metrics["thresholds"]]
    assert missed_counts == [sum(score < row["spam_score"] for score in scores) for row in metrics["thresholds"]]
    assert len(set(missed_counts)) > 1
