from unittest.mock import Mock

import pytest

from mailfilter.filtering.policy import decide_action
from mailfilter.services.outbound import OutboundMonitor
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.contacts import FactKind
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM


class Submission:
    def __init__(self, scan):
        self.scan, self.metrics = scan, Mock()
        self.monitor = OutboundMonitor(scan.resources, self.metrics)

    def submit_message(self, raw, login="alice", recipients=("x@example.org",)):
        context = self.scan.run_checks(raw, login=login, sender="a@example.test", recipients=list(recipients))
        return self.monitor.review_message(context, decide_action(context, [], frozenset()).verdict)


@pytest.mark.parametrize(("setting", "action"), [("log", None), ("hold", "hold"), ("defer", "defer")])
def test_spam_burst_stops_that_login_alone(create_scanner, capfd, setting, action):
    submission = Submission(create_scanner(outbound={"action": setting}))
    assert [submission.submit_message(SAMPLE_SPAM) for _ in range(5)] == [None] * 3 + [action] * 2
    assert submission.submit_message(SAMPLE_HAM, "Alice") == action
    assert submission.submit_message(SAMPLE_SPAM, "bob") is None
    submission.metrics.increment_counter.assert_called_once_with("outbound_bursts", "spam")
    assert f"event=outbound_burst login=alice kind=spam spam=4 recipients=4 action={setting}" in capfd.readouterr().err


def test_deferred_recipients_do_not_count(create_scanner):
    submission = Submission(create_scanner(outbound={"action": "defer", "recipient_limit": 5}))
    actions = [submission.submit_message(SAMPLE_HAM, recipients=["x@example.org"] * count) for count in (3, 3, 3, 2, 1)]
    assert actions == [None, "defer", "defer", None, "defer"]
    submission.metrics.increment_counter.assert_called_with("outbound_bursts", "recipients")


def test_recipients_of_spam_do_not_become_contacts(create_scanner):
    submission = Submission(create_scanner())
    submission.submit_message(SAMPLE_SPAM, recipients=["victim@example.org"])
    submission.submit_message(SAMPLE_HAM, recipients=["friend@example.org"])
    contacts = submission.scan.resources.get_instance(ContactReplica)
    assert [(FactKind.ADDRESS, f"{name}@example.org") in contacts for name in ("victim", "friend")] == [False, True]
