import pytest

from mailfilter.classifier.features import FEATURES_VERSION, RELATIONS, ZONE_BITS
from mailfilter.classifier.relations import Relation
from mailfilter.classifier.vectorizer import MAX_TEXT_BYTES, TokenizedMessage
from tests.harness.models import generate_noise, read_content
from tests.harness.samples import SAMPLE_HAM, build_message

HTML = "Content-Type: text/html\n"


def list_indices(raw):
    """Without the relations."""
    indices = TokenizedMessage(read_content(raw)).keys >> ZONE_BITS
    return indices[indices < RELATIONS.start].tolist()


def list_words(raw):
    tokenized = TokenizedMessage(read_content(raw))
    return [tokenized.get_word(index) for index in range(len(tokenized.word_keys))]


@pytest.mark.parametrize(
    "disguised",
    ["ch\u200beap vi\u00adag\u200dra now", "ｃｈｅａｐ 𝐯𝐢𝐚𝐠𝐫𝐚 ⓝⓞⓦ", "сhеар vіаgrа nοw", "c̶h̶e̶a̶p̶\u00a0 viagra\n now"],
)
def test_confusables_give_the_features_of_the_plain_words(disguised):
    assert list_indices(build_message(disguised)) == list_indices(build_message("Cheap VIAGRA now"))


def test_russian_keeps_its_letters():
    assert "сорока" in list_words(build_message("Сорока сидит на заборе"))


def test_header_words_name_their_field():
    words = list_words(build_message("text", "Offer", "Pat <pat@shop.example>", "Reply-To: kim@example.net\n"))
    assert {"from:shop", "reply-to:kim", "subject:offer", "offer", "text"} <= set(words)


def test_headers_added_by_delivery_are_ignored():
    added = (
        b"Return-Path: <x@example.org>\r\nDelivered-To: b@example.test\r\nX-Original-To: b@example.test\r\n"
        b"Received: from a by b\r\nX-Spam-Status: Yes\r\nX-Spam-Flag: YES\r\nStatus: RO\r\nX-Mozilla-Status: 0001\r\n"
        b"X-Gmail-Labels: Spam\r\nAuthentication-Results: mx; spf=pass\r\nX-Virus-Scanned: yes\r\n"
    )
    saved = (added + SAMPLE_HAM).replace(b"\r\n", b"\n") + b"\n"
    actual, expected = (TokenizedMessage(read_content(raw)).keys.tolist() for raw in (saved, SAMPLE_HAM))
    assert actual == expected


def test_long_text_is_sampled_from_start_to_end():
    words = list_words(build_message(f"first {generate_noise(0, 7000)} last"))
    assert {"first", "last"} <= set(words)
    assert len(words) < MAX_TEXT_BYTES / 7 + 50


@pytest.mark.parametrize(
    ("relation", "positive", "negative"),
    [
        (
            Relation.NAME_MATCHES_DOMAIN,
            {"sender": "Acme Shop <a@mail.acme.co.uk>"},
            {"sender": "Acme <a@acme.x.co.uk>"},
        ),
        (Relation.NAME_MISMATCH, {"sender": "Acme Bank <kim@other.com>"}, {"sender": "Kim Lee <kim@other.com>"}),
        (Relation.NAME_HAS_OTHER_DOMAIN, {"sender": "acme.com <a@other.org>"}, {"sender": "acme.com <a@acme.com>"}),
        (Relation.FROM_FREE_MAIL, {"sender": "a@yahoo.co.jp"}, {"sender": "a@yahoo.acme.com"}),
        (Relation.FROM_NEW_TLD, {"sender": "a@acme.shop"}, {"sender": "a@acme.de"}),
        (Relation.FROM_RANDOM_DOMAIN, {"sender": "a@xkqzwvt.com"}, {"sender": "a@bücher.de"}),
        (Relation.DOMAIN_IN_TEXT, {"sender": "a@blue-sky.com", "body": "Blue Sky"}, {"sender": "a@blue-sky.com"}),
        (Relation.REPLY_TO_OTHER_DOMAIN, {"extra": "Reply-To: a@x.org\n"}, {"extra": "Reply-To: a@b.example.org\n"}),
        (Relation.REPLY_TO_FREE_MAIL, {"extra": "Reply-To: a@gmail.com\n"}, {"extra": "Reply-To: a@x.org\n"}),
        (Relation.MESSAGE_ID_OTHER_DOMAIN, {"sender": "a@ample.org"}, {"sender": "a@mail.example.org"}),
        (Relation.RECIPIENT_IN_HEADING, {"subject": "Alert for example.test"}, {"subject": "Alert"}),
        (Relation.LINKS_NONE_TO_SENDER, {"body": "https://example.org.x.com/"}, {"body": "https://www.example.org/"}),
        (Relation.LINK_SHARED_HOSTING, {"body": "https://a.pages.dev/"}, {"body": "https://pages.dev.example.org/"}),
        (Relation.LINK_IP_ADDRESS, {"body": "http://192.0.2.1/"}, {"body": "http://192.example.org/"}),
        (Relation.HTML_WITHOUT_TEXT, {"body": "<img src=a>", "extra": HTML}, {"body": "word " * 50, "extra": HTML}),
        (Relation.HEADING_OBFUSCATED, {"subject": "Your Pаypal"}, {"subject": "Ваш PayPal"}),
        (Relation.TEXT_OBFUSCATED, {"body": "𝐟𝐫𝐞𝐞"}, {"body": "Grüße, 5 µm"}),
        (Relation.REPLY_WITHOUT_REFERENCE, {"subject": "Re: a"}, {"subject": "Re: a", "extra": "References: <a@b>\n"}),
    ],
)
def test_relation_is_detected(relation, positive, negative):
    def find_relations(arguments):
        return TokenizedMessage(read_content(build_message(**{"body": "text"} | arguments))).relations

    assert relation in find_relations(positive)
    assert relation not in find_relations(negative)


def test_keys_change_only_with_features_version():
    """When this fails, raise FEATURES_VERSION and rebuild the base model: older models would misread the new keys."""
    raw = build_message(f"<p>Grüße, 5 <a href=http://a.example>links</a> {generate_noise(0, 400)}", extra=HTML)
    assert (FEATURES_VERSION, sum(TokenizedMessage(read_content(raw)).keys.tolist())) == (4, 348646526892)
