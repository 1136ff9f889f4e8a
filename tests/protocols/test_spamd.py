import re
import socket
import stat
import zlib

import pytest

from tests.harness.clients import OUR_HEADERS, Client, run_spamc, send_spamd_request
from tests.harness.requirements import require_programs
from tests.harness.samples import GTUBE, SAMPLE_HAM, SAMPLE_SPAM, build_message

HAM, SPAM = (message.replace(b"\r\n", b"\n") for message in (SAMPLE_HAM, SAMPLE_SPAM))


def test_interoperates_with_spamc(start_daemon):
    require_programs("spamc")
    deployment = start_daemon()
    address, score = (
        deployment.get_address("spamd"),
        f"{deployment.check_mail(stdin=SPAM)[0]['score']:.1f}/5.0\n".encode(),
    )
    assert run_spamc(address, "-K")[0] == 0
    assert run_spamc(address, "-c", message=SPAM) == (1, score)
    assert run_spamc(address, "-c", message=HAM)[0] == 0
    assert run_spamc(address, "-y", message=GTUBE) == (0, b"GTUBE")
    assert run_spamc(address, "-r", message=SPAM)[1].startswith(score + b"mailfilter: spam, ")
    assert run_spamc(address, "-r", message=HAM) == (0, b"")
    assert b"mailfilter: ham, " in run_spamc(address, "-R", message=HAM)[1]
    assert [run_spamc(address, "-E", message=message)[0] for message in (HAM, SPAM)] == [0, 1]
    large = build_message("x" * 70 + "\n") + b"long line\r\n" * 200_000
    for message in (HAM, SPAM, SAMPLE_SPAM, b"From a@b Mon Jan  1 00:00:00 2024\n" + HAM, large):
        for options in ([], ["--headers"]):
            output = run_spamc(address, "-s", "9000000", *options, message=message)[1]
            assert output.count(b"X-Spam-Status: ") == 1, (options, message[:20])
            assert output.startswith(b"From a@b" if message.startswith(b"From ") else b"X-Spam-Status")
            assert OUR_HEADERS.sub(b"", output) == message
            assert (b"\r" in output) == (b"\r" in message)


def test_records_spamc_feedback_over_unix_socket(start_daemon):
    require_programs("spamc")
    deployment = start_daemon(spamd={"listen": "unix:spamd.sock"})
    address = deployment.get_address("spamd")
    assert stat.S_IMODE(address.path.stat().st_mode) == 0o660
    assert b"successfully" in run_spamc(address, "-u", "sam", "-L", "spam", message=HAM)[1]
    assert b"already" in run_spamc(address, "-u", "sam", "-L", "spam", message=HAM)[1]
    assert deployment.get_status()["store"]["lessons_by_user"] == {"sam": 1}
    assert b"successfully" in run_spamc(address, "-u", "sam", "-L", "ham", message=HAM)[1]
    assert b"successfully" in run_spamc(address, "-L", "forget", message=HAM)[1]
    assert deployment.get_status()["store"]["lessons_by_user"] == {}


def test_tell_is_refused_over_tcp_unless_allowed(start_daemon):
    deployment, headers = start_daemon(), b"Set: local\r\nMessage-class: spam\r\n"
    assert send_spamd_request(deployment.get_address("spamd"), b"TELL", HAM, headers).startswith(b"SPAMD/1.0 77 ")
    deployment.reload_config(spamd={"allow_tcp_tell": True})
    assert b"DidSet: local" in send_spamd_request(deployment.get_address("spamd"), b"TELL", HAM, headers)


def test_report_has_format_that_exim_parses(start_daemon):
    request = b"From a@b Mon Jan  1 00:00:00 2024\nX-Envelope-From: <a@b>\nX-Envelope-To: c@d\n" + SPAM
    reply = send_spamd_request(
        start_daemon().get_address("spamd"), b"REPORT", request, b"User: nobody\r\n", version=b"1.2"
    )
    parsed = re.match(rb"SPAMD/\S{1,7} 0 EX_OK\r\nSpam: \S+ ; (\S+) / (\S+)\r\n\r\n(.+)", reply)
    assert float(parsed[1]) >= float(parsed[2]) == 5


def test_a_dry_run_gives_the_client_nothing_to_act_on(start_daemon):
    reply = send_spamd_request(start_daemon(policy={"dry_run": True}).get_address("spamd"), b"PROCESS", SPAM)
    assert reply.endswith(b"Spam: False ; 0.0 / 5.0\r\n\r\n" + SPAM)


def test_bad_requests_never_get_a_success(start_daemon):
    deployment = start_daemon(limits={"message_bytes": 100_000})
    bomb = zlib.compress(bytes(50_000_000))
    requests = {
        b"PROCESS SPAMC/1.5\r\nContent-length: 99\r\n\r\nshort": b"76",
        b"PROCESS SPAMC/1.5\r\nContent-length: -1\r\n\r\n": b"76",
        b"PROCESS SPAMC/1.5\r\nUser: cut": b"76",
        b"PROCESS SPAMC/1.5\r\nContent-length: 999999999999\r\n\r\n": b"75",
        b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + bomb[:2000]: b"75",
        b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\nnot zlib": b"76",
        b"DANCE SPAMC/1.5\r\n\r\n": b"76",
        b"GET / HTTP/1.0\r\n\r\n": b"76",
        b"x" * 17_000: b"76",
    }
    for request, code in requests.items():
        with Client(deployment.get_address("spamd")) as client:
            client.socket.sendall(request)
            client.socket.shutdown(socket.SHUT_WR)
            assert client.input.readline().startswith(b"SPAMD/1.0 " + code), request[:50]


@pytest.mark.parametrize(("command", "reply"), [(b"PING", b"SPAMD/1.5 0 PONG\r\n"), (b"SKIP", b"")])
def test_commands_without_a_message(start_daemon, command, reply):
    assert send_spamd_request(start_daemon().get_address("spamd"), command) == reply


def test_inflates_compressed_message(start_daemon):
    reply = send_spamd_request(
        start_daemon().get_address("spamd"), b"PROCESS", zlib.compress(SPAM * 9999), b"Compress: zlib\r\n"
    )
    assert OUR_HEADERS.sub(b"", reply.partition(b"\r\n\r\n")[2]) == SPAM * 9999


def test_process_removes_forged_verdict_after_bare_carriage_return(start_daemon):
    reply = send_spamd_request(start_daemon().get_address("spamd"), b"PROCESS", b"X-Note: a\rX-Spam-Flag: NO\n" + SPAM)
    assert OUR_HEADERS.sub(b"", reply.partition(b"\r\n\r\n")[2]) == b"X-Note: a\n" + SPAM
