"""Explain a message that someone pasted or uploaded."""

import copy
from io import BytesIO
from itertools import islice
from typing import NamedTuple

from mailfilter.core.errors import InputError
from mailfilter.filtering.context import Envelope
from mailfilter.filtering.pipeline import Detail
from mailfilter.filtering.verdict import Verdict
from mailfilter.mail.addresses import Address
from mailfilter.mail.content import extract_content
from mailfilter.mail.sources.files import FileReader
from mailfilter.mail.sources.formats import HEAD_BYTES, Format, detect_format
from mailfilter.services.access import Access
from mailfilter.services.check import check_message, load_resources
from mailfilter.services.history import MessageText, extract_text

# No compressed format, which would defeat the limit on an upload's size.
_ACCEPTED_FORMATS = {Format.MESSAGE, Format.MBOX, Format.EMLX, Format.TEXT, Format.UTF16, Format.CR_TEXT}


class Explanation(NamedTuple):
    subject: str
    author: Address
    text: MessageText
    verdict: Verdict
    contributions: list[tuple[str, float, str]]


def explain_message(access: Access, data: bytes, scope: str) -> Explanation:
    """Under the policy of `scope`. Only the operator gets evidence and specific descriptions, as in history."""
    access.require_scope(scope)
    if not data.strip():
        raise InputError("paste a message, or choose a file")
    if (data_format := detect_format(data[:HEAD_BYTES])) not in _ACCEPTED_FORMATS:
        raise InputError(f"expected a message saved as .eml or as text, got: {data_format}")
    found = list(islice(FileReader().read_standard_input(BytesIO(data)), 2))
    if len(found) != 1:
        raise InputError(f"expected one message, got {'a mailbox with several' if found else 'none'}")
    message, envelope = (
        found[0].parse_message(),
        Envelope(recipients=[scope if "@" in scope else f"@{scope}"] if scope else []),
    )
    verdict = check_message(load_resources(access.config), message, Detail.EXPLANATION, found[0].raw, envelope)
    contributions = [
        (signal.name.value, signal.points, signal.description if access.is_operator else signal.name.description)
        for signal in verdict.signals
    ]
    content = extract_content(message)
    verdict = verdict if access.is_operator else copy.replace(verdict, evidence=())
    return Explanation(content.subject, content.author, extract_text(message), verdict, contributions)
