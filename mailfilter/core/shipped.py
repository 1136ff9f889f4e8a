"""The files of config/ and systemd/. A wheel holds a copy of both; a checkout uses them where they are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def get_shipped_path(name: str) -> Path:
    wheel_directory = _PACKAGE / "shipped"
    return (wheel_directory if wheel_directory.is_dir() else _PACKAGE.parent) / name
