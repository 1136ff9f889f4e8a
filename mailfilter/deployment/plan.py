"""A list of steps that is shown, or executed as a whole."""

import os
import shlex
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mailfilter.core.errors import MailfilterError, UnavailableError
from mailfilter.core.files import write_atomically
from mailfilter.deployment.commands import run_command


@dataclass(frozen=True)
class Step:
    description: str
    action: Callable[[], object] | None = None  # None if the operator has to do it
    file_content: str = ""


def build_command_step(command: list[str], is_automatic: bool = True) -> Step:
    return Step(shlex.join(command), partial(run_command, command) if is_automatic else None)


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # A failure runs `before_rollback`, restores `modified_paths`, and runs `after_rollback`.
    modified_paths: list[Path] = field(default_factory=list)
    before_rollback: list[Step] = field(default_factory=list)
    after_rollback: list[Step] = field(default_factory=list)

    def execute_steps(self, report_step: Callable[[str], object]) -> None:
        restorations = list(map(_build_restoration_step, self.modified_paths))
        try:
            for step in self.steps:
                if step.action:
                    report_step(step.description)
                    step.action()
        except (MailfilterError, OSError, KeyboardInterrupt) as error:
            failures = []
            for step in (*self.before_rollback, *restorations, *self.after_rollback):
                try:
                    if step.action:
                        step.action()
                except (MailfilterError, OSError) as failure:
                    failures.append(str(failure))
            result = f"the rollback failed too: {'; '.join(failures)}" if failures else "the changes were rolled back"
            raise UnavailableError(f"{str(error) or 'interrupted'}; {result}") from None


def _build_restoration_step(path: Path) -> Step:
    if not os.path.lexists(path):
        return Step(f"remove {path}", partial(path.unlink, missing_ok=True))
    content, status = path.read_bytes(), path.stat()

    def restore_file() -> None:
        with suppress(FileNotFoundError):
            if (path.read_bytes(), path.stat().st_mode) == (content, status.st_mode):
                return
        write_atomically(path.resolve(), content, stat.S_IMODE(status.st_mode))
        os.chown(path, status.st_uid, status.st_gid)

    return Step(f"restore {path}", restore_file)
