"""The public SPF, ARC and DKIM test suites, through our DNS client and a name server on loopback."""

import time

import dns.message
import dns.name
import dns.rcode
import dns.rdata
import pytest
import yaml

from mailfilter.filtering.authentication.arc import evaluate_arc
from mailfilter.filtering.authentication.canonicalization import SignedMessage
from mailfilter.filtering.authentication.dkim import DkimVerifier
from mailfilter.filtering.authentication.verification import verify_envelope
from mailfilter.filtering.context import Envelope
from tests.harness.corpora import to_wire_format, unpack_corpus
from tests.harness.dns import ScriptedServer, create_session, format_name, format_txt, run_nsd
from tests.harness.requirements import require_corpora, require_programs


class EveryDomain:
    def __contains__(self, domain):
        return True


@pytest.fixture
def suite_directory():
    require_corpora()
    require_programs("nsd")
    return unpack_corpus("auth")


def load_scenarios(path):
    return list(filter(None, yaml.load_all(path.read_bytes(), yaml.CSafeLoader)))


def format_record(kind, value):
    if kind == "TXT":
        return " ".join(map(format_txt, [value] if isinstance(value, str) else value or [""]))
    if kind == "MX":
        return f"{value[0]} {value[1].rstrip('.')}."
    return value if kind in ("A", "AAAA") else f"{value.rstrip('.')}."


def create_zone_server(zone_data):
    """A zone file cannot express the suite's TIMEOUT entries; they get SERVFAIL here."""
    zone = {name.lower().rstrip("."): entries for name, entries in zone_data.items()}

    def answer_query(request):
        response, question = dns.message.make_response(request), request.question[0]
        name, visited_names = question.name, set()
        while name and name not in visited_names:
            visited_names.add(name)
            owner, entries, name = name, zone.get(format_name(name), []), None
            pairs = [pair for entry in entries if entry != "TIMEOUT" for pair in entry.items()]
            if all(kind != "TXT" for kind, _ in pairs):  # the suite leaves this copy to its driver
                pairs += [("TXT", value) for kind, value in pairs if kind == "SPF"]
            pairs = [pair for pair in pairs if pair[0] in (question.rdtype.name, "CNAME") and pair[1] != "NONE"]
            if ("TIMEOUT" in entries and not pairs) or any(value == "TIMEOUT" for _, value in pairs):
                response.set_rcode(dns.rcode.SERVFAIL)
                break
            for kind, value in pairs:
                record = dns.rdata.from_text("IN", kind, format_record(kind, value))
                response.find_rrset(response.answer, owner, "IN", kind, create=True, force_unique=True).add(record, 60)
                name = record.target if kind == "CNAME" else name
        return response

    return ScriptedServer(answer_query)


async def test_rfc_7208_suite(suite_directory):
    failures, case_count = {}, 0
    for scenario in load_scenarios(suite_directory / "rfc7208-tests.yml"):
        with create_zone_server(scenario["zonedata"]) as server:
            for name, case in scenario["tests"].items():
                envelope = Envelope(client_address=case["host"], sender=case["mailfrom"], helo=case["helo"])
                result = (await verify_envelope(create_session(server.address), envelope)).result
                case_count += 1
                if result not in (case["result"] if isinstance(case["result"], list) else [case["result"]]):
                    failures[name] = (result, case["result"])
    assert (failures, case_count) == ({}, 203)


async def test_arc_validation_suite(suite_directory):
    failures, case_count = {}, 0
    for scenario in load_scenarios(suite_directory / "arc-validation-tests.yml"):
        with run_nsd([(name, "TXT", value) for name, value in scenario["txt-records"].items()]) as address:
            for name, case in scenario["tests"].items():
                message = SignedMessage(case["message"].encode())
                entry, _ = await evaluate_arc(create_session(address), message, EveryDomain())
                case_count += 1
                if entry.result != (case["cv"] or "fail").lower():
                    failures[name] = (entry.result, entry.reason, case["cv"])
    assert (failures, case_count) == ({}, 171)


@pytest.mark.parametrize("number", range(1, 7))
async def test_dkim_messages(suite_directory, monkeypatch, number):
    monkeypatch.setattr(time, "time", lambda: 1667843664.0)  # when the messages were collected; one has expired
    records, _, raw = (suite_directory / "dkim" / f"{number:03d}.txt").read_bytes().partition(b"\n\n")
    keys = [line.split(" ", 1) for line in records.decode().splitlines()]
    with run_nsd([(name, "TXT", value) for name, value in keys]) as address:
        for form in (raw, to_wire_format(raw)):
            entries = await DkimVerifier(create_session(address), SignedMessage(form), "").verify_signatures()
            assert {(entry.result, entry.reason) for entry in entries} == {("pass", "")}
