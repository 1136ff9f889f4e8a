"""Scan results with chosen verdicts, written through the real recorder."""

import itertools
import math

from mailfilter.filtering.authentication.results import AuthenticationResults, Method, MethodResult, Result
from mailfilter.filtering.context import Envelope, Resources, ScanContext
from mailfilter.filtering.policy import Action, Decision
from mailfilter.filtering.signal import ScanStatus, Signal
from mailfilter.filtering.verdict import Label, Verdict
from mailfilter.mail.content import extract_content
from mailfilter.mail.mime import parse_message
from mailfilter.services.recorder import HistoryRecorder
from mailfilter.services.scan import ScanResult
from mailfilter.storage.connection import open_database
from mailfilter.storage.history_maintenance import expire_rows
from tests.harness.samples import build_message

_ids = itertools.count(0xA00000000000)


class Traffic:
    def __init__(self, config):
        self.config, self.recorder, self._resources = config, HistoryRecorder(config), Resources(config, None)

    def create_result(
        self, subject="hello", author="news@shop.example", to=("kim@example.org",), score=0.0, action=None, **options
    ):
        """`options` are `raw`, `is_authenticated`, `description`, `probability` and the fields of Envelope."""
        entry_id = f"{next(_ids):012x}"
        raw = options.pop("raw", None) or build_message(f"text of {entry_id}", subject, author, tag=entry_id)
        message, results = parse_message(raw), {}
        content = extract_content(message)
        if options.pop("is_authenticated", False):
            passes = (MethodResult(Method.DKIM, Result.PASS, content.author.domain),)
            results[AuthenticationResults] = AuthenticationResults(passes, sender_key=content.author.address)
        policy = self._resources.policies.resolve_policy(to[0] if to else "")
        label = Label.SPAM if score >= policy.spam_score else Label.UNSURE if score >= 3 else Label.HAM
        signal = Signal(ScanStatus.UNSURE, score, options.pop("description", "The wording of the message"))
        verdict = Verdict(label, score, policy.spam_score, options.pop("probability", 0.5), (), (signal,))
        action = action or (Action.TAG if label is Label.SPAM else Action.ACCEPT)
        envelope = Envelope(**{"sender": content.author.address, "recipients": list(to), "frontend": "smtp"} | options)
        context = ScanContext(raw, message, content, envelope, self._resources, None, policy, results=results)
        decision = Decision(verdict, action, action, policy, None)
        return ScanResult(entry_id, context, decision, list(to), message.get_header("message-id"), 0.0)

    def add_message(self, *arguments, age_days=0, synchronize=True, **options):
        """Return its ID."""
        result = self.create_result(*arguments, **options)
        result.timestamp -= age_days * 86400
        if result.decision.action in (Action.QUARANTINE, Action.REJECT):
            self.recorder.spool_message(result)
        self.recorder.enqueue_result(result, result.decision.action)
        if synchronize:
            self.recorder.synchronize_state()
        return result.id

    def hold_message(self, *arguments, **options):
        return self.add_message(*arguments, **{"score": 12.0, "action": Action.QUARANTINE} | options)

    def expire_rows(self):
        with open_database(self.config.store) as database:
            expire_rows(database, self.config.history, self.config.quarantine, math.inf)
