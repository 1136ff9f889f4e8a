"""DKIM (RFC 6376): a result for each of a bounded number of signatures."""

from mailfilter.clients.dns import DnsSession, RecordType
from mailfilter.core.domains import get_registered_domain
from mailfilter.filtering.authentication.canonicalization import SignedMessage
from mailfilter.filtering.authentication.results import Method, MethodResult, Result
from mailfilter.filtering.authentication.signatures import (
    Signature,
    SignatureError,
    SignatureKind,
    parse_signature,
    verify_message_signature,
)

MAX_VERIFIED_SIGNATURES = 5
_MAX_PARSED_SIGNATURES = 20
_NO_SIGNATURE = MethodResult(Method.DKIM, Result.NONE)


class DkimVerifier:
    """Starts the key queries when it is created. Signatures that could align with `author_domain` come first."""

    def __init__(
        self,
        session: DnsSession,
        message: SignedMessage,
        author_domain: str,
        max_signatures: int = MAX_VERIFIED_SIGNATURES,
    ) -> None:
        self._session, self._message = session, message
        self._signatures: list[Signature] = []
        self._parse_failure = _NO_SIGNATURE
        for field in message.fields.get(b"dkim-signature", [])[:_MAX_PARSED_SIGNATURES]:
            try:
                self._signatures.append(parse_signature(field, SignatureKind.DKIM))
            except SignatureError as error:
                self._parse_failure = MethodResult(Method.DKIM, error.result, reason=error.reason)
        if len(self._signatures) > 1:
            organization = get_registered_domain(author_domain)
            self._signatures.sort(key=lambda signature: get_registered_domain(signature.domain) != organization)
            del self._signatures[max_signatures:]
        for signature in self._signatures:
            session.start_query(signature.key_name, RecordType.TXT)

    async def verify_signatures(self) -> list[MethodResult]:
        """At least one result."""
        return [await self._verify_signature(signature) for signature in self._signatures] or [self._parse_failure]

    async def _verify_signature(self, signature: Signature) -> MethodResult:
        if b"from" not in signature.signed_names:
            return MethodResult(Method.DKIM, Result.PERMERROR, signature.domain, "From is not signed")
        if len(self._message.fields.get(b"from", ())) > 1:  # only the last is signed, and a client shows the first
            return MethodResult(Method.DKIM, Result.POLICY, signature.domain, "several From headers")
        try:
            await verify_message_signature(self._session, self._message, signature)
        except SignatureError as error:
            return MethodResult(Method.DKIM, error.result, signature.domain, error.reason)
        return MethodResult(Method.DKIM, Result.PASS, signature.domain)
