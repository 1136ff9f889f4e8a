"""Run the administration programs of Postfix and systemd."""

import os
import shutil
import subprocess

from mailfilter.core.errors import UnavailableError


def find_program(name: str) -> str:
    """Also searches the sbin directories, which an unprivileged user's PATH often lacks."""
    path = shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin:/usr/bin")
    if not path:
        raise UnavailableError(f"{name} is not installed")
    return path


def run_command(command: list[str]) -> str:
    """Returns stdout. Raises UnavailableError if the exit status is not 0."""
    result = subprocess.run([find_program(command[0]), *command[1:]], capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise UnavailableError(f"{' '.join(command)} failed: {result.stderr.strip()}")
    return result.stdout
