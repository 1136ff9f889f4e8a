"""The facts that a sent message establishes, and the tests of an incoming message against them."""

import hashlib
import re
from collections.abc import Iterable, Iterator
lazy from email.utils import getaddresses

from mailfilter.classifier.domain_kinds import FREE_MAIL_NAMES
from mailfilter.core.domains import get_registered_domain
from mailfilter.core.mail_addresses import normalize_address
from mailfilter.filtering.authentication.results import AuthenticationResults
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.lookalikes import get_name_key, list_spelling_keys
from mailfilter.mail.addresses import MAX_FIELD_CHARS, parse_address
from mailfilter.mail.decoding import decode_words
from mailfilter.mail.message import Message
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.contacts import DerivedFact, Fact, FactKind

MAX_RECORDED_RECIPIENTS = 100
_MAX_REFERENCES = 5
_MAX_RECIPIENT_FIELDS = 5
_MAX_FOOTER_WORDS = 100
_SUBJECT_PREFIXES = re.compile(r"^(?:\s*+(?:\[[^\[\]]*+\]|\w{1,3}:))*+")
_MESSAGE_ID = re.compile(r"<([^<>\s]{1,500})>")


def derive_contact_facts(message: Message, envelope_recipients: Iterable[str] | None = None) -> list[DerivedFact]:
    """For `envelope_recipients`, or else those in the header. An automatic reply shows no wish to correspond."""
    if message.get_header("auto-submitted").lower().startswith("auto-replied"):
        return []
    values = [value[:MAX_FIELD_CHARS] for name, value in message.headers if name in ("to", "cc", "bcc")]
    names = {normalize_address(address): name for name, address in _parse_mailboxes(values[:_MAX_RECIPIENT_FIELDS])}
    recipients = names if envelope_recipients is None else map(normalize_address, envelope_recipients)
    message_id, facts = _get_message_id(message), []
    for address in [address for address in recipients if "@" in address][:MAX_RECORDED_RECIPIENTS]:
        source, domain = (FactKind.ADDRESS, address), get_registered_domain(address.rpartition("@")[2])
        facts += [DerivedFact(source, source), DerivedFact((FactKind.DOMAIN, domain), source)]
        facts += [
            DerivedFact((FactKind.SPELLING, key), (FactKind.DOMAIN, domain)) for key in list_spelling_keys(domain)
        ]
        facts += _derive_name_facts(decode_words(names.get(address, "")), address)
        if message_id:
            facts.append(DerivedFact((FactKind.MESSAGE_TO, f"{message_id} {domain}"), source))
    author = parse_address(message.get_header("from"))
    return facts + _derive_name_facts(author.display_name, author.address)


def derive_copy_facts(context: ScanContext) -> list[DerivedFact]:
    """Those by which `is_copy_of_sent` recognizes the message when it returns."""
    if not (fact := _get_copy_fact(context)):
        return []
    source = FactKind.ADDRESS, context.content.author.address
    return [DerivedFact(each, source) for each in (fact, *_iterate_text_facts(context, fact, max_footer_words=0))]


def is_copy_of_sent(context: ScanContext, authentication: AuthenticationResults) -> bool:
    """Whether a list or a forwarder returns a message that a user sent.

    Every reader knows the Message-ID, so that is not enough: the copy must have a pass for a domain that the message
    was sent to, or else be list mail with the same subject and text.
    """
    contacts = context.resources.get_instance(ContactReplica)
    if contacts.is_empty or not (fact := _get_copy_fact(context)) or fact not in contacts:
        return False
    if _was_sent_to(contacts, [_get_message_id(context.message)], list_relay_domains(authentication)):
        return True
    is_list_mail = any(name in ("list-id", "list-post") for name, _ in context.message.headers)
    return is_list_mail and any(each in contacts for each in _iterate_text_facts(context, fact, _MAX_FOOTER_WORDS))


def list_relay_domains(authentication: AuthenticationResults) -> set[str]:
    """The registered domains that have a pass, except free mail providers: anyone can have those forward a message."""
    return {domain for domain in map(get_registered_domain, authentication.domains) if not is_free_mail_domain(domain)}


def is_free_mail_domain(registered_domain: str) -> bool:
    return registered_domain.partition(".")[0] in FREE_MAIL_NAMES


def is_reply_to_sent(contacts: ContactReplica, message: Message, authentication: AuthenticationResults) -> bool:
    """Whether `message` refers to a sent message, and is authenticated by a domain which that one was sent to."""
    references = [
        message_id
        for name, value in message.headers
        if name == "in-reply-to" or name == "references"
        for message_id in _MESSAGE_ID.findall(value[-MAX_FIELD_CHARS:])[-_MAX_REFERENCES:]
    ]
    domains = set(map(get_registered_domain, authentication.domains))
    return _was_sent_to(contacts, set(references[: 2 * _MAX_REFERENCES]), domains)


def _was_sent_to(contacts: ContactReplica, message_ids: Iterable[str], registered_domains: set[str]) -> bool:
    return any(
        (FactKind.MESSAGE_TO, f"{message_id} {domain}") in contacts
        for message_id in message_ids
        for domain in registered_domains
    )


def _get_copy_fact(context: ScanContext) -> Fact | None:
    message_id = _get_message_id(context.message)
    return (FactKind.MESSAGE_FROM, f"{message_id} {context.content.author.address}") if message_id else None


def _iterate_text_facts(context: ScanContext, copy_fact: Fact, max_footer_words: int) -> Iterator[Fact]:
    """One for each length that a footer may have. A list also adds a subject tag, and may wrap the lines anew."""
    words = context.content.text.split()
    footer_start = max(len(words) - max_footer_words, 0)
    subject = "".join(_SUBJECT_PREFIXES.sub("", context.content.subject).split())
    digest = hashlib.sha256(f"{copy_fact[1]} {subject} ".encode())
    for text in "".join(words[:footer_start]), *words[footer_start:]:
        digest.update(text.encode())
        yield FactKind.MESSAGE_TEXT, digest.hexdigest()


def _derive_name_facts(display_name: str, address: str) -> list[DerivedFact]:
    key = get_name_key(display_name)
    return [DerivedFact((FactKind.NAME, key), (FactKind.ADDRESS, address))] if key else []


def _parse_mailboxes(values: list[str]) -> list[tuple[str, str]]:
    try:
        return getaddresses([" ".join(value.split()) for value in values], strict=False)
    except RecursionError:  # nested comments
        return []


def _get_message_id(message: Message) -> str:
    value = message.get_header("message-id")[:MAX_FIELD_CHARS]
    return match[1] if (match := _MESSAGE_ID.search(value)) else value
