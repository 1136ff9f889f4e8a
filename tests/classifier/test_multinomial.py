import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import MultinomialNB

from mailfilter.classifier.model_file import deserialize_model, serialize_model
from mailfilter.classifier.ranking import compute_ranking_error
from tests.harness.models import fit_model, generate_noise
from tests.harness.samples import generate_words


@pytest.mark.parametrize("alpha", [0.1, 1.0])
def test_multinomial_equals_scikit_learn(create_scanner, alpha):
    ham, spam = (
        [generate_words(kind, seed, 5 + seed % 30).title() + "!" for seed in range(count)]
        for kind, count in (("ham", 90), ("spam", 40))
    )
    texts = [f"{generate_words('ham', -n, n)}, unknown-word {generate_words('spam', -n, 20)}" for n in range(1, 50)]
    texts.append(generate_words("spam", 0, 5000))  # multiplying probabilities would underflow
    vectorizer = CountVectorizer(token_pattern=r"\w+")
    reference = MultinomialNB(alpha=alpha).fit(vectorizer.fit_transform(ham + spam), [0] * 90 + [1] * 40)
    counts = vectorizer.transform(texts)
    joint = reference.predict_joint_log_proba(counts)
    scan = create_scanner(deserialize_model(serialize_model(fit_model(ham, spam, kind="multinomial", alpha=alpha))))
    verdicts = [scan(b"\n" + text.encode()) for text in texts]
    assert [verdict.score - 5 for verdict in verdicts] == pytest.approx(joint[:, 1] - joint[:, 0], rel=1e-9)
    assert [verdict.probability for verdict in verdicts] == pytest.approx(reference.predict_proba(counts)[:, 1])
    assert [verdict.label == "spam" for verdict in verdicts] == list(reference.predict(counts))


def test_tie_is_unsure(create_scanner):
    scan = create_scanner(fit_model(["aa bb"], ["cc dd"], kind="multinomial", alpha=1.0))
    assert [scan(b"\n" + text).label for text in (b"zz", b"aa cc", b"aa", b"cc")] == ["unsure", "unsure", "ham", "spam"]


def test_vocabulary_is_capped(monkeypatch):
    monkeypatch.setattr("mailfilter.classifier.multinomial.MAX_VOCABULARY", 5000)
    ham, spam = ([generate_noise(seed) for seed in range(start, start + 10)] for start in (0, 10))
    assert fit_model(ham, spam, kind="multinomial", alpha=1.0).info.vocabulary == 5000


def test_ranking_error_equals_scikit_learn():
    generator = np.random.default_rng(0)
    labels = generator.random(500) < 0.3
    scores = np.round(generator.normal(labels), 1)
    assert compute_ranking_error(scores, labels) == pytest.approx(1 - roc_auc_score(labels, scores))
