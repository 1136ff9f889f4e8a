"""Score a message with no daemon: nothing is relayed, logged or recorded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched
lazy import asyncio

from mailfilter.core.config import Config
from mailfilter.core.errors import UnavailableError
from mailfilter.filtering.context import Envelope, Resources, ScanContext
from mailfilter.filtering.pipeline import (
    SYNCHRONIZED_RESOURCES,
    Detail,
    add_evidence,
    create_context,
    run_message_checks,
    run_without_io,
    validate_check_settings,
)
from mailfilter.filtering.policy import decide_action
from mailfilter.filtering.verdict import Verdict
from mailfilter.mail.message import Message
from mailfilter.mail.sources.message import SourceMessage
from mailfilter.services.model_files import load_serving_model

_BATCH_SIZE = 32
_NO_ENVELOPE = Envelope()


def load_resources(config: Config) -> Resources:
    resources = Resources(validate_check_settings(config), load_serving_model(config))
    for factory in SYNCHRONIZED_RESOURCES:
        with suppress(UnavailableError):  # as in the daemon, mail is scored while the store is unreachable
            resources.get_instance(factory).synchronize_state()
    return resources


def check_message(
    resources: Resources,
    message: Message,
    detail: Detail = Detail.NONE,
    raw: bytes = b"",
    envelope: Envelope = _NO_ENVELOPE,
) -> Verdict:
    """Queries DNS only if `envelope` has a `client_address`; the network checks need `raw` too."""
    return _compute_verdict(create_context(resources, raw, message, envelope), detail)


def check_messages(
    resources: Resources, mail: Iterable[SourceMessage], detail: Detail, envelope: Envelope
) -> Iterator[Verdict]:
    """As `check_message`. Each stage runs on several messages in turn, which keeps its code in the CPU's cache."""
    for batch in batched(mail, _BATCH_SIZE, strict=False):
        parsed = [(item.data if isinstance(item.data, bytes) else b"", item.parse_message()) for item in batch]
        contexts = [create_context(resources, raw, message, envelope) for raw, message in parsed]
        yield from [_compute_verdict(context, detail) for context in contexts]


def _compute_verdict(context: ScanContext, detail: Detail) -> Verdict:
    run_coroutine = asyncio.run if context.envelope.client_address else run_without_io
    run_coroutine(run_message_checks(context))
    return add_evidence(context, decide_action(context, context.envelope.recipients, frozenset()).verdict, detail)
