"""Recall on 100 caught spam, rewrapped in each evasion: python -m benchmarks.hiding [CORPUS]

The spam is from a set that the base model was not fitted on, and keeps its own headers. The plain form is its visible
text as one HTML paragraph. Each message gets its own 500 words of ham.
"""

import random
import re
import sys
from html import escape
from itertools import islice

from benchmarks.scan_cost import load_default_resources, measure_scan
from mailfilter.filtering.verdict import Label
from mailfilter.mail.content import extract_content
from mailfilter.mail.mime import parse_message
from tests.harness.corpora import unpack_corpus
from tests.harness.evasions import BURIED_SPAM, DILUTED_SPAM, HIDDEN_HAM, build_html

SPAM_COUNT = 100
HAM_WORD_COUNT = 500
MIN_SPAM_WORD_COUNT = 30
MAX_LOST_POINTS = 3


def read_contents(pattern):
    paths = sorted(unpack_corpus("modern").glob(pattern))
    random.Random(0).shuffle(paths)
    return (extract_content(parse_message(path.read_bytes())) for path in paths)


def format_header(content):
    fields = (f"{name}:{value}\n" for name, value in content.message.headers if not name.startswith("content-"))
    return "".join(fields).encode()


def main(spam_set="phishing"):
    resources = load_default_resources()

    def is_caught(header, entity):
        return measure_scan(resources, header + entity)[1].label is Label.SPAM

    candidates = (
        (format_header(content), re.sub(r"\s{2,}", "\n", content.text))
        for content in read_contents(f"{spam_set}/spam/*.eml")
        if len(content.text.split()) >= MIN_SPAM_WORD_COUNT
    )
    spams = list(islice((pair for pair in candidates if is_caught(pair[0], build_html(escape(pair[1])))), SPAM_COUNT))
    ham_words = (content.text.split()[:HAM_WORD_COUNT] for content in read_contents("*/ham/*.eml"))
    hams = list(islice((" ".join(words) for words in ham_words if len(words) == HAM_WORD_COUNT), len(spams)))

    def measure_recall(build_entity):
        pairs = zip(spams, hams, strict=True)
        return 100 * sum(is_caught(header, build_entity(spam, ham)) for (header, spam), ham in pairs) / len(spams)

    print(f"{len(spams)} spam that is caught in the plain form")
    print(f"{'headers with an empty body':36}{measure_recall(lambda spam, ham: build_html('')):4.0f}%")
    for title, evasions in ("hidden ham", HIDDEN_HAM), ("buried spam", BURIED_SPAM), ("visible ham", DILUTED_SPAM):
        recalls = {name: measure_recall(build_entity) for name, build_entity in evasions.items()}
        passed_count = sum(recall >= 100 - MAX_LOST_POINTS for recall in recalls.values())
        print(f"\n{title}: {passed_count} of {len(recalls)} forms within {MAX_LOST_POINTS} points")
        for name, recall in recalls.items():
            print(f"{name:36}{recall:4.0f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
