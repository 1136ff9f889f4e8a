"""A site with several users, behind real Postfix and Dovecot, configured by `setup`."""

import contextlib
import json
import re
import shutil
import uuid
from typing import NamedTuple

import pytest

from tests.harness.clients import SmtpClient
from tests.harness.daemon import Deployment
from tests.harness.dns import run_nsd
from tests.harness.dovecot import Dovecot, fetch_messages, move_messages
from tests.harness.postfix import Postfix
from tests.harness.requirements import require_programs
from tests.harness.samples import build_message, generate_words
from tests.harness.system import find_free_port, wait_until

KIM, LEE, MAX = USERS = ("kim@example.test", "lee@example.test", "max@example.test")
SENDER, CLIENT_ADDRESS = "news@example.org", "192.0.2.10"
DNS_RECORDS = [
    ("example.org", "TXT", f"v=spf1 ip4:{CLIENT_ADDRESS} -all"),
    ("_dmarc.example.org", "TXT", "v=DMARC1; p=reject"),
]


class Site(NamedTuple):
    deployment: Deployment
    postfix: Postfix
    dovecot: Dovecot

    def send_message(self, kind, seed, recipients):
        """From an external client that passes SPF and DMARC."""
        message = build_message(generate_words(kind, seed), seed, SENDER, tag=seed.replace(" ", "."))
        with SmtpClient(self.postfix.port) as client:
            client.send_command(f"XCLIENT ADDR={CLIENT_ADDRESS} NAME=mail.example.org".encode())
            client.send_command(b"EHLO mail.example.org")
            reply = client.send_message(message, sender=SENDER.encode(), to=[each.encode() for each in recipients])
        assert reply.startswith(b"250"), reply
        wait_until(lambda: not self.postfix.count_queued() or "status=deferred" in self.postfix.read_log())

    def fetch_messages(self, user, mailbox):
        with self.dovecot.connect_imap(user) as session:
            return fetch_messages(session, mailbox)

    def count_inbox_and_junk(self, user):
        return tuple(len(self.fetch_messages(user, mailbox)) for mailbox in ("INBOX", "Junk"))

    def move_message(self, user, source, target):
        with self.dovecot.connect_imap(user) as session:
            move_messages(session, source, target)

    def wait_for_history(self, *arguments):
        output = wait_until(lambda: self.deployment.run_command("history", "--json", *arguments).out)
        return [json.loads(line) for line in output.splitlines()]

    def wait_for_test_name(self, user, name):
        """Until the workers have loaded a stored list entry: it then names a test in the user's mail."""

        def has_test_name():
            self.send_message("ham", f"probe {uuid.uuid4().hex}", [user])
            with self.dovecot.connect_imap(user) as session:
                for mailbox in ("INBOX", "Junk"):
                    if (messages := fetch_messages(session, mailbox)) and b"Subject: probe" in messages[-1]:
                        move_messages(session, mailbox, "Trash")
                        return name.encode() in messages[-1]
            return False

        wait_until(has_test_name, 20, lambda: name)


@pytest.fixture
def start_site(start_daemon, postfix, run_setup):
    require_programs("dovecot", "sievec", "nsd", root=True)
    with contextlib.ExitStack() as stack:

        def start_servers(mode, **settings):
            dovecot = stack.push(Dovecot(users=USERS))
            lmtp = {"listen": f"127.0.0.1:{find_free_port()}", "relay": f"unix:{dovecot.lmtp_path}"}
            deployment = start_daemon(
                smtp={"listen": None},
                lmtp=lmtp if mode == "lmtp" else {},
                quarantine={"relay": f"127.0.0.1:{find_free_port()}"},
                authentication={"enabled": True},
                dns={"nameservers": [stack.enter_context(run_nsd(DNS_RECORDS))]},
                local_domains=["example.test"],
                **settings,
            )
            dovecot.install_sieve_scripts(deployment.config.state_dir).start_server()
            postfix.edit_settings(
                "virtual_mailbox_domains=example.test",
                f"virtual_transport=lmtp:unix:{dovecot.lmtp_path}",
                f"virtual_alias_maps=inline:{{ {{team@example.test = {KIM}, {LEE}, {MAX}}} }}",
                "virtual_alias_domains=",
                "smtpd_authorized_xclient_hosts=127.0.0.1",
            )
            run_setup(mode, "--apply", "--config", deployment.config_path)
            return Site(deployment, postfix.start_server(), dovecot)

        yield start_servers


def test_two_users_with_opposite_views_of_a_newsletter(start_site):
    site = start_site("lmtp")
    site.send_message("ham", "issue 1", [KIM, LEE])
    site.wait_for_history("--to", LEE)
    site.move_message(KIM, "INBOX", "Junk")
    site.wait_for_test_name(KIM, "MUTED_SENDER")
    site.send_message("ham", "issue 2", [KIM, LEE])
    assert (site.count_inbox_and_junk(KIM), site.count_inbox_and_junk(LEE)) == ((0, 2), (2, 0))


def test_three_recipients_get_three_verdicts_and_a_refusal_repeats_nothing(start_site):
    overrides = {LEE: {"spam_score": 500}, MAX: {"subject_tag": "[SPAM]"}}
    site = start_site("lmtp", policy={"overrides": overrides})
    blocked_home = site.dovecot.directory / "home" / MAX
    blocked_home.mkdir(mode=0o700)  # root's, so Dovecot refuses this recipient after the content
    site.send_message("spam", "offer", ["team@example.test"])
    wait_until(lambda: len(re.findall("status=(?:sent|deferred)", site.postfix.read_log())) == 3)
    assert re.findall(r"to=<([^>]+)>.*status=deferred", site.postfix.read_log()) == [MAX]
    shutil.chown(blocked_home, "nobody")
    site.postfix.drain_queue()
    assert list(map(site.count_inbox_and_junk, USERS)) == [(0, 1), (1, 0), (0, 1)]
    copies = [site.fetch_messages(user, box)[0] for user, box in zip(USERS, ("Junk", "INBOX", "Junk"), strict=True)]
    assert [re.findall(rb"X-Spam-Status: (\w+)", copy) for copy in copies] == [[b"Yes"], [b"No"], [b"Yes"]]
    assert [b"Subject: [SPAM] offer" in copy for copy in copies] == [False, False, True]
    report = site.deployment.run_command("doctor", "--postfix-dir", site.postfix.config_directory).out
    assert all(line.startswith("ok ") for line in report.splitlines()), report


@pytest.mark.parametrize("mode", ["milter", "lmtp"])
def test_a_missing_invoice_is_found_explained_and_released_in_three_commands(start_site, mode):
    site = start_site(mode, policy={"quarantine_score": 5})
    site.send_message("spam", "invoice 1", [KIM])
    assert site.count_inbox_and_junk(KIM) == (0, 0)

    (row,) = site.wait_for_history("--from", SENDER, "--to", KIM, "--since", "yesterday")
    assert (row["subject"], row["action"]) == ("invoice 1", "quarantine")
    assert "DMARC_PASS" in site.deployment.run_command("explain", row["id"]).out
    site.deployment.run_command("quarantine", "release", row["id"], "--learn", "--allow")

    site.postfix.drain_queue()
    (released,) = site.fetch_messages(KIM, "INBOX")
    assert b"X-Spam-Flag" not in released
    assert len(site.deployment.read_events("message")) == 1
    site.wait_for_test_name(KIM, "ALLOWLIST_SENDER")
    site.send_message("spam", "invoice 2", [KIM])
    assert site.count_inbox_and_junk(KIM) == (2, 0)
