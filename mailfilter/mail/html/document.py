"""Parse HTML into a tree that is both affordable and the one that a browser builds."""

import turbohtml
from turbohtml import Document, Namespace, Node

from mailfilter.mail.html.budget import BudgetExceededError
from mailfilter.mail.html.markup import FORMATTING_TAGS

MAX_ELEMENTS = 10_000  # in all the HTML of a message, with the parser's copies of formatting elements
# turbohtml stays linear by departing from the HTML standard beyond a depth of 512, and where it would have to reopen
# more than 16 unclosed formatting elements.
MAX_DEPTH = 500
_MAX_REOPENED_ELEMENTS = 16
_MAX_ATTRIBUTE_EXPANSION = 32  # of all formatting elements, relative to the source
_CHARS_PER_ATTRIBUTE = 8

_select_too_deep = turbohtml.XPath("/*" * (MAX_DEPTH + 1))


def parse_document(source: str, max_elements: int) -> tuple[Document, int]:
    """The tree and the number of its elements. Raises BudgetExceededError."""
    document = turbohtml.parse(source, positions=False, allow_declarative_shadow_roots=False)
    element_count = len(document.select("*"))
    if element_count > max_elements or (element_count > MAX_DEPTH and _select_too_deep(document)):
        raise BudgetExceededError
    _check_formatting_elements(document, len(source))
    for template in document.select("template"):
        if template.namespace is Namespace.HTML:  # its content is inert, style sheets included
            template.clear()
    return document, element_count


def _check_formatting_elements(document: Document, source_length: int) -> None:
    """The parser copies an unclosed one into every later block, with its attributes."""
    elements = list(document.iter_elements(FORMATTING_TAGS))
    chain_lengths: dict[Node | None, int] = {}  # of directly nested ones, as the parser reopens them
    for element in elements:
        chain_lengths[element] = chain_lengths.get(element.parent, 0) + 1
    if _MAX_REOPENED_ELEMENTS in chain_lengths.values():
        raise BudgetExceededError
    if len(elements) > _MAX_ATTRIBUTE_EXPANSION:
        remaining_chars = _MAX_ATTRIBUTE_EXPANSION * source_length
        for element in elements:
            for value in element.attrs.values():  # the value of `class` is a list
                text = value if isinstance(value, str) else " ".join(value or ())
                remaining_chars -= _CHARS_PER_ATTRIBUTE + len(text)
            if remaining_chars < 0:
                raise BudgetExceededError
