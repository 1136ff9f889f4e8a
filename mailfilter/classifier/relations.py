"""Relation features: how the parts of a message agree. They carry over between sites and languages.

This module only detects them. The model learns their weights.
"""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple, Self

from mailfilter.classifier import domain_kinds
from mailfilter.classifier.normalization import fold_unicode
from mailfilter.core.domains import get_registered_domain
from mailfilter.mail.content import Content


class Relation(IntEnum):
    """The value is an offset in the weight table, so a change of order needs a new FEATURES_VERSION."""

    description: str

    def __new__(cls, description: str) -> Self:
        member = int.__new__(cls, len(cls))
        member._value_, member.description = len(cls), description
        return member

    NAME_MATCHES_DOMAIN = "The sender's name matches its domain"
    NAME_MATCHES_MAILBOX = "The sender's name matches its mailbox but not its domain"
    NAME_MISMATCH = "The sender's name does not match its address"
    NAME_MISSING = "The sender gives no name"
    NAME_HAS_OTHER_DOMAIN = "The sender's name contains another domain"
    NAME_HAS_SYMBOLS = "The sender's name contains symbols"
    FROM_MALFORMED = "The From field has no valid address"
    FROM_FREE_MAIL = "The sender uses a free mail provider"
    FROM_SHARED_HOSTING = "The sender's domain is on shared hosting"
    FROM_NEW_TLD = "The sender's domain has a newer generic top-level domain"
    FROM_SUBDOMAIN = "The sender uses a subdomain"
    FROM_RANDOM_DOMAIN = "The sender's domain looks random"
    FROM_RANDOM_MAILBOX = "The sender's mailbox looks random"
    DOMAIN_IN_TEXT = "The text names the sender's domain"
    DOMAIN_NOT_IN_TEXT = "The text does not name the sender's domain"
    REPLY_TO_SAME_DOMAIN = "Replies go to the sender's domain"
    REPLY_TO_OTHER_DOMAIN = "Replies go to another domain"
    REPLY_TO_FREE_MAIL = "Replies go to another address at a free mail provider"
    MESSAGE_ID_SAME_DOMAIN = "The Message-ID is in the sender's domain"
    MESSAGE_ID_OTHER_DOMAIN = "The Message-ID is in another domain"
    RECIPIENT_UNDISCLOSED = "The To field has no address"
    RECIPIENT_IS_SENDER = "The To field has the sender's address"
    RECIPIENT_IN_HEADING = "The subject or the sender's name contains the recipient's mailbox or domain"
    RECIPIENT_IN_LINK = "A link contains the recipient's address"
    LINKS_ALL_TO_SENDER = "All links go to the sender's domain"
    LINKS_SOME_TO_SENDER = "Some links go to the sender's domain"
    LINKS_NONE_TO_SENDER = "No link goes to the sender's domain"
    LINKS_MATCH_NAME = "A link's domain matches the sender's name"
    LINKS_ONE_TARGET = "All links go to one page"
    LINKS_MANY_TARGETS = "The links go to many pages"
    LINK_SHARED_HOSTING = "A link goes to shared hosting"
    LINK_SHORTENER = "A link goes to a URL shortener"
    LINK_IP_ADDRESS = "A link goes to an IP address"
    LINK_NEW_TLD = "A link has a newer generic top-level domain"
    LINK_RANDOM_DOMAIN = "A link's domain looks random"
    HTML_WITHOUT_TEXT = "The HTML has almost no text"
    HEADING_OBFUSCATED = "The subject or the sender's name has styled, invisible or look-alike letters"
    TEXT_OBFUSCATED = "The text has styled, invisible or look-alike letters"
    SUBJECT_UPPER_CASE = "The subject is in capitals"
    REPLY_WITHOUT_REFERENCE = "The subject claims a reply, but no earlier message is referenced"


class _Host(NamedTuple):
    domain: str  # the registered domain
    name: str  # its first label, without hyphens
    is_free_mail: bool
    as_sender: tuple[Relation, ...]
    as_link: tuple[Relation, ...]


_MAX_FIELD_CHARS = 300
_MAX_OBFUSCATION_CHARS = 600
_MIN_HTML_TEXT_BYTES = 100
_MANY_LINK_TARGETS = 6

_find_name_words = re.compile(r"[a-z0-9]{3,}").findall
_find_address = re.compile(r"(?<![\w.+=-])([\w.+=-]++)@([\w-]++\.[\w.-]++)").search
_find_domain = re.compile(r"(?:@[\w-]++\.|\w\.(?:com|net|org)\b)").search
_find_symbol = re.compile(r"[_*#=~!$%^{}<>\u2190-\u2bff\U0001f000-\U0001faff]").search
_find_random_run = re.compile(r"[bcdfghjklmnpqrstvwxz]{5}|\d[a-z]++\d++[a-z]|q[bcdfghjkmpvwxz]|[jx][fgjkqvwxz]").search
_find_obfuscation = re.compile(
    "[\U0001d400-\U0001d7ff\U0001f130-\U0001f189\u24b6-\u24e9\u1d00-\u1d22]"  # styled letters
    "|[\u200b-\u200f\u2060-\u2064\ufeff\u0332-\u034f\u0251-\u0258\u0261-\u02af\u0391-\u03bb\u03bd-\u03c9\u0400-\u052f]"
    "(?<=[A-Za-z].)[\u200b-\u200f\u2060-\u2064\ufeff]*+[A-Za-z]"  # an invisible or foreign character in a Latin word
).search


def find_relations(content: Content, headers: dict[str, str], normalized_text: bytes) -> list[Relation]:
    """`headers` maps lower-case names to raw values. `normalized_text` is the subject and the text, in lower case."""
    relations: list[Relation] = []
    author, subject = content.author, content.subject[:_MAX_FIELD_CHARS]
    display_name = author.display_name[:_MAX_FIELD_CHARS]
    heading = f"{display_name} {subject}"
    name_words = _find_name_words((display_name if display_name.isascii() else fold_unicode(display_name)).lower())
    sender = _describe_host(author.domain) if "." in author.domain else None
    recipient = _find_address(headers.get("to", "")[:_MAX_FIELD_CHARS].lower())
    if sender:
        relations += _relate_sender(content, sender, name_words, normalized_text)
        relations += _relate_headers(author.address, sender, headers)
        if not recipient:
            relations.append(Relation.RECIPIENT_UNDISCLOSED)
        elif recipient[0] == author.address:
            relations.append(Relation.RECIPIENT_IS_SENDER)
        elif (lower_heading := heading.lower()) and (recipient[0] in lower_heading or recipient[2] in lower_heading):
            relations.append(Relation.RECIPIENT_IN_HEADING)
    elif "from" in headers:
        relations.append(Relation.FROM_MALFORMED)
    if content.links:
        relations += _relate_links(content, sender, name_words, recipient[0] if recipient else "")
    if content.html and len(normalized_text) - len(subject) < _MIN_HTML_TEXT_BYTES:
        relations.append(Relation.HTML_WITHOUT_TEXT)
    if not heading.isascii() and _find_obfuscation(heading):
        relations.append(Relation.HEADING_OBFUSCATED)
    if not content.text.isascii() and _find_obfuscation(content.text.lstrip(), 0, _MAX_OBFUSCATION_CHARS):
        relations.append(Relation.TEXT_OBFUSCATED)
    if subject.isupper() and subject.isascii():
        relations.append(Relation.SUBJECT_UPPER_CASE)
    if sender and subject[:3].lower() == "re:" and "in-reply-to" not in headers and "references" not in headers:
        relations.append(Relation.REPLY_WITHOUT_REFERENCE)
    return relations


@lru_cache(maxsize=4096)
def _describe_host(host: str) -> _Host:
    domain = get_registered_domain(host)
    name = domain.partition(".")[0].replace("-", "")
    parent_domain = ".".join(host.split(".")[-2:])
    top_level_domain = host.rpartition(".")[2]
    if top_level_domain.isdigit():
        return _Host(host, host, False, (Relation.FROM_MALFORMED,), (Relation.LINK_IP_ADDRESS,))
    is_free_mail = name in domain_kinds.FREE_MAIL_NAMES
    is_shared = parent_domain in domain_kinds.SHARED_HOSTING_DOMAINS
    is_new = len(top_level_domain) > 2 and top_level_domain not in domain_kinds.ORIGINAL_TOP_LEVEL_DOMAINS
    is_random = not domain.startswith("xn--") and bool(_find_random_run(name))
    as_sender = {
        Relation.FROM_FREE_MAIL: is_free_mail,
        Relation.FROM_SHARED_HOSTING: is_shared,
        Relation.FROM_NEW_TLD: is_new,
        Relation.FROM_RANDOM_DOMAIN: is_random,
        Relation.FROM_SUBDOMAIN: host != domain,
    }
    as_link = {
        Relation.LINK_SHARED_HOSTING: is_shared,
        Relation.LINK_SHORTENER: parent_domain in domain_kinds.URL_SHORTENER_DOMAINS,
        Relation.LINK_NEW_TLD: is_new,
        Relation.LINK_RANDOM_DOMAIN: is_random,
    }
    return _Host(
        domain, name, is_free_mail, tuple(filter(as_sender.get, as_sender)), tuple(filter(as_link.get, as_link))
    )


def _matches_name(label: str, name_words: list[str]) -> bool:
    """Whether `label` contains a word of the display name, or is part of that name or its initials."""
    for word in name_words:
        if word in label:
            return True
    return len(label) > 1 and (label in "".join(name_words) or label == "".join([word[0] for word in name_words]))


def _relate_sender(content: Content, sender: _Host, name_words: list[str], normalized_text: bytes) -> list[Relation]:
    relations = list(sender.as_sender)
    display_name, mailbox = content.author.display_name, content.author.address.rpartition("@")[0]
    if not display_name:
        relations.append(Relation.NAME_MISSING)
    elif name_words:  # a name in another script cannot be compared with an address
        if not sender.is_free_mail and _matches_name(sender.name, name_words):
            relations.append(Relation.NAME_MATCHES_DOMAIN)
        else:
            is_mailbox = _matches_name(mailbox, name_words)
            relations.append(Relation.NAME_MATCHES_MAILBOX if is_mailbox else Relation.NAME_MISMATCH)
            if _find_domain(display_name) and sender.domain not in display_name.lower():
                relations.append(Relation.NAME_HAS_OTHER_DOMAIN)
    if _find_symbol(display_name):
        relations.append(Relation.NAME_HAS_SYMBOLS)
    if _find_random_run(mailbox):
        relations.append(Relation.FROM_RANDOM_MAILBOX)
    if not sender.is_free_mail:
        is_named = sender.name.encode() in normalized_text.translate(None, b" -'&")
        relations.append(Relation.DOMAIN_IN_TEXT if is_named else Relation.DOMAIN_NOT_IN_TEXT)
    return relations


def _relate_headers(address: str, sender: _Host, headers: dict[str, str]) -> list[Relation]:
    relations = []
    if "reply-to" in headers and (reply_to := _find_address(headers["reply-to"][:_MAX_FIELD_CHARS].lower())):
        host = _describe_host(reply_to[2])
        if host.is_free_mail and reply_to[0] != address:
            relations.append(Relation.REPLY_TO_FREE_MAIL)
        else:
            is_same = host.name == sender.name
            relations.append(Relation.REPLY_TO_SAME_DOMAIN if is_same else Relation.REPLY_TO_OTHER_DOMAIN)
    if "@" in (message_id := headers.get("message-id", "")[:_MAX_FIELD_CHARS]):
        is_same = message_id.rstrip("> \t\r\n").lower().endswith((f"@{sender.domain}", f".{sender.domain}"))
        relations.append(Relation.MESSAGE_ID_SAME_DOMAIN if is_same else Relation.MESSAGE_ID_OTHER_DOMAIN)
    return relations


def _relate_links(content: Content, sender: _Host | None, name_words: list[str], recipient: str) -> list[Relation]:
    hosts = [_describe_host(host) for host in {link.host for link in content.links}]
    relations = sorted({relation for host in hosts for relation in host.as_link})
    urls = {link.url for link in content.links}
    if len(urls) == 1:
        relations.append(Relation.LINKS_ONE_TARGET)
    elif len(urls) >= _MANY_LINK_TARGETS:
        relations.append(Relation.LINKS_MANY_TARGETS)
    if not sender:
        return relations
    names = {host.name for host in hosts}
    if sender.name not in names:
        relations.append(Relation.LINKS_NONE_TO_SENDER)
    else:
        relations.append(Relation.LINKS_ALL_TO_SENDER if len(names) == 1 else Relation.LINKS_SOME_TO_SENDER)
    if name_words and any(_matches_name(name, name_words) for name in names):
        relations.append(Relation.LINKS_MATCH_NAME)
    if recipient and recipient in " ".join(urls):
        relations.append(Relation.RECIPIENT_IN_LINK)
    return relations
