"""Learn contacts from a Sent mailbox."""

from collections.abc import Iterable
from itertools import batched, chain

from mailfilter.core.config import Config
from mailfilter.filtering.sent_mail import derive_contact_facts
from mailfilter.mail.header_fields import find_header_start, read_headers
from mailfilter.mail.message import Message
from mailfilter.storage.connection import open_database
from mailfilter.storage.contacts import ContactStore, DerivedFact, FactKind

_FACTS_PER_TRANSACTION = 10_000


def extract_contact_facts(raw: bytes) -> list[DerivedFact]:
    """Reads only the header, and does no I/O."""
    headers, _ = read_headers(raw, find_header_start(raw), len(raw))
    return derive_contact_facts(Message(headers, []))


def record_contact_facts(config: Config, fact_lists: Iterable[list[DerivedFact]]) -> int:
    """Returns the number of distinct contacts among them. Raises UnavailableError."""
    facts = set(chain.from_iterable(fact_lists))
    if not (facts and config.outbound.contact_retention_days):
        return 0
    with open_database(config.store) as database:
        for batch in batched(facts, _FACTS_PER_TRANSACTION, strict=False):
            ContactStore(database).add_facts(batch)
    return sum(fact[0] is FactKind.ADDRESS for fact, _ in facts)
