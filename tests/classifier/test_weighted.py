import copy
import random
import subprocess
import sys

import numpy as np
import pytest

from mailfilter.classifier import fit
from mailfilter.classifier.features import WORDS, ZONE_BITS, select_range
from mailfilter.classifier.hyperparameters import HYPERPARAMETERS
from mailfilter.classifier.model import FeatureGroup
from mailfilter.classifier.model_file import deserialize_model, serialize_model
from mailfilter.classifier.samples import score_samples
from mailfilter.core.config.classifier import ClassifierSettings
from tests.harness.models import build_samples, fit_model, generate_noise, read_content
from tests.harness.samples import SAMPLE_HAM, build_message, build_multipart, build_samples_of_kind, generate_words

HTML = "Content-Type: text/html\n"
WITHOUT_BASE = ClassifierSettings(starter=False)


@pytest.fixture(scope="module")
def model():
    return fit_model(build_samples_of_kind("ham", 300), build_samples_of_kind("spam", 150))


def fit_word_weights(ham, spam, words, **changes):
    parameters = copy.replace(HYPERPARAMETERS, **changes)
    weights = fit.fit_model(build_samples(ham, spam), WITHOUT_BASE, None, parameters).model.weights
    keys = [select_range(sample.terms, WORDS.start, WORDS.stop).item() for sample in build_samples(words, [])]
    return [weights[key >> ZONE_BITS] for key in keys]


def test_scores_and_probabilities_separate_the_classes(create_scanner):
    scan = create_scanner()
    ham, spam = ([scan(raw) for raw in build_samples_of_kind(kind, 100, start=5000)] for kind in ("ham", "spam"))
    assert max(verdict.score for verdict in ham) < 0
    assert max(verdict.probability for verdict in ham) < 0.05
    assert min(verdict.score for verdict in spam) > 5
    assert min(verdict.probability for verdict in spam) > 0.95


def test_contributions_sum_to_the_score_of_the_batch_scorer(create_scanner, model):
    mail = [
        build_message(f"{generate_words('ham', seed, 10 * seed)} {generate_words('spam', seed)} http://a.example/")
        for seed in range(40)
    ]
    mail += build_samples_of_kind("ham", 10, start=5000)
    verdicts = list(map(create_scanner(model), mail))
    expected = score_samples(model, build_samples(mail, []))
    assert [sum(signal.points for signal in each.signals) for each in verdicts] == pytest.approx(expected, abs=1e-3)
    names = {signal.name for verdict in verdicts for signal in verdict.signals}
    assert {"BASELINE", "TEXT_WORDS", "PASSAGE_WORDS", "SUBJECT_WORDS"} <= names


def test_evidence_comes_from_the_scored_passage(model):
    text = (
        f"{'agenda minutes budget review draft patch ' * 3}{generate_words('ham', 1, 300)} {generate_words('spam', 1)}"
    )
    classification = model.classify_content(read_content(build_message(text)))
    assert FeatureGroup.PASSAGE_WORDS in dict(classification.contributions)
    assert "agenda" not in dict(classification.list_evidence(0, 1000))
    assert {word for word, _ in classification.list_evidence(5, 0)} <= set(generate_words("spam", 1).split())


def test_feature_of_one_message_has_no_weight_of_its_own():
    ham, spam = ([generate_words(kind, seed) for seed in range(30)] for kind in ("ham", "spam"))
    spam += [
        f"{generate_words('ham', seed)} {word}" for seed, word in ((30, "solitary"), (31, "shared"), (32, "shared"))
    ]
    solitary, shared = fit_word_weights(ham, spam, ["solitary", "shared"], pooling_scale=0.0)
    assert solitary == 0 < shared


def test_rare_feature_takes_the_weight_of_its_pool():
    """Each word is in two messages: of one class in the first corpus, and of both in the second."""
    words = generate_noise(0, 200).split()
    [consistent] = fit_word_weights(words[:100] * 2, [*words[100:] * 2, "solitary"], ["solitary"], suspect_margin=99.0)
    [misleading] = fit_word_weights(words, [*words, "solitary"], ["solitary"], suspect_margin=99.0)
    assert misleading < 0 < consistent


def test_model_size_does_not_grow_with_the_vocabulary():
    small = fit_model(["a"], ["b"])
    large = fit_model(*([generate_noise(seed) for seed in range(start, start + 50)] for start in (0, 50)))
    assert len(serialize_model(large)) < len(serialize_model(small)) + 1000


def test_sample_order_has_no_effect():
    samples = build_samples(build_samples_of_kind("ham", 60), build_samples_of_kind("spam", 60))
    forward, backward = (fit.fit_model(each, WITHOUT_BASE) for each in (samples, samples[::-1]))
    assert serialize_model(forward.model) == serialize_model(backward.model)
    assert forward.out_of_fold_scores.tolist() == backward.out_of_fold_scores[::-1].tolist()


def test_spam_labelled_as_ham_is_excluded_unless_a_person_corrected_it():
    misfiled = build_samples_of_kind("spam", 3, start=5000)
    samples = build_samples(misfiled + build_samples_of_kind("ham", 200), build_samples_of_kind("spam", 200))
    samples[0] = samples[0]._replace(corrected=1.0)
    result = fit.fit_model(samples, WITHOUT_BASE)
    validation = result.model.info.validation
    assert result.suspect_indices == [1, 2]
    assert (validation.ham_count, validation.spam_count, validation.false_positive_count) == (201, 200, 1)


def test_smaller_budget_raises_the_threshold():
    ham, spam = build_samples_of_kind("ham", 300), build_samples_of_kind("spam", 100)
    strict, lenient = (fit_model(ham, spam, false_positive_budget=budget).scale.spam for budget in (1e-6, 0.01))
    assert strict > lenient


@pytest.mark.parametrize(("ham_count", "spam_count"), [(600, 30), (30, 600)])
def test_imbalanced_classes(create_scanner, ham_count, spam_count):
    scan = create_scanner(fit_model(build_samples_of_kind("ham", ham_count), build_samples_of_kind("spam", spam_count)))
    assert {scan(raw).label for raw in build_samples_of_kind("ham", 50, start=5000)} == {"ham"}
    assert {scan(raw).label for raw in build_samples_of_kind("spam", 50, start=5000)} == {"spam"}


@pytest.mark.parametrize("starter", [False, True])
@pytest.mark.parametrize("ham_count", [0, 3])
def test_much_spam_and_little_ham_tag_no_ham(create_scanner, starter, ham_count):
    model = fit_model(build_samples_of_kind("ham", ham_count), build_samples_of_kind("spam", 1000), starter=starter)
    assert "spam" not in {
        verdict.label for verdict in map(create_scanner(model), build_samples_of_kind("ham", 100, 5000))
    }
    assert not model.info.may_reject


@pytest.mark.parametrize(
    ("template", "word_count"),
    [("{spam} {ham}", 1000), ("{ham} {spam}", 100), ("{ham} {spam}", 3000), ("{ham} {spam} {ham}", 100)],
)
def test_visible_ham_does_not_hide_spam(create_scanner, model, template, word_count):
    text = template.format(spam=generate_words("spam", 1), ham=generate_words("ham", 1, word_count))
    assert create_scanner(model)(build_message(text)).label == "spam"


def test_hidden_text_has_no_effect(create_scanner, model):
    scan, spam, ham = create_scanner(model), generate_words("spam", 1), generate_words("ham", 1, 500)
    hidden = scan(build_message(f'<p style="display:none">{ham} http://news.example/</p>{spam}', extra=HTML))
    assert hidden.score == scan(build_message(spam, extra=HTML)).score > 5
    assert scan(build_message(f'<p style="display:none">preview</p>{ham}', extra=HTML)).label == "ham"


def test_doubtful_text_counts_towards_spam_only(model):
    def compute_score(text, doubtful_text=""):
        return model.classify_content(
            copy.replace(read_content(build_message(text)), doubtful_text=doubtful_text)
        ).score

    spam, ham = generate_words("spam", 1), generate_words("ham", 1, 300)
    assert compute_score(spam, ham) >= compute_score(spam) > 5
    assert min(compute_score("See attached.", spam), compute_score(ham, spam), compute_score("", f"{ham} {spam}")) > 5
    assert compute_score(ham, generate_words("ham", 2)) < 0


def test_text_without_spaces(create_scanner):
    ham = ["明天下午开会", "请看附件的报告", "周末一起吃饭吧", "项目进度已经更新", "孩子放学了", "谢谢你的帮助"]
    spam = ["代开各种发票", "价格优惠保真", "免费领取大奖", "立即点击注册", "快速贷款无抵押", "赌场真人在线"]

    def generate_texts(phrases):
        return ["".join(random.Random(seed).choices(phrases, k=5)) for seed in range(80)]

    scan = create_scanner(fit_model(generate_texts(ham), generate_texts(spam)))
    assert scan("\n本公司优惠代开发票，点击免费注册领取大奖，无抵押快速贷款".encode()).label == "spam"
    assert scan("\n下午的项目报告已经更新，谢谢".encode()).label == "ham"


def test_attachment_alone_is_evidence():
    def attach_file(name, content_type):
        part = f'Content-Type: {content_type}\r\nContent-Disposition: attachment; filename="{name}"\r\n\r\nAAAA'
        return build_multipart(part.encode())

    ham = [attach_file(f"notes {generate_words('ham', seed, 1)}.pdf", "application/pdf") for seed in range(80)]
    spam = [attach_file(f"{generate_words('spam', seed, 1)}.pdf.exe", "application/x-msdownload") for seed in range(80)]
    new_mail = [attach_file("notes new.pdf", "application/pdf"), attach_file("new.pdf.exe", "application/x-msdownload")]
    model = fit_model(ham, spam)
    assert list(map(model.get_label, score_samples(model, build_samples(new_mail, [])))) == ["ham", "spam"]


@pytest.mark.parametrize("kind", ["weighted", "multinomial"])
@pytest.mark.parametrize(("ham", "spam"), [([], []), (["a"], []), ([""], [""]), (["same"], ["same"]), (["a"], ["b"])])
def test_degenerate_training_set_gives_a_model(create_scanner, kind, ham, spam):
    verdict = create_scanner(deserialize_model(serialize_model(fit_model(ham, spam, kind=kind))))(SAMPLE_HAM)
    assert np.isfinite(verdict.score)
    assert verdict.label != "spam"
    assert "SCAN_ERROR" not in verdict.tests


def test_scoring_imports_neither_scipy_nor_sklearn():
    script = (
        "import sys, mailfilter.filtering.pipeline; from mailfilter.classifier.model_file import load_base_model; "
        "from mailfilter.mail import content, message; "
        "load_base_model().find_evidence(content.extract_content(message.Message.from_text('a')), 1, 1); "
        "print({'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
