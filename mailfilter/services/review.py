"""Select and summarize the messages that a person is asked to label. `training.list_suspects` gives stored ones."""

from collections.abc import Iterable
from typing import NamedTuple

from mailfilter.filtering.context import Resources
from mailfilter.filtering.pipeline import Detail
from mailfilter.filtering.verdict import Label, Verdict
from mailfilter.mail.content import extract_content
from mailfilter.mail.decoding import decode_words
from mailfilter.mail.message import Message
from mailfilter.mail.sources.message import SourceMessage
from mailfilter.services.check import check_message

_MAX_HEADER_CHARS = 200
_MAX_EXCERPT_CHARS = 4000


class MessagePreview(NamedTuple):
    """All text comes from the message, and must be escaped for display."""

    author: str
    subject: str
    excerpt: str
    verdict: Verdict
    spam_tokens: list[str]  # strongest first
    ham_tokens: list[str]


def find_unsure_messages(resources: Resources, messages: Iterable[SourceMessage]) -> list[SourceMessage]:
    """Least certain first."""
    scanned = ((message, check_message(resources, message.parse_message())) for message in messages)
    unsure = [(message, verdict.probability) for message, verdict in scanned if verdict.label is Label.UNSURE]
    return [message for message, _ in sorted(unsure, key=lambda item: abs(item[1] - 0.5))]


def build_preview(resources: Resources, message: Message) -> MessagePreview:
    content, verdict = extract_content(message), check_message(resources, message, Detail.EXPLANATION)
    evidence = sorted(verdict.evidence, key=lambda item: -abs(item.weight))
    return MessagePreview(
        author=decode_words(message.get_header("from"))[:_MAX_HEADER_CHARS],
        subject=content.subject[:_MAX_HEADER_CHARS],
        excerpt=" ".join(content.text[:_MAX_EXCERPT_CHARS].split()),
        verdict=verdict,
        spam_tokens=[token for token, weight in evidence if weight > 0],
        ham_tokens=[token for token, weight in evidence if weight < 0],
    )
