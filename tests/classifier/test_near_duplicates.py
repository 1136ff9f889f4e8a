import pytest

from mailfilter.classifier.model_file import deserialize_model, serialize_model
from mailfilter.classifier.near_duplicates import build_correction, replace_corrections
from mailfilter.filtering.authentication.results import AuthenticationResults
from mailfilter.filtering.checks import corrections
from mailfilter.mail.mime import parse_message
from tests.harness.models import fit_model, generate_noise
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM, build_message, build_samples_of_kind, generate_words


@pytest.fixture(scope="module")
def model():
    return fit_model(build_samples_of_kind("ham", 100), build_samples_of_kind("spam", 100))


def apply_corrections(model, *arguments):
    """Each argument is a raw message, whether it is spam, and optionally a sender key."""
    entries = [build_correction(parse_message(raw), *rest) for raw, *rest in arguments]
    return deserialize_model(serialize_model(replace_corrections(model, entries)))


@pytest.mark.parametrize("spam_score", [3, 5, 8, 20])
def test_correction_respects_spam_score(create_scanner, model, spam_score):
    corrected = apply_corrections(model, (SAMPLE_HAM, True), (SAMPLE_SPAM, False))
    scan = create_scanner(corrected, policy={"spam_score": spam_score})
    verdicts = [scan(raw + b"one more line\r\n") for raw in (SAMPLE_HAM, SAMPLE_SPAM)]
    assert [(each.label, each.tests) for each in verdicts] == [("spam", ("LEARNED_SPAM",)), ("ham", ("LEARNED_HAM",))]
    assert not verdicts[0].may_reject


def test_other_mail_keeps_its_score(create_scanner, model):
    before, after = create_scanner(model), create_scanner(apply_corrections(model, (SAMPLE_HAM, True)))
    mail = build_samples_of_kind("ham", 100, start=5000)
    assert [after(raw).score for raw in mail] == [before(raw).score for raw in mail]


def test_shared_footer_makes_no_near_duplicate(create_scanner, model):
    first, second = (build_message(f"{generate_words('ham', n, 150)}\n-- \n{generate_noise(0, 100)}") for n in (1, 2))
    scan = create_scanner(apply_corrections(model, (first, True)))
    assert (scan(first).tests, scan(second).tests) == (("LEARNED_SPAM",), ())


def test_newest_correction_wins(create_scanner, model):
    assert create_scanner(apply_corrections(model, (SAMPLE_HAM, True), (SAMPLE_HAM, False)))(SAMPLE_HAM).label == "spam"


def test_undo_is_exact(model):
    assert serialize_model(apply_corrections(apply_corrections(model, (SAMPLE_HAM, True)))) == serialize_model(model)


@pytest.mark.parametrize(
    ("stored_key", "scanned_key", "author", "is_rescued"),
    [
        ("someone@example.org", "someone@example.org", b"someone@", True),
        ("someone@example.org", "", b"someone@", False),
        ("someone@example.org", "other@example.org", b"other@", False),
        ("", "", b"someone@", True),
        ("", "", b"other@", False),
    ],
)
def test_learned_ham_needs_the_same_sender(create_scanner, model, stored_key, scanned_key, author, is_rescued):
    scan = create_scanner(apply_corrections(model, (SAMPLE_SPAM, False, stored_key)))
    context = scan.run_checks(SAMPLE_SPAM.replace(b"someone@", author))
    context.set_result(AuthenticationResults(sender_key=scanned_key))
    assert [signal.name for signal in corrections.run_check(context)] == ["LEARNED_HAM"] * is_rescued
