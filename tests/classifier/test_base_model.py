"""The base model, alone and as part of a site's model. The mail here is model-written."""

import random

import numpy as np
import pytest

from mailfilter.classifier import reference
from mailfilter.classifier.fit import score_reference_mail
from mailfilter.classifier.model_file import BASE_MODEL_FILE, load_base_model
from tests.harness.models import fit_model
from tests.harness.samples import SAMPLE_HAM, build_message, build_samples_of_kind, generate_words

SCAM = build_message(
    "You are the lucky winner of our lottery! To claim your cash prize kindly send your bank details. Risk free!"
)
GENERIC_HAM = [
    build_message("Your order 5521 has shipped and should arrive on Thursday. You can track it online.", "Shipped"),
    build_message("Your verification code is 731904. It expires in 15 minutes. Do not share it.", "Your code"),
    build_message("Guten Tag, vielen Dank für Ihre Bestellung. Die Rechnung finden Sie im Anhang.", "Ihre Rechnung"),
]
SPAM_TEXTS = [
    "Your prize is waiting, and you can claim it online in 10 minutes.",
    "Your account is on hold. Do not wait, order your pills online.",
    "Guten Tag, Sie haben gewonnen! Holen Sie Ihre Prämie.",
]
SITE_HAM = build_samples_of_kind("ham", 1000)
SITE_SPAM = build_samples_of_kind("spam", 170)
SITE_SPAM += [build_message(f"{text} {number}", text[:12]) for text in SPAM_TEXTS for number in range(10)]


@pytest.fixture(scope="module")
def site_model():
    return fit_model(SITE_HAM, SITE_SPAM, starter=True)


@pytest.fixture(scope="module")
def small_site_model():
    return fit_model(SITE_HAM[:300], SITE_SPAM[:150], starter=True)


def test_files_fit_the_size_limit():
    assert BASE_MODEL_FILE.stat().st_size + reference.REFERENCE_FILE.stat().st_size < 15_000_000


def test_base_model_tags_spam_but_may_not_reject(create_scanner):
    scan = create_scanner(load_base_model())
    assert (scan(SCAM).label, scan(SCAM).tests, scan(SCAM).may_reject) == ("spam", ("STARTER_MODEL",), False)
    assert [scan(raw).label for raw in GENERIC_HAM] == ["ham"] * 3


def test_unknown_script_is_not_spam(create_scanner):
    georgian = " ".join("".join(random.Random(seed).choices("აბგდევზთიკლმნოპ", k=6)) for seed in range(60))
    assert create_scanner(load_base_model())(build_message(georgian)).label == "ham"


def test_relations_are_explained(create_scanner):
    raw = build_message("Sign in at https://a.pages.dev/ now", "Notice", "Acme Bank <kim@other.shop>")
    points = {signal.description: signal.points for signal in create_scanner(load_base_model())(raw).signals}
    assert points["The sender's name does not match its address"] > 0
    assert points["A link goes to shared hosting"] > 0


def test_narrow_site_tags_none_of_the_generic_ham(create_scanner, site_model):
    without_base, with_base = create_scanner(fit_model(SITE_HAM, SITE_SPAM)), create_scanner(site_model)
    assert [without_base(raw).label for raw in GENERIC_HAM] == ["spam"] * 3
    assert [with_base(raw).label == "spam" for raw in GENERIC_HAM] == [False] * 3
    assert {with_base(raw).label for raw in SITE_SPAM} == {"spam"}


def test_mature_site_keeps_what_the_base_model_knew(site_model):
    scores, is_spam = score_reference_mail(site_model)
    assert site_model.info.may_reject
    assert 0 < site_model.info.starter_share < 1
    assert (scores[is_spam] >= 5).mean() > 0.85
    assert (scores[~is_spam] >= 5).mean() < 0.001


@pytest.mark.parametrize(
    ("template", "word_count"), [("{spam} {ham}", 3000), ("{ham} {spam}", 3000), ("{ham} {spam} {ham}", 1000)]
)
def test_long_visible_ham_does_not_hide_spam(create_scanner, small_site_model, template, word_count):
    text = template.format(spam=generate_words("spam", 1), ham=generate_words("ham", 1, word_count))
    assert create_scanner(small_site_model)(build_message(text)).label == "spam"


def test_site_can_teach_generic_ham_as_spam(create_scanner):
    forged = [GENERIC_HAM[0].replace(b"Thursday", day) for day in (b"Monday", b"Tuesday", b"Friday")]
    assert create_scanner(fit_model(SITE_HAM, SITE_SPAM + forged, starter=True))(GENERIC_HAM[0]).label == "spam"


def test_first_message_refines_the_base_model(create_scanner):
    words = ["zorbex", "quillon", "vantrix", "we", "offer", "the", "best", "for", "you"]
    mail = [build_message(" ".join(random.Random(seed).choices(words, k=40))) for seed in range(21)]
    models = [load_base_model(), *(fit_model([], mail[1 : count + 1], starter=True) for count in (1, 20))]
    untrained, after_one, after_twenty = (create_scanner(model)(mail[0]).score for model in models)
    assert untrained < after_one
    assert untrained + 3 < after_twenty
    assert [create_scanner(models[2])(raw).label for raw in (SAMPLE_HAM, *GENERIC_HAM)].count("spam") == 0


def test_reference_mail_survives_serialization(monkeypatch, tmp_path):
    expected = reference.load_reference_mail()
    expected = reference.ReferenceMail(*(column[::50] for column in expected))
    monkeypatch.setattr(reference, "REFERENCE_FILE", tmp_path / "reference.bin")
    reference.REFERENCE_FILE.write_bytes(reference.serialize_reference_mail(expected))
    actual = reference.load_reference_mail()
    assert [keys.tolist() for keys in actual.messages] == [keys.tolist() for keys in expected.messages]
    assert all(map(np.array_equal, actual[1:], expected[1:], strict=True))
