"""Our visible words against Chromium's, on the modern corpus: python -m benchmarks.visibility [COUNT [SEED]]

The corpus holds hostile links, so the benchmark restarts itself in a network namespace that has no interface up.
Chromium runs offline and with the pages' scripts off.
"""

import os
import random
import re
import shutil
import socket
import sys
from collections import Counter
from pathlib import Path

from playwright.sync_api import sync_playwright

from mailfilter.mail.html import Renderer
from mailfilter.mail.html.values import VIEWPORT_HEIGHT, VIEWPORT_WIDTH
from mailfilter.mail.message import Role
from mailfilter.mail.mime import parse_message
from mailfilter.mail.padding import remove_zero_width_characters
from tests.harness.corpora import unpack_corpus

MIN_AGREEMENT = 0.95
READ_VISIBLE_TEXT = Path(__file__).with_name("visible_text.js").read_text()


def count_words(text):
    return Counter(re.findall(r"\w+", remove_zero_width_characters(text).casefold()))


def compute_agreement(words, reference_words):
    """The words that both have, as a share of the longer list."""
    word_count = max(words.total(), reference_words.total())
    return (words & reference_words).total() / word_count if word_count else 1.0


def sample_documents(count, seed):
    paths = sorted(unpack_corpus("modern").glob("*/*/*.eml"))
    random.Random(seed).shuffle(paths)
    for path in paths:
        parts = parse_message(path.read_bytes()).parts
        if source := next((part.text for part in parts if part.is_markup and part.role is Role.BODY), ""):
            yield path, source
            if (count := count - 1) == 0:
                return


def main(count=500, seed=0):
    agreeing_counts, word_counts, message_count = Counter(), Counter(), 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        viewport = {"width": int(VIEWPORT_WIDTH), "height": int(VIEWPORT_HEIGHT)}
        tab = browser.new_context(java_script_enabled=False, offline=True, viewport=viewport).new_page()
        for path, source in sample_documents(count, seed):
            tab.goto("about:blank")
            tab.set_content(re.sub("(?i)http-equiv", "data-equiv", source), wait_until="domcontentloaded")  # no refresh
            reference_words = count_words(tab.evaluate(READ_VISIBLE_TEXT))
            page = Renderer().render_page(source)
            visible_words, doubtful_words = count_words(page.visible), count_words(page.doubtful)
            strict_agreement = compute_agreement(visible_words, reference_words)
            agreement = compute_agreement(visible_words + doubtful_words, reference_words)
            message_count += 1
            agreeing_counts.update(
                {"visible": strict_agreement >= MIN_AGREEMENT, "visible and doubtful": agreement >= MIN_AGREEMENT}
            )
            word_counts.update(visible=visible_words.total(), doubtful=doubtful_words.total())
            if strict_agreement < MIN_AGREEMENT:
                print(
                    f"{'/'.join(path.parts[-3:])}: {strict_agreement:.0%}; Chromium {reference_words.total()} words, "
                    f"visible {visible_words.total()}, doubtful {doubtful_words.total()}"
                )
    for name, agreeing_count in agreeing_counts.items():
        print(
            f"{name} words: {agreeing_count} of {message_count} messages agree ({agreeing_count / message_count:.1%})"
        )
    print(f"doubtful: {word_counts['doubtful'] / word_counts.total():.1%} of the words")


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execvp(
            "unshare", ["unshare", "--net", "--map-root-user", sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        )
    main(*map(int, sys.argv[1:]))
