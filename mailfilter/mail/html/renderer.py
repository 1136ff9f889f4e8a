"""One pass over the document tree, which sorts its text by visibility and collects its links."""

from collections.abc import Iterator
from typing import NamedTuple

from turbohtml import Document, Element, Node, Text

from mailfilter.mail.html.budget import BudgetExceededError, StyleBudget
from mailfilter.mail.html.cascade import StyleResolver, match_rules
from mailfilter.mail.html.document import MAX_ELEMENTS, parse_document
from mailfilter.mail.html.markup import MarkupBudget, find_hrefs, strip_tags
from mailfilter.mail.html.style import (
    DEFAULT_STYLES,
    DOUBTFUL_TAGS,
    PRESENTATIONAL_ATTRIBUTES,
    Style,
    convert_presentational_attributes,
    mark_doubtful,
)
from mailfilter.mail.html.values import Display
from mailfilter.mail.links import MAX_LINKS

_MAX_ANCHOR_CHARS = 300
_NON_TEXT_SELECTOR = "style, script, title, iframe, noembed, noframes"
_PRESENTATIONAL_SELECTOR = ", ".join(f"[{name}]" for name in PRESENTATIONAL_ATTRIBUTES)
_LINK_TAGS = frozenset({"a", "img", "form", "area", "base"})
_SPECIAL_TAGS = DOUBTFUL_TAGS | _LINK_TAGS | {"details", "summary"}
_LINK_STYLE = "color:#00e"
_ROOT_STYLE = Style()
# The most frequent tags. Without a style of its own, such an element has its parent's.
_NEUTRAL_DISPLAYS = {
    **dict.fromkeys(("table", "tbody", "tr", "td"), Display.TABLE),
    **dict.fromkeys(("div", "p", "br", "center", "li"), Display.BLOCK),
    **dict.fromkeys(("span", "font", "strong", "b", "em", "i", "u"), Display.INLINE),
}


class Page(NamedTuple):
    visible: str
    doubtful: str
    hidden: str
    anchors: list[tuple[str, str]]  # the URL and the text of each link that the recipient can follow
    image_urls: list[str]


class Renderer:
    """Renders the HTML parts of one message under shared budgets. Text beyond any budget is doubtful."""

    def __init__(self) -> None:
        self._markup_budget = MarkupBudget()
        self._style_budget = StyleBudget()
        self._remaining_elements = MAX_ELEMENTS
        self._resolver = StyleResolver(self._style_budget)

    def render_page(self, source: str) -> Page:
        prefix, remainder = self._markup_budget.split_source(source)
        page = Page("", "", "", [], [])
        if prefix:
            try:
                page = self._render_document(*parse_document(prefix, self._remaining_elements))
            # tinycss2 recurses into nested parentheses, and raises ValueError for an integer of over 4,300 digits.
            except BudgetExceededError, RecursionError, ValueError:
                remainder = prefix + remainder
        if not remainder:
            return page
        return page._replace(
            doubtful=f"{page.doubtful} {strip_tags(remainder)}".strip(),
            anchors=page.anchors + [(url, "") for url in find_hrefs(remainder, MAX_LINKS)],
        )

    def _render_document(self, document: Document, element_count: int) -> Page:
        self._remaining_elements -= element_count
        rules = match_rules(document, element_count, self._style_budget)
        document.remove(_NON_TEXT_SELECTOR)
        presentational_elements = set(document.select(_PRESENTATIONAL_SELECTOR))
        styled_elements = presentational_elements.union(rules, document.select("[style]"))

        outputs: tuple[list[str], ...] = ([], [], [])  # by Visibility
        visible, _, hidden = outputs
        links = _LinkCollector()
        # This loop is most of a scan's time, so it reads only local names.
        styles, get_default_style = self._resolver.styles, DEFAULT_STYLES.get
        display_none, display_block, display_table = Display.NONE, Display.BLOCK, Display.TABLE

        # The state of the element whose children are being visited, and on the stack that of its ancestors.
        children: Iterator[Node] = iter(document)
        style, output, is_block = _ROOT_STYLE, visible, False
        anchor_text: list[str] | None = None
        stack: list[tuple[Iterator[Node], Style, list[str], bool, list[str] | None]] = []
        while True:
            for node in children:
                if type(node) is Text:
                    text = node.data
                    if text.isspace():
                        text = text[0]  # indentation would slow down each later pass over the text
                        if output is not visible and style.font_size:
                            visible.append(" ")  # it still separates the words around it
                    output.append(text)
                    if anchor_text is not None and output is not hidden:
                        anchor_text.append(text)
                    continue
                if type(node) is not Element:
                    continue

                tag = node.tag
                child_anchor_text = anchor_text
                if tag in _NEUTRAL_DISPLAYS and node not in styled_elements:
                    child_style, display = style, _NEUTRAL_DISPLAYS[tag]
                else:
                    defaults = _LINK_STYLE if tag == "a" and "href" in node.attrs else get_default_style(tag, "")
                    if node in presentational_elements:
                        defaults = f"{defaults};{convert_presentational_attributes(node)}"
                    key = style, defaults, rules.get(node, ()), node.attr("style") or ""
                    child_style, display = styles.get(key) or self._resolver.resolve_style(key)
                    if tag in _SPECIAL_TAGS:
                        if tag in _LINK_TAGS:
                            is_shown = display is not display_none and child_style.is_box_visible
                            child_anchor_text = links.add_element(node, is_shown, anchor_text)
                        elif tag == "summary":
                            if style.is_doubtful and _is_disclosure_label(node):  # shown while its parent is closed
                                child_style, display = self._resolver.resolve_style((stack[-1][1], *key[1:]))
                        elif tag != "details" or "open" not in node.attrs:
                            child_style = mark_doubtful(child_style)
                    if display is display_none:
                        hidden += node.text, " "
                        continue

                stack.append((children, style, output, is_block, anchor_text))
                children = iter(node)
                style, anchor_text = child_style, child_anchor_text
                output = outputs[style.visibility]
                is_block = display is display_table or display is display_block
                if is_block:
                    visible.append(" ")
                    if output is not visible:
                        output.append(" ")
                break
            else:
                if not stack:
                    break
                if is_block:
                    visible.append(" ")
                    if output is not visible:
                        output.append(" ")
                children, style, output, is_block, anchor_text = stack.pop()

        visible_text, doubtful_text, hidden_text = ("".join(segments).strip() for segments in outputs)
        return Page(visible_text, doubtful_text, hidden_text, links.list_followable_anchors(), links.image_urls)


class _LinkCollector:
    def __init__(self) -> None:
        self.image_urls: list[str] = []
        # Each URL with the segments of its text. An empty segment stands for something else to click, such as an image.
        self._anchors: list[tuple[str | None, list[str]]] = []

    def add_element(self, element: Element, is_shown: bool, anchor_text: list[str] | None) -> list[str] | None:
        """Returns the list that collects the text of the innermost anchor."""
        tag = element.tag
        if tag == "a":
            if url := element.attr("href") or element.attr("xlink:href"):
                anchor_text = []
                self._anchors.append((url, anchor_text))
        elif tag == "img":
            if is_shown:
                self.image_urls.append(element.attr("src") or "")
                if anchor_text is not None:
                    anchor_text.append("")
        elif is_shown or tag != "form":
            self._anchors.append((element.attr("action" if tag == "form" else "href"), [""]))
        return anchor_text

    def list_followable_anchors(self) -> list[tuple[str, str]]:
        anchors = []
        for url, segments in self._anchors:
            text = "".join(segments).strip()[:_MAX_ANCHOR_CHARS]
            if url and (text or "" in segments):
                anchors.append((url, " ".join(text.split())))
        return anchors


def _is_disclosure_label(summary: Element) -> bool:
    parent = summary.parent
    return isinstance(parent, Element) and parent.tag == "details" and not _has_previous_element(summary)


def _has_previous_element(node: Node) -> bool:
    """Looks past one text node only, which is what indentation leaves."""
    previous = node.previous_sibling
    return previous is not None and (not isinstance(previous, Text) or previous.previous_sibling is not None)
