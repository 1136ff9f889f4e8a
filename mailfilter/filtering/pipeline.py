"""The one way from a message to a Verdict. A check that raises adds SCAN_ERROR and no points."""

from collections.abc import Awaitable, Callable, Coroutine
from enum import Enum
from typing import Any

from msgspec.structs import replace

from mailfilter.core.config import Config
from mailfilter.core.errors import ConfigError
from mailfilter.core.logging import log_exception
from mailfilter.filtering.checks import (
    attachments,
    authentication,
    classifier,
    contacts,
    corrections,
    dnsbl,
    gtube,
    impersonation,
    links,
    lists,
)
from mailfilter.filtering.context import Envelope, Resources, ScanContext, Synchronized
from mailfilter.filtering.list_index import StoredListIndex, load_configured_lists
from mailfilter.filtering.recipients import RecipientPolicy
from mailfilter.filtering.signal import ScanStatus, Signal, SignalKind, list_signal_names
from mailfilter.filtering.verdict import Label, Verdict
from mailfilter.mail.content import extract_content
from mailfilter.mail.message import Message
from mailfilter.mail.mime import RawMessage
from mailfilter.storage.contact_replica import ContactReplica
from mailfilter.storage.outbound import OutboundCounter

# Run once for a message, in this order. Those that parse come before those that wait for DNS: the queries are
# answered meanwhile, and only the work before the first wait can be blamed for the death of a worker.
MESSAGE_CHECKS: list[Callable[[ScanContext], list[Signal] | Awaitable[list[Signal]]]] = [
    dnsbl.start_queries,
    gtube.run_check,
    classifier.run_check,
    attachments.run_check,
    links.run_check,
    authentication.run_check,
    contacts.run_check,
    dnsbl.run_check,
    impersonation.run_check,  # last, since a forgery cancels the credit of the others
]
# Run afterwards for each recipient, with `context.recipient` and `context.policy` set. They do no I/O.
RECIPIENT_CHECKS: list[Callable[[ScanContext], list[Signal]]] = [
    lists.run_check,
    corrections.run_check,  # last, since it moves the sum of the others
]
# What the checks read from the store or from files.
SYNCHRONIZED_RESOURCES: list[Callable[[Config], Synchronized]] = [
    load_configured_lists,
    StoredListIndex,
    ContactReplica,
    OutboundCounter,
]

_NO_MESSAGE = Message.from_text("")
_NO_CONTENT = extract_content(_NO_MESSAGE)


class Detail(Enum):
    """How many of the strongest spam and ham words a verdict lists."""

    NONE = (0, 0)
    REPORT = (5, 0)  # for spam and unsure mail only
    EXPLANATION = (10, 10)


def validate_check_settings(config: Config) -> Config:
    """Returns `config`, or raises ConfigError for what only the checks can judge: signal names and list files."""
    adjustable_names = {name for name in list_signal_names() if name.kind is not SignalKind.CONTRIBUTION}
    if unknown_names := config.signal_scores.keys() - adjustable_names:
        raise ConfigError(f"signal_scores: unknown signal {min(unknown_names)!r}; docs/signals.md lists the names")
    load_configured_lists(config)
    return config


def create_context(resources: Resources, raw: RawMessage, message: Message | None, envelope: Envelope) -> ScanContext:
    """Never raises. `message` is None if `raw` could not be parsed."""
    content = _NO_CONTENT
    try:
        content = extract_content(message) if message else _NO_CONTENT
    except Exception as error:
        log_exception("scan_error", error)
    site_policy = resources.policies.resolve_policy("")
    return ScanContext(raw, message or _NO_MESSAGE, content, envelope, resources, resources.model, site_policy)


async def run_message_checks(context: ScanContext) -> ScanContext:
    """Adds the signals to `context`, and returns it. Never raises, and suspends only if a check waits for I/O."""
    if context.content is _NO_CONTENT:
        context.signals.append(context.create_signal(ScanStatus.SCAN_ERROR))
        return context
    for run_check in MESSAGE_CHECKS:
        try:
            signals = run_check(context)
            context.signals += signals if isinstance(signals, list) else await signals
        except Exception as error:
            _record_failure(context, error)
    return context


def compute_verdict(context: ScanContext, recipient: str, policy: RecipientPolicy) -> Verdict:
    """Run the recipient checks, and sum all signals. `context` stays as the message checks left it."""
    context = replace(context, recipient=recipient, policy=policy, signals=context.signals.copy())
    for run_check in RECIPIENT_CHECKS:
        try:
            context.signals += run_check(context)
        except Exception as error:
            _record_failure(context, error)
    return _sum_signals(context, policy.spam_score)


def add_evidence(context: ScanContext, verdict: Verdict, detail: Detail) -> Verdict:
    if detail is Detail.NONE or (detail is Detail.REPORT and verdict.label is Label.HAM):
        return verdict
    if verdict.signals[0].name.kind is SignalKind.OVERRIDE:
        return verdict
    try:
        return replace(verdict, evidence=tuple(classifier.collect_evidence(context, *detail.value)))
    except Exception as error:
        log_exception("scan_error", error)
        return verdict


def run_without_io[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Complete a scan with no event loop. Without `envelope.client_address`, no check waits."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: Result = stop.value
        return result
    coroutine.close()
    raise RuntimeError("a check waited for I/O outside an event loop")


def _record_failure(context: ScanContext, error: Exception) -> None:
    log_exception("scan_error", error)
    if (signal := context.create_signal(ScanStatus.SCAN_ERROR)) not in context.signals:
        context.signals.append(signal)


def _sum_signals(context: ScanContext, required: float) -> Verdict:
    score = test_score = 0.0
    tests = []
    for signal in context.signals:
        kind = signal.name.kind
        if kind is SignalKind.OVERRIDE:
            return _apply_override(signal, required)
        score += signal.points
        if kind is SignalKind.TEST:
            test_score += signal.points
            tests.append(signal.name)
    model = context.model if len(tests) < len(context.signals) else None  # else it contributed nothing
    if model and ScanStatus.UNTRAINED not in tests:
        label = classifier.label_score(model, score, required)
    else:
        label = Label.SPAM if test_score > 0 and min(score, test_score) >= required else Label.UNSURE
    if label is Label.UNSURE:
        tests.append(ScanStatus.UNSURE)
    probability = classifier.estimate_probability(model, score) if model else 0.5
    return Verdict(label, score, required, probability, tuple(tests), tuple(context.signals))


def _apply_override(signal: Signal, required: float) -> Verdict:
    if signal.points <= 0:
        return Verdict(Label.HAM, signal.points, required, 0.0, (signal.name,), (signal,))
    signal = replace(signal, points=max(signal.points, required))
    return Verdict(Label.SPAM, signal.points, required, 1.0, (signal.name,), (signal,))
