"""setup.json: what an earlier `setup` did, so that the next one can repeat, change or undo it."""

import hashlib
from pathlib import Path

import msgspec

from mailfilter.core.errors import ConfigError
from mailfilter.deployment.modes import IntegrationMode
from mailfilter.deployment.postfix.changes import Change

# SHA-256 prefixes of the configuration files that release 0.1.0 generated; its record had no digest.
_RELEASE_1_CONFIG_DIGESTS = (
    *("dfa817877cc35097", "24b968672153da62", "5f89ff6f83d63233"),
    *("a1ea6511575d7617", "2f06b0c1024624c8", "401ba362d08362ae"),
)
_MODE_BY_PARAMETER = {"content_filter": IntegrationMode.AFTER_QUEUE, "smtpd_proxy_filter": IntegrationMode.BEFORE_QUEUE}


class SetupRecord(msgspec.Struct):
    integration_mode: IntegrationMode = IntegrationMode.MILTER
    service_names: tuple[str, ...] = ()
    config_digest: str | None = None  # of the generated configuration file
    changes: list[Change] = []
    replaces_other_filter: bool = False

    def is_generated_config(self, content: bytes) -> bool:
        """False once the operator has edited the file."""
        return compute_digest(content) in (self.config_digest, *_RELEASE_1_CONFIG_DIGESTS)

    def encode_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self))


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def read_record(path: Path) -> SetupRecord:
    """An empty record if the file does not exist."""
    try:
        record: SetupRecord | list[Change] = msgspec.json.decode(path.read_bytes(), type=SetupRecord | list[Change])
    except FileNotFoundError:
        return SetupRecord()
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path} is damaged: {error}") from None
    if isinstance(record, SetupRecord):
        return record
    # Release 0.1.0 stored only the changes.
    for parameter, mode in _MODE_BY_PARAMETER.items():
        if names := tuple(c.key.removesuffix(f"/{parameter}") for c in record if c.key.endswith(f"/{parameter}")):
            return SetupRecord(mode, names, changes=record)
    return SetupRecord(changes=record)
