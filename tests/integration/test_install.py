"""A user's install, outside the checkout. It downloads packages, so it runs in CI only."""

import json
import os
import subprocess
import sys

import pytest

from tests.harness.corpora import ROOT
from tests.harness.samples import SAMPLE_HAM


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    completed = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.mark.skipif(not os.environ.get("CI"), reason="downloads packages; set CI=true")
def test_installs_from_a_wheel_and_from_git(tmp_path, small_corpus):
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    run_command(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python, program = tmp_path / "venv/bin/python", tmp_path / "venv/bin/mailfilter"
    (tmp_path / "message.eml").write_bytes(SAMPLE_HAM)
    for index, source in enumerate((next(tmp_path.glob("*.whl")), f"git+file://{ROOT}")):
        run_command(python, "-m", "pip", "install", "--no-compile", source, cwd=tmp_path)
        assert "X-Spam-Flag: YES" in run_command(program, "demo", "--once", cwd=tmp_path)

        (tmp_path / "config.yaml").write_text(f"state_dir: state{index}")
        command = (program, "--config", "config.yaml")
        run_command(*command, "train", "--ham", small_corpus / "ham", "--spam", small_corpus / "spam", cwd=tmp_path)
        assert json.loads(run_command(*command, "check", "--json", "message.eml", cwd=tmp_path))["verdict"] == "ham"
        run_command(*command, "learn", "spam", "message.eml", cwd=tmp_path)
        assert json.loads(run_command(*command, "check", "--json", "message.eml", cwd=tmp_path))["verdict"] == "spam"

        (package,) = tmp_path.glob("venv/lib/*/site-packages/mailfilter")
        for path in run_command("git", "ls-files", "mailfilter", "config", "systemd", cwd=ROOT).splitlines():
            assert (package.parent / path).is_file() or (package / "shipped" / path).is_file(), path
        run_command(python, "-m", "pip", "uninstall", "--yes", "mailfilter", cwd=tmp_path)
