"""Links whose text shows one domain and that lead to another."""

import re
import unicodedata
from enum import auto

from mailfilter.core.domains import get_registered_domain, has_known_suffix, list_parent_domains, normalize_domain
from mailfilter.core.text import escape_unprintable
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.signal import Signal, SignalName
from mailfilter.mail.links import Link
from mailfilter.mail.padding import remove_zero_width_characters

_MAX_COMPARED_LINKS = 100
_SHOWN_HOST = re.compile(r"(?<![\w@./-])(https?://|(?=www\.))?((?:[\w-]{1,63}+\.){1,8}[^\W\d_][\w-]{1,23}+)(?![@.]\w)")
_UNAMBIGUOUS_TOP_LEVEL_DOMAINS = ("com", "net", "org", "gov", "edu")
# Top-level domains that, with no scheme before them, more often end a file name.
_FILE_EXTENSIONS = ("zip", "mov", "md", "py", "sh", "rs", "pl", "pm", "so", "cc", "ps", "ai", "am", "ac", "in", "java")
# The redirectors of mailing services and of security gateways.
_TRACKER_DOMAINS = frozenset(
    """sendgrid.net list-manage.com mandrillapp.com awstrack.me klclick.com klclick1.com klclick2.com klclick3.com
    sparkpostmail.com sparkpostmail1.com spmailtechno.com rs6.net mjt.lu pstmrk.it exct.net hubspotlinks.com
    createsend1.com cmail19.com cmail20.com icptrack.com sendibt2.com sendibt3.com sendibm1.com sendibm3.com
    convertkit-mail.com convertkit-mail2.com mlsend.com acemlna.com aweber.com customeriomail.com e2ma.net
    govdelivery.com lnks.gd ngpvan.com myngp.com everyaction.com lmhostediq.com
    safelinks.protection.outlook.com urldefense.com urldefense.proofpoint.com mimecast.com mimecastprotect.com
    linkprotect.cudasvc.com secure-web.cisco.com""".split()  # noqa: SIM905
)
_TRACKER_LABEL = re.compile(r"(?:clicks?|clk|links?|lnk|c?trk|track(?:ing|er)?|url\d+|[tre])\.[^.]+\.")
_TRACKING_TOKEN = re.compile(r"(?<![\w-])(?=[a-zA-Z_-]*+\d)[\w-]{14}|(?<![\w-])[\w-]{20}")


class LinkSignal(SignalName):
    DECEPTIVE_LINK = auto(), 3.0, "A link's text shows one domain, and the link leads to another"


def run_check(context: ScanContext) -> list[Signal]:
    content = context.content
    candidates = [link for link in content.links if "." in link.text or not link.text.isascii()]
    compared_count = 0
    for link in candidates:
        text = (
            link.text if link.text.isascii() else unicodedata.normalize("NFKC", remove_zero_width_characters(link.text))
        )
        shown_host = _find_shown_host(text.lower())
        if not shown_host or shown_host == link.host:
            continue
        if (compared_count := compared_count + 1) > _MAX_COMPARED_LINKS:
            break
        is_same_domain = get_registered_domain(normalize_domain(shown_host)) == get_registered_domain(link.host)
        if not is_same_domain and not _is_click_tracker(link, content.author.domain):
            description = escape_unprintable(f"A link shows {shown_host} and leads to {link.host}")
            return [context.create_signal(LinkSignal.DECEPTIVE_LINK, description)]
    return []


def _find_shown_host(text: str) -> str | None:
    match = _SHOWN_HOST.search(text)
    if not match:
        return None
    host = match[2]
    top_level_domain = host.rpartition(".")[2]
    if match[1] is not None or top_level_domain in _UNAMBIGUOUS_TOP_LEVEL_DOMAINS:
        return host
    # Inside a sentence, `out.Read` is a missing space.
    is_plausible = top_level_domain not in _FILE_EXTENSIONS and (" " not in text or len(top_level_domain) == 2)
    return host if is_plausible and has_known_suffix(host) else None


def _is_click_tracker(link: Link, author_domain: str) -> bool:
    """A known service, or a URL with an opaque token on a tracking subdomain or in the author's own domain."""
    if not _TRACKER_DOMAINS.isdisjoint(list_parent_domains(link.host)):
        return True
    is_own_domain = bool(author_domain) and get_registered_domain(link.host) == get_registered_domain(author_domain)
    path = link.url.partition("//")[2].partition("/")[2]
    return bool((is_own_domain or _TRACKER_LABEL.match(link.host)) and _TRACKING_TOKEN.search(path))
