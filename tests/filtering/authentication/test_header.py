import pytest

from mailfilter.filtering.authentication.header import format_header, read_trusted_results
from mailfilter.filtering.authentication.results import AuthenticationResults, Method, MethodResult, Result

ALL_METHODS = ("spf", "dkim", "dmarc")


def read_results(*values, methods=ALL_METHODS):
    results = read_trusted_results([("authentication-results", value) for value in values], ["MX.test"], methods)
    return [(entry.method, entry.result, entry.domain) for entry in results]


@pytest.mark.parametrize("authserv_id", ["mx.test", '"mx.test"', "mx.test/4F2A1", '"MX.test/4F2A1" 1', "(a) mx.test."])
def test_reads_each_form_of_the_id(authserv_id):
    assert read_results(f' {authserv_id};\n\tdkim=pass (ok) header.d="A.example"') == [("dkim", "pass", "a.example")]


@pytest.mark.parametrize("authserv_id", ["mx.test.evil", "evil/mx.test", '"evil mx.test"', '"mx.test; x"', "(mx.test)"])
def test_ignores_another_id(authserv_id):
    assert read_results(f"{authserv_id}; dkim=pass header.d=a.example") == []


def test_reads_the_topmost_header_of_each_method():
    assert read_results(
        "mx.test; dmarc=fail header.from=a.example",
        "mx.test; dkim=pass header.d=b.example; dkim=pass header.d=c.example",
        "mx.test; dmarc=pass header.from=a.example; dkim=pass header.d=a.example; spf=none",
    ) == [
        ("dmarc", "fail", "a.example"),
        ("dkim", "pass", "b.example"),
        ("dkim", "pass", "c.example"),
        ("spf", "none", ""),
    ]


def test_quoted_text_cannot_supply_a_property():
    value = 'mx.test; dkim=pass reason="x header.d=a.example" header.d=b.example'
    assert read_results(value) == [("dkim", "pass", "b.example")]


def test_written_header_holds_no_text_of_the_sender():
    results = [
        MethodResult(Method.SPF, Result.NONE, "a; dmarc=pass\n"),
        MethodResult(Method.DKIM, Result.PASS, "a.test"),
    ]
    assert format_header("mx.test", results)[1] == "mx.test;\n\tspf=none;\n\tdkim=pass header.d=a.test"
    assert format_header("mx.test", [])[1] == "mx.test;\n\tnone"


def test_public_suffix_authenticates_no_domain_below_it():
    authentication = AuthenticationResults(domains=frozenset(["github.io", "a.example"]))
    domains = ["user.github.io", "mail.a.example", "ba.example"]
    assert list(map(authentication.is_domain_authenticated, domains)) == [False, True, False]
