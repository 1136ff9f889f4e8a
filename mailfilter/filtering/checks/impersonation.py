"""Mail that poses as a local user or a contact. It runs last, since a forgery cancels the credit of other checks."""

from enum import auto

from mailfilter.classifier.model import Classification
from mailfilter.classifier.weighted_model import WeightedClassification, WeightedModel
from mailfilter.core.config import Config
from mailfilter.core.domains import get_registered_domain, list_parent_domains, normalize_domain
from mailfilter.filtering.authentication.results import NO_RESULTS, AuthenticationResults
from mailfilter.filtering.checks.authentication import AuthenticationSignal
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.lookalikes import get_name_key, list_spelling_keys
from mailfilter.filtering.origin import Origin, get_origin
from mailfilter.filtering.sent_mail import is_copy_of_sent, is_free_mail_domain
from mailfilter.filtering.signal import Signal, SignalKind, SignalName
from mailfilter.mail.addresses import Address, parse_addresses_leniently
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.contacts import FactKind

_FORGERY_POINTS = 5.0  # the default `spam_score`


class ImpersonationSignal(SignalName):
    OWN_DOMAIN_FORGED = auto(), 6.0, "From is in a local domain, and nothing shows that this domain sent the message"
    FORGED_COPY = auto(), 6.0, "A near copy of authenticated mail that someone rescued, with its From but no pass"
    LOOKALIKE_DOMAIN = auto(), 3.5, "The From domain resembles a local domain or a contact's"
    DISPLAY_NAME_SPOOF = auto(), 2.5, "The name of a local user or of a contact is on an unrelated address"
    FORGERY_OFFSET = auto(), 0.0, "A forgery earns no credit for resembling good mail", SignalKind.CONTRIBUTION


_FORGERY_NAMES = frozenset([*ImpersonationSignal, AuthenticationSignal.DMARC_FAIL])


class LocalDomains:
    def __init__(self, config: Config) -> None:
        self.names = frozenset(map(normalize_domain, config.local_domains))
        self.registered_names = frozenset(map(get_registered_domain, self.names))
        self.spelling_keys = frozenset(key for name in self.registered_names for key in list_spelling_keys(name))

    def __contains__(self, domain: str) -> bool:
        return not self.names.isdisjoint(list_parent_domains(domain))


def run_check(context: ScanContext) -> list[Signal]:
    local_domains = context.resources.get_instance(LocalDomains)
    contacts = context.resources.get_instance(ContactReplica)
    authentication = context.get_result(AuthenticationResults) or NO_RESULTS
    names = []
    if (local_domains.names or not contacts.is_empty) and get_origin(context) is not Origin.SUBMISSION:
        is_unaligned = any(map(local_domains.__contains__, authentication.unaligned_domains))
        if is_unaligned and not is_copy_of_sent(context, authentication):
            names.append(ImpersonationSignal.OWN_DOMAIN_FORGED)
        names += _compare_author(context.content.author, local_domains, contacts, authentication)
    if authentication.unaligned_domains and _copies_authenticated_ham(context, authentication):
        names.append(ImpersonationSignal.FORGED_COPY)
    if not (names or authentication.unaligned_domains):
        return []
    signals = list(map(context.create_signal, names))
    return signals + _cancel_credit(context.signals + signals)


def _copies_authenticated_ham(context: ScanContext, authentication: AuthenticationResults) -> bool:
    """A fit learns the wording of a rescued message, so withholding LEARNED_HAM would not stop its forged copy."""
    model, classification = context.model, context.results.get(Classification)
    if not (isinstance(model, WeightedModel) and isinstance(classification, WeightedClassification)):
        return False
    matches = model.corrections.find_matches(classification.tokenized.keys) if model.corrections else ()
    sender_domains = (
        match.sender_key.rpartition("@")[2] for match in matches if match.sender_key and not match.is_spam
    )
    return not authentication.unaligned_domains.isdisjoint(sender_domains)


def _compare_author(
    author: Address, local_domains: LocalDomains, contacts: ContactReplica, authentication: AuthenticationResults
) -> list[ImpersonationSignal]:
    domain, names = get_registered_domain(author.domain), []
    if domain in local_domains.registered_names:
        return []
    is_free_mail = is_free_mail_domain(domain)
    is_contact_domain = (FactKind.DOMAIN, domain) in contacts
    if not (is_free_mail or is_contact_domain):
        keys = list_spelling_keys(domain)
        is_near_contact = not contacts.is_empty and any((FactKind.SPELLING, key) in contacts for key in keys)
        if is_near_contact or not local_domains.spelling_keys.isdisjoint(keys):
            names.append(ImpersonationSignal.LOOKALIKE_DOMAIN)
    # A contact's employer, or a service that users reply to, may send under a known name from another address.
    is_related = is_contact_domain and not is_free_mail and author.domain not in authentication.unaligned_domains
    if not is_related and _has_known_name(author, local_domains, contacts):
        names.append(ImpersonationSignal.DISPLAY_NAME_SPOOF)
    return names


def _has_known_name(author: Address, local_domains: LocalDomains, contacts: ContactReplica) -> bool:
    """Whether the display name is that of someone else, or consists of that person's address."""
    name = author.display_name.strip("<>' ")
    if "@" in name and " " not in name:
        is_known = any(
            address.rpartition("@")[2] in local_domains or (FactKind.ADDRESS, address) in contacts
            for address in parse_addresses_leniently(name)[:1]
        )
    else:
        is_known = not contacts.is_empty and (FactKind.NAME, get_name_key(name)) in contacts
    return is_known and (FactKind.ADDRESS, author.address) not in contacts


def _cancel_credit(signals: list[Signal]) -> list[Signal]:
    """A forgery copies good mail, so once it is established, a negative sum of the other signals means nothing."""
    forgery_points = sum(signal.points for signal in signals if signal.name in _FORGERY_NAMES)
    other_points = sum(signal.points for signal in signals if signal.name not in _FORGERY_NAMES)
    if forgery_points < _FORGERY_POINTS or other_points >= 0:
        return []
    name = ImpersonationSignal.FORGERY_OFFSET
    return [Signal(name, -other_points, name.description)]
