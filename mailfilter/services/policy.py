"""A recipient's effective policy, with the source of each setting."""

import msgspec

from mailfilter.core.config import Config
from mailfilter.core.config.policy import Policy
from mailfilter.core.list_entries import ListKind
from mailfilter.filtering.list_index import StoredListIndex, load_configured_lists
from mailfilter.filtering.recipients import POLICY_KEYS, PolicyResolver
from mailfilter.services.access import parse_scope_name


class Setting(msgspec.Struct):
    key: str
    value: object
    source: str


class EffectiveEntry(msgspec.Struct):
    kind: ListKind
    value: str
    scope: str
    source: str


class PolicyDescription(msgspec.Struct):
    recipient: str
    settings: list[Setting]
    list_entries: list[EffectiveEntry]  # those of the most specific scope first


def describe_policy(config: Config, recipient: str) -> PolicyDescription:
    """`recipient` is an address or a domain."""
    recipient = parse_scope_name(recipient)
    policy = PolicyResolver(config).resolve_policy(recipient if "@" in recipient else f"@{recipient}")
    settings = []
    for key in POLICY_KEYS:
        value = getattr(policy, key)
        site_source = "default" if value == getattr(Policy(), key) else "policy"
        source = f"policy.overrides: {policy.sources[key]}" if key in policy.sources else site_source
        settings.append(Setting(key, value, source))
    configured_lists, stored_lists = load_configured_lists(config), StoredListIndex(config)
    configured_lists.synchronize_state()
    stored_lists.synchronize_state()
    indexes = {"configuration": configured_lists.index, "store": stored_lists.index}
    entries = [
        EffectiveEntry(kind, entry.value, scope, f"{origin}: {scope or 'all recipients'}")
        for scope in reversed(policy.scopes)
        for origin, index in indexes.items()
        for kind, entry_set in index.get(scope, {}).items()
        for entry in entry_set.entries
    ]
    return PolicyDescription(recipient, settings, entries)
