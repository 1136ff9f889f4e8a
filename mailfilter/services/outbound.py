"""Mail from users who logged in: record their contacts, and notice a login that sends a burst."""

from mailfilter.core.config.sender import OutboundAction
from mailfilter.core.logging import log_event, log_exception
from mailfilter.core.metrics import BurstKind, Counter, MetricsRecorder
from mailfilter.filtering.context import Resources, ScanContext
from mailfilter.filtering.policy import Action
from mailfilter.filtering.sent_mail import derive_contact_facts, derive_copy_facts
from mailfilter.filtering.verdict import Label, Verdict
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.outbound import OutboundCounter, SendCounts

_MAX_LOGIN_CHARS = 255
_ACTIONS = {OutboundAction.LOG: None, OutboundAction.HOLD: Action.HOLD, OutboundAction.DEFER: Action.DEFER}


class OutboundMonitor:
    def __init__(self, resources: Resources, metrics: MetricsRecorder) -> None:
        self._settings, self._metrics = resources.config.outbound, metrics
        self._contacts, self._counter = resources.get_instance(ContactReplica), resources.get_instance(OutboundCounter)
        self._reported_logins: set[str] = set()

    def review_message(self, context: ScanContext, verdict: Verdict) -> Action | None:
        """HOLD or DEFER if `outbound.action` stops the message. Never raises, and does no I/O."""
        try:
            return self._review_message(context, is_spam=verdict.label is Label.SPAM)
        except Exception as error:
            log_exception("scan_error", error)
            return None

    def _review_message(self, context: ScanContext, is_spam: bool) -> Action | None:
        envelope = context.envelope
        login = envelope.login[:_MAX_LOGIN_CHARS].lower().encode(errors="replace").decode()
        counts = SendCounts(int(is_spam), len(envelope.recipients))
        burst_kind = self._detect_burst(login, self._counter.get_counts(login).add_counts(counts))
        action = _ACTIONS[self._settings.action] if burst_kind else None
        # A client retries deferred mail, and its retries alone must not keep the login over the recipient limit.
        self._counter.record_message(login, counts._replace(recipient_count=0) if action is Action.DEFER else counts)
        self._contacts.add_facts(derive_copy_facts(context))
        if envelope.sender and not (is_spam or burst_kind):
            self._contacts.add_facts(derive_contact_facts(context.message, envelope.recipients))
        return action

    def _detect_burst(self, login: str, total: SendCounts) -> BurstKind | None:
        """Logs and counts the first message of each burst that this worker sees."""
        if total.spam_count > self._settings.spam_limit:
            kind = BurstKind.SPAM
        elif total.recipient_count > self._settings.recipient_limit:
            kind = BurstKind.RECIPIENTS
        else:
            self._reported_logins.discard(login)
            return None
        if login not in self._reported_logins:
            self._reported_logins.add(login)
            self._metrics.increment_counter(Counter.OUTBOUND_BURSTS, kind)
            spam_count, recipient_count = total
            action = self._settings.action
            log_event(
                "outbound_burst", login=login, kind=kind, spam=spam_count, recipients=recipient_count, action=action
            )
        return kind
