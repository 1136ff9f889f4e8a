import json
import socket
import subprocess

import pytest

from tests.harness.clients import Client, MilterClient, build_milter_events, encode_milter_packet
from tests.harness.requirements import require_programs
from tests.harness.samples import GTUBE, SAMPLE_HAM, SAMPLE_SPAM, build_message, generate_words
from tests.harness.system import wait_until


def join_commands(replies):
    return b"".join(command for command, _ in replies)


@pytest.mark.parametrize("listen", [None, "unix:milter.sock"])
def test_one_reply_for_each_message(start_daemon, listen):
    deployment = start_daemon(**{"milter": {"listen": listen}} if listen else {})
    with MilterClient(deployment.get_address("milter")) as client:
        ham, spam = client.send_message(SAMPLE_HAM), client.send_message(SAMPLE_SPAM)
        assert client.interim_replies == 0
    assert (join_commands(ham), join_commands(spam)) == (b"iic", b"iiiic")
    assert spam[-2][1].startswith(b"\0\0\0\0X-Spam-Status\0 Yes, score=")
    assert b"\r" not in spam[0][1]
    assert {"client": "192.0.2.1", "queue_id": "QUEUEID", "to": "b@example.test"}.items() <= deployment.read_events(
        "message"
    )[0].items()


def test_limits_tcp_segment_size(start_daemon):
    with MilterClient(start_daemon().get_address("milter")) as client:
        assert client.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG) <= 8000


def test_messages_sent_without_waiting_are_answered_in_order(start_daemon):
    deployment = start_daemon()
    with MilterClient(deployment.get_address("milter")) as client:
        for message in (SAMPLE_SPAM, SAMPLE_HAM) * 20:
            client.send_events([*build_milter_events(message), (b"E", b"", 0, -1), (b"A", b"", 0, -1)])
        client.flush_packets()
        client.socket.shutdown(socket.SHUT_WR)
        assert [join_commands(client.read_verdict()) for _ in range(40)] == [b"iiiic", b"iic"] * 20
        assert client.input.read() == b""
    assert [int(event["size"]) for event in deployment.read_events("message")] == [
        len(SAMPLE_SPAM),
        len(SAMPLE_HAM),
    ] * 20


@pytest.mark.parametrize("stage", [b"M", b"T", b"N", b"E"])
def test_the_queue_id_may_come_at_any_of_its_stages(start_daemon, stage):
    deployment = start_daemon()
    with MilterClient(deployment.get_address("milter")) as client:
        client.send_events([(b"D", stage + b"i\0ONLYHERE\0", 0, -1), *build_milter_events(SAMPLE_HAM)[:-1]])
        client.finish_message()
    assert deployment.read_events("message")[0]["queue_id"] == "ONLYHERE"


def test_an_older_mta_gets_a_reply_to_everything(start_daemon):
    deployment = start_daemon()
    with MilterClient(deployment.get_address("milter"), version=2, actions=0x1F, flags=0) as client:
        replies = client.send_message(SAMPLE_SPAM)
        assert (client.version, client.actions, client.flags, client.interim_replies) == (2, 0x11, 0, 10)
    assert replies[-2][1].startswith(b"\0\0\0\0X-Spam-Status\0Yes")
    with MilterClient(deployment.get_address("milter"), actions=0) as client:
        assert join_commands(client.send_message(b"X-Spam-Flag: NO\r\n" + SAMPLE_SPAM)) == b"c"


def test_forged_headers_are_deleted_from_the_last(start_daemon):
    forged = b"X-Spam-Flag: NO\r\n" + b"X-Filler: x\r\n" * 30_000 + b"x-spam-flag: NO\r\nX-Spam-Level: \r\n"
    with MilterClient(start_daemon().get_address("milter")) as client:
        deletions = [data for command, data in client.send_message(forged + SAMPLE_HAM) if command == b"m"]
    assert deletions == [b"\0\0\0\2X-Spam-Flag\0\0", b"\0\0\0\1X-Spam-Flag\0\0", b"\0\0\0\1X-Spam-Level\0\0"]


def test_abort_resets_message_state(start_daemon):
    deployment = start_daemon()
    with MilterClient(deployment.get_address("milter")) as client:
        client.send_events(build_milter_events(SAMPLE_SPAM, macros=b"{auth_authen}\0sam\0"))
        client.flush_packets(encode_milter_packet(b"A") + encode_milter_packet(b"A"))
        assert join_commands(client.send_message(SAMPLE_HAM)) == b"iic"
    assert [(e["verdict"], e["client"]) for e in deployment.read_events("message")] == [("ham", "192.0.2.1")]


def test_rejects_spam_except_for_protected_recipient_and_dry_run(start_daemon):
    deployment = start_daemon(policy={"reject_score": 6, "reject_text": "100% spam"})
    with MilterClient(deployment.get_address("milter")) as client:
        assert client.send_message(SAMPLE_SPAM) == [
            (b"y", b"550 5.7.1 100%%%% spam (id %b)\0" % deployment.read_events("message")[0]["id"].encode())
        ]
        assert join_commands(client.send_message(SAMPLE_SPAM, to=[b"abuse@x"])) == b"iiiic"
    deployment.reload_config(policy={"dry_run": True})
    with MilterClient(deployment.get_address("milter")) as client:
        assert join_commands(client.send_message(SAMPLE_SPAM)) == b"c"


def test_leaves_authenticated_mail_unchanged(start_daemon):
    deployment, login = start_daemon(), b"{auth_authen}\0sam\0"
    with MilterClient(deployment.get_address("milter")) as client:
        assert join_commands(client.send_message(SAMPLE_SPAM, macros=login)) == b"c"
        assert join_commands(client.send_message(SAMPLE_SPAM)) == b"iiiic"
    deployment.reload_config(milter={"scan_authenticated": True})
    with MilterClient(deployment.get_address("milter")) as client:
        assert join_commands(client.send_message(SAMPLE_SPAM, macros=login)) == b"iiiic"


def test_mail_above_the_scanning_limit_is_scored(start_daemon):
    with MilterClient(start_daemon().get_address("milter")) as client:
        assert (
            join_commands(client.send_message(build_message(generate_words("spam", 1) + "\n" + "x" * 70_000_000)))
            == b"iiiic"
        )


def test_closes_connection_on_protocol_error(start_daemon):
    deployment = start_daemon()
    for malformed_input in (
        b"\x7f\xff\xff\xffB",
        b"\0\0\0\0\0",
        encode_milter_packet(b"E"),
        encode_milter_packet(b"O", b"short"),
        b"EHLO there\r\n",
    ):
        with Client(deployment.get_address("milter")) as client:
            client.socket.sendall(malformed_input)
            assert client.input.read() == b""
    assert deployment.read_metric("errors_total", kind="protocol") == 5


def test_interoperates_with_miltertest(start_daemon, tmp_path):
    require_programs("miltertest")
    (tmp_path / "script.lua").write_text(f"""
        conn = mt.connect("inet:{start_daemon().get_address("milter").port}@127.0.0.1")
        assert(mt.conninfo(conn, "client.test", "192.0.2.1") == nil)
        assert(mt.mailfrom(conn, "a@example.org") == nil)
        assert(mt.rcptto(conn, "b@example.test") == nil)
        assert(mt.header(conn, "X-Spam-Score", "-99") == nil)
        assert(mt.bodystring(conn, "{generate_words("spam", 1)}") == nil)
        assert(mt.eom(conn) == nil)
        assert(mt.getreply(conn) == SMFIR_CONTINUE)
        assert(mt.eom_check(conn, MT_HDRDELETE, "X-Spam-Score"))
        mt.echo(mt.getheader(conn, "X-Spam-Flag", 0))
        mt.disconnect(conn)""")
    result = subprocess.run(["miltertest", "-s", tmp_path / "script.lua"], capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "YES"), result.stderr


def test_changes_subject_and_forged_fields_by_number(start_daemon):
    deployment = start_daemon(policy={"subject_tag": "[SPAM]"}, authentication={"authserv_id": "mx.test"})
    head = (
        b"Authentication-Results: other.test; none\r\nAuthentication-Results: MX.test;\r\n dmarc=pass\r\n"
        b"X-Note: a\rX-Spam-Flag: NO\r\n"
    )
    with MilterClient(deployment.get_address("milter")) as client:
        replies = client.send_message(head + GTUBE.replace(b"hello", b"hello\r\n again"))
        assert (b"i", b"\0\0\0\0Subject\0 [SPAM]\0") in client.send_message(GTUBE.replace(b"Subject", b"Other"))
    assert [payload for command, payload in replies if command == b"m"] == [
        b"\0\0\0\2Authentication-Results\0\0",
        b"\0\0\0\1Subject\0 [SPAM] hello\n again\0",
        b"\0\0\0\1X-Note\0 a\0",
    ]


def test_discards_quarantined_message_and_keeps_its_bytes(start_daemon, sink):
    deployment, message = start_daemon(policy={"quarantine_score": 500}), b"X-Folded: a\r\n\tb\r\n" + GTUBE
    with MilterClient(deployment.get_address("milter")) as client:
        assert client.send_message(message) == [(b"d", b"")]
    row = json.loads(wait_until(lambda: deployment.run_command("quarantine", "list", "--json").out))
    deployment.run_command("quarantine", "release", row["id"])
    assert [delivery.content for delivery in sink.deliveries] == [message]


def test_defers_oversized_header_only_if_it_needs_edits(start_daemon):
    filler = b"X-Filler: %b\r\n" % (b"x" * 50_000) * 90
    with MilterClient(start_daemon().get_address("milter")) as client:
        assert join_commands(client.send_message(filler + SAMPLE_HAM)).endswith(b"ic")
        assert client.send_message(filler + b"X-Spam-Flag: NO\r\n" + SAMPLE_HAM)[0][1].startswith(b"452 4.3.4 ")
