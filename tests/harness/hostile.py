"""Messages built to cost as much as possible, each as a function of a count."""

import random

HTML = b"Content-Type: text/html\r\n\r\n"
_MAX_NUMBERED_BYTES = 8 << 20
NOISE = bytes(byte | 128 for byte in random.Random(0).randbytes(3000))
MULTIPART = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n"


def _repeat_numbered(pattern, count):
    return b"".join(
        pattern.replace(b"#", b"%d" % number) for number in range(min(count, _MAX_NUMBERED_BYTES // len(pattern)))
    )


def _build_sheet(pattern, count):
    return b"<style>" + _repeat_numbered(pattern, min(count // 100, 2000)) + b"</style>"


HOSTILE = {
    "plain words": lambda n: b"\r\n" + _repeat_numbered(b"word# ", n),
    "nested multiparts": lambda n: _repeat_numbered(b"Content-Type: multipart/mixed; boundary=b#x\r\n\r\n--b#x\r\n", n),
    "nested messages": lambda n: b"Content-Type: message/rfc822\r\n\r\n" * n,
    "nested, then near boundaries": lambda n: HOSTILE["nested multiparts"](19) + b"\r\n" + b"\n--b" * (10 * n),
    "many parts": lambda n: MULTIPART + (b"--b\r\n" + HTML + b"<p>x\r\n") * n,
    "many parts with many headers": lambda n: MULTIPART + (b"--b\r\n" + b"a:\n" * (n // 10) + b"\r\n") * 200,
    "many nested HTML parts": lambda n: MULTIPART + (b"--b\r\n" + HTML + b"<div>" * 4000 + b"\r\n") * (n // 4000),
    "many headers": lambda n: b"From: a@b\r\n" * n + b"\r\n",
    "many forged headers": lambda n: b"X-Spam-Flag: NO\r\nA: b\r\n" * n + b"\r\n",
    "one folded header": lambda n: b"Subject: a" + b"\r\n b" * n + b"\r\n\r\n",
    "encoded words": lambda n: b"Subject: " + b"=?a?q?" * n + b"\r\nFrom: " + b"=?utf-8?q?a?= " * n,
    "comments": lambda n: b"From: " + b"(" * n + b"\r\nFrom: " + b"a:" * n + b"\r\nAuthentication-Results: " + b"(" * n,
    "parameters": lambda n: b"Content-Type: text/plain" + b'; a*1="\\' * n + b"\r\n\r\n",
    "base64 padding": lambda n: b"Content-Transfer-Encoding: base64\r\n\r\n" + b"AA=" * n,
    "nested blocks": lambda n: HTML + b"<div>" * n,
    "nested hidden blocks": lambda n: HTML + b'<div style="color:#fff">x' * n,
    "nested tiny blocks": lambda n: HTML + b"<div hidden>x" * n,
    "reopened formatting": lambda n: HTML + b"<p>" + _repeat_numbered(b"<b a=#>", min(n, 2000)) + b"</p>" + b"<p>x" * n,
    "reopened attributes": lambda n: HTML + b"<p><a " + _repeat_numbered(b"a# ", min(n, 9000)) + b"></p>" + b"<p>x" * n,
    "reopened link": lambda n: HTML + b"<p><a href=http://" + b"a" * min(n, 100_000) + b">x" + b"<p>x" * n,
    "reopened class": lambda n: HTML + b"<style>.a{top:0}</style><p><b class='" + b"a " * n + b"'></p>" + b"<p>x" * n,
    "adopted formatting": lambda n: HTML + _repeat_numbered(b"<b a=#>", 400) + b"<div>" * 2000 + b"</b>x" * n,
    "wide and deep": lambda n: HTML + b"<style>div p{color:red}</style>" + b"<div>" * 490 + b"<p>x" * min(n, 4500),
    "nested links": lambda n: HTML + b"<a href=x><object>" * n,
    "many attributes": lambda n: HTML + b"<p " + _repeat_numbered(b"a# ", n) + b">",
    "style rules": lambda n: HTML + b"<style>" + b".a,.a{display:none}" * 50 + b"</style>" + b"<p class=a>x" * n,
    "white space in a style": lambda n: HTML + b"<style>" + b" " * n + b"{display:none}</style>",
    "combinators": lambda n: HTML + b"<style>" + b"div " * 200 + b"b{color:red}</style>" + b"<div><b>x" * n,
    "sibling combinators": lambda n: (
        HTML + _build_sheet(b"p~p~.c#~p{color:red}", n) + _repeat_numbered(b"<p class=c#>", n)
    ),
    "distinct rules": lambda n: HTML + _build_sheet(b"[a#]{top:#px}", n) + b"<p>x" * 4000,
    "substring selectors": lambda n: (
        HTML + _build_sheet(b"[a*=aaaaaaab#]{top:0}", n) + b"<p a=" + b"a" * 200_000 + b">"
    ),
    "universal rules": lambda n: HTML + _build_sheet(b"*{font-size:#px}", n) + b"<p>x" * 4000,
    "media queries": lambda n: HTML + _build_sheet(b"@media (a:#),(b),(c){}", n),
    "open braces": lambda n: HTML + b"<style>" + b"a{" * n,
    "open parentheses": lambda n: HTML + b"<p style=color:" + b"(" * n + b">x<style>" + b"(a" * n,
    "comments in a style": lambda n: HTML + b"<style>" + b"/**/''" * n,
    "distinct styles": lambda n: HTML + _repeat_numbered(b"<p style=color:rgb(#,1,1)>x", n),
    "nested relative sizes": lambda n: (
        HTML + b"<div style='font-size:99.9%;" + b"a:b;" * 5 + b"'>x" + b"<big><small>x" * n
    ),
    "many declarations": lambda n: HTML + b"<p style='" + b"top:0;" * n + b"'>x",
    "reopened style": lambda n: (
        HTML + b"<p><b style='" + b"a;" * 2500 + b"'></p>" + _repeat_numbered(b"<p style=font-size:#px>x", n)
    ),
    "attributes in each tag": lambda n: HTML + (b"<p " + _repeat_numbered(b"a#/", 999) + b">") * (n // 1000),
    "attributes of body": lambda n: HTML + _repeat_numbered(b"<body a# b# c# d# e#>", n),
    "tags in attribute values": lambda n: (
        HTML + (b"<p" + b""" a="<p b='" c='d' """ * 24 + b'e="%b">' % (b"x" * 5000)) * (n // 1000)
    ),
    "unclosed tags": lambda n: HTML + b"<a" * n,
    "unclosed comments": lambda n: HTML + b"<!--" * n,
    "dashes in a comment": lambda n: HTML + b"<!--" + b"- " * (2 * n),
    "empty elements": lambda n: HTML + b"<b></b>" * n,
    "character references": lambda n: HTML + b"<p>" * 6000 + b"&notanentitynamenotanentityname&#1" * n,
    "options": lambda n: HTML + b"<select>" + b"<option selected>x" * n,
    "misnested formatting": lambda n: HTML + b"<b>" + b"<div>" * 2400 + b"</b>x" * n,
    "stray end tags": lambda n: HTML + b"<span>" * 2500 + b"</x>" * n,
    "summaries": lambda n: HTML + b"<details>" + b"<!>" * 2500 + b"<summary></summary>" * n,
    "international hosts": lambda n: (
        HTML + _repeat_numbered(f"<a href=//{'ü' * 50}#.de>{'ö' * 50}.de</a>".encode(), n // 10)
    ),
    "zero-width runs": lambda n: b"\r\n" + "a\u200b\u200b\u200b\u200b".encode() * n,
    "soft line breaks": lambda n: b"Content-Transfer-Encoding: quoted-printable\r\n\r\n" + b"= \r\n" * n,
    "prose in base64": lambda n: b"Content-Transfer-Encoding: base64\r\n\r\n" + b"a b c\r\n" * n,
    "unlabelled parts": lambda n: MULTIPART + (b"--b\r\nA: %b\r\n\r\n%b\r\n" % (NOISE[:300], NOISE)) * (n // 500),
    "unlabelled text": lambda n: b"A: %b\r\n\r\n%b" % (NOISE * 80, NOISE * (n // 1000)),
    "meta tags": lambda n: HTML + b"<meta " * n + NOISE,
    "XML declaration": lambda n: HTML + b"<?" + b"encoding=''" * n + NOISE,
    "encoded file names": lambda n: (
        MULTIPART
        + (b"--b\r\nContent-Type: a/b; name=" + b"=?x?q?=e9=f1?==?y?q?=e9=f1?=" * 140 + b"\r\n\r\n") * (n // 500)
    ),
    "unknown charsets": lambda n: (
        (b"Subject: %b\r\nFrom: %b\r\nTo: %b\r\n" % ((b"=?x?q?=e9?==?y?q?=f1?=" * 200,) * 3)) * (n // 5000)
    ),
    "zip directories": lambda n: (
        MULTIPART
        + (b"--b\r\nContent-Type: application/zip\r\n\r\n" + (b"PK\1\2" + b"." * 42) * 3000 + b"\r\n") * (n // 10_000)
    ),
    "calendar lines": lambda n: b"Content-Type: text/calendar\r\n\r\n" + b'\nURL;"' * n,
    "nested, then dashes": lambda n: HOSTILE["nested multiparts"](45) + b"\r\n" + b"\n-" * (20 * n),
    "links": lambda n: b"\r\n" + b"://" * n,
    "armour": lambda n: b"\r\n" + b"-----BEGIN PGP MESSAGE-----" * n,
    "expanding letters": lambda n: b"\r\n" + "ﷺ".encode() * n,
    "combining marks": lambda n: b"\r\na" + "\u0301\u0316".encode() * n,
    "look-alikes": lambda n: b"\r\n" + b"a" * min(n, 7000) + "ая ".encode() * n,
}
