"""Allow, block and mute entries in memory, indexed by the recipients that they apply to."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mailfilter.core.config import Config
from mailfilter.core.config.policy import ScopeLists, parse_scope
from mailfilter.core.list_entries import (
    EntryType,
    ListEntry,
    ListKind,
    parse_list_entry,
    parse_stored_entry,
    read_list_file,
)
from mailfilter.core.networks import Networks
from mailfilter.filtering.recipients import SITE_SCOPE
from mailfilter.storage.lists import ListReplica


class EntrySet:
    def __init__(self, entries: Iterable[ListEntry]) -> None:
        values: dict[EntryType, set[str]] = {entry_type: set() for entry_type in EntryType}
        self.entries = list(entries)
        for entry in self.entries:
            values[entry.type].add(entry.value)
        self.senders, self.domains = values[EntryType.SENDER], values[EntryType.DOMAIN]
        self.networks = Networks(values[EntryType.NETWORK])


type ListIndex = dict[str, dict[ListKind, EntrySet]]  # by scope; empty lists are left out


class ConfiguredLists:
    """The entries of the configuration and of the files that it names."""

    def __init__(self, config: Config) -> None:
        scopes: dict[str, ScopeLists] = {parse_scope(key): each.lists for key, each in config.policy.overrides.items()}
        self._lists = [
            (scope, kind, sender_list)
            for scope, lists in (scopes | {SITE_SCOPE: config.lists}).items()
            for kind, sender_list in ((ListKind.ALLOW, lists.allow), (ListKind.BLOCK, lists.block))
        ]
        self._paths = [path for _, _, sender_list in self._lists for path in sender_list.files]
        self._file_versions = list(map(_get_file_version, self._paths))
        self.index = self._build_index()

    def synchronize_state(self) -> None:
        """Read the files again if one has changed. While one is bad, the previous entries stay."""
        file_versions = list(map(_get_file_version, self._paths))
        if file_versions != self._file_versions:
            self._file_versions = file_versions
            self.index = self._build_index()

    def _build_index(self) -> ListIndex:
        index: ListIndex = {}
        for scope, kind, sender_list in self._lists:
            entries = list(map(parse_list_entry, sender_list.senders + sender_list.domains))
            entries += [ListEntry(EntryType.NETWORK, network) for network in sender_list.networks]
            for path in sender_list.files:
                entries += read_list_file(path, kind)
            if entries:
                index.setdefault(scope, {})[kind] = EntrySet(entries)
        return index


_last_loaded: list[tuple[Config, ConfiguredLists]] = []


def load_configured_lists(config: Config) -> ConfiguredLists:
    """Validation and scans share one instance, which forked workers inherit. Raises ConfigError for a bad file.

    A worker that restarts while a file is bad therefore starts with the previous entries.
    """
    for loaded_config, lists in _last_loaded:
        if loaded_config is config:
            return lists
    lists = ConfiguredLists(config)
    _last_loaded[:] = [(config, lists)]
    return lists


class StoredListIndex:
    """The entries that `allow`, `block` and feedback have put in the store."""

    def __init__(self, config: Config) -> None:
        self._replica = ListReplica(config)
        self.index = self._build_index()

    def synchronize_state(self) -> None:
        if self._replica.synchronize_state():
            self.index = self._build_index()

    def _build_index(self) -> ListIndex:
        return {
            scope: {kind: EntrySet(filter(None, map(parse_stored_entry, values))) for kind, values in lists.items()}
            for scope, lists in self._replica.entries.items()
        }


def _get_file_version(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None
