"""What every front end of the daemon does with a whole message: scan it, decide, then log and count the result."""

import asyncio
import os
import time
import zlib
from enum import StrEnum, auto
from typing import Protocol

import msgspec

from mailfilter.core.logging import log_event, log_exception, quote_log_value, write_log_line
from mailfilter.core.metrics import Counter, ErrorKind, Histogram, MetricsRecorder, WriteResult
from mailfilter.filtering.authentication.header import format_header
from mailfilter.filtering.authentication.results import NO_RESULTS, AuthenticationResults
from mailfilter.filtering.context import Envelope, Resources, ScanContext
from mailfilter.filtering.pipeline import (
    SYNCHRONIZED_RESOURCES,
    Detail,
    add_evidence,
    create_context,
    run_message_checks,
)
from mailfilter.filtering.policy import Action, Decision, decide_action, override_action
from mailfilter.filtering.signal import ScanStatus
from mailfilter.mail.headers import HeaderEdits
from mailfilter.mail.message import Message
from mailfilter.mail.mime import RawMessage, find_header_start, parse_body, read_headers
from mailfilter.mail.spool import Spool
from mailfilter.services.background import BackgroundSynchronizer
from mailfilter.services.dns import prefetch_dns, preload_libraries
from mailfilter.services.outbound import OutboundMonitor
from mailfilter.services.recorder import HistoryRecorder

_MAX_LOGGED_RECIPIENTS = 10


class Frontend(StrEnum):
    SMTP = auto()
    MILTER = auto()
    SPAMD = auto()
    LMTP = auto()


class PoisonTracker(Protocol):
    def mark_scanning(self, fingerprint: int) -> None:
        """Store `fingerprint` in shared memory for crash attribution; 0 clears it."""

    def is_poison_message(self, fingerprint: int) -> bool: ...


class ScanResult(msgspec.Struct, gc=False):
    """What is to happen to one copy of a message."""

    id: str
    context: ScanContext
    decision: Decision
    recipients: list[str]
    message_id: str
    started: float  # by `time.perf_counter`
    timestamp: float = msgspec.field(default_factory=time.time)  # the same in history and quarantine

    def build_header_edits(self) -> HeaderEdits | None:
        """None if the message is to stay unchanged."""
        if not self.decision.edits_headers:
            return None
        headers = self.decision.verdict.format_headers()
        if authserv_id := self.context.resources.config.authentication.authserv_id:
            authentication = self.context.get_result(AuthenticationResults) or NO_RESULTS
            headers.append(format_header(authserv_id, authentication.results))
        return HeaderEdits(headers, self.decision.subject_tag, authserv_id)

    def format_rejection(self) -> str:
        return f"550 5.7.1 {self.decision.policy.reject_text} (id {self.id})"


class ScanService:
    def __init__(self, resources: Resources, metrics: MetricsRecorder, poison_tracker: PoisonTracker) -> None:
        self._poison_tracker = poison_tracker
        self.resources, self.config, self.metrics = resources, resources.config, metrics
        self._last_id = int.from_bytes(os.urandom(6)) >> 1
        self._outbound_monitor = OutboundMonitor(resources, metrics)
        self._recorder = HistoryRecorder(self.config)
        synchronized_resources = [self._recorder, *map(resources.get_instance, SYNCHRONIZED_RESOURCES)]
        self._synchronizer = BackgroundSynchronizer(
            synchronized_resources, lambda: metrics.count_error(ErrorKind.STORE)
        )

    def start_synchronizing(self) -> None:
        """Call before accepting mail. It waits briefly for the lists and contacts in the store."""
        preload_libraries(self.config)
        self._synchronizer.start_threads()

    def stop_synchronizing(self) -> None:
        """Write what is queued for the store."""
        self._synchronizer.stop_threads()

    def prefetch_dns(self, envelope: Envelope) -> None:
        """Start the queries that the envelope alone determines."""
        prefetch_dns(self.resources, envelope)

    async def scan_message(
        self, spool: Spool, envelope: Envelope, allowed_actions: frozenset[Action], detail: Detail = Detail.REPORT
    ) -> ScanResult:
        """Never raises, and suspends only for I/O. The caller carries out the decision, then calls `record_result`."""
        return (await self._scan_copies(spool, envelope, [envelope.recipients], allowed_actions, detail))[0]

    async def scan_for_each_recipient(
        self, spool: Spool, envelope: Envelope, allowed_actions: frozenset[Action]
    ) -> list[ScanResult]:
        """As `scan_message`, with one result for each of `envelope.recipients`, in order."""
        recipient_groups = [[recipient] for recipient in envelope.recipients]
        return await self._scan_copies(spool, envelope, recipient_groups, allowed_actions, Detail.REPORT)

    def record_result(self, result: ScanResult, actual_action: Action | None = None, reply: str = "") -> None:
        """`actual_action` is DEFER or REFUSE if the next hop did not take the message."""
        decision, envelope = result.decision, result.context.envelope
        action, verdict = actual_action or decision.action, decision.verdict
        suffix = f" would={decision.intended_action}" if action is Action.DRY_RUN else ""
        if envelope.login:
            suffix += f" login={quote_log_value(envelope.login)}"
        if reply:
            suffix += f" reply={quote_log_value(reply)}"
        self.metrics.increment_counter(Counter.MESSAGES, envelope.frontend, verdict.label, action)
        for name in verdict.tests:
            self.metrics.increment_counter(Counter.SIGNALS, name)
        if not self._recorder.enqueue_result(result, action):
            self.metrics.increment_counter(Counter.HISTORY_ROWS_DROPPED)
        write_log_line(
            "message",
            f"id={result.id} frontend={envelope.frontend} queue_id={quote_log_value(envelope.queue_id)} "
            f"client={quote_log_value(envelope.client_address or envelope.peer_address)} "
            f"from={quote_log_value(envelope.sender or '<>')} "
            f"to={quote_log_value(','.join(result.recipients[:_MAX_LOGGED_RECIPIENTS]))} "
            f"message_id={quote_log_value(result.message_id)} size={len(result.context.raw)} verdict={verdict.label} "
            f"score={verdict.score:.2f} tests={verdict.test_names} action={action} "
            f"time_ms={(time.perf_counter() - result.started) * 1000:.2f}{suffix}",
        )

    async def _scan_copies(
        self,
        spool: Spool,
        envelope: Envelope,
        recipient_groups: list[list[str]],
        allowed_actions: frozenset[Action],
        detail: Detail,
    ) -> list[ScanResult]:
        started, raw = time.perf_counter(), spool.get_contents()
        envelope.is_truncated = bool(spool.error)
        message_id, message = self._parse_message(raw)
        spool.release_pages()
        context = create_context(self.resources, raw, message, envelope)
        checks = asyncio.Task(run_message_checks(context), eager_start=True)
        self._poison_tracker.mark_scanning(0)  # a message that is only waiting must not be blamed for a crash
        await checks
        results = []
        for recipients in recipient_groups:
            decision = decide_action(context, recipients, allowed_actions)
            if (verdict := add_evidence(context, decision.verdict, detail)) is not decision.verdict:
                decision = msgspec.structs.replace(decision, verdict=verdict)
            self._last_id += 1
            results.append(ScanResult(f"{self._last_id:012x}", context, decision, recipients, message_id, started))
        self.metrics.observe_value(Histogram.SCAN_SECONDS, time.perf_counter() - started)
        if ScanStatus.SCAN_ERROR in verdict.tests:
            self.metrics.count_error(ErrorKind.SCAN)
        else:
            self.metrics.observe_value(Histogram.SCORE, verdict.score)
        outbound_action = self._outbound_monitor.review_message(context, verdict) if envelope.login else None
        for result in results:
            if outbound_action and outbound_action in allowed_actions:
                result.decision = override_action(result.decision, outbound_action)
            if result.decision.action in (Action.QUARANTINE, Action.REJECT) and not envelope.is_truncated:
                await self._hold_message(result)
        return results

    async def _hold_message(self, result: ScanResult) -> None:
        """Write the message to disk. If that fails, a message for the quarantine is tagged and delivered instead."""
        try:
            await asyncio.to_thread(self._recorder.spool_message, result)
        except Exception as error:
            self.metrics.increment_counter(Counter.QUARANTINE_WRITES, WriteResult.FAILED)
            log_event("quarantine_failed", id=result.id, reason=getattr(error, "strerror", type(error).__name__))
            if result.decision.action is Action.QUARANTINE:
                result.decision = override_action(result.decision, Action.TAG)
        else:
            self.metrics.increment_counter(Counter.QUARANTINE_WRITES, WriteResult.OK)

    def _parse_message(self, raw: RawMessage) -> tuple[str, Message | None]:
        """The Message-ID, and the message unless it has killed a worker or cannot be parsed."""
        message_id = ""
        try:
            headers, body_offset = read_headers(raw, find_header_start(raw), len(raw))
            message_id = Message(headers, []).get_header("message-id")
            # A retry has new Received lines, but the same ID and body.
            checksum = zlib.crc32(raw[body_offset : body_offset + 2048], zlib.crc32(message_id.encode()))
            fingerprint = 1 + (checksum << 16 | (len(raw) - body_offset) & 0xFFFF)
            if not self._poison_tracker.is_poison_message(fingerprint):
                self._poison_tracker.mark_scanning(fingerprint)
                return message_id, parse_body(raw, headers, body_offset)
        except Exception as error:
            log_exception("scan_error", error)
        return message_id, None
