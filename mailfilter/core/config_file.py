"""Find and read the YAML file. Every error becomes one ConfigError line that names its cause."""

import os
import re
from collections.abc import Hashable
from enum import EnumType
from pathlib import Path
from typing import Any, get_args, get_type_hints
lazy from difflib import SequenceMatcher

import msgspec
import yaml
lazy from platformdirs import user_data_path

from mailfilter.core.addresses import Address
from mailfilter.core.config import SYSTEM_CONFIG, SYSTEM_CONTROL_SOCKET, SYSTEM_STATE_DIR, Config
from mailfilter.core.config.policy import PolicyOverride
from mailfilter.core.errors import ConfigError
from mailfilter.core.store_address import is_postgresql

_MAX_BYTES = 8 << 20
_MAPPING_KEYS = ("overrides", "signal_scores")
_EXPECTED_FORMATS = {
    "reject_text": "one line of plain ASCII, at most 200 characters, as SMTP replies need",
    "url": "a scheme and host with no path, such as https://spam.example.org",
    "digest_sender": "an address such as postmaster@example.org",
    "subject_tag": "at most 50 plain ASCII characters, such as [SPAM]",
}


def find_config(given_path: Path | None) -> Path | None:
    if path := given_path or os.environ.get("MAILFILTER_CONFIG"):
        return Path(path).absolute()
    return SYSTEM_CONFIG if os.path.lexists(SYSTEM_CONFIG) else None


def load_config(path: Path | None) -> Config:
    """With no path, the built-in defaults."""
    try:
        settings = {}
        if path:
            with path.open("rb") as file:
                settings = parse_yaml(file.read(_MAX_BYTES + 1))
        return build_config(settings, path.parent if path else Path.cwd(), is_system=path == SYSTEM_CONFIG)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def build_config(settings: dict[str, Any], directory: Path, is_system: bool = False) -> Config:
    """Relative paths start at `directory`."""

    def resolve_path(value: object) -> Path:
        if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
            raise ValueError(f"expected a path, got {value!r}")
        return directory / Path(value).expanduser()

    def decode_custom_type(kind: type, value: object) -> object:
        return Address.parse_text(str(value), directory) if kind is Address else resolve_path(value)

    settings = _validate_keys(settings, Config, "")
    try:
        state_dir = resolve_path(
            settings.get("state_dir") or (SYSTEM_STATE_DIR if is_system else user_data_path("mailfilter"))
        )
        store = settings.get("store") or state_dir / "store.sqlite"
        if "://" in str(store) and not is_postgresql(str(store)):
            raise ValueError("store is neither a file nor a postgresql:// address")
        control = settings.get("control_socket") or (SYSTEM_CONTROL_SOCKET if is_system else state_dir / "control.sock")
        settings |= {
            "state_dir": state_dir,
            "model_file": settings.get("model_file") or state_dir / "model.bin",
            "control_socket": str(control).removeprefix("unix:"),
            "store": store if is_postgresql(str(store)) else str(resolve_path(store)),
        }
        return msgspec.convert(settings, Config, strict=False, dec_hook=decode_custom_type)
    except (ValueError, RuntimeError) as error:
        problem, _, key = str(error).partition(" - at `$.")
        key = key.rstrip("`")
        if problem.startswith("Invalid enum value"):
            problem += f"; it takes {_describe_choices(key)}"
        elif "matching regex" in problem:
            problem = f"expected {_EXPECTED_FORMATS[re.sub(r'.*[.]|[^a-z_]', '', key)]}"
        raise ConfigError(f"{key}: {problem}" if key else problem) from None


def _describe_choices(key: str) -> str:
    annotation: Any = Config
    for name in key.split("."):
        annotation = get_type_hints(annotation)[name.partition("[")[0]]
    return " or ".join(_list_choices(annotation))


def _list_choices(annotation: Any) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    if isinstance(annotation, EnumType):
        return list(map(str, annotation.__members__.values()))
    arguments = [argument for argument in get_args(annotation) if argument is not ...]
    return [choice for argument in arguments for choice in _list_choices(argument)] or ["a number"]


def _validate_keys(settings: object, section: type[msgspec.Struct], prefix: str) -> dict[str, Any]:
    """Refuse unknown keys. A section whose keys are all commented out counts as absent."""
    if not isinstance(settings, dict):
        raise ConfigError(
            f"{prefix.rstrip('.') or 'the file'} must hold `key: value` lines, with a space after the colon"
        )
    defaults = _get_defaults(section)
    known: dict[str, Any] = {}
    for key, value in settings.items():
        if key not in defaults:
            raise ConfigError(
                f"unknown key {prefix + str(key)!r}; the nearest is {_find_nearest_key(prefix, str(key), section)!r}"
            )
        if isinstance(defaults[key], msgspec.Struct):
            known[key] = _validate_keys({} if value is None else value, type(defaults[key]), f"{prefix}{key}.")
        elif isinstance(defaults[key], tuple):
            known[key] = [] if value is None else value
        elif prefix + key == "policy.overrides" and isinstance(value, dict):
            known[key] = {
                scope: _validate_keys({} if override is None else override, PolicyOverride, f"{prefix}{key}.{scope}.")
                for scope, override in value.items()
            }
        elif value is not None or key not in _MAPPING_KEYS:
            known[key] = value
    return known


def _get_defaults(section: type[msgspec.Struct]) -> dict[str, Any]:
    names, defaults = section.__struct_fields__, section.__struct_defaults__
    return dict.fromkeys(names) | dict(zip(reversed(names), reversed(defaults), strict=False))


def list_config_keys(section: type[msgspec.Struct] = Config, prefix: str = "") -> list[str]:
    keys = []
    for name, default in _get_defaults(section).items():
        keys += (
            list_config_keys(type(default), f"{prefix}{name}.")
            if isinstance(default, msgspec.Struct)
            else [prefix + name]
        )
    return keys


def _find_nearest_key(prefix: str, key: str, section: type[msgspec.Struct]) -> str:
    def measure_similarity(candidate: str) -> tuple[float, bool]:
        name = candidate if "." in key else candidate.rpartition(".")[2]
        return SequenceMatcher(None, key.lower(), name).ratio(), candidate.startswith(prefix)

    keys = list_config_keys(section, prefix) if prefix.startswith("policy.overrides.") else list_config_keys()
    return max([*keys, *(key.rpartition(".")[0] for key in keys if "." in key)], key=measure_similarity)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """PyYAML would let a repeated section silently replace the first."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ConfigError(f"line {key.start_mark.line + 1}: {key.value!r} is set twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(data: bytes) -> Any:
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"larger than {_MAX_BYTES >> 20} MB")
    try:
        settings = yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        # The line itself is not shown: it may hold the database password.
        line = (error.problem_mark.line if error.problem_mark else 0) + 1
        text = b"".join(data.splitlines()[line - 1 : line])
        hint = "; indent with spaces, not tabs" if b"\t" in text else ""
        hint = "; put an IPv6 address in quotes" if re.search(rb"[^'\"]\[[\da-f:]+\]:", text) else hint
        hint = "; the file holds a no-break space, which YAML takes for a letter" if b"\xc2\xa0" in data else hint
        raise ConfigError(f"line {line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise ConfigError("not UTF-8 text, or it holds control characters; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not valid YAML: {error}") from None
    return {} if settings is None else settings
