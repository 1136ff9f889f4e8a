"""Domain names, by the public suffix list."""

from functools import cache, lru_cache
from pathlib import Path

lazy import idna
lazy from publicsuffixlist import PSLFILE, PublicSuffixList, encode_idn

_MAX_DOMAIN_CHARS = 255
_MAX_LABELS = 20
_RESERVED_SUFFIXES = (".example", ".invalid", ".test")


@cache
def _load_suffix_list() -> PublicSuffixList:
    rules = [line for line in Path(PSLFILE).read_text("utf-8").splitlines() if line and not line.startswith("//")]
    # The library would encode the ASCII rules too, which is half of its load time.
    rules += [encode_idn(rule) for rule in rules if not rule.isascii()]
    return PublicSuffixList(rules, accept_encoded_idn=False)


@lru_cache(maxsize=8192)
def get_registered_domain(host: str) -> str:
    """`example.co.uk` for `mail.Example.co.uk.`. A host that is itself a public suffix is returned whole."""
    host = host.lower().rstrip(".")
    return _load_suffix_list().privatesuffix(host) or host


def has_known_suffix(host: str) -> bool:
    """Whether `host` ends in a top-level domain that exists, or that RFC 2606 reserves."""
    return host.endswith(_RESERVED_SUFFIXES) or bool(_load_suffix_list().publicsuffix(host, accept_unknown=False))


def normalize_domain(domain: str) -> str:
    """Lower-case ASCII without a trailing dot: `xn--bcher-kva.example` for `Bücher.example.`."""
    if domain.isascii():
        return domain.lower().rstrip(".")
    try:
        return idna.encode(domain[:_MAX_DOMAIN_CHARS], uts46=True).decode().rstrip(".")
    except UnicodeError:  # not a valid IDN, so it can equal only itself
        return domain.lower().rstrip(".")


def list_parent_domains(domain: str) -> list[str]:
    """`a.example.org`, `example.org` and `org` for the normalized domain `a.example.org`."""
    labels = domain.split(".")[-_MAX_LABELS:]
    return [".".join(labels[index:]) for index in range(len(labels))]
