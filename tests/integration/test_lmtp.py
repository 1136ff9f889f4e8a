"""Postfix -> the LMTP proxy -> Dovecot."""

from tests.harness.clients import send_message
from tests.harness.dovecot import Dovecot, fetch_messages
from tests.harness.postfix import Postfix
from tests.harness.requirements import require_programs
from tests.harness.samples import SAMPLE_SPAM
from tests.harness.system import find_free_port, wait_until

USERS = ["ann@example.test", "bob@example.test", "cat@example.test"]


def test_each_recipient_gets_own_verdict_and_failed_copy_is_retried_alone(start_daemon, sink):
    require_programs("postfix", "dovecot", root=True)
    overrides = {USERS[0]: {"subject_tag": "[SPAM]"}, USERS[1]: {"spam_score": 2000}, USERS[2]: {"enabled": False}}
    with Dovecot(users=USERS) as dovecot:
        lmtp = {"listen": f"127.0.0.1:{find_free_port()}", "relay": f"unix:{dovecot.lmtp_path}"}
        deployment = start_daemon(lmtp=lmtp, policy={"overrides": overrides})
        unwritable_home = dovecot.directory / "home" / USERS[1]
        unwritable_home.mkdir(0o700)
        aliases = "inline:{ { team@example.test = " + ",".join(USERS) + " } }"
        with Postfix(sink.port, "lmtp", deployment.config, virtual_alias_maps=aliases) as postfix:
            recipients = [b"team@example.test", b"unknown@example.test"]
            assert send_message(postfix.port, SAMPLE_SPAM, to=recipients).startswith(b"250")
            wait_until(lambda: "status=deferred" in postfix.read_log(), describe=postfix.read_log)
            unwritable_home.rmdir()
            postfix.drain_queue()
        copies = []
        for user in USERS:
            with dovecot.connect_imap(user) as session:
                (copy,) = fetch_messages(session, "INBOX")
            copies.append(copy)
    assert b"X-Spam-Status: Yes" in copies[0] and b"Subject: [SPAM] " in copies[0]
    assert b"X-Spam-Status: No" in copies[1] and copies[1].endswith(SAMPLE_SPAM)
    assert b"X-Spam-" not in copies[2] and copies[2].endswith(SAMPLE_SPAM)
    (bounce,) = sink.deliveries
    assert bounce.content.count(b"Final-Recipient:") == 1
    assert b"Final-Recipient: rfc822; unknown@example.test" in bounce.content
