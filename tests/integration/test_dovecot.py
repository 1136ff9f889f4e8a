"""Real Dovecot, with the shipped files."""

import contextlib
import smtplib

import pytest

from tests.harness.clients import is_spam, send_message
from tests.harness.dovecot import SERVICE_GROUP, Dovecot, count_messages, move_messages
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_sample
from tests.harness.system import wait_until

SPAM_FLAG = b"X-Spam-Flag: YES\r\n"


@pytest.fixture
def start_dovecot(start_daemon):
    """Returns the daemon, Dovecot, and an IMAP session of the user kim."""
    require_programs("dovecot", "sievec", root=True)
    with contextlib.ExitStack() as stack:

        def start_servers(**options):
            deployment = start_daemon()
            deployment.config_path.chmod(0o600)  # as if it had a password: the mail user does not read it
            dovecot = stack.enter_context(Dovecot(**options).install_sieve_scripts(deployment.config.state_dir))
            stack.callback(assert_no_errors, dovecot)
            return deployment, dovecot, stack.enter_context(dovecot.connect_imap("kim"))

        yield start_servers


def assert_no_errors(dovecot):
    assert not [line for line in dovecot.read_log().splitlines() if "Error" in line or "Fatal" in line]


def deliver_message(dovecot, message):
    with smtplib.LMTP(str(dovecot.lmtp_path), local_hostname="localhost") as client:
        client.sendmail("sender@example.org", ["kim"], message)


def list_feedback_labels(deployment, expected_count):
    wait_until(lambda: len(deployment.read_events("lesson")) >= expected_count)
    return [event["label"] for event in deployment.read_events("lesson")]


def test_moves_into_and_out_of_junk_change_the_verdict(start_dovecot, sink):
    deployment, dovecot, session = start_dovecot()

    def receive_message(message):
        send_message(deployment.get_address("smtp"), message)
        deliver_message(dovecot, sink.deliveries[-1].content)
        return count_messages(session, "INBOX"), count_messages(session, "Junk")

    assert receive_message(SAMPLE_HAM) == (1, 0)
    move_messages(session, "INBOX", "Junk")
    wait_until(lambda: is_spam(deployment, SAMPLE_HAM))
    assert receive_message(SAMPLE_HAM) == (0, 2)
    assert deployment.get_status()["store"]["lessons_by_user"] == {"kim": 1}
    move_messages(session, "Junk", "INBOX")
    wait_until(lambda: not is_spam(deployment, SAMPLE_HAM))
    assert receive_message(SAMPLE_HAM) == (2, 1)


def test_filing_emptying_junk_and_other_moves_send_no_feedback(start_dovecot):
    deployment, dovecot, session = start_dovecot(special_use={"Discarded": r"\Trash"})
    for trash in ("Discarded", "Trash", "Deleted Items", "Deleted Messages", "Papierkorb", "Gel&APY-schte Elemente"):
        session.create(f'"{trash}"')
        deliver_message(dovecot, SPAM_FLAG + SAMPLE_SPAM)
        move_messages(session, "Junk", trash)
        assert count_messages(session, trash) == 1
    session.append("INBOX", None, None, SAMPLE_HAM)
    session.create("Archive")
    move_messages(session, "INBOX", "Archive")
    move_messages(session, "Archive", "Junk")
    assert list_feedback_labels(deployment, 1) == ["spam"]


@pytest.mark.parametrize(
    ("options", "junk", "archive"),
    [
        ({"prefix": "INBOX.", "special_use": {}}, "INBOX.Junk", "INBOX.Archive"),
        ({"special_use": {"Unsolicited": r"\Junk"}}, "Unsolicited", "Archive"),
    ],
)
def test_finds_the_junk_mailbox_by_special_use(start_dovecot, options, junk, archive):
    deployment, dovecot, session = start_dovecot(**options)
    deliver_message(dovecot, SPAM_FLAG + SAMPLE_HAM)
    session.create(archive)
    move_messages(session, junk, archive)
    assert list_feedback_labels(deployment, 1) == ["ham"]
    move_messages(session, archive, junk)
    session.append(junk, None, None, build_sample("spam", "appended"))
    assert list_feedback_labels(deployment, 3) == ["ham", "spam", "spam"]


def test_a_users_own_rule_comes_before_filing(start_dovecot):
    _, dovecot, session = start_dovecot()
    rule = b'require ["fileinto", "mailbox"]; if exists "List-Id" { fileinto :create "Lists"; }'
    dovecot.run_program("doveadm", "sieve", "put", "-u", "kim", "-a", "rules", stdin=rule)
    deliver_message(dovecot, SPAM_FLAG + b"List-Id: <list.example.org>\r\n" + SAMPLE_SPAM)
    deliver_message(dovecot, SPAM_FLAG + SAMPLE_SPAM)
    assert [count_messages(session, mailbox) for mailbox in ("Lists", "Junk", "INBOX")] == [1, 1, 0]


def test_keeps_the_default_access_groups(tmp_path):
    require_programs("dovecot", "sievec", root=True)
    with contextlib.ExitStack() as stack:
        dovecot = stack.push(Dovecot())
        (tmp_path / "feedback").mkdir()
        defaults = dovecot.run_program("doveconf", "mail_access_groups").split()
        configured = dovecot.install_sieve_scripts(tmp_path).run_program("doveconf", "mail_access_groups").split()
    assert {*defaults, SERVICE_GROUP} <= set(configured)


def test_moves_made_while_the_daemon_is_down_are_learned_in_order(start_dovecot):
    deployment, dovecot, session = start_dovecot()
    deployment.kill_daemon()
    for message in (SAMPLE_HAM, SAMPLE_SPAM):
        deliver_message(dovecot, message)
        move_messages(session, "INBOX", "Junk")
    move_messages(session, "Junk", "INBOX")
    assert [count_messages(session, mailbox) for mailbox in ("INBOX", "Junk")] == [1, 1]
    deployment.start_daemon()
    assert list_feedback_labels(deployment, 3) == ["spam", "spam", "ham"]
    wait_until(lambda: is_spam(deployment, SAMPLE_HAM) and not is_spam(deployment, SAMPLE_SPAM))
    assert deployment.read_metric("learned_total") == 3
