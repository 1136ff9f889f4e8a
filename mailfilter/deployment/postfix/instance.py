"""Query and control one Postfix instance through its own programs."""

import json
import time
from contextlib import suppress
from pathlib import Path

from mailfilter.core.errors import UnavailableError
from mailfilter.deployment.commands import run_command
from mailfilter.deployment.postfix.settings import PostfixSettings, Service

# `postfix reload` only sends a signal. The master binds new ports afterwards, and exits if it cannot.
_RELOAD_OBSERVATION_SECONDS = 2
_POLL_SECONDS = 0.2


class PostfixInstance:
    def __init__(self, config_directory: Path | None) -> None:
        self._directory_option = ["-c", str(config_directory.absolute())] if config_directory else []

    def build_command(self, program: str, *arguments: str) -> list[str]:
        return [program, *self._directory_option, *arguments]

    def run_program(self, program: str, *arguments: str) -> str:
        return run_command(self.build_command(program, *arguments))

    def read_parameters(self, *arguments: str) -> dict[str, str]:
        assignments = (line.partition("=") for line in self.run_program("postconf", *arguments).splitlines())
        return {name.strip(): value.strip() for name, _, value in assignments}

    def read_settings(self) -> PostfixSettings:
        services = map(Service.parse_entry, self.run_program("postconf", "-M").splitlines())
        return PostfixSettings(
            self.read_parameters("-d"), self.read_parameters("-n"), {service.name: service for service in services}
        )

    def list_config_files(self) -> list[Path]:
        directory = Path(self.read_parameters("config_directory")["config_directory"])
        return [(directory / name).resolve() for name in ("main.cf", "master.cf")]

    def is_running(self) -> bool:
        try:
            self.run_program("postfix", "status")
        except UnavailableError:
            return False
        return True

    def reload_config(self) -> None:
        """Raises UnavailableError if the master process exits."""
        self.run_program("postfix", "reload")
        deadline = time.monotonic() + _RELOAD_OBSERVATION_SECONDS
        while self.is_running():
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_SECONDS)
        raise UnavailableError("Postfix's master process exited on the reload; the mail log has the cause")

    def start_or_reload(self) -> None:
        self.run_program("postfix", "reload" if self.is_running() else "start")

    def requeue_messages(self, transport: str) -> None:
        """A queue file records its content filter, and would be deferred until it expires once that is removed."""
        for line in self.run_program("postqueue", "-j").splitlines():
            entry = json.loads(line)
            with suppress(UnavailableError):  # the message has left the queue
                envelope = self.run_program("postcat", "-qe", entry["queue_id"])
                if f"\ncontent_filter: {transport}:" in envelope and entry["queue_name"] != "hold":
                    self.run_program("postsuper", "-r", entry["queue_id"])
