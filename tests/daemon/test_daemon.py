"""Reloads, signals, workers and systemd."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from mailfilter.core.addresses import Address
from mailfilter.core.shipped import get_shipped_path
from tests.harness.activation import SocketUnit
from tests.harness.clients import (
    Client,
    MilterClient,
    SmtpClient,
    build_milter_events,
    encode_milter_packet,
    encode_smtp_data,
    is_spam,
    parse_score,
    send_message,
    send_spamd_request,
)
from tests.harness.daemon import Deployment
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message, build_sample, write_corpus
from tests.harness.system import find_free_port, find_program, is_listening, wait_until

# The real daemon, with faults injected according to each message's subject.
FAULTY_PROGRAM = [
    sys.executable,
    "-c",
    """
import os, time, types
from mailfilter.mail import spool
from mailfilter.cli import main
from mailfilter.filtering import pipeline
from mailfilter.protocols.smtp import proxy
from mailfilter.services import scan
real_extract, real_rewrite, real_quote = pipeline.extract_content, proxy.apply_header_edits, scan.quote_log_value
faults = {"hang": lambda: time.sleep(600), "crash": lambda: os.kill(os.getpid(), 11), "raise": lambda: 1 / 0}
pipeline.extract_content = lambda message: faults.get(message.get_header("subject"), int)() or real_extract(message)
proxy.apply_header_edits = lambda raw, headers: 1 / 0 if b"Subject: bug" in raw else real_rewrite(raw, headers)
scan.quote_log_value = lambda text: 1 / 0 if text == "bug@example.org" else real_quote(text)
spool.mmap = types.SimpleNamespace(ACCESS_READ=0, mmap=lambda *arguments, **options: os.fstat(-1))
main()
""",
]


@pytest.fixture(scope="module")
def inverted_model(tmp_path_factory):
    """A model that calls ham spam."""
    deployment = Deployment(tmp_path_factory.mktemp("inverted"))
    corpus = write_corpus(deployment.directory / "mail", 250, 250)
    as_ham, as_spam = (corpus / "spam").rename(corpus / "a"), (corpus / "ham").rename(corpus / "b")
    deployment.run_command("train", "--force", "--ham", as_ham, "--spam", as_spam)
    return deployment.model_file


def test_a_new_model_serves_on_open_connections(start_daemon, sink, trained_deployment, inverted_model):
    deployment = start_daemon(workers=2)
    model, temporary_path = deployment.model_file, deployment.directory / "temporary_path"

    def swap_by_symlink(source):
        temporary_path.symlink_to(source)
        temporary_path.replace(model)

    swaps = [
        (lambda source: shutil.copyfile(source, temporary_path).replace(model), inverted_model),
        (lambda source: shutil.copyfile(source, model), trained_deployment.model_file),
        (swap_by_symlink, inverted_model),
        (swap_by_symlink, trained_deployment.model_file),
    ]
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(SmtpClient(deployment.get_address("smtp"))) for _ in range(6)]

        def collect_verdicts():
            assert all(client.send_message(SAMPLE_HAM).startswith(b"250") for client in clients)
            return {parse_score(delivery.content) >= 5 for delivery in sink.deliveries[-len(clients) :]}

        for count, (swap, source) in enumerate(swaps, 1):
            swap(source)
            wait_until(lambda source=source: collect_verdicts() == {source == inverted_model})
            wait_until(lambda count=count: deployment.read_metric("model_reloads_total", result="ok") >= count)


def test_keeps_old_model_after_failed_load_even_in_new_workers(start_daemon):
    deployment = start_daemon()
    model_bytes, before = (
        deployment.model_file.read_bytes(),
        send_spamd_request(deployment.get_address("spamd"), b"CHECK", SAMPLE_SPAM),
    )
    for count, corrupt in enumerate((model_bytes[: len(model_bytes) // 2], model_bytes[:-1] + b"?", b"", None), 1):
        if corrupt is None:
            deployment.model_file.unlink()
        else:
            (deployment.directory / "next").write_bytes(corrupt)
            (deployment.directory / "next").replace(deployment.model_file)
        wait_until(lambda count=count: deployment.read_metric("model_reloads_total", result="failed") == count)
        os.kill(wait_until(lambda: deployment.list_pids("worker"))[0], signal.SIGKILL)
        wait_until(lambda count=count: len(deployment.read_events("died")) == count)
        assert send_spamd_request(deployment.get_address("spamd"), b"CHECK", SAMPLE_SPAM) == before
    assert deployment.read_metric("model_file_broken") == 1
    assert "checksum" in deployment.read_events("model_reload")[0]["reason"]


def test_sighup_applies_valid_config_and_keeps_old_one_otherwise(start_daemon, sink):
    deployment, old_port = start_daemon(), find_free_port()
    deployment.reload_config(milter={"listen": f"127.0.0.1:{old_port}"})
    with SmtpClient(deployment.get_address("smtp")) as open_session:
        open_session.begin_message()
        deployment.reload_config(policy={"spam_score": 99}, milter={"listen": f"127.0.0.1:{find_free_port()}"})
        open_session.socket.sendall(encode_smtp_data(SAMPLE_SPAM))
        assert open_session.read_reply().startswith(b"250")
    wait_until(lambda: len(deployment.list_pids("worker")) == 1 and not is_listening(old_port))
    with MilterClient(deployment.get_address("milter")) as client:
        assert b"required=99.0" in client.send_message(SAMPLE_SPAM)[-2][1]

    for count, invalid_text in enumerate(
        ("polcy: {}", f"milter: {{listen: '127.0.0.1:{sink.port}'}}\nstate_dir: state"), 1
    ):
        deployment.config_path.write_text(f"{invalid_text}\nsmtp: {{listen: null}}\nmetrics: {{listen: null}}")
        deployment.process.send_signal(signal.SIGHUP)
        wait_until(lambda count=count: deployment.read_metric("errors_total", kind="config") == count)
        assert b"/ 99.0" in send_spamd_request(deployment.get_address("spamd"), b"CHECK", SAMPLE_SPAM)
    assert deployment.read_metric("messages_total") == 4


def test_sigterm_finishes_messages_in_flight(start_daemon, sink):
    deployment = start_daemon(workers=2)
    with SmtpClient(deployment.get_address("smtp")) as busy, SmtpClient(deployment.get_address("smtp")) as idle:
        busy.begin_message()
        busy.socket.sendall(SAMPLE_HAM)
        deployment.process.terminate()
        assert idle.read_reply().startswith(b"421")
        busy.socket.sendall(b".\r\n")
        assert busy.read_reply().startswith(b"250")
    assert deployment.process.wait(60) == 0
    assert len(sink.deliveries) == 1
    assert not deployment.config.control_socket.exists()


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_a_message_that_kills_a_worker_is_delivered_on_its_retry(start_daemon, sink, fault):
    deployment = start_daemon(limits={"scan_seconds": 3}, start_options={"program": FAULTY_PROGRAM})
    assert send_message(deployment.get_address("smtp"), b"Received: first\r\n" + build_message("text", fault)) == b""
    assert send_message(
        deployment.get_address("smtp"), b"Received: second try\r\n" + build_message("text", fault)
    ).startswith(b"250")
    assert send_message(deployment.get_address("smtp"), SAMPLE_HAM).startswith(b"250")
    assert [b"tests=SCAN_ERROR" in delivery.content for delivery in sink.deliveries] == [True, False]
    assert (
        deployment.read_metric("errors_total", kind="worker")
        == deployment.read_metric("errors_total", kind="scan")
        == 1
    )


def scan_concurrently(deployment, messages):
    """The worker finds all of these waiting at once. Each gives its status header, or None if it was dropped."""
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(MilterClient(deployment.get_address("milter"))) for _ in messages]
        (worker,) = deployment.list_pids("worker")
        os.kill(worker, signal.SIGSTOP)
        for client, events in zip(clients, messages, strict=True):
            client.send_events(events)
            client.flush_packets(encode_milter_packet(b"E"))
        os.kill(worker, signal.SIGCONT)
        return list(map(read_status_header, clients))


def read_status_header(client):
    with contextlib.suppress(ConnectionResetError):
        return client.read_verdict()[-2][1] if client.input.peek(1) else None


def test_messages_that_arrive_together_each_get_their_own_verdict(start_daemon):
    deployment = start_daemon()
    messages = [build_milter_events(build_sample(kind, seed)) for seed in range(10) for kind in ("ham", "spam")]
    expected = [scan_concurrently(deployment, [events])[0] for events in messages]
    assert scan_concurrently(deployment, messages) == expected
    assert len(set(expected)) > 2


def test_only_the_poison_message_gets_a_scan_error(deployment):
    deployment.start_daemon(FAULTY_PROGRAM)
    ham, spam = build_milter_events(SAMPLE_HAM), build_milter_events(SAMPLE_SPAM)
    crash, raising = (build_milter_events(build_message("other text", fault)) for fault in ("crash", "raise"))
    assert scan_concurrently(deployment, [ham, crash, spam])[1] is None
    retried = scan_concurrently(
        deployment, [ham, crash, raising, build_milter_events(SAMPLE_HAM, b"bug@example.org"), spam]
    )
    assert [status and b"SCAN_ERROR" in status for status in retried] == [False, True, True, None, False]
    assert deployment.read_metric("errors_total", kind="internal") == 1


def test_internal_errors_cause_no_5xx(deployment, sink):
    deployment.update_config(smtp={"relay": f"127.0.0.1:{sink.port}"})
    with SmtpClient(deployment.start_daemon(FAULTY_PROGRAM).get_address("smtp")) as client:
        assert client.send_message(build_message("text", "bug"), to=[b"stale@x"]).startswith(b"451")
        assert client.send_message(build_message("text", "raise")).startswith(b"250")
    assert b"tests=SCAN_ERROR" in sink.deliveries[0].content
    assert sink.deliveries[0].commands[1:] == [b"RCPT TO:<b@example.test>"]


def test_metrics_are_summed_over_workers_and_outlive_them(start_daemon):
    deployment = start_daemon(workers=3)
    for message in [SAMPLE_HAM] * 20 + [SAMPLE_SPAM] * 10:
        send_message(deployment.get_address("smtp"), message)
    for pid in deployment.list_pids("worker"):
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: len(deployment.read_events("died")) == 3 and deployment.read_metric("scoring_workers") == 3)
    assert deployment.read_metric("messages_total", frontend="smtp", verdict="ham", action="accept") == 20
    assert deployment.read_metric("messages_total", verdict="spam", action="tag") == 10
    assert (
        deployment.read_metric("scan_seconds_count")
        == deployment.read_metric("relay_seconds_count")
        == deployment.read_metric("score_count")
        == 30
    )
    assert deployment.read_metric("score_bucket", le="0.0") == 20
    assert (deployment.read_metric("model_ham_messages"), deployment.read_metric("model_spam_messages")) == (1000, 250)


def test_notifies_systemd_of_readiness_and_health(start_daemon, shared_directory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(shared_directory / "notify"))
        manager.settimeout(60)
        environment = {"NOTIFY_SOCKET": str(shared_directory / "notify"), "WATCHDOG_USEC": "2000000"}
        deployment = start_daemon(limits={"scan_seconds": 600}, start_options={"environment": environment})

        def wait_for_notification(text):
            while not manager.recv(200).startswith(text):
                pass

        wait_for_notification(b"READY=1")
        deployment.process.send_signal(signal.SIGHUP)
        wait_for_notification(b"RELOADING=1")
        wait_for_notification(b"READY=1")
        wait_for_notification(b"WATCHDOG=1")
        wait_until(lambda: len(deployment.list_pids("worker")) == 1)
        os.kill(deployment.list_pids("worker")[0], signal.SIGSTOP)
        manager.settimeout(1.5)
        with pytest.raises(TimeoutError):
            for _ in range(40):
                manager.recv(200)
        manager.settimeout(60)
        os.kill(deployment.list_pids("worker")[0], signal.SIGCONT)
        wait_for_notification(b"WATCHDOG=1")


def test_health_fails_while_no_worker_scores_and_restarts_slow_down(start_daemon):
    deployment = start_daemon()
    assert deployment.fetch_url("/healthz") == (200, "ok\n")
    for count in range(1, 7):
        os.kill(wait_until(lambda: deployment.list_pids("worker"))[0], signal.SIGKILL)
        wait_until(lambda count=count: len(deployment.read_events("died")) == count)
    assert [float(event["restart_in"]) for event in deployment.read_events("died")][-2:] == [0.8, 1.6]
    assert deployment.fetch_url("/healthz")[0] == 503
    wait_until(lambda: deployment.fetch_url("/healthz")[0] == 200)


def test_connections_are_held_limited_and_timed_out(start_daemon):
    deployment = start_daemon(limits={"connections": 300})
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(SmtpClient(deployment.get_address("smtp"))) for _ in range(301)]
        assert [client.greeting[:3] for client in clients] == [b"220"] * 300 + [b"421"]
        wait_until(lambda: deployment.read_metric("open_connections") == 300)
        assert clients[0].send_message(SAMPLE_HAM).startswith(b"250")
    deployment.reload_config(limits={"idle_seconds": 1})
    wait_until(lambda: len(deployment.list_pids("worker")) == 1)
    with SmtpClient(deployment.get_address("smtp")) as client:
        assert client.read_reply().endswith(b"idle for too long")


def test_second_daemon_fails_and_restart_after_kill_succeeds(start_daemon):
    deployment = start_daemon()
    assert "Address already in use" in deployment.run_command("serve", ok=False).err
    deployment.kill_daemon()
    assert deployment.start_daemon().get_status()["daemon"]["workers"] == 1


def test_binds_control_socket_under_long_path(tmp_path):
    with Deployment(tmp_path / ("deep" * 30)) as deployment:
        assert "through the daemon" in deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM).out


def test_the_unit_is_valid_and_hardened():
    require_programs("systemd-analyze")
    unit, analyze = get_shipped_path("systemd/mailfilter.service"), find_program("systemd-analyze")
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0
    assert "mailfilter" not in verified.stderr
    assert (
        subprocess.run([analyze, "security", "--offline=true", "--threshold=20", unit], capture_output=True).returncode
        == 0
    )


@pytest.mark.parametrize("stream_type", ["pipe", "socket"])
def test_blocked_stderr_stops_neither_mail_nor_shutdown(deployment, stream_type):
    read_end, write_end = os.pipe() if stream_type == "pipe" else [end.detach() for end in socket.socketpair()]
    with os.fdopen(read_end, "rb") as log:
        deployment.process = subprocess.Popen(deployment.build_command("serve"), stderr=write_end)
        next(line for line in log if b"event=ready" in line)
        assert os.get_blocking(write_end)
        os.close(write_end)
        with MilterClient(deployment.get_address("milter")) as client:
            client.socket.settimeout(30)
            assert all(client.send_message(SAMPLE_HAM)[-1][0] == b"c" for _ in range(1500))
        dropped_count = deployment.read_metric("log_lines_dropped_total")
        assert 0 < dropped_count < 500
        message_lines = (line for line in log if b"event=message" in line)
        assert all(next(message_lines).count(b" event=") == 1 for _ in range(1500 - int(dropped_count)))
        with MilterClient(deployment.get_address("milter")) as client:
            for _ in range(500):
                client.send_message(SAMPLE_HAM)
        assert deployment.stop_daemon() == 0


def test_worker_retries_model_load_after_descriptor_exhaustion(start_daemon, inverted_model):
    deployment = start_daemon()
    worker = psutil.Process(deployment.list_pids("worker")[0])
    original_limits = worker.rlimit(resource.RLIMIT_NOFILE)
    worker.rlimit(resource.RLIMIT_NOFILE, (3, original_limits[1]))
    shutil.copyfile(inverted_model, deployment.directory / "next").replace(deployment.model_file)
    wait_until(lambda: deployment.read_metric("model_file_broken") == 1)
    assert "open files" in deployment.read_events("worker_model_reload_failed")[0]["reason"]
    worker.rlimit(resource.RLIMIT_NOFILE, original_limits)
    wait_until(lambda: is_spam(deployment, SAMPLE_HAM) and deployment.read_metric("model_file_broken") == 0)
    assert deployment.list_pids("worker") == [worker.pid]


def test_failed_spool_mapping_is_logged_and_answered(deployment, sink):
    deployment.update_config(smtp={"relay": f"127.0.0.1:{sink.port}"})
    message = build_message("word " * 400_000)
    with MilterClient(deployment.start_daemon(FAULTY_PROGRAM).get_address("milter")) as client:
        assert b"X-Spam-Status" in client.send_message(message)[-2][1]
        assert client.send_message(b"X-Filler: x\r\n" * 80_000 + message)[-1][1].startswith(b"452 ")
    assert send_message(deployment.get_address("smtp"), message).startswith(b"452 4.3.1 cannot spool")
    assert send_spamd_request(deployment.get_address("spamd"), b"PROCESS", message).startswith(b"SPAMD/1.0 75 ")
    assert [event["frontend"] for event in deployment.read_events("spool_failed")] == ["milter", "milter", "spamd"]
    assert deployment.read_metric("errors_total", kind="spool") == 4
    assert not sink.deliveries


def test_suspension_does_not_count_as_worker_hang(start_daemon):
    deployment = start_daemon(limits={"scan_seconds": 2})
    supervisor, *children = deployment.list_processes()
    for process in (supervisor, *children):
        process.suspend()
    resume_time = time.monotonic() + 2.5
    wait_until(lambda: time.monotonic() > resume_time)
    switch_count = supervisor.num_ctx_switches().voluntary
    supervisor.resume()
    wait_until(lambda: supervisor.num_ctx_switches().voluntary > switch_count + 1)  # it has checked the heartbeats
    for process in children:
        process.resume()
    assert is_spam(deployment, SAMPLE_SPAM)
    assert not deployment.read_events("worker_hung")


def test_inherited_listeners_queue_connections_across_restart(deployment):
    smtp_port = deployment.get_address("smtp").port
    deployment.update_config(spamd={"listen": "unix:spamd.sock"}, smtp={"listen": f"0.0.0.0:{smtp_port}"})
    addresses = [Address("127.0.0.1", find_free_port()), Address("127.0.0.1", smtp_port)]
    with SocketUnit([*addresses, deployment.get_address("spamd"), deployment.get_address("milter")]) as unit:
        deployment.start_daemon(**unit.start_options)
        assert deployment.read_events("ready")[0]["smtp"] == f"127.0.0.1:{smtp_port}"
        assert deployment.fetch_url("/healthz")[0] == 200
        deployment.reload_config(spamd={"listen": None})
        deployment.reload_config(spamd={"listen": "unix:spamd.sock"})
        with MilterClient(deployment.get_address("milter")) as session:
            deployment.process.terminate()
            wait_until(lambda: deployment.read_events("stopping"))
            idle_end = time.monotonic() + 1
            wait_until(lambda: time.monotonic() > idle_end)
            assert b"X-Spam-Status" in session.send_message(SAMPLE_HAM)[-2][1]
        assert deployment.process.wait(60) == 0
        with Client(deployment.get_address("spamd")) as waiting_client:
            waiting_client.socket.sendall(b"PING SPAMC/1.5\r\n\r\n")
            deployment.start_daemon(**unit.start_options)
            assert waiting_client.input.read() == b"SPAMD/1.5 0 PONG\r\n"


def test_stopping_worker_ends_active_milter_session_with_421(deployment):
    with MilterClient(deployment.start_daemon().get_address("milter")) as session:
        deployment.process.terminate()
        wait_until(lambda: session.send_message(SAMPLE_HAM)[-1][1].startswith(b"421 "))
    assert deployment.process.wait(60) == 0


def test_web_console_failure_does_not_affect_mail(start_daemon, sink):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        deployment = start_daemon(web={"listen": f"127.0.0.1:{other_server.getsockname()[1]}"})
    assert "Address already in use" in deployment.read_events("web_failed")[0]["reason"]
    deployment.reload_config(web={"listen": f"127.0.0.1:{find_free_port()}"})
    os.kill(wait_until(lambda: deployment.list_pids("web"))[0], signal.SIGKILL)
    wait_until(lambda: deployment.read_metric("errors_total", kind="web") >= 2 and deployment.list_pids("web"))
    assert send_message(deployment.get_address("smtp"), SAMPLE_HAM).startswith(b"250")
    assert deployment.read_metric("errors_total", kind="worker") == 0
    assert deployment.stop_daemon() == 0
