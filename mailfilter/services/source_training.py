"""`train` from end to end: label the sources, train on them, and record the contacts in their Sent mail."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.core.parallel import Progress
from mailfilter.services.labelling import MailLabeller, MailSources, ReadOptions, SummaryRow
from mailfilter.services.training import TrainingResult, read_source_states, train_model
from mailfilter.storage.contacts import DerivedFact
from mailfilter.storage.records import LabelledRecord
lazy from mailfilter.services.contacts import extract_contact_facts, record_contact_facts


class SourceTrainingResult(NamedTuple):
    training: TrainingResult
    contact_count: int


def train_from_sources(
    config: Config,
    sources: MailSources,
    options: ReadOptions,
    *,
    dry_run: bool,
    force: bool,
    progress: Progress,
    report_summary: Callable[[list[SummaryRow]], None],
) -> SourceTrainingResult:
    """`report_summary` is called before the fit, so the summary is shown even if the model is then refused."""
    facts: set[DerivedFact] = set()
    handle_sent = None if dry_run else lambda raw: facts.update(extract_contact_facts(raw))
    labeller = MailLabeller(options, read_source_states(config), handle_sent)

    def read_records() -> Iterator[LabelledRecord]:
        if sources:
            yield from progress(labeller.read_records(sources), "Reading mail", None)
            report_summary(labeller.build_summary())

    result = train_model(
        config,
        read_records(),
        description=sources.format_options(),
        dry_run=dry_run,
        force=force,
        allow_ham_only=not (sources.ham or sources.tables),  # an empty Junk is usual, a missing --spam a mistake
        source_states=labeller.source_states,
        progress=progress,
    )
    return SourceTrainingResult(result, record_contact_facts(config, [list(facts)]) if facts else 0)
