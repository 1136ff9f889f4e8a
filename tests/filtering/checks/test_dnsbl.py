import asyncio

import pytest

from mailfilter.services.dns import diagnose_dns
from tests.harness.dns import create_forwarder, run_rbldnsd, run_silent_server
from tests.harness.requirements import require_programs
from tests.harness.senders import FORGING_CLIENT, GENUINE_CLIENT, build_mail, get_points, scan_mail

ZONES = {
    "ip.bl.test": ("ip4set", ["127.0.0.2 :2", f"{FORGING_CLIENT} :4", "203.0.113.67 :127.255.255.254"]),
    "six.bl.test": ("combined", ["$DATASET ip4set @", "127.0.0.2", "$DATASET ip6trie @", "2001:db8:bad::/48"]),
    "domain.bl.test": ("dnset", ["test", "evil.example", "example.test"]),
    "all.bl.test": ("ip4trie", ["0.0.0.0/0"]),
    "refusing.bl.test": ("ip4trie", [":127.255.255.254", "0.0.0.0/0"]),
    "untested.bl.test": ("ip4set", [FORGING_CLIENT]),
    "wildcard.bl.test": ("dnset", ["test", "invalid", "evil.example"]),
}
MAIL = build_mail("a@example.org")


@pytest.fixture(scope="module")
def rbldnsd():
    require_programs("rbldnsd")
    with run_rbldnsd(ZONES) as address:
        yield address


@pytest.fixture
def create_blocking_resources(create_resources, rbldnsd):
    return lambda **dnsbl: create_resources(
        authentication={"enabled": False}, dns={"nameservers": [rbldnsd]}, dnsbl=dnsbl
    )


@pytest.mark.parametrize(
    ("zones", "client", "points"),
    [
        (["ip.bl.test"], FORGING_CLIENT, 4),
        (["ip.bl.test"], f"::ffff:{FORGING_CLIENT}", 4),
        (["six.bl.test"], "2001:db8:bad::1", 4),
        (["ip.bl.test"], GENUINE_CLIENT, None),
        (["ip.bl.test"], "203.0.113.67", None),
        (["ip.bl.test"], "127.0.0.2", None),
        ([{"zone": "ip.bl.test", "return_codes": ["127.0.0.4/30"], "weight": 0.5}], FORGING_CLIENT, 2),
        ([{"zone": "ip.bl.test", "return_codes": ["127.0.0.3"]}], FORGING_CLIENT, None),
        ([{"zone": "ip.bl.test", "weight": 0.5}, "ip.bl.test"], FORGING_CLIENT, 4),
        (["all.bl.test", "refusing.bl.test", "untested.bl.test"], FORGING_CLIENT, None),
    ],
)
async def test_client_address_listing(create_blocking_resources, zones, client, points):
    verdict = await scan_mail(create_blocking_resources(ip_zones=zones), MAIL, client)
    assert get_points(verdict) == ({"DNSBL_LISTED": points} if points else {})


@pytest.mark.parametrize(
    ("zone", "raw", "sender", "is_listed"),
    [
        ("domain.bl.test", MAIL, "x@mail.Evil.example", True),
        ("domain.bl.test", build_mail("x@evil.example"), "", True),
        ("domain.bl.test", build_mail("a@example.org", "See https://www.evil.example/a"), "", True),
        ("domain.bl.test", build_mail("a@example.org", "See https://example.test/ or http://192.0.2.1/"), "", False),
        ("wildcard.bl.test", MAIL, "x@evil.example", False),
    ],
)
async def test_domain_listing(create_blocking_resources, zone, raw, sender, is_listed):
    verdict = await scan_mail(create_blocking_resources(domain_zones=[zone]), raw, sender=sender)
    assert get_points(verdict) == ({"URIBL_LISTED": 4} if is_listed else {})


async def test_link_queries_are_bounded(create_resources, nameserver, rbldnsd):
    raw = build_mail("a@example.org", " ".join(f"https://link{index}.example/" for index in range(45)))
    with create_forwarder(nameserver, {"bl.test": rbldnsd}) as server:
        resources = create_resources(dns={"nameservers": [server.address]}, dnsbl={"domain_zones": ["domain.bl.test"]})
        await scan_mail(resources, raw)
    assert len({name for name, _ in server.questions if name.endswith("bl.test")}) == 15 + 2


async def test_diagnosis_names_each_unusable_list(create_blocking_resources):
    config = create_blocking_resources(ip_zones=["ip.bl.test", "refusing.bl.test", "untested.bl.test"]).config
    assert await asyncio.to_thread(diagnose_dns, config) == [
        "the block list refusing.bl.test is ignored: it answers 127.255.255.254 for 1.0.0.127, "
        "which must never be listed",
        "the block list untested.bl.test is ignored: it does not list its test entry 2.0.0.127",
    ]


def test_diagnosis_names_a_silent_resolver(create_resources):
    assert diagnose_dns(create_resources().config) == []
    with run_silent_server() as address:
        [problem] = diagnose_dns(create_resources(dns={"nameservers": [address], "timeout": 0.1}).config)
    assert problem.startswith(f"the resolver {address} gave no answer")
