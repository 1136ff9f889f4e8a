"""Allow, block and mute lists.

Anyone can write any sender. So a block entry matches the sender as claimed, but an allow entry matches
only a sender whose domain has been authenticated.
"""

from enum import auto
from typing import NamedTuple

from mailfilter.core.domains import list_parent_domains
from mailfilter.core.list_entries import EntryType, ListKind
from mailfilter.core.mail_addresses import normalize_address
from mailfilter.filtering.authentication.results import NO_RESULTS, AuthenticationResults
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.list_index import EntrySet, StoredListIndex, load_configured_lists
from mailfilter.filtering.signal import Signal, SignalKind, SignalName
from mailfilter.mail.addresses import MAX_FROM_HEADERS, parse_address_strictly, parse_addresses_leniently


class ListSignal(SignalName):
    ALLOWLIST_SENDER = auto(), -100.0, "The sender is on the allow list", SignalKind.OVERRIDE
    ALLOWLIST_DOMAIN = auto(), -100.0, "The sender's domain is on the allow list", SignalKind.OVERRIDE
    ALLOWLIST_NETWORK = auto(), -100.0, "The sending server is on the allow list", SignalKind.OVERRIDE
    BLOCKLIST_SENDER = auto(), 100.0, "The sender is on the block list", SignalKind.OVERRIDE
    BLOCKLIST_DOMAIN = auto(), 100.0, "The sender's domain is on the block list", SignalKind.OVERRIDE
    BLOCKLIST_NETWORK = auto(), 100.0, "The sending server is on the block list", SignalKind.OVERRIDE
    MUTED_SENDER = auto(), 10.0, "The recipient has marked this sender's mail as spam", SignalKind.OVERRIDE


class _Senders(NamedTuple):
    claimed: list[str]
    authenticated: list[str]


def run_check(context: ScanContext) -> list[Signal]:
    """The recipient's own lists come first, then the domain's, then the site's."""
    resources = context.resources
    indexes = (resources.get_instance(load_configured_lists).index, resources.get_instance(StoredListIndex).index)
    if not any(indexes):
        return []
    for scope in reversed(context.policy.scopes):
        lists = [each for index in indexes if scope in index for each in index[scope].items()]
        if lists and (signal := _match_lists(context, lists)):
            return [signal]
    return []


def _match_lists(context: ScanContext, lists: list[tuple[ListKind, EntrySet]]) -> Signal | None:
    if not (senders := context.get_result(_Senders)):
        context.set_result(senders := _collect_senders(context))
    client_address = context.envelope.client_address
    for entry_type in EntryType:
        matching_kinds = {
            kind
            for kind, entries in lists
            if _has_match(
                entries,
                entry_type,
                senders.authenticated if kind is ListKind.ALLOW else senders.claimed,
                client_address,
            )
        }
        for kind in filter(matching_kinds.__contains__, ListKind):
            if kind is ListKind.MUTE:
                return context.create_signal(ListSignal.MUTED_SENDER, may_reject=False)
            return context.create_signal(ListSignal[f"{kind.name}LIST_{entry_type.name}"])
    return None


def _has_match(entries: EntrySet, entry_type: EntryType, senders: list[str], client_address: str) -> bool:
    match entry_type:
        case EntryType.SENDER:
            return not entries.senders.isdisjoint(senders)
        case EntryType.DOMAIN:
            return any(not entries.domains.isdisjoint(_list_sender_domains(sender)) for sender in senders)
        case EntryType.NETWORK:
            return client_address in entries.networks


def _collect_senders(context: ScanContext) -> _Senders:
    from_values = [value for name, value in context.message.headers if name == "from"][:MAX_FROM_HEADERS]
    envelope_senders = [normalize_address(context.envelope.sender)] if context.envelope.sender else []
    claimed = envelope_senders + [address for value in from_values for address in parse_addresses_leniently(value)]
    # With several authors, a reader may be shown another than the one that was authenticated.
    author = parse_address_strictly(from_values[0]) if len(from_values) == 1 else None
    is_authenticated = (context.get_result(AuthenticationResults) or NO_RESULTS).is_domain_authenticated
    candidates = filter(None, (*envelope_senders, author))
    return _Senders(claimed, [address for address in candidates if is_authenticated(address.rpartition("@")[2])])


def _list_sender_domains(address: str) -> list[str]:
    return list_parent_domains(address.rpartition("@")[2])
