"""Sessions, scopes, request guards, and text from mail."""

import base64
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from mailfilter.core.list_entries import ListKind
from mailfilter.services.access import open_access
from mailfilter.services.history import find_entries
from mailfilter.services.lists import add_entry, list_entries
from mailfilter.web.app import create_app
from mailfilter.web.routes.check import MAX_UPLOAD_BYTES
from tests.harness.daemon import Deployment
from tests.harness.system import find_free_port

OPERATOR_PATHS = {"/diagnostics", "/review/suspects", "/models", "/models/rollback"}
DOMAIN_PATHS = {"/thresholds", "/check"}
HOSTILE = "\"'><img src=/x onerror=alert(1)><b>{{7*7}}\u202e\x1b"
REVEALED = "\"'><img src=/x onerror=alert(1)><b>{{7*7}}\\u202e\\x1b"


def list_routes(config, entry_id):
    routes = [route for route in create_app(config).routes if route.path not in ("/login", "/static")]
    return [(method, route.path.format(identifier=entry_id)) for route in routes for method in route.methods - {"HEAD"}]


def send_request(page, method, path, **fields):
    """With the session's CSRF token, unless `fields` has one."""
    if method == "POST" and page.url != "about:blank":
        fields = {"csrf_token": page.locator("[name=csrf_token]").first.get_attribute("value")} | fields
    return page.request.fetch(path, method=method, form=fields if method == "POST" else None, max_redirects=0)


def test_every_route_needs_a_session(console):
    entry_id, page = console.traffic.hold_message("Private subject"), console.open_page()
    routes = list_routes(console.config, entry_id)
    assert len(routes) > 15
    for session_token in ("", "guessed", console.create_link().partition("token=")[2]):
        page.context.add_cookies([{"name": "mailfilter_session", "value": session_token, "url": console.url}])
        for method, path in routes:
            response = send_request(page, method, path, id=entry_id, action="release")
            assert (response.status, "Private" in response.text()) == (401, False), path
    assert console.sink.deliveries == []


@pytest.mark.parametrize(("prefix", "refused_paths"), [("", OPERATOR_PATHS), ("kim@", OPERATOR_PATHS | DOMAIN_PATHS)])
def test_every_route_keeps_to_the_scope(console, domain, prefix, refused_paths):
    other = "private@other.example" if not prefix else f"private@{domain}"
    foreign = console.traffic.hold_message("Private subject", to=[other], queue_id="FOREIGN")
    console.traffic.add_message("Private unsure", to=[other], score=4.0)
    raw = f"From: a@shop.example\r\nTo: kim@{domain}, {other}\r\nSubject: Shared\r\n\r\ntext\r\n".encode()
    shared = console.traffic.hold_message(raw=raw, to=[other, f"kim@{domain}"], description=f"Looks like {other}")
    with open_access(console.config) as access:
        for scope in ("", other):
            add_entry(access, scope, ListKind.BLOCK, "private.example")
    page = console.log_in(prefix + domain)

    for method, path in list_routes(console.config, shared):
        if path in refused_paths:
            assert send_request(page, method, path, version="1").status == 403, path
        elif method == "GET":
            response = send_request(page, method, path)
            assert (response.status, "private" in response.text().lower()) == (200, False), path
    assert "Shared" not in send_request(page, "GET", f"/history?to={other}").text()
    for status, method, path, fields in (
        (404, "GET", f"/history/{foreign}", {}),
        (404, "GET", "/history/FOREIGN", {}),
        *(
            (404, "POST", f"/history/{foreign}", {"action": action})
            for action in ("spam", "ham", "undo", "allow", "block")
        ),
        *(
            (404, "POST", "/quarantine", {"id": foreign, "action": each})
            for each in ("release", "resend", "rescue", "delete")
        ),
        *(
            (403, "POST", path, {"scope": other, "kind": "block", "entry": "private.example"})
            for path in ("/lists", "/lists/remove")
        ),
        (403, "GET", f"/policy?recipient={other}", {}),
        (403, "GET", "/thresholds?domain=other.example", {}),
        (403, "POST", "/check", {"message": "text", "recipient": other}),
    ):
        assert send_request(page, method, path, **fields).status == status, (path, fields)

    assert send_request(page, "POST", "/quarantine", id=shared, action="rescue").status == 303
    assert [delivery.recipients for delivery in console.sink.deliveries] == [[f"kim@{domain}".encode()]]
    with open_access(console.config, other) as access:
        (entry,) = find_entries(access, shared)
        assert (entry.state, entry.correction) == ("held", "")
        assert [stored.entry for stored in list_entries(access)] == ["private.example"]


def test_operator_link_works_once_and_logout_ends_the_session(console):
    link, page = console.deployment.run_command("web", "login").out.strip(), console.open_page()
    assert page.request.head(link).ok
    page.goto(link)
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    for unusable_link in (link, console.create_link(lifetime_seconds=-1)):
        assert console.open_page().goto(unusable_link).status == 401
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading")).to_have_text("You are not logged in")
    page.context.add_cookies([cookie])
    assert page.goto("/history").status == 401


def test_opening_a_recipient_link_does_not_use_it_up(console):
    link = console.deployment.run_command("web", "login", "--recipient", "Kim+a@Example.org").out.strip()
    scanner, page = console.open_page(), console.open_page()
    assert scanner.goto(link).ok
    assert scanner.context.cookies() == []
    page.goto(link)
    page.get_by_role("button", name="Log in").click()
    expect(page.locator(".account")).to_contain_text("kim@example.org")
    assert scanner.goto(link).status == 401


def test_post_needs_the_token_of_its_session_and_the_same_origin(console, domain):
    page, other_page = console.log_in(domain), console.log_in(domain)
    own_token, other_token = (
        each.locator("[name=csrf_token]").first.get_attribute("value") for each in (page, other_page)
    )
    operator_page = console.log_in()
    for method, path in list_routes(console.config, "0"):
        for token in ("", other_token) if method == "POST" else ():
            assert send_request(operator_page, method, path, csrf_token=token).status == 403, path
    form = {"csrf_token": own_token, "kind": "block", "entry": "a.example", "next": "//elsewhere.example"}
    assert page.request.post("/lists", form=form, headers={"Sec-Fetch-Site": "same-site"}).status == 403
    assert page.request.post("/lists", form=form, max_redirects=0).headers["location"] == "/lists"


def test_checks_host_and_bounds_uploads(console):
    page = console.log_in()
    assert page.request.get("/history", headers={"Host": "rebound.example"}).status == 400
    headers = page.request.get("/history").headers
    assert headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"
    assert send_request(page, "POST", "/check", message="x" * (MAX_UPLOAD_BYTES + 5000)).status == 413
    assert send_request(page, "POST", "/lists", entry="x" * 100_000).status == 413


def test_behind_a_tls_proxy_with_an_unreachable_store(console, tmp_path):
    web = {"listen": f"127.0.0.1:{find_free_port()}", "url": "https://spam.example.org"}
    request = console.open_page().request
    with Deployment(tmp_path, web=web) as deployment:
        link = deployment.run_command("web", "login").out.strip()
        local_link = link.replace(web["url"], f"http://{web['listen']}")
        assert link != local_link
        response = request.get(local_link, headers={"Host": "spam.example.org"}, max_redirects=0)
        assert "; Secure" in response.headers["set-cookie"]
        deployment.reload_config(store=f"postgresql://filter@127.0.0.1:{find_free_port()}/private")
        response = request.get(local_link)
        assert (response.status, "private" in response.text()) == (503, False)


def test_hostile_text_stays_text_in_every_field(console, domain):
    word = f"=?utf-8?b?{base64.b64encode(HOSTILE.encode()).decode()}?="
    html = f"<script>alert(1)</script><img src='{console.url}/image'><a href='http://link.example/\"><b>'>click</a>"
    raw = (
        f"From: {word} <news@shop.example>\r\nSubject: {word}\r\nMessage-ID: {HOSTILE}\r\n"
        f"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"\r\n{HOSTILE}\r\n"
        f"--b\r\nContent-Type: text/html\r\n\r\n{html}\r\n"
        f'--b\r\nContent-Type: application/zip; name="{word}"\r\n\r\nx\r\n--b--\r\n'
    ).encode()
    fields = dict.fromkeys(("sender", "helo", "login", "queue_id", "client_address", "description"), HOSTILE)
    options = {"raw": raw, "to": [f"{HOSTILE}@{domain}", f"kim@{HOSTILE}.example"], **fields}
    console.traffic.add_message(score=4.0, **options)
    entry_id, page = console.traffic.hold_message(**options), console.log_in()

    def assert_inert():
        assert (
            page.locator("main :is(img, b, script, iframe), a[href]:not([href^='/'], [href^='?'], [href^='#'])").count()
            == 0
        )
        assert "\u202e" not in page.content()
        assert "\x1b" not in page.content()

    for path in (f"/history/{entry_id}", "/history", "/quarantine", "/review", "/thresholds?score=20"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(REVEALED)
        assert_inert()
    page.goto("/check")
    page.get_by_label("upload").set_input_files({"name": HOSTILE, "mimeType": "text/html", "buffer": raw})
    page.get_by_role("button", name="Check").click()
    expect(page.locator(".mail-text")).to_contain_text(REVEALED)
    assert_inert()
    page.get_by_label("Paste").fill("</textarea><b>\n\ttext")
    with page.expect_navigation():
        page.get_by_role("button", name="Check").click()
    expect(page.get_by_label("Paste")).to_have_value("</textarea><b>\n\ttext")
    for path, names in {
        "/": ("days",),
        "/history": ("from", "to", "subject", "since", "verdict", "before", "id"),
        "/quarantine": ("from",),
        "/lists": ("filter",),
        "/policy": ("recipient",),
        "/thresholds": ("domain", "score"),
        "/review": ("index",),
        "/login": ("token",),
    }.items():
        for name in names:
            assert page.goto(f"{path}?{urlencode({name: HOSTILE + chr(0)})}").status < 500
            assert page.locator("img[onerror], b").count() == 0
    page.goto("/lists")
    for name in ("entry", "scope", "kind"):
        response = send_request(page, "POST", "/lists", **{"entry": "a.example", "kind": "block", name: HOSTILE})
        assert (response.status, "<b>" in response.text()) == (400, False)
