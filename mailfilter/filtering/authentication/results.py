"""What is known about who sent a message. The authentication check shares it through `ScanContext.set_result`."""

from enum import StrEnum, auto

import msgspec

from mailfilter.core.domains import get_registered_domain, list_parent_domains


class Method(StrEnum):
    SPF = auto()
    DKIM = auto()
    DMARC = auto()
    ARC = auto()


class Result(StrEnum):
    """RFC 8601, 2.7."""

    NONE = auto()
    PASS = auto()
    FAIL = auto()
    SOFTFAIL = auto()
    NEUTRAL = auto()
    POLICY = auto()
    TEMPERROR = auto()
    PERMERROR = auto()


class MethodResult(msgspec.Struct, frozen=True, gc=False):
    method: Method
    result: Result
    domain: str = ""  # normalized: the envelope's for SPF, `d=` for DKIM, From's for DMARC, the last sealer for ARC
    reason: str = ""  # our own ASCII text, never the sender's


class AuthenticationResults(msgspec.Struct, frozen=True, gc=False):
    results: tuple[MethodResult, ...] = ()
    domains: frozenset[str] = frozenset()  # those with an SPF, DKIM or DMARC pass
    sender_key: str = ""  # the From address, if it is the only one and its domain has an aligned pass
    unaligned_domains: frozenset[str] = frozenset()  # of From: fully evaluated, and without an aligned pass

    def is_domain_authenticated(self, domain: str) -> bool:
        """Whether the normalized `domain`, or a parent of it below the public suffix, has a pass."""
        parents = self.domains.intersection(list_parent_domains(domain))
        return any(len(parent) >= len(get_registered_domain(domain)) for parent in parents)

    def format_summary(self) -> str:
        """Such as `spf=pass dkim=pass dmarc=pass`."""
        return " ".join(f"{result.method}={result.result}" for result in self.results)


NO_RESULTS = AuthenticationResults()
