import os
import re
import subprocess
import sys

import pytest

from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message, generate_words


def test_check_names_each_source_in_order(trained_deployment, tmp_path):
    (tmp_path / "one.eml").write_bytes(SAMPLE_SPAM)
    (tmp_path / "two.mbox").write_bytes(
        b"".join(b"From - 10:00\r\n" + message for message in (SAMPLE_HAM, SAMPLE_SPAM))
    )
    (tmp_path / "t.tsv").write_text(f"ham\t{generate_words('ham', 1)}\n")
    results = trained_deployment.check_mail(
        tmp_path / "one.eml", tmp_path / "two.mbox", "-", "--labelled", tmp_path / "t.tsv", stdin=SAMPLE_HAM
    )
    assert [(r["source"].removeprefix(f"{tmp_path}/"), r["verdict"]) for r in results] == [
        ("one.eml", "spam"),
        ("two.mbox#1", "ham"),
        ("two.mbox#2", "spam"),
        ("-", "ham"),
        ("t.tsv#1", "ham"),
    ]
    assert list(results[0]) == ["source", "verdict", "score", "probability", "tests"]
    assert results[0]["score"] == results[2]["score"]


def test_all_cores_give_the_same_results_as_one(trained_deployment):
    directory = trained_deployment.directory / "mail"
    results = trained_deployment.check_mail(directory)
    assert len(results) == 1250
    assert results[1000:] == trained_deployment.check_mail(directory / "spam")


def test_explain_shows_words_each_way(trained_deployment):
    evidence = trained_deployment.check_mail("--explain", stdin=build_message("lottery jackpot and the agenda"))[0][
        "evidence"
    ]
    weights = {item["token"]: item["weight"] for item in evidence}
    assert weights["lottery"] > 0 > weights["agenda"]


def run_and_list_modules(command):
    """The words of the output, then the names of the imported modules. `Deployment.run_command` preloads modules."""
    program = (
        "import sys, atexit; atexit.register(lambda: print(*sys.modules)); from mailfilter.cli import main; main()"
    )
    output = subprocess.check_output([sys.executable, "-c", program, *command[1:]], input=SAMPLE_HAM)
    return set(output.decode().split())


def test_check_loads_no_fitting_library_and_writes_nothing(deployment):
    words = run_and_list_modules(deployment.build_command("check"))
    assert {"STARTER_MODEL", "numpy"} <= words
    assert not {"scipy", "sklearn"} & words
    assert not deployment.model_file.parent.exists()


@pytest.mark.parametrize("arguments", [["--help"], ["history"], ["allow", "example.org"]])
def test_light_commands_do_not_import_numpy(deployment, arguments):
    command = ["mailfilter", "--help"] if arguments == ["--help"] else deployment.build_command(*arguments)
    assert {"click", "numpy"} & run_and_list_modules(command) == {"click"}


def test_escapes_control_characters_in_file_names(trained_deployment, tmp_path):
    (tmp_path / os.fsdecode(b"\x1b[2J\xff.eml")).write_bytes(SAMPLE_HAM)
    assert "\\x1b[2J\\udcff.eml" in trained_deployment.run_command("check", tmp_path).out
    assert len(trained_deployment.check_mail(tmp_path)) == 1


@pytest.mark.parametrize(
    "arguments", [["chek"], ["check", "--jsn"], ["learn", "maybe"], ["check"], ["prune"], ["evaluate"]]
)
def test_a_usage_error_is_one_line(deployment, arguments):
    assert re.fullmatch("mailfilter: .*\n", deployment.run_command(*arguments, ok=False).err)


def test_a_bad_configuration_has_its_own_status(deployment):
    deployment.config_path.write_text("smpt: {}")
    assert deployment.run_command("serve", ok=False).returncode == 78


def test_check_refuses_a_damaged_model(deployment, small_corpus):
    deployment.train_corpus(small_corpus)
    deployment.model_file.write_bytes(deployment.model_file.read_bytes()[:-1])
    assert "checksum" in deployment.run_command("check", stdin=SAMPLE_HAM, ok=False).err
    assert "checksum" in deployment.run_command("status").out
    deployment.run_command("train")
    assert deployment.check_mail(stdin=SAMPLE_HAM)[0]["verdict"] == "ham"


def test_a_path_may_be_a_pipe(trained_deployment):
    assert trained_deployment.check_mail("/dev/stdin", stdin=SAMPLE_SPAM)[0]["verdict"] == "spam"
