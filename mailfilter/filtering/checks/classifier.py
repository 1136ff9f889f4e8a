"""The model's score for the message's content, as one signal for each group of features and each relation."""

from enum import auto
from typing import cast

from mailfilter.classifier.model import Classification, Evidence, FeatureGroup, Model
from mailfilter.classifier.relations import Relation
from mailfilter.filtering.context import ScanContext
from mailfilter.filtering.signal import ScanStatus, Signal, SignalKind, SignalName
from mailfilter.filtering.verdict import Label


class ClassifierSignal(SignalName):
    BASELINE = auto(), 0.0, "The starting score for a message of this length", SignalKind.CONTRIBUTION
    SENDER_WORDS = auto(), 0.0, "The sender's name and addresses", SignalKind.CONTRIBUTION
    HEADER_WORDS = auto(), 0.0, "The recipients, the mail program and other headers", SignalKind.CONTRIBUTION
    STRUCTURE = auto(), 0.0, "The types, encodings and file names of the parts", SignalKind.CONTRIBUTION
    LINK_HOSTS = auto(), 0.0, "The hosts of the links and images", SignalKind.CONTRIBUTION
    SUBJECT_WORDS = auto(), 0.0, "The wording of the subject", SignalKind.CONTRIBUTION
    TEXT_WORDS = auto(), 0.0, "The wording of the text", SignalKind.CONTRIBUTION
    PASSAGE_WORDS = auto(), 0.0, "The wording of the most suspect passage", SignalKind.CONTRIBUTION
    STARTER_MODEL = auto(), 0.0, "The site has little mail of its own yet, so the starter model leads"


_RelationSignal = cast(
    type[SignalName],
    SignalName(  # type: ignore[call-arg]
        "RelationSignal",
        {  # type: ignore[arg-type]
            relation.name: (relation.name, 0.0, relation.description, SignalKind.CONTRIBUTION) for relation in Relation
        },
    ),
)
_SIGNAL_NAMES: dict[FeatureGroup | Relation, SignalName] = {
    **{group: ClassifierSignal[group.name] for group in FeatureGroup},
    **{relation: _RelationSignal[relation.name] for relation in Relation},
}


def run_check(context: ScanContext) -> list[Signal]:
    if not (model := context.model):
        return [context.create_signal(ScanStatus.UNTRAINED)]
    classification, info = model.classify_content(context.content), model.info
    context.results[Classification] = classification
    may_reject = info.may_reject
    signals = [
        Signal(name := _SIGNAL_NAMES[part], points, name.description, may_reject)
        for part, points in classification.contributions
        if points
    ]
    if not info.may_tag:
        signals.append(context.create_signal(ScanStatus.UNTRAINED, may_reject=False))
    elif info.starter_share and not may_reject:
        signals.append(context.create_signal(ClassifierSignal.STARTER_MODEL))
    return signals


def label_score(model: Model, score: float, spam_score: float) -> Label:
    return Label(model.get_label(score, spam_score))


def estimate_probability(model: Model, score: float) -> float:
    return model.scale.estimate_probability(score)


def collect_evidence(context: ScanContext, spam_word_count: int, ham_word_count: int) -> list[Evidence]:
    """The strongest words each way, from the spammiest down."""
    classification: Classification | None = context.results.get(Classification)
    return classification.list_evidence(spam_word_count, ham_word_count) if classification else []
