"""Two weeks of model-written mail for the demo: scanned by the real pipeline, with no DNS query, and backdated."""

import math
import random
import time
from email.utils import formatdate, parseaddr
from pathlib import Path

import msgspec

from mailfilter.core.config import Config
from mailfilter.core.feedback import FeedbackAction
from mailfilter.core.list_entries import ListKind
from mailfilter.filtering.context import Envelope, Resources
from mailfilter.filtering.pipeline import Detail, add_evidence, create_context, run_message_checks, run_without_io
from mailfilter.filtering.policy import Action, decide_action
from mailfilter.filtering.verdict import Label
from mailfilter.mail.mime import parse_message
from mailfilter.services.access import open_access
from mailfilter.services.check import load_resources
from mailfilter.services.corrections import correct_verdict
from mailfilter.services.history import find_entries
from mailfilter.services.lists import add_entry
from mailfilter.services.scan import Frontend, ScanResult
from mailfilter.services.scan_rows import RowBuilder, create_scan_summary
from mailfilter.storage.history import History
from mailfilter.storage.history_rows import DAY_SECONDS, Row
from mailfilter.storage.quarantine import Quarantine

_RECIPIENTS = (
    *("kim@example.org", "alex@example.org", "office@example.org", "sam@example.org"),
    *("noor@example.net", "sales@example.net", "lee@example.com"),
)
_LIST_ENTRIES = (
    ("", ListKind.BLOCK, "best-meds.example"),
    ("example.org", ListKind.ALLOW, "northwind.example"),
    ("kim@example.org", ListKind.ALLOW, "billing@acme.example"),
)
_MESSAGE_COUNT, _DAY_COUNT = 1200, 13.9
_CORRECTED_SHARE = 0.15  # of the wrong verdicts


class _Sample(msgspec.Struct):
    author: str = msgspec.field(name="from")
    subject: str
    weight: int
    text: str


def record_sample_traffic(config: Config) -> None:
    """`config` must have a `lists.authserv_ids` entry, under which the samples carry their authentication results."""
    samples = msgspec.yaml.decode(
        Path(__file__).with_name("sample_mail.yaml").read_bytes(), type=dict[Label, list[_Sample]]
    )
    labelled = [(label, sample) for label, group in samples.items() for sample in group]
    generator, resources, row_builder = random.Random(0), load_resources(config), RowBuilder(config)
    choices = generator.choices(labelled, [sample.weight for _, sample in labelled], k=_MESSAGE_COUNT)
    corrections = []
    with open_access(config, creates_store=True) as access:
        with access.database.open_transaction(writing=True):
            for (label, sample), timestamp in zip(choices, _choose_times(generator), strict=True):
                result = _scan_sample(resources, sample, label, timestamp, generator)
                raw, verdict = bytes(result.context.raw), result.decision.verdict
                # The starter model is not trusted to hold mail, so the samples apply the threshold themselves.
                is_held = verdict.score >= (result.decision.policy.quarantine_score or math.inf)
                action = Action.QUARANTINE if is_held else result.decision.action
                rows = row_builder.build_rows(create_scan_summary(result, action, timestamp))
                texts = [] if verdict.label is Label.HAM else [(result.id, timestamp, len(raw), raw)]
                History(access.database).add_rows(rows, texts)
                if is_held:
                    Quarantine(access.database).add_message([Row(*row) for row in rows], [raw])
                if (verdict.label is Label.SPAM) != (label is Label.SPAM) and generator.random() < _CORRECTED_SHARE:
                    corrections.append((result.id, FeedbackAction(label)))
            for scope, kind, entry in _LIST_ENTRIES:
                add_entry(access, scope, kind, entry)
        for entry_id, correction in corrections:
            correct_verdict(access, find_entries(access, entry_id)[0], correction)


def _choose_times(generator: random.Random) -> list[float]:
    """Weekends get less mail."""
    now = time.time()
    candidates = [now - generator.random() * _DAY_COUNT * DAY_SECONDS for _ in range(10 * _MESSAGE_COUNT)]
    times = [each for each in candidates if time.gmtime(each).tm_wday < 5 or generator.random() < 0.45]
    return times[:_MESSAGE_COUNT]


def _scan_sample(
    resources: Resources, sample: _Sample, label: Label, timestamp: float, generator: random.Random
) -> ScanResult:
    entry_id, number = generator.randbytes(6).hex(), str(generator.randrange(10, 9000))
    author, recipient = sample.author.replace("{n}", number), generator.choice(_RECIPIENTS)
    sender = parseaddr(author)[1]
    domain = sender.rpartition("@")[2]
    spf, dkim, dmarc = ("pass",) * 3 if label is Label.HAM else ("softfail", "none", "none")
    results = f"spf={spf} smtp.mailfrom={domain}; dkim={dkim} header.d={domain}; dmarc={dmarc} header.from={domain}"
    headers = {
        "Authentication-Results": f"{resources.config.lists.authserv_ids[0]}; {results}",
        "From": author,
        "To": recipient,
        "Subject": sample.subject.replace("{n}", number),
        "Date": formatdate(timestamp),
        "Message-ID": f"<{entry_id}@{domain}>",
        "Content-Type": "text/plain; charset=utf-8",
    }
    text = "".join(f"{name}: {value}\n" for name, value in headers.items()) + f"\n{sample.text.replace('{n}', number)}"
    raw = text.replace("\n", "\r\n").encode()
    envelope = Envelope(
        sender=sender,
        recipients=[recipient],
        helo=f"mail.{domain}",
        queue_id=entry_id[:1:-1].upper(),
        frontend=Frontend.SMTP,
    )
    context = run_without_io(run_message_checks(create_context(resources, raw, parse_message(raw), envelope)))
    decision = decide_action(context, envelope.recipients, frozenset())
    decision = msgspec.structs.replace(decision, verdict=add_evidence(context, decision.verdict, Detail.REPORT))
    return ScanResult(entry_id, context, decision, envelope.recipients, headers["Message-ID"], 0.0)
