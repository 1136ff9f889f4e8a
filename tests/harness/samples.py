"""Seeded sample mail, made from model-written word lists."""

import random

from mailfilter.filtering.checks.gtube import GTUBE_STRING

COMMON = """the a of to and in for you your we our is are this that with on at it be have will can from please
today week time new more about when what here there one two now just know see need make get"""
HAM = """meeting agenda minutes budget review draft patch commit release schedule lunch dinner garden weekend kids
school concert rehearsal chapter thesis server backup migration ticket quarterly spreadsheet colleague tuesday
thursday holiday train station recipe soup hiking library volunteer committee workshop slides feedback deadline"""
SPAM = """winner lottery jackpot casino viagra pills pharmacy cheap discount guaranteed unclaimed inheritance million
dollars bitcoin profit rich replica watches loan approved refinance miracle enlargement singles bonus prize claim
urgent beneficiary barrister exclusive unsubscribe bargain wholesale luxury billionaire slimming congratulations"""


def generate_words(kind, seed, count=60):
    generator = random.Random(f"{kind} {seed}")
    pools = (COMMON.split(), (SPAM if kind == "spam" else HAM).split())
    return " ".join(generator.choice(generator.choice(pools)) for _ in range(count))


def build_message(body, subject="hello", sender="someone@example.org", extra="", tag="0"):
    head = f"From: {sender}\nTo: b@example.test\nSubject: {subject}\nMessage-ID: <{tag}@example.org>\n{extra}"
    return f"{head}\n{body}\n".replace("\n", "\r\n").encode()


def build_sample(kind, seed):
    return build_message(generate_words(kind, seed), generate_words(kind, f"subject {seed}", 4), tag=f"m{seed}")


def build_samples_of_kind(kind, count, start=0):
    return [build_sample(kind, seed) for seed in range(start, start + count)]


def write_corpus(directory, ham, spam):
    for kind, count in (("ham", ham), ("spam", spam)):
        (directory / kind).mkdir(parents=True)
        for seed in range(count):
            (directory / kind / f"{seed:05}.eml").write_bytes(build_sample(kind, seed))
    return directory


def build_multipart(*parts, kind="mixed"):
    """Each part is its headers, a blank line and its body."""
    body = b"".join(b"--sep\r\n%b\r\n" % part for part in parts)
    return b"Subject: parts\r\nContent-Type: multipart/%b; boundary=sep\r\n\r\n%b--sep--\r\n" % (kind.encode(), body)


SAMPLE_HAM, SAMPLE_SPAM = build_sample("ham", "unseen"), build_sample("spam", "unseen")
GTUBE = build_message(GTUBE_STRING)
