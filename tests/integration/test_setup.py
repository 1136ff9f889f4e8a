"""`setup`, on a private Postfix and under a private root."""

import json
import re
import shlex
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from mailfilter.core import config_file
from mailfilter.core.addresses import Address
from mailfilter.core.errors import UnavailableError
from mailfilter.deployment import record
from mailfilter.deployment.installer import Installer
from mailfilter.deployment.modes import IntegrationMode
from mailfilter.deployment.postfix.instance import PostfixInstance
from tests.harness.clients import send_message
from tests.harness.forked_program import run_forked
from tests.harness.postfix import SMTP_MODES, build_smtp_settings
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_SPAM
from tests.harness.system import find_free_port, is_listening, wait_until

DKIM_MILTER = "inet:127.0.0.1:8891"
CONFIG_PATH = "etc/mailfilter/mailfilter.yaml"


def read_milters(postfix, port):
    settings = PostfixInstance(postfix.config_directory).read_settings()
    return settings.get_list("smtpd_milters", settings.services[f"127.0.0.1:{port}/inet"])


def test_without_apply_nothing_changes(run_setup, postfix, tmp_path):
    before = postfix.dump_settings()
    output = run_setup("after-queue")
    assert all(text in output for text in ("postconf", "ExecStart=", "spam_score", "keeps the headers and text"))
    assert (postfix.dump_settings(), list(tmp_path.iterdir())) == (before, [])


def test_keeps_existing_settings_repeats_switches_and_undoes(run_setup, postfix, tmp_path):
    postfix.edit_settings("-e", f"smtpd_milters={DKIM_MILTER}")
    postfix.edit_settings("-P", f"127.0.0.1:{postfix.port}/inet/receive_override_options=no_header_body_checks")
    before = postfix.dump_settings()
    (tmp_path / "usr/local/bin").mkdir(parents=True)
    run_setup("--apply")
    assert (tmp_path / "usr/local/bin/mailfilter").is_file()
    config, installed = config_file.load_config(tmp_path / CONFIG_PATH), postfix.dump_settings()
    assert (config.milter.listen.host, config.smtp.listen) == ("127.0.0.1", None)
    expected = [DKIM_MILTER, f"{{inet:{config.milter.listen},default_action=accept}}"]
    assert read_milters(postfix, postfix.port) == read_milters(postfix, postfix.submission) == expected
    assert not re.search("postconf|write", run_setup("--apply"))
    assert postfix.dump_settings() == installed
    unit = (tmp_path / "etc/systemd/system/mailfilter.service").read_text()
    assert f"ExecStart={Path(sys.executable).with_name('mailfilter')} serve" in unit
    assert "mailfilter:" in (tmp_path / "etc/passwd").read_text()

    assert "see no content" in run_setup("before-queue", "--apply", ok=False)
    assert postfix.dump_settings() == installed
    run_setup("after-queue", "--apply")
    assert (read_milters(postfix, postfix.port), read_milters(postfix, postfix.submission)) == ([DKIM_MILTER], expected)
    assert "receive_override_options=no_header_body_checks,no_address_mappings" in postfix.dump_settings()
    assert "postconf" not in run_setup("--apply")
    run_setup("--undo", "--apply")
    assert postfix.dump_settings() == before
    assert not [path for path in tmp_path.rglob("*mailfilter*") if path.is_file()]


def test_generates_configuration_and_units(run_setup, postfix, tmp_path):
    require_programs("systemd-analyze")
    domains, aliases = postfix.directory / "domains", postfix.directory / "aliases"
    domains.write_bytes(b"# customers\r\nFile.example, second.example\r\n")
    aliases.write_text("alias.example anything\nkim@other.example lee\nroot lee\n")
    postfix.run_program("postmap", f"hash:{aliases}")
    postfix.edit_settings(
        "mydestination=$myhostname, localhost.$mydomain, localhost",
        f"virtual_mailbox_domains={domains}, proxy:mysql:/etc/postfix/domains.cf",
        f"virtual_alias_maps=hash:{aliases}",
    )
    assert "Add the domains of proxy:mysql:/etc/postfix/domains.cf" in run_setup("--apply")
    config = config_file.load_config(tmp_path / CONFIG_PATH)
    assert config.local_domains == ("alias.example", "file.example", "mx.example.test", "second.example")
    assert config.web.listen.host == "127.0.0.1"
    assert f"{config.quarantine.relay} inet" in postfix.dump_settings()
    status = (tmp_path / CONFIG_PATH).stat()
    assert stat.S_IMODE(status.st_mode) == 0o640
    assert f"mailfilter:x:{status.st_gid}:" in (tmp_path / "etc/group").read_text()
    units = tmp_path / "etc/systemd/system"
    assert re.findall(r"(?m)^ListenStream=(.*)", (units / "mailfilter.socket").read_text()) == [
        str(config.milter.listen)
    ]
    assert "mailfilter quarantine digest --config" in (units / "mailfilter-digest.service").read_text()
    result = subprocess.run(["systemd-analyze", "verify", *units.iterdir()], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_reload_command_of_the_unit_fails_on_an_invalid_configuration(run_setup, deployment, tmp_path):
    run_setup("--apply", "--config", deployment.config_path)
    unit = (tmp_path / "etc/systemd/system/mailfilter.service").read_text()
    command = shlex.split(re.findall(r"(?m)^ExecReload=(.*)", unit)[-1])
    assert run_forked(command).returncode == 0
    deployment.update_config(signal_scores={"NO_SUCH_SIGNAL": 1})
    result = run_forked(command)
    assert (result.returncode, b"NO_SUCH_SIGNAL" in result.stderr) == (78, True)


def test_restricts_a_kept_configuration_that_has_a_password(run_setup, deployment):
    deployment.update_config(store="postgresql://filter:secret@127.0.0.1/mail")
    content = deployment.config_path.read_bytes()
    assert re.search(r'quarantine.relay: "127.0.0.1:\d+"', run_setup("--apply", "--config", deployment.config_path))
    assert (stat.S_IMODE(deployment.config_path.stat().st_mode), deployment.config_path.read_bytes()) == (
        0o640,
        content,
    )


def test_undo_keeps_later_edits(run_setup, postfix, tmp_path):
    run_setup("--apply")
    milters = ",".join([*read_milters(postfix, postfix.port), DKIM_MILTER])
    postfix.edit_settings("-P", f"127.0.0.1:{postfix.port}/inet/smtpd_milters={milters}")
    (tmp_path / CONFIG_PATH).write_text("workers: 3\n")
    run_setup("--undo", "--apply")
    assert read_milters(postfix, postfix.port) == [DKIM_MILTER]
    assert "needs milter.listen" in run_setup("--apply", ok=False)
    assert (tmp_path / CONFIG_PATH).read_text() == "workers: 3\n"


def test_undo_restores_an_option_that_has_whitespace(run_setup, postfix):
    milters = f"{DKIM_MILTER}, {{ inet:127.0.0.1:8893, default_action = accept }}"
    postfix.edit_settings("-F", f"127.0.0.1:{postfix.port}/inet/command=smtpd -v -o {{ smtpd_milters = {milters} }}")
    before = postfix.dump_settings()
    run_setup("--apply")
    assert len(read_milters(postfix, postfix.port)) == 3
    run_setup("--undo", "--apply")
    assert postfix.dump_settings() == before


def test_undo_requeues_mail_that_waits_for_the_filter(run_setup, postfix, deployment, sink):
    run_setup("after-queue", "--apply", "--config", deployment.config_path)
    send_message(postfix.start_server().port, SAMPLE_SPAM)
    wait_until(lambda: "status=deferred" in postfix.read_log())
    run_setup("--undo", "--apply")
    postfix.run_program("postfix", "reload")
    assert len(sink.wait_for_deliveries(1, seconds=90)) == 1


@pytest.mark.parametrize("arguments", [["--apply"], ["--undo", "--apply"]])
def test_upgrades_and_undoes_an_installation_of_the_first_release(run_setup, postfix, tmp_path, arguments):
    postfix.edit_settings("-e", f"smtpd_milters={DKIM_MILTER}")
    before = postfix.dump_settings()
    milter = "{inet:127.0.0.1:10027,default_action=accept}"
    changes = [
        {"kind": "main", "key": "smtpd_milters", "value": f"{DKIM_MILTER},{milter}", "before": DKIM_MILTER},
        {"kind": "option", "key": "cleanup/unix/message_size_limit", "value": "0", "before": None},
    ]
    postfix.edit_settings("-P", "cleanup/unix/message_size_limit=0")
    postfix.edit_settings("-e", f"smtpd_milters={DKIM_MILTER},{milter}")
    (tmp_path / CONFIG_PATH).parent.mkdir(parents=True)
    (tmp_path / CONFIG_PATH).write_text("smtp: {listen: null}\nmilter: {listen: '127.0.0.1:10027'}\n")
    (tmp_path / "etc/mailfilter/setup.json").write_text(json.dumps(changes))
    run_setup(*arguments)
    if "--undo" not in arguments:
        assert read_milters(postfix, postfix.port) == [DKIM_MILTER, milter]
        assert postfix.run_program("postconf", "-h", "smtpd_milters").strip() == DKIM_MILTER
        run_setup("--undo", "--apply")
    assert postfix.dump_settings() == before


def test_infers_the_mode_from_a_record_of_the_first_release(tmp_path):
    path = tmp_path / "setup.json"
    path.write_text('[{"kind": "option", "key": "2525/inet/smtpd_proxy_filter", "value": "127.0.0.1:10025"}]')
    result = record.read_record(path)
    assert (result.integration_mode, result.service_names) == (IntegrationMode.BEFORE_QUEUE, ("2525/inet",))


@pytest.mark.parametrize("mode", SMTP_MODES)
def test_after_setup_mail_is_tagged_and_doctor_finds_nothing(run_setup, postfix, start_daemon, sink, mode):
    smtp = build_smtp_settings(mode) | ({"listen": None} if mode == "milter" else {})
    deployment = start_daemon(smtp=smtp, quarantine={"relay": smtp["relay"]})
    run_setup(mode, "--apply", "--config", deployment.config_path)
    postfix.start_server()
    report = deployment.run_command("doctor", "--postfix-dir", postfix.config_directory).out
    assert all(line.startswith("ok ") for line in report.splitlines()), report
    assert "quarantine.relay" in report
    assert not sink.deliveries
    send_message(postfix.port, SAMPLE_SPAM)
    assert b"X-Spam-Flag: YES" in sink.wait_for_deliveries(1)[0].content
    send_message(deployment.config.quarantine.relay, SAMPLE_SPAM)
    assert b"X-Spam" not in sink.wait_for_deliveries(2)[1].content


def test_rolls_back_if_postfix_exits_on_the_reload(postfix, deployment, tmp_path, monkeypatch):
    """The port is taken between the plan and its execution. A script replaces systemctl: no systemd is running."""
    systemctl = tmp_path / "bin/systemctl"
    systemctl.parent.mkdir()
    systemctl.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/systemctl.log\n')
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(systemctl.parent), prepend=":")
    before = postfix.start_server().dump_settings()
    installer = Installer(tmp_path / "root", postfix.config_directory, deployment.config_path)
    installer.has_systemd = True
    plan = installer.plan_install(IntegrationMode.AFTER_QUEUE, (f"127.0.0.1:{postfix.port}/inet",), None)
    with socket.create_server(("127.0.0.1", deployment.config.smtp.relay.port)):
        try:
            with pytest.raises(UnavailableError, match=r"master process exited.*were rolled back"):
                plan.execute_steps(print)
            assert postfix.dump_settings() == before
            assert is_listening(postfix.port)
        finally:
            postfix.run_program("postfix", "abort")
    assert not [path for path in (tmp_path / "root").rglob("*mailfilter*") if path.is_file()]
    assert "disable --now mailfilter.socket mailfilter.service" in (tmp_path / "systemctl.log").read_text()


def test_chooses_ports_that_postfix_does_not_use(run_setup, postfix, tmp_path):
    postfix.edit_settings(
        "-M", "10026/inet=10026 inet n - n - - smtpd", "localhost:10027/inet=localhost:10027 inet n - n - - smtpd"
    )
    postfix.edit_settings("-e", "virtual_transport=lmtp:[127.0.0.1]:10025")
    run_setup("after-queue", "--apply")
    config = config_file.load_config(tmp_path / CONFIG_PATH)
    ports = {config.smtp.listen.port, config.smtp.relay.port, config.milter.listen.port}
    assert len(ports - {10025, 10026, 10027}) == 3


def test_chooses_another_port_than_a_bound_one(run_setup, tmp_path):
    run_setup("--apply")
    port = find_free_port()
    path, record_path = tmp_path / CONFIG_PATH, tmp_path / "etc/mailfilter/setup.json"
    path.write_text(f"smtp: {{relay: '127.0.0.1:{port}'}}\n")
    earlier = record.read_record(record_path)
    earlier.config_digest = record.compute_digest(path.read_bytes())
    record_path.write_bytes(earlier.encode_json())
    with socket.create_server(("127.0.0.1", port)):
        run_setup("after-queue", "--apply")
    assert port < config_file.load_config(path).smtp.relay.port < port + 100


@pytest.mark.parametrize(("section", "key"), [("smtp", "relay"), ("milter", "listen")])
def test_refuses_a_configured_port_that_is_in_use(run_setup, postfix, deployment, section, key):
    address = Address.parse_text(deployment.settings[section][key])
    arguments = ("after-queue", "--apply", "--config", deployment.config_path)
    before = postfix.dump_settings()
    with socket.create_server((address.host, address.port)):
        assert f"set {section}.{key} to a free port" in run_setup(*arguments, ok=False)
    assert postfix.dump_settings() == before
    postfix.edit_settings("-M", f"{address.port}/inet={address.port} inet n - n - - smtpd")
    assert f"already has a service {address.port}/inet; set {section}.{key}" in run_setup(*arguments, ok=False)


def test_setup_takes_the_lmtp_relay_from_postfix(run_setup, postfix, tmp_path):
    assert "needs one LMTP destination" in run_setup("lmtp", ok=False)
    postfix.edit_settings("mailbox_transport=lmtp:inet:127.0.0.1:2424")
    before = postfix.dump_settings()
    run_setup("lmtp", "--apply")
    lmtp = config_file.load_config(tmp_path / CONFIG_PATH).lmtp
    assert str(lmtp.relay) == "127.0.0.1:2424"
    assert f"mailbox_transport = mailfilter-lmtp:inet:{lmtp.listen}" in postfix.dump_settings()
    assert "postconf" not in run_setup("--apply")
    run_setup("--undo", "--apply")
    assert postfix.dump_settings() == before
