"""Sending domains with SPF, DKIM and DMARC records, and signed mail from them."""

import base64
import hashlib
from functools import cache

import dkim
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa
from dkim.canonicalization import Relaxed

from mailfilter.filtering.context import Envelope
from mailfilter.filtering.pipeline import create_context, run_message_checks
from mailfilter.filtering.policy import decide_action
from mailfilter.mail.mime import parse_message
from tests.harness.samples import generate_words

LOCAL_DOMAIN = "example.test"
GENUINE_CLIENT, FORGING_CLIENT, FORWARDING_CLIENT = "192.0.2.10", "203.0.113.66", "198.51.100.7"
_DOMAINS = {  # the one authorized client, and the DMARC tags
    LOCAL_DOMAIN: (GENUINE_CLIENT, "p=none"),
    "bank.example": (GENUINE_CLIENT, "p=reject; sp=quarantine"),
    "strict.example": (GENUINE_CLIENT, "p=reject; adkim=s; aspf=s"),
    "sampled.example": (GENUINE_CLIENT, "p=reject; pct=10"),
    "northwind.example": (GENUINE_CLIENT, "p=none"),
    "lists.example": (FORWARDING_CLIENT, None),
    "forwarder.example": (FORWARDING_CLIENT, None),
    "gmail.com": (FORWARDING_CLIENT, None),
    "evil.example": (FORGING_CLIENT, None),
    "northwlnd.example": (FORGING_CLIENT, "p=reject"),
}
FAILING_ZONE = "servfail.example"


@cache
def generate_rsa_key():
    return rsa.generate_private_key(65537, 2048)


@cache
def generate_ed25519_key():
    return ed25519.Ed25519PrivateKey.generate()


def format_rsa_record():
    public_key = generate_rsa_key().public_key()
    der = public_key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return f"v=DKIM1; p={base64.b64encode(der).decode()}"


def list_sender_records():
    """For `run_nsd`. Every domain has the selectors `rsa`, `ed` and `revoked`."""
    ed25519_key = base64.b64encode(generate_ed25519_key().public_key().public_bytes_raw()).decode()
    records = [("rsa._domainkey.mail.strict.example", "TXT", format_rsa_record())]
    for domain, (client, dmarc_tags) in _DOMAINS.items():
        records += [
            (domain, "TXT", f"v=spf1 include:_spf.{domain} -all"),
            (f"_spf.{domain}", "TXT", f"v=spf1 ip6:2001:db8::/64 ip4:{client}"),
            (f"rsa._domainkey.{domain}", "TXT", format_rsa_record()),
            (f"ed._domainkey.{domain}", "TXT", f"v=DKIM1; k=ed25519; p={ed25519_key}"),
            (f"revoked._domainkey.{domain}", "TXT", "v=DKIM1; p="),
        ]
        if dmarc_tags:
            records.append((f"_dmarc.{domain}", "TXT", f"v=DMARC1; {dmarc_tags}"))
    return records


def build_mail(author, body=None, to="bob@example.test", subject="Figures", message_id="1@mail.example", extra=""):
    head = f"From: {author}\nTo: {to}\nSubject: {subject}\nMessage-ID: <{message_id}>\n{extra}"
    return f"{head}\n{body or generate_words('ham', 'sender')}\n".replace("\n", "\r\n").encode()


def add_list_changes(raw, list_id="dev.lists.example"):
    """What a mailing list does to a post, which breaks its signature."""
    raw = raw.replace(b"\r\nSubject: ", b"\r\nSubject: [dev] ", 1)
    return f"List-Id: Developers <{list_id}>\r\n".encode() + raw + b"-- \r\ndev list\r\n"


def sign_mail(raw, domain, selector="rsa", canonicalization="relaxed/relaxed", **options):
    """By dkimpy, which shares no hashing code with our verifier."""
    key = generate_rsa_key().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    algorithms = tuple(canonicalization.encode().split(b"/"))
    return dkim.sign(raw, selector.encode(), domain.encode(), key, canonicalize=algorithms, **options) + raw


def sign_mail_with_ed25519(raw, domain):
    """dkimpy would need PyNaCl."""
    tags, fields = _describe_message(raw)
    return _sign_fields(b"DKIM-Signature", f"v=1; a=ed25519-sha256; d={domain}; s=ed; {tags}", fields) + raw


def seal_mail(raw, domain, results):
    """Add the first ARC set."""
    tags, fields = _describe_message(raw)
    common_tags = f"i=1; a=rsa-sha256; d={domain}; s=rsa"
    recorded = f"ARC-Authentication-Results: i=1; {domain}; {results}\r\n".encode()
    signature = _sign_fields(b"ARC-Message-Signature", f"{common_tags}; {tags}", fields)
    seal = _sign_fields(b"ARC-Seal", f"{common_tags}; cv=none", [each.split(b":", 1) for each in (recorded, signature)])
    return seal + signature + recorded + raw


async def run_checks(resources, raw, client=GENUINE_CLIENT, sender="", **envelope):
    envelope = Envelope(client_address=client, sender=sender, **{"helo": "client.invalid"} | envelope)
    return await run_message_checks(create_context(resources, raw, parse_message(raw), envelope))


async def scan_mail(resources, raw, client=GENUINE_CLIENT, sender="", **envelope):
    context = await run_checks(resources, raw, client, sender, **envelope)
    verdict = decide_action(context, [], frozenset()).verdict
    assert "SCAN_ERROR" not in verdict.tests
    return verdict


def get_points(verdict):
    """Of the signals that come from the sender checks."""
    return {
        str(signal.name): round(signal.points, 3)
        for signal in verdict.signals
        if signal.name in verdict.tests and not type(signal.name).__module__.endswith((".classifier", ".signal"))
    }


def _describe_message(raw):
    headers, body = dkim.rfc822_parse(raw)
    body_hash = base64.b64encode(hashlib.sha256(Relaxed.canonicalize_body(body)).digest()).decode()
    return f"c=relaxed/relaxed; h=from:subject; bh={body_hash}", dkim.select_headers(headers, [b"from", b"subject"])


def _sign_fields(name, tags, fields):
    value = f" {tags}; b=".encode()
    data = b"".join(b":".join(field) for field in Relaxed.canonicalize_headers([*fields, (name, value)])).rstrip()
    if "ed25519" in tags:
        signature = generate_ed25519_key().sign(hashlib.sha256(data).digest())
    else:
        signature = generate_rsa_key().sign(data, padding.PKCS1v15(), hashes.SHA256())
    return name + b":" + value + base64.b64encode(signature) + b"\r\n"
