"""One real daemon and one Chromium for each module. Tests stay apart by using domains of their own."""

import itertools

import pytest
from playwright.sync_api import expect, sync_playwright

from mailfilter.services.access import open_access
from mailfilter.services.logins import create_login_link
from tests.harness.daemon import Deployment
from tests.harness.requirements import require_programs
from tests.harness.sink import Sink
from tests.harness.system import find_free_port, find_program
from tests.harness.traffic import Traffic

_domain_numbers = itertools.count()
expect.set_options(timeout=60_000)


class Console:
    def __init__(self, deployment, sink, browser):
        self.deployment, self.sink, self.config = deployment, sink, deployment.config
        self.url, self.traffic = f"http://{deployment.get_address('web')}", Traffic(self.config)
        self.browser, self.browser_problems = browser, []

    def create_link(self, scope="", lifetime_seconds=600):
        with open_access(self.config, creates_store=True) as access:
            return create_login_link(self.config, access.database, scope, lifetime_seconds)

    def open_page(self, **options):
        """Without a session. Script errors, CSP violations and requests to other hosts are collected."""
        page = self.browser.new_context(base_url=self.url, **options).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", self.browser_problems.append)
        page.on("dialog", self.browser_problems.append)
        page.on("console", lambda entry: "Security Policy" in entry.text and self.browser_problems.append(entry.text))
        page.on(
            "request", lambda request: request.url.startswith(self.url) or self.browser_problems.append(request.url)
        )
        return page

    def log_in(self, scope="", path="/lists", **options):
        page = self.open_page(**options)
        token = self.create_link(scope).partition("token=")[2]
        assert page.request.post("/login", form={"token": token}, max_redirects=0).status == 303
        page.goto(path)
        return page


@pytest.fixture(scope="module")
def running_console(tmp_path_factory):
    require_programs("chromium")
    with Sink() as sink, sync_playwright() as playwright:
        settings = {
            "web": {"listen": f"127.0.0.1:{find_free_port()}"},
            "smtp": {"relay": f"127.0.0.1:{sink.port}"},
            "classifier": {"starter": False},
            "policy": {"overrides": {"strict.example": {"spam_score": 4}}},
        }
        arguments = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=arguments)
        with Deployment(tmp_path_factory.mktemp("console"), **settings) as deployment:
            console = Console(deployment, sink, browser)
            yield console
            console.traffic.recorder.close()


@pytest.fixture
def console(running_console):
    running_console.sink.deliveries.clear()
    running_console.browser_problems.clear()
    yield running_console
    for context in running_console.browser.contexts:
        context.close()
    assert running_console.browser_problems == []
    assert running_console.deployment.read_events("internal_error") == []


@pytest.fixture
def domain():
    return f"customer{next(_domain_numbers)}.example"
