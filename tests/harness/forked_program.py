"""Run the program in a child of a fork server that has its modules imported, which saves most of a command's CPU."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

from mailfilter.cli import main

_COMMAND_NAMES = ("check", "learn", "status", "train", "model", "export", "import_", "history", "quarantine")
_TIMEOUT_SECONDS = 600

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # `main` would set it after the fork server has imported NumPy
_CONTEXT = get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("__main__", __name__, "psycopg", "mailfilter.classifier.fit", "mailfilter.mail.html.renderer"),
        *("mailfilter.services.feedback", "mailfilter.services.trainer"),
        *(f"mailfilter.cli.{name}" for name in _COMMAND_NAMES),
    ]
)


def run_forked(command, stdin=b""):
    """The equivalent of `subprocess.run(command, input=stdin, capture_output=True)`."""
    reader, writer = _CONTEXT.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as directory:
        output_paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_run_main, args=(command, dict(os.environ), reader, output_paths))
        with reader:
            process.start()
        try:
            with suppress(BrokenPipeError), writer, open(writer.fileno(), "wb", closefd=False) as stream:
                stream.write(stdin)
            process.join(_TIMEOUT_SECONDS)
        finally:
            if process.is_alive():
                process.kill()
        if process.exitcode is None:
            raise subprocess.TimeoutExpired(command, _TIMEOUT_SECONDS)
        return subprocess.CompletedProcess(command, process.exitcode, *(path.read_bytes() for path in output_paths))


def _run_main(command, environment, reader, output_paths):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(reader.fileno(), 0)
    sys.argv, sys.stdin = command, open(0, closefd=False)  # noqa: SIM115
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    main()
