import pytest

from mailfilter.core.domains import list_parent_domains, normalize_domain
from mailfilter.mail.addresses import Address, parse_address, parse_address_strictly, parse_addresses_leniently


@pytest.mark.parametrize(
    ("value", "display_name"),
    [
        ("Pat@X.example.", ""),
        ('"Lee, Pat" <pat@x.example>', "Lee, Pat"),
        ('"kim@y.example" <pat@x.example>', "kim@y.example"),
        ("pat@x.example (Pat)", "Pat"),
        ("=?utf-8?q?Ren=C3=A9?=\n <pat@x.example>", "René"),
    ],
)
def test_well_formed_mailbox_is_read_both_ways(value, display_name):
    assert parse_address(value) == Address(display_name, "pat@x.example")
    assert parse_address_strictly(value) == "pat@x.example"
    assert parse_addresses_leniently(value) == ["pat@x.example"]


@pytest.mark.parametrize(
    "value",
    [
        "pat@x.example <pat@x.example>",
        "[Shop] <pat@x.example>",
        '"Shop <pat@x.example>',
        "Shop (a <pat@x.example>",
        "Shop <pat@x.example",
        "Shop <pat @ x.example>",
        "kim@y.example, pat@x.example",
        "list: pat@x.example;",
        "=?utf-8?q?Shop_=3Cpat=40x.example=3E?=",
    ],
)
def test_malformed_mailbox_is_read_only_leniently(value):
    assert "pat@x.example" in parse_addresses_leniently(value)
    assert parse_address_strictly(value) is None


@pytest.mark.parametrize("domain", ["Bücher.example", "bu\u0308cher。example.", "XN--bcher-kva.example."])
def test_domain_has_one_normal_form(domain):
    assert list_parent_domains(normalize_domain(domain)) == ["xn--bcher-kva.example", "example"]
