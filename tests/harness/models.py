import random
from hashlib import blake2b

from mailfilter.classifier import fit
from mailfilter.classifier.samples import Sample, extract_terms
from mailfilter.core.config.classifier import ClassifierSettings
from mailfilter.mail.content import extract_content
from mailfilter.mail.message import Message
from mailfilter.mail.mime import parse_message


def build_samples(ham, spam, kind="weighted"):
    """Each item is a raw message or a text."""
    return [
        Sample(
            blake2b(repr(item).encode(), digest_size=16).digest(),
            is_spam,
            0,
            0,
            extract_terms(parse_message(item) if isinstance(item, bytes) else Message.from_text(item), kind),
        )
        for is_spam, items in ((False, ham), (True, spam))
        for item in items
    ]


def fit_model(ham, spam, **settings):
    """Without the base model, unless `starter=True`."""
    settings = ClassifierSettings(**{"starter": False} | settings)
    return fit.fit_model(build_samples(ham, spam, settings.kind), settings).model


def generate_noise(seed, word_count=1000):
    generator = random.Random(seed)
    return " ".join("".join(generator.choices("abcdefghijklmnop", k=6)) for _ in range(word_count))


def read_content(raw):
    return extract_content(parse_message(raw))
