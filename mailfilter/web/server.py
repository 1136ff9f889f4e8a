"""The console's process."""

import socket
from pathlib import Path

import uvicorn

from mailfilter.core.config import Config
from mailfilter.web.app import create_app


def serve_console(config: Config, listener: socket.socket, config_path: Path | None = None) -> None:
    """Block until SIGTERM."""
    settings = uvicorn.Config(
        create_app(config, config_path),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",  # an access log would hold login tokens
        server_header=False,
        limit_concurrency=200,
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(settings).run([listener])
