"""`doctor`, on a private Postfix that was configured by hand."""

import contextlib
import copy
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import aiodns
import pytest

from mailfilter.classifier import model_file
from mailfilter.core import config_file
from mailfilter.deployment.diagnostics.connections import check_relays, check_resolver, check_socket_unit
from mailfilter.deployment.diagnostics.finding import Severity
from mailfilter.deployment.diagnostics.permissions import check_permissions
from mailfilter.deployment.diagnostics.postfix import check_postfix
from mailfilter.deployment.diagnostics.training import check_model, check_records
from mailfilter.deployment.postfix.instance import PostfixInstance
from tests.harness.dns import run_nsd, run_silent_server
from tests.harness.postfix import Postfix, build_smtp_settings
from tests.harness.requirements import require_programs
from tests.harness.system import find_free_port

DKIM_MILTER = "inet:127.0.0.1:8891"


@pytest.fixture
def create_postfix():
    require_programs("postfix", root=True)
    with contextlib.ExitStack() as stack:
        yield lambda mode, config: stack.push(Postfix(find_free_port(), mode, config))


def diagnose_postfix(config, postfix):
    return check_postfix(config, PostfixInstance(postfix.config_directory).read_settings())


@pytest.mark.parametrize(
    ("mode", "edits", "expected"),
    [
        ("after-queue", ["-P {reinjection}/content_filter=smtp:[localhost]:{proxy}"], "mail loop"),
        (
            "after-queue",
            ["-P {reinjection}/receive_override_options= {reinjection}/smtpd_milters=" + DKIM_MILTER],
            "milters run on the reinjection",
        ),
        ("after-queue", ["content_filter=mailfilter:[127.0.0.1]:{proxy}"], "own mail can be tagged"),
        ("after-queue", ["-PX {reinjection}/cleanup_service_name"], "size limits"),
        ("after-queue", ["message_size_limit=0"], "limits.message_bytes"),
        ("after-queue", ["-P {reinjection}/smtpd_discard_ehlo_keywords=dsn"], "hides SMTP extensions"),
        (
            "after-queue",
            [
                "-PX {reinjection}/smtpd_discard_ehlo_keyword_address_maps",
                "smtpd_discard_ehlo_keyword_address_maps=static:dsn",
            ],
            "hides SMTP extensions",
        ),
        ("after-queue", ["-PX mailfilter/unix/smtp_bind_address", "smtp_bind_address=192.0.2.1"], "from 192.0.2.1"),
        ("after-queue", ["-PX mailfilter/unix/smtp_bind_address", "inet_interfaces=192.0.2.2"], "from 192.0.2.2"),
        ("after-queue", ["-X mailfilter_destination_rate_delay", "default_destination_rate_delay=5s"], "throttles"),
        ("after-queue", ["-F {plain}/service={relay}"], "port conflict"),
        ("after-queue", ["smtpd_milters=inet:localhost:11332"], "also uses rspamd"),
        ("before-queue", ["smtpd_milters=" + DKIM_MILTER], "see no content"),
        ("milter", ["-P {public}/smtpd_milters=inet:localhost:{milter}"], "while the milter is down"),
        ("milter", ["-PX {public}/smtpd_milters"], "no Postfix SMTP server"),
        ("milter", ["-PX {submission}/smtpd_milters"], "lacks the milter"),
        ("milter", ["-F {plain}/service={milter}"], "port conflict"),
        ("milter", ["-F {plain}/service=smtp"], "port 25 and is not filtered"),
        ("milter", ["smtpd_milters=inet:localhost:{milter} non_smtpd_milters=$smtpd_milters"], "local mail can bounce"),
        ("milter", ["-P {plain}/content_filter= {plain}/smtpd_milters=inet:localhost:{milter}"], "scans mail again"),
        ("milter", ["smtpd_milters=" + DKIM_MILTER], f"lacks {DKIM_MILTER} from main.cf"),
        ("milter", ["smtpd_proxy_filter=127.0.0.1:10040"], "bypasses the milter"),
        ("milter", ["receive_override_options=no_milters"], "bypasses the milter"),
        ("milter", ["smtpd_milter_maps=static:DISABLE"], "bypasses the milter"),
        ("lmtp", ["-MX mailfilter-lmtp/unix"], "no transport"),
        ("lmtp", ["-X virtual_transport"], "no Postfix SMTP server"),
    ],
)
def test_names_a_misconfiguration(deployment, create_postfix, mode, edits, expected):
    lmtp = {"listen": f"127.0.0.1:{find_free_port()}", "relay": "unix:dovecot.sock"}
    deployment.update_config(smtp=build_smtp_settings(mode), lmtp=lmtp)
    config = deployment.config
    postfix = create_postfix(mode, config)
    assert not [finding for finding in diagnose_postfix(config, postfix) if expected in finding.text]
    ports = {"public": postfix.port, "submission": postfix.submission, "plain": postfix.plain}
    names = {name: f"127.0.0.1:{port}/inet" for name, port in (ports | {"reinjection": config.smtp.relay.port}).items()}
    names |= {"proxy": config.smtp.listen.port, "milter": config.milter.listen.port, "relay": config.smtp.relay.port}
    for edit in edits:
        postfix.edit_settings(*edit.format(**names).split())
    findings = diagnose_postfix(config, postfix)
    assert [finding for finding in findings if expected in finding.text and finding.fix], findings


def test_names_a_socket_outside_the_chroot(deployment, create_postfix):
    deployment.update_config(milter={"listen": "unix:milter.sock"})
    postfix = create_postfix("milter", deployment.config)
    assert [finding.severity for finding in diagnose_postfix(deployment.config, postfix)] == [Severity.OK]
    postfix.edit_settings("-F", f"127.0.0.1:{postfix.port}/inet/chroot=y")
    (finding,) = diagnose_postfix(deployment.config, postfix)
    assert (finding.severity, "in a chroot" in finding.text) == (Severity.FAULT, True)


def test_names_relays_that_do_not_answer(deployment, sink):
    sink.script = lambda step, line: b"500 5.5.1 unknown command" if step == "LHLO" else None
    lmtp = {"listen": "unix:lmtp.sock", "relay": f"127.0.0.1:{sink.port}"}
    deployment.update_config(smtp={"listen": None}, lmtp=lmtp, quarantine={"relay": f"127.0.0.1:{find_free_port()}"})
    findings = [(finding.severity, finding.text.split()[0]) for finding in check_relays(deployment.config)]
    assert findings == [(Severity.FAULT, "lmtp.relay"), (Severity.FAULT, "quarantine.relay")]


def test_names_a_socket_unit_that_is_out_of_date(run_setup, deployment, tmp_path):
    def list_texts():
        findings = check_socket_unit(deployment.config, deployment.config_path, tmp_path / "etc/systemd/system")
        return " ".join(finding.text for finding in findings)

    run_setup("--apply", "--config", deployment.config_path)
    assert not list_texts()
    old_address = deployment.get_address("milter")
    deployment.update_config(milter={"listen": f"127.0.0.1:{find_free_port()}"})
    assert f"lacks {deployment.get_address('milter')}" in list_texts()
    assert f"holds {old_address}" in list_texts()


@pytest.mark.parametrize(("mode", "expected"), [(0o644, Severity.FAULT), (0o640, Severity.OK)])
def test_names_a_world_readable_database_password(deployment, mode, expected):
    deployment.update_config(store="postgresql://filter:secret@127.0.0.1/mail")
    deployment.config_path.chmod(mode)
    (finding,) = check_permissions(deployment.config, deployment.config_path)
    assert finding.severity is expected
    assert "secret" not in finding.text


@pytest.mark.parametrize(
    ("user", "group", "mode", "expected"),
    [
        ("nobody", "root", 0o600, "permissions"),
        ("root", "nogroup", 0o640, "permissions"),
        ("root", "nogroup", 0o600, "nobody cannot read"),
        ("root", "root", 0o640, "nobody cannot read"),
        ("nobody", "nogroup", 0o644, "every user can read"),
    ],
)
def test_checks_who_can_read_the_model(deployment, user, group, mode, expected):
    require_programs(root=True)
    deployment.config.state_dir.mkdir()
    shutil.chown(deployment.config.state_dir, "nobody", "nogroup")
    deployment.model_file.touch()
    deployment.model_file.chmod(mode)
    shutil.chown(deployment.model_file, user, group)
    (finding,) = check_permissions(deployment.config, None)
    assert finding.text.startswith(expected)


def test_reports_local_faults_with_their_fixes(deployment, small_corpus, create_postfix):
    after_queue_config = config_file.load_config(deployment.config_path)
    deployment.update_config(policy={"reject_score": 15}, smtp={"mode": "before_queue"})
    deployment.train_corpus(small_corpus)
    Path(deployment.config.store).chmod(0o644)
    postfix = create_postfix("after-queue", after_queue_config)
    report = deployment.run_command("doctor", "--postfix-dir", postfix.config_directory, ok=False).out
    for expected in (
        "fix: chmod 600",
        "rejected after the queue",
        "does not take mail",
        "smtp does not answer",
        "needs 1000 ham",
    ):
        assert expected in report


def test_names_a_damaged_record(deployment, small_corpus):
    deployment.train_corpus(small_corpus)
    assert [finding.severity for finding in check_records(deployment.config)] == [Severity.OK]
    with contextlib.closing(sqlite3.connect(deployment.config.store, autocommit=True)) as database:
        (digest,) = database.execute("SELECT digest FROM messages").fetchone()
        database.execute("UPDATE messages SET body = substr(body, 1, 20) WHERE digest = ?", [digest])
    (finding,) = check_records(deployment.config)
    assert (finding.severity, digest.hex() in finding.text) == (Severity.FAULT, True)


def test_names_a_silent_resolver(deployment):
    require_programs("nsd")
    with run_nsd([]) as working, run_silent_server() as silent:
        for address, timeout, expected in ((working, 20, Severity.OK), (silent, 0.2, Severity.WARNING)):
            deployment.update_config(
                authentication={"enabled": True}, dns={"nameservers": [address], "timeout": timeout}
            )
            assert [finding.severity for finding in check_resolver(deployment.config)] == [expected]


def test_a_silent_resolver_causes_no_log_line_and_no_late_callback(deployment, monkeypatch, capfd):
    resolvers, callback_errors, create_resolver = [], [], aiodns.DNSResolver

    def record_resolver(*arguments, **options):
        resolvers.append(create_resolver(*arguments, **options))
        return resolvers[-1]

    monkeypatch.setattr(aiodns, "DNSResolver", record_resolver)
    monkeypatch.setattr(sys, "unraisablehook", callback_errors.append)
    with run_silent_server() as address:
        deployment.update_config(authentication={"enabled": True}, dns={"nameservers": [address], "timeout": 0.2})
        check_resolver(deployment.config)
        (resolver,) = resolvers
        resolver.cancel()  # a query that is still pending would now call into the closed event loop
    assert (callback_errors, capfd.readouterr().err) == ([], "")


def test_names_a_model_that_lacks_the_stored_mail(deployment, small_corpus):
    """The state after an upgrade, until the first refit ends."""
    deployment.train_corpus(small_corpus)
    model = model_file.load_model(deployment.model_file)
    assert [finding.severity for finding in check_model(deployment.config)] == [Severity.OK]
    deployment.model_file.write_bytes(model_file.serialize_model(model, copy.replace(model.info, ham=0, spam=0)))
    finding, *_ = check_model(deployment.config)
    assert (finding.severity, "none of the 80 messages" in finding.text) == (Severity.WARNING, True)


def test_works_with_the_restricted_proc_of_the_service_unit(deployment, create_postfix):
    require_programs("unshare")
    postfix = create_postfix("after-queue", deployment.config)
    script = 'mount -t proc -o subset=pid proc /proc && exec "$@"'
    command = deployment.build_command("doctor", "--postfix-dir", postfix.config_directory)
    result = subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", *command], capture_output=True, text=True)
    if result.stderr.startswith(("unshare:", "mount:")):
        pytest.skip(result.stderr)
    assert ("submission" in result.stdout, result.stderr) == (True, "")
