"""`setup` on the Postfix layouts of real sites: each works afterwards, or is refused before any change."""

import re
import subprocess
import sys

import pytest

from mailfilter.core import config_file
from mailfilter.deployment.postfix.instance import PostfixInstance
from tests.harness.clients import SmtpClient, send_message
from tests.harness.postfix import build_smtp_settings
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM
from tests.harness.system import find_free_port, is_listening, wait_until

RSPAMD_MILTER = "inet:localhost:11332"


def test_after_queue_is_not_affected_by_settings_for_remote_mail(run_setup, postfix, start_daemon, sink):
    deployment = start_daemon(smtp=build_smtp_settings("after-queue"), client_networks=["127.0.0.1/32"])
    postfix.edit_settings(
        "smtpd_discard_ehlo_keywords=silent-discard, dsn",
        "smtpd_discard_ehlo_keyword_address_maps=static:dsn",
        "smtp_bind_address=127.0.0.2",
        "default_destination_rate_delay=1h",
        "smtp_destination_rate_delay=0s",
    )
    run_setup("after-queue", "--apply", "--config", deployment.config_path)
    with SmtpClient(postfix.start_server().port) as client:
        for _ in range(3):
            assert client.send_message(SAMPLE_SPAM).startswith(b"250")
    assert all(b"X-Spam-Flag: YES" in delivery.content for delivery in sink.wait_for_deliveries(3, seconds=30))
    assert not re.search("status=(bounced|deferred)", postfix.read_log())


def test_milter_skips_local_mail_and_other_reinjection_listeners(run_setup, postfix, start_daemon, sink):
    deployment, reinjection_port = start_daemon(policy={"reject_score": 6}), find_free_port()
    name = f"127.0.0.1:{reinjection_port}"
    postfix.edit_settings("-M", f"{name}/inet={name} inet n - n - - smtpd -o content_filter=")
    postfix.edit_settings("non_smtpd_milters=$smtpd_milters", f"smtpd_milters=inet:{deployment.get_address('milter')}")
    run_setup("--apply", "--config", deployment.config_path)
    assert send_message(postfix.start_server().port, SAMPLE_SPAM).startswith(b"550")
    assert send_message(reinjection_port, SAMPLE_SPAM).startswith(b"250")
    postfix.run_program("sendmail", "kim@example.test", stdin=SAMPLE_SPAM)
    assert not any(b"X-Spam" in delivery.content for delivery in sink.wait_for_deliveries(2))


@pytest.mark.parametrize(("mode", "section"), [("milter", "milter"), ("before-queue", "smtp")])
def test_chrooted_smtpd_reaches_a_unix_socket(run_setup, postfix, deployment, sink, mode, section):
    postfix.edit_settings("-F", f"127.0.0.1:{postfix.port}/inet/chroot=y")
    deployment.update_config(smtp=build_smtp_settings(mode))
    deployment.update_config(**{section: {"listen": "unix:filter.sock"}})
    arguments = (mode, "--apply", "--config", deployment.config_path)
    assert "is chrooted and cannot open" in run_setup(*arguments, ok=False)
    deployment.update_config(**{section: {"listen": f"unix:{postfix.directory}/queue/mailfilter/filter.sock"}})
    run_setup(*arguments)
    deployment.start_daemon()
    send_message(postfix.start_server().port, SAMPLE_HAM)
    assert b"X-Spam-Status" in sink.wait_for_deliveries(1)[0].content


@pytest.mark.parametrize(
    ("mode", "setting"),
    [
        ("milter", "smtpd_proxy_filter=127.0.0.1:10040"),
        ("milter", "receive_override_options=no_milters"),
        ("milter", "smtpd_milter_maps=static:DISABLE"),
        ("after-queue", "content_filter=amavis:[127.0.0.1]:10024"),
        ("after-queue", "content_filter=scan:[127.0.0.1]:10040"),
        ("after-queue", f"smtpd_milters={RSPAMD_MILTER}"),
        ("milter", "smtpd_milters=unix:spamass/spamass.sock"),
    ],
)
def test_refuses_a_conflicting_setting_before_any_change(run_setup, postfix, tmp_path, mode, setting):
    postfix.edit_settings(setting)
    before = postfix.dump_settings()
    assert setting in run_setup(mode, "--apply", ok=False)
    assert (postfix.dump_settings(), list(tmp_path.iterdir())) == (before, [])


def test_shadow_keeps_the_other_filter_and_replace_removes_it_from_inbound_mail(run_setup, postfix, tmp_path):
    def read_state():
        settings = PostfixInstance(postfix.config_directory).read_settings()
        services = (settings.services[f"127.0.0.1:{port}/inet"] for port in (postfix.port, postfix.submission))
        dry_run = config_file.load_config(tmp_path / "etc/mailfilter/mailfilter.yaml").policy.dry_run
        return dry_run, *(RSPAMD_MILTER in settings.get_list("smtpd_milters", service) for service in services)

    postfix.edit_settings(f"smtpd_milters={RSPAMD_MILTER}", "non_smtpd_milters=$smtpd_milters")
    before = postfix.dump_settings()
    assert "--shadow" in run_setup("--apply", ok=False)
    run_setup("--apply", "--shadow")
    assert read_state() == (True, True, True)
    run_setup("--apply", "--replace")
    assert read_state() == (False, False, True)  # it still signs outbound mail
    assert "postconf" not in run_setup("--apply")
    run_setup("--undo", "--apply")
    assert postfix.dump_settings() == before


def test_shadow_keeps_the_other_filters_verdict(run_setup, postfix, start_daemon, sink):
    deployment = start_daemon()
    arguments = ("--apply", "--shadow", "--config", deployment.config_path)
    assert "needs policy.dry_run: true" in run_setup(*arguments, ok=False)
    deployment.reload_config(policy={"dry_run": True})
    run_setup(*arguments)
    send_message(postfix.start_server().port, b"X-Spam-Flag: YES\r\n" + SAMPLE_HAM)
    assert sink.wait_for_deliveries(1)[0].content.endswith(b"X-Spam-Flag: YES\r\n" + SAMPLE_HAM)
    wait_until(lambda: deployment.read_events("message"))


def test_replacing_a_content_filter_keeps_alias_expansion(run_setup, postfix, start_daemon, sink):
    deployment = start_daemon()
    postfix.edit_settings(
        "content_filter=amavis:[127.0.0.1]:10024",
        "receive_override_options=no_address_mappings",
        "virtual_alias_maps=inline:{team@example.test=kim@example.test}",
        "virtual_alias_domains=",
    )
    run_setup("--apply", "--replace", "--config", deployment.config_path)
    send_message(postfix.start_server().port, SAMPLE_SPAM, to=[b"team@example.test"])
    (delivery,) = sink.wait_for_deliveries(1)
    assert b"X-Spam-Flag: YES" in delivery.content
    assert delivery.commands[-1].startswith(b"RCPT TO:<kim@example.test>")


def test_recognizes_a_spam_filter_by_its_process(run_setup, postfix, tmp_path):
    port, script = find_free_port(), tmp_path / "rspamd"
    script.write_text(f"import socket, sys\nserver = socket.create_server(('127.0.0.1', {port}))\nsys.stdin.read()")
    postfix.edit_settings(f"smtpd_milters=inet:127.0.0.1:{port}")
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE):
        wait_until(lambda: is_listening(port))
        assert "already uses rspamd" in run_setup(ok=False)


def test_only_the_pass_service_behind_port_25_is_public(postfix):
    for entry in (
        "smtp inet n - n - 1 postscreen",
        "smtpd pass - - n - - smtpd",
        "submission inet n - n - 1 postscreen -o smtpd_service_name=authenticated",
        "authenticated pass - - n - - smtpd",
        "unused pass - - n - - smtpd",
    ):
        postfix.edit_settings("-M", f"{'/'.join(entry.split()[:2])}={entry}")
    settings = PostfixInstance(postfix.config_directory).read_settings()
    assert [service.name for service in settings.list_public_servers()] == ["smtpd/pass"]
    assert "authenticated/pass" in [service.name for service in settings.list_submission_servers()]
