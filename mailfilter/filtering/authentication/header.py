"""Read and write the Authentication-Results header (RFC 8601)."""

import re
from collections.abc import Collection

from mailfilter.core.domains import normalize_domain
from mailfilter.filtering.authentication.results import Method, MethodResult, Result
from mailfilter.mail.authserv_id import parse_authserv_id, strip_comments
from mailfilter.mail.header_fields import MAX_VALUE_CHARS
from mailfilter.mail.message import Headers

HEADER_NAME = "Authentication-Results"

_METHOD_RESULT = re.compile(r"\s*(\w+)\s*(?:/\s*\d+\s*)?=\s*(\w+)(?!\S)")
_PROPERTIES = {
    Method.SPF: "smtp.mailfrom",
    Method.DKIM: "header.d",
    Method.DMARC: "header.from",
    Method.ARC: "header.d",
}
_IDENTITY_PATTERNS = {
    Method.SPF: re.compile(r"\ssmtp\.mailfrom\s*=\s*(\S+)"),
    Method.DKIM: re.compile(r"\sheader\.[di]\s*=\s*(\S+)"),
    Method.DMARC: re.compile(r"\sheader\.from\s*=\s*(\S+)"),
}
_is_safe_domain = re.compile(r"[a-z0-9_.-]{1,253}").fullmatch


def format_header(authserv_id: str, results: Collection[MethodResult]) -> tuple[str, str]:
    """The name and the value, which is ASCII and folds with a bare LF."""
    lines = [
        f"{entry.method}={entry.result}"
        + (f" ({entry.reason})" if entry.reason else "")
        + (f" {_PROPERTIES[entry.method]}={entry.domain}" if _is_safe_domain(entry.domain) else "")
        for entry in results
    ]
    return HEADER_NAME, ";\n\t".join([normalize_domain(authserv_id), *(lines or ["none"])])


def read_trusted_results(
    headers: Headers, authserv_ids: Collection[str], methods: Collection[str]
) -> list[MethodResult]:
    """For each of `methods`, the results in the topmost header that reports it under one of `authserv_ids`."""
    trusted_ids = {parse_authserv_id(authserv_id) for authserv_id in authserv_ids}
    results: list[MethodResult] = []
    for name, value in headers:
        if name == "authentication-results" and len(value) <= MAX_VALUE_CHARS:
            value = strip_comments(value)
            if parse_authserv_id(value) in trusted_ids:
                unread_methods = set(methods).difference(entry.method for entry in results)
                results += [entry for entry in parse_results(value) if entry.method in unread_methods]
    return results


def parse_results(value: str) -> list[MethodResult]:
    """The SPF, DKIM and DMARC results in a header's value. An unknown result is read as `neutral`."""
    results = []
    for clause in strip_comments(value).lower().split(";")[1:]:
        if (match := _METHOD_RESULT.match(clause)) and match[1] in _IDENTITY_PATTERNS:
            method = Method(match[1])
            identity = _IDENTITY_PATTERNS[method].search(clause)
            domain = normalize_domain(identity[1].rpartition("@")[2]) if identity else ""
            results.append(MethodResult(method, Result(match[2]) if match[2] in Result else Result.NEUTRAL, domain))
    return results
