"""Credit for authenticated mail from those whom the site's users write to."""

from enum import auto

from mailfilter.filtering.authentication.results import AuthenticationResults
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.sent_mail import is_reply_to_sent
from mailfilter.filtering.signal import Signal, SignalName
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.contacts import FactKind


class ContactSignal(SignalName):
    KNOWN_CONTACT = auto(), -3.0, "The sender is authenticated, and a user has written to that address"
    REPLY_TO_SENT = auto(), -4.0, "An authenticated reply to a message that a user sent"


def run_check(context: ScanContext) -> list[Signal]:
    if not ((authentication := context.get_result(AuthenticationResults)) and authentication.domains):
        return []
    if (contacts := context.resources.get_instance(ContactReplica)).is_empty:
        return []
    signals = []
    if authentication.sender_key and (FactKind.ADDRESS, authentication.sender_key) in contacts:
        signals.append(context.create_signal(ContactSignal.KNOWN_CONTACT))
    if is_reply_to_sent(contacts, context.message, authentication):
        signals.append(context.create_signal(ContactSignal.REPLY_TO_SENT))
    return signals
