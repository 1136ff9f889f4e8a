"""The effective policy of a recipient: the site's, then its domain's overrides, then its address's."""

from functools import lru_cache

import msgspec

from mailfilter.core.config import Config
from mailfilter.core.config.policy import parse_scope
from mailfilter.core.mail_addresses import normalize_address

SITE_SCOPE = ""


class RecipientPolicy(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool
    spam_score: float
    quarantine_score: float | None
    reject_score: float | None
    reject_text: str
    never_reject_to: tuple[str, ...]
    subject_tag: str | None
    dry_run: bool
    scopes: tuple[str, ...]  # as `list_scopes` returns them
    sources: dict[str, str]  # for each overridden key, the scope that sets it


POLICY_KEYS = RecipientPolicy.__struct_fields__[:-2]


def normalize_recipient(recipient: str) -> str:
    """`kim@example.org` for `"Kim+shop"@Example.org.`."""
    local_part, at_sign, domain = normalize_address(recipient).rpartition("@")
    local_part, domain = (local_part, domain) if at_sign else (domain, "")
    local_part = local_part.strip('"')
    return (local_part.partition("+")[0] or local_part) + at_sign + domain


def list_scopes(recipient: str) -> tuple[str, ...]:
    """The site, the domain, the address, and the address with its +detail, in the order of inheritance."""
    if "@" not in recipient:
        return (SITE_SCOPE,)
    address = normalize_recipient(recipient)
    return tuple(dict.fromkeys((SITE_SCOPE, address.rpartition("@")[2], address, normalize_address(recipient))))


class PolicyResolver:
    def __init__(self, config: Config) -> None:
        self._site_settings = {key: getattr(config.policy, key) for key in POLICY_KEYS}
        self._overrides = {parse_scope(key): override for key, override in config.policy.overrides.items()}
        self.resolve_policy = lru_cache(maxsize=4096)(self._resolve_policy)

    def _resolve_policy(self, recipient: str) -> RecipientPolicy:
        """`@domain` gives a domain's policy, and an empty `recipient` the site's."""
        settings, sources, scopes = self._site_settings.copy(), {}, list_scopes(recipient)
        for scope in scopes:
            for key in POLICY_KEYS if scope in self._overrides else ():
                if (value := getattr(self._overrides[scope], key)) is not msgspec.UNSET:
                    settings[key], sources[key] = value, scope
        return RecipientPolicy(**settings, scopes=scopes, sources=sources)
