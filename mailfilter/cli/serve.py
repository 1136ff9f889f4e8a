import socket
from functools import partial
from pathlib import Path

import click

from mailfilter.cli.shared import config_option
from mailfilter.core import config_file
from mailfilter.core.config import Config
lazy from mailfilter.daemon.supervisor import Supervisor
lazy from mailfilter.filtering.pipeline import validate_check_settings
lazy from mailfilter.web.server import serve_console


@click.command("serve")
@click.option("--check", "is_check_only", is_flag=True, help="Validate the configuration, and exit.")
@config_option
def serve_command(is_check_only: bool, config_path: Path | None) -> None:
    """Run the daemon in the foreground."""

    def load_config() -> Config:
        return validate_check_settings(config_file.load_config(config_path))

    if is_check_only:
        load_config()
    else:
        Supervisor(load_config, partial(_serve_web_console, config_path=config_path)).run_until_stopped()


def _serve_web_console(config: Config, listener: socket.socket, config_path: Path | None) -> None:
    """Runs in a child process, so that no other process imports the web stack."""
    serve_console(config, listener, config_path)
