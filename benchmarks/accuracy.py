"""The tables of docs/accuracy.md: python -m benchmarks.accuracy [PART...] [--peer NAME]...

Peers need root and their Debian packages. Choose hyperparameters with the `ablation` part or with --validation, where
the last 30% of each training half replaces the test half and the phishing set is not read.
"""

import argparse
import copy
import hashlib
import random
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import peers
from benchmarks.common import enter_loopback_namespace, print_table
from mailfilter.classifier.fit import fit_model
from mailfilter.classifier.hyperparameters import HYPERPARAMETERS
from mailfilter.classifier.model_file import load_base_model
from mailfilter.classifier.ranking import compute_ranking_error
from mailfilter.classifier.samples import Sample, extract_terms, get_labels, score_samples
from mailfilter.classifier.scale import REJECT_SCORE, SPAM_SCORE
from mailfilter.core.config.classifier import ClassifierSettings
from mailfilter.core.domains import get_registered_domain
from mailfilter.mail.content import extract_content
from mailfilter.mail.identity import compute_identity
from mailfilter.mail.mime import parse_message
from mailfilter.mail.sources.files import read_path
from starter.build import BaseBuilder
from starter.sources import FOLD_COUNT, HOUSEHOLD_FOLD, load_rows
from tests.harness import corpora
from tests.harness.system import create_shared_directory

OLDER_SETS = ("spamassassin", "spamassassin-shift", "sms", "enron1", "enron2", "enron3")
POOLED_SETS = [name for name in OLDER_SETS if name != "spamassassin-shift"]
PARTS = ("untrained", "narrow", "household", "older", "defaults", "padding", "ablation")
PEERS = {"bogofilter": peers.Bogofilter, "SpamAssassin": peers.SpamAssassin, "rspamd": peers.Rspamd}
DEFAULTS, WITHOUT_BASE = ClassifierSettings(), ClassifierSettings(starter=False)
HOUSEHOLD_FOLD_COUNT = 5


class Result(NamedTuple):
    scores: np.ndarray
    is_tagged: np.ndarray
    is_spam: np.ndarray

    @classmethod
    def from_scores(cls, scores, is_spam):
        return cls(scores, scores >= SPAM_SCORE, np.broadcast_to(is_spam, len(scores)))

    @classmethod
    def concatenate_results(cls, results):
        return cls(*map(np.concatenate, zip(*results, strict=True)))

    @property
    def false_positive_rate(self):
        return self.is_tagged[~self.is_spam].mean()

    @property
    def recall(self):
        return self.is_tagged[self.is_spam].mean()

    @property
    def ranking_error_percent(self):
        return 100 * compute_ranking_error(self.scores, self.is_spam)

    def format_errors(self):
        counts = (self.is_tagged & ~self.is_spam).sum(), (~self.is_tagged & self.is_spam).sum()
        return f"{self.ranking_error_percent:.3f} ({counts[0]}, {counts[1]})"

    def format_tagged(self, is_spam):
        is_tagged = self.is_tagged[self.is_spam == is_spam]
        return f"{is_tagged.sum():,} of {len(is_tagged):,} ({is_tagged.mean():.{1 if is_spam else 2}%})"


@cache
def load_sample(path, is_spam):
    raw = path.read_bytes()
    terms = extract_terms(parse_message(raw), "weighted")
    return Sample(hashlib.sha256(raw).digest(), is_spam, compute_identity(raw).sent, 0, terms)


def load_samples(mail):
    return [load_sample(*item) for item in mail]


def list_modern_messages(name):
    paths = sorted((corpora.unpack_corpus("modern") / name).glob("*/*.eml"))
    return [(path, path.parent.name == "spam") for path in paths]


def score_mail(model, mail):
    samples = load_samples(mail)
    return Result.from_scores(score_samples(model, samples), get_labels(samples))


def score_with_peer(name, training_mail, test_mail):
    with create_shared_directory() as directory, PEERS[name](directory / "peer") as peer:
        peer.train_on_mail(training_mail)
        scores, is_tagged = map(np.array, zip(*peer.score_mail(test_mail), strict=True))
    return Result(scores, is_tagged, np.array([is_spam for _, is_spam in test_mail]))


def compute_geometric_mean(results):
    """Of (1 - AUC)% plus 0.005, so that one set with no error cannot decide it."""
    return float(np.exp(np.mean([np.log(result.ranking_error_percent + 0.005) for result in results])))


class Benchmark:
    def __init__(self, is_validation=False, peer_names=()):
        self.is_validation, self.peer_names = is_validation, peer_names
        self.get_base, self.fit_on_set = cache(self.get_base), cache(self.fit_on_set)

    @cached_property
    def builder(self):
        return BaseBuilder(list(load_rows()))

    def get_base(self, excluded_fold):
        return self.builder.build_base(excluded_fold)

    def list_messages(self, name, half):
        if not self.is_validation:
            return corpora.list_messages(name, half)
        mail = corpora.list_messages(name, "train")
        if name.startswith("spamassassin"):  # its file names go by class
            random.Random(0).shuffle(mail)
        cut = len(mail) * 7 // 10
        return mail[:cut] if half == "train" else mail[cut:]

    def fit_on_set(self, name, settings, excluded_fold=None, parameters=HYPERPARAMETERS):
        base = None if excluded_fold is None else self.get_base(excluded_fold)
        return fit_model(load_samples(self.list_messages(name, "train")), settings, base, parameters).model

    def score_held_out(self, get_model, is_selected, folds=range(FOLD_COUNT)):
        """The base model's own sources, each row by `get_model(fold)`, which must not have seen that fold."""
        results = []
        for fold in folds:
            if rows := [row for row in self.builder.rows if row.fold == fold and is_selected(row.source)]:
                scores = get_model(fold).score_terms([row.keys for row in rows])
                results.append(Result.from_scores(scores, np.array([row.source.is_spam for row in rows])))
        return Result.concatenate_results(results)

    def measure_phishing(self, model):
        return score_mail(model, list_modern_messages("inbox-spam" if self.is_validation else "phishing"))

    def measure_untrained(self):
        def score_sources(is_selected):
            return self.score_held_out(lambda fold: self.get_base(fold).model, is_selected)

        return {
            "phishing": self.measure_phishing(load_base_model()),
            "list spam": score_sources(lambda source: source.path == "modern/lists/spam"),
            "household": score_sources(lambda source: "household" in source.path),
            "other modern ham": score_sources(lambda source: is_modern_ham(source) and "household" not in source.path),
        }

    def measure_narrow_site(self, name):
        """The modern ham, and the phishing."""
        ham = self.score_held_out(lambda fold: self.fit_on_set(name, DEFAULTS, fold), is_modern_ham)
        return ham, self.measure_phishing(self.fit_on_set(name, DEFAULTS))

    def measure_household(self, peer_name=None):
        """In folds by sender domain, on a base model that has seen none of the household's mail."""
        mail = list_modern_messages("household")
        domains = [get_registered_domain(read_content(path).author.domain) for path, _ in mail]
        folds = np.unique(domains, return_inverse=True)[1] % HOUSEHOLD_FOLD_COUNT
        results = []
        for fold in range(HOUSEHOLD_FOLD_COUNT):
            training_mail, test_mail = list(compress(mail, folds != fold)), list(compress(mail, folds == fold))
            if peer_name:
                results.append(score_with_peer(peer_name, training_mail, test_mail))
            else:
                model = fit_model(load_samples(training_mail), DEFAULTS, self.get_base(HOUSEHOLD_FOLD)).model
                results.append(score_mail(model, test_mail))
        return Result.concatenate_results(results)

    def measure_older_set(self, name, peer_name=None, settings=WITHOUT_BASE, parameters=HYPERPARAMETERS):
        test_mail = self.list_messages(name, "test")
        if peer_name:
            return score_with_peer(peer_name, self.list_messages(name, "train"), test_mail)
        return score_mail(self.fit_on_set(name, settings, None, parameters), test_mail)

    def measure_padding(self, model, ham_mail, spam_mail, word_count=100, is_in_front=True):
        """For each spam that `model` catches, whether it still does with visible words of `ham_mail` added."""
        words = " ".join(read_content(path).text for path, _ in ham_mail[:500]).split()
        generator, is_caught = random.Random(0), []
        for path, _ in compress(spam_mail, score_mail(model, spam_mail).is_tagged):
            content, start = read_content(path), generator.randrange(len(words) - word_count)
            padding = " ".join(words[start : start + word_count])
            content.text = f"{padding}\n{content.text}" if is_in_front else f"{content.text}\n{padding}"
            is_caught.append(model.classify_content(content).score >= SPAM_SCORE)
        return is_caught

    def measure_padded_set(self, name, spam_stride=1, **options):
        mail = self.list_messages(name, "test")
        ham_mail, spam_mail = ([item for item in mail if item[1] == is_spam] for is_spam in (False, True))
        return self.measure_padding(self.fit_on_set(name, WITHOUT_BASE), ham_mail, spam_mail[::spam_stride], **options)

    def print_untrained(self):
        results = self.measure_untrained()
        generic_ham = read_path(str(Path(__file__).with_name("generic_ham")))
        scores = load_base_model().score_terms([extract_terms(parse_message(m.raw), "weighted") for m in generic_ham])
        results["model-written ham"] = Result.from_scores(scores, False)
        rows = [
            [name, *(result.format_tagged(label) if label in result.is_spam else "" for label in (False, True))]
            for name, result in results.items()
        ]
        print_table(("Untrained", "Ham tagged", "Spam caught"), rows)

    def print_narrow(self):
        rows = []
        for name in ("list-2020", "enron1"):
            ham, phishing = self.measure_narrow_site(name)
            rejected_count = (ham.scores >= REJECT_SCORE).sum()
            rows.append((name, ham.format_tagged(False), rejected_count, phishing.format_tagged(True)))
        print_table(("Trained on", "Modern ham tagged", "At 15 or more", "Phishing caught"), rows)

    def print_household(self):
        results = {name or "mailfilter": self.measure_household(name) for name in (None, *self.peer_names)}
        print_results("Filter", results)

    def print_older(self):
        names, columns = (None, *self.peer_names), []
        for peer_name in names:
            results = {name: self.measure_older_set(name, peer_name) for name in OLDER_SETS}
            pooled = Result.concatenate_results(results[name] for name in POOLED_SETS)
            columns.append([
                *(result.format_errors() for result in results.values()),
                f"{compute_geometric_mean(results.values()):.3f}",
                f"{pooled.false_positive_rate:.2%}",
                f"{1 - pooled.recall:.1%}",
            ])  # fmt: skip
        titles = [*OLDER_SETS, "Geometric mean", "Ham tagged, pooled", "Spam missed, pooled"]
        print_table(("Set", "mailfilter", *self.peer_names), zip(titles, *columns, strict=True))

    def print_defaults(self):
        """The sets of which the base model has seen nothing."""
        names = ("list-2020", "sms", "enron1", "enron2")
        print_results("Trained on", {name: self.measure_older_set(name, settings=DEFAULTS) for name in names})

    def print_padding(self):
        forms = ({}, {"word_count": 500, "is_in_front": False}, {"word_count": 1500})
        results = {name: [self.measure_padded_set(name, **form) for form in forms] for name in OLDER_SETS}
        results["All six"] = [np.concatenate(column) for column in zip(*results.values(), strict=True)]
        if not self.is_validation:
            ham_mail = [item for item in self.list_messages("spamassassin", "test") if not item[1]]
            results["Phishing, untrained"] = [
                self.measure_padding(load_base_model(), ham_mail, list_modern_messages("phishing"), **form)
                for form in forms
            ]
        rows = ([name, *(f"{np.mean(column):.0%}" for column in row)] for name, row in results.items())
        print_table(("Still caught", "100 words in front", "500 words behind", "1,500 words in front"), rows)

    def print_ablation(self):
        def measure_variant(**changes):
            validation, parameters = Benchmark(is_validation=True), copy.replace(HYPERPARAMETERS, **changes)
            results = [validation.measure_older_set(name, parameters=parameters) for name in POOLED_SETS]
            pooled, error = Result.concatenate_results(results), compute_geometric_mean(results)
            return f"{error:.3f}", f"{pooled.false_positive_rate:.2%}", f"{1 - pooled.recall:.1%}"

        rows = [
            ("Nothing", *measure_variant()),
            ("Pooling", *measure_variant(pooling_scale=0.0)),
            ("Relations and lengths", *measure_variant(relation_scale=0.0)),
            ("The threshold's shrinkage", *measure_variant(usual_threshold_weight=0.0)),
            ("Spans", *measure_variant(span_penalties=(4000.0,))),
        ]
        print_table(("Removed", "(1 − AUC)%", "Ham tagged", "Spam missed"), rows)


def is_modern_ham(source):
    return source.path.startswith("modern/") and not source.is_spam


def read_content(path):
    return extract_content(parse_message(path.read_bytes()))


def print_results(title, results):
    rows = [
        (name, f"{result.ranking_error_percent:.2f}", result.format_tagged(False), result.format_tagged(True))
        for name, result in results.items()
    ]
    print_table((title, "(1 − AUC)%", "Ham tagged", "Spam caught"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--peer", action="append", choices=PEERS, default=[])
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    if arguments.peer:
        enter_loopback_namespace()
    benchmark = Benchmark(arguments.validation, arguments.peer)
    for part in arguments.parts or PARTS:
        getattr(benchmark, f"print_{part}")()


if __name__ == "__main__":
    main()
