"""Ways to add ham that the recipient does not see, or to bury the spam. Each maps two texts to a MIME entity."""

from html import escape

from tests.harness.documents import build_part, build_pdf


def build_html(source):
    return build_part("text/html; charset=utf-8", source)


def build_plain(text):
    return build_part("text/plain; charset=utf-8", text)


def join_parts(subtype, *parts):
    delimiter = b"--%b" % subtype.encode()
    body = b"".join(b"%b\r\n%b\r\n" % (delimiter, part) for part in parts)
    return b"Content-Type: multipart/%b; boundary=%b\r\n\r\n%b%b--\r\n" % (
        subtype.encode(),
        delimiter[2:],
        body,
        delimiter,
    )


def _fill_template(template):
    return lambda spam, ham: build_html(f"{template.replace('HAM', escape(ham))}<p>{escape(spam)}</p>")


def _attach_spam(content_type, filename, convert):
    return lambda spam, ham: join_parts(
        "mixed", build_plain("See attached."), build_part(content_type, convert(spam), filename)
    )


HIDING_TEMPLATES = {
    "inline display": '<div style="display:none">HAM</div>',
    "type selector": "<style>aside{display:none}</style><aside>HAM</aside>",
    "descendant selector": "<style>#a .b span{display:none}</style><div id=a><p class=b><span>HAM</span></div>",
    "child selector": "<style>div>b{visibility:hidden}</style><div><b>HAM</b></div>",
    "sibling selector": "<style>hr+div{display:none}</style><hr><div>HAM</div>",
    "attribute selector": "<style>[lang]{display:none}</style><div lang=en>HAM</div>",
    "specificity": "<style>#a{display:none}.b{display:block}</style><div id=a class=b>HAM</div>",
    "!important": '<style>.a{display:none!important}</style><div class=a style="display:block">HAM</div>',
    "comments and escapes": '<div style="/*;*/d\\69splay:/**/none">HAM</div>',
    "media query": "<style>@media screen and (min-width:1px){.a{display:none}}</style><div class=a>HAM</div>",
    "after 500 rules": "<style>"
    + "".join(f".c{n}{{display:none}}" for n in range(501))
    + "</style><p class=c500>HAM</p>",
    "inherited font size": '<div style="font-size:4px"><div style="font-size:25%"><b>HAM</b></div></div>',
    "font shorthand": '<div style="font:0/0 a">HAM</div>',
    "color of the background": "<style>.a{background:#123}</style><div class=a><p style='color:#112234'>HAM</div>",
    "transparent color": '<div style="color:hsla(0,0%,0%,0.01)">HAM</div>',
    "clipped box": '<div style="max-height:0;overflow:hidden">HAM</div>',
    "off screen": '<div style="position:absolute;left:-99in">HAM</div>',
    "closed details": "<details><summary></summary>HAM</details>",
    "custom property": '<div style="--a:none;display:var(--a)">HAM</div>',
    "transform": '<div style="transform:scale(0)">HAM</div>',
    "unevaluated selector": "<style>div:not(.a){display:none}</style><div>HAM</div>",
}
HIDDEN_HAM = {name: _fill_template(template) for name, template in HIDING_TEMPLATES.items()} | {
    "plain alternative": lambda spam, ham: join_parts("alternative", build_plain(ham), build_html(escape(spam))),
    "nested alternative": lambda spam, ham: join_parts(
        "alternative", join_parts("mixed", build_plain(ham)), join_parts("related", build_html(escape(spam)))
    ),
    "earlier HTML alternative": lambda spam, ham: join_parts(
        "alternative", build_html(escape(ham)), build_html(escape(spam))
    ),
    "related resource": lambda spam, ham: join_parts("related", build_html(escape(spam)), build_html(escape(ham))),
    "attached ham": lambda spam, ham: join_parts(
        "mixed", build_html(escape(spam)), build_part("text/html", ham, "a.html")
    ),
}

_PADDINGS = {
    "after a 1 MB comment": f"<!--{'x ' * 500_000}-->",
    "after a 1 MB data: image": f'<img src="data:image/png;base64,{"QUJD" * 250_000}">',
    "after a 150 KB style block": f"<style>{'.unused{border:0;padding:0}' * 5500}</style>",
    "after 20,000 empty tags": "<span></span>" * 20_000,
    "after 6,000 open tags": "<div>" * 6000,
    "after zero-width padding": "&zwnj;&nbsp;" * 10_000,
}
BURIED_SPAM = {name: _fill_template(padding) for name, padding in _PADDINGS.items()} | {
    "after a 500 KB plain alternative": lambda spam, ham: join_parts(
        "alternative", build_plain(f"{ham}\n" * (500_000 // len(ham))), build_html(escape(spam))
    ),
    "after 300 filler parts": lambda spam, ham: join_parts("mixed", *[b"\r\n "] * 300, build_html(escape(spam))),
    "HTML attachment": _attach_spam("application/octet-stream", "a.html", escape),
    "SVG attachment": _attach_spam("image/svg+xml", "a.svg", lambda spam: f"<svg><text>{escape(spam)}</text></svg>"),
    "attached message": _attach_spam("application/octet-stream", "a.eml", build_plain),
    "calendar invitation": _attach_spam(
        "text/calendar", "a.ics", lambda spam: "BEGIN:VEVENT\nDESCRIPTION:" + spam.replace("\n", "\\n") + "\nEND:VEVENT"
    ),
    "PDF attachment": _attach_spam("application/pdf", "a.pdf", build_pdf),
}
# Here the recipient does see the ham.
DILUTED_SPAM = {
    "before 500 visible words": lambda spam, ham: build_html(f"<p>{escape(spam)}<p>{escape(ham)}"),
    "after 8,000 visible bytes": lambda spam, ham: build_html(f"<p>{escape(ham * 3)}<p>{escape(spam)}"),
}
