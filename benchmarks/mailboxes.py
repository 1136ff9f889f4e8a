"""`train` on an untidy Maildir of real mail against clean labels, its cost on a large mailbox, and from each source.

python -m benchmarks.mailboxes accuracy [--seed N]
python -m benchmarks.mailboxes scale [--count N]
python -m benchmarks.mailboxes sources          (as root, with Dovecot)
"""

import argparse
import csv
import os
import random
import re
import resource
import shutil
import subprocess
import tempfile
import time
from compression import zstd
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import measure_command, print_machine, print_table
from benchmarks.load import run_alternately
from mailfilter.mail.content import extract_content
from mailfilter.mail.mime import parse_message
from tests.harness.corpora import list_messages, unpack_corpus
from tests.harness.daemon import Deployment
from tests.harness.dovecot import Dovecot
from tests.harness.mailboxes import build_mbox, write_file
from tests.harness.system import create_shared_directory

JUNK_MAILBOXES = (".Junk", ".Junk.2025", ".Courrier ind&AOk-sirable", ".&BCEEPwQwBDw-", ".Correo no deseado")
MISFILED_FRACTION = 0.02  # of the inbox
TRASH_FRACTION = 0.2  # the spam in Trash, relative to the spam in Junk
TRAIN_COUNT_LIMIT = 400  # of each set and class
HAM_SETS = ("household", "lists", "advocacy", "receipts", "shipping", "maintenance")
SPAM_SETS = ("household", "lists", "inbox-spam", "phishing")
SMALL_SOURCE_COUNT = 100


def split_modern_mail(set_names, label):
    """The first half of each set by file name trains, and the second half tests."""
    train, test = [], []
    for name in set_names:
        paths = sorted((unpack_corpus("modern") / name / label).glob("*.eml"))
        train += paths[: len(paths) // 2][-TRAIN_COUNT_LIMIT:]
        test += paths[len(paths) // 2 :]
    return train, test


def load_corpora():
    """Yield each name, with its training and test paths for ham and for spam."""
    yield "modern", *split_modern_mail(HAM_SETS, "ham"), *split_modern_mail(SPAM_SETS, "spam")
    halves = [list_messages("spamassassin", half) for half in ("train", "test")]
    yield (
        "spamassassin",
        *([path for path, is_spam in half if is_spam == label] for label in (False, True) for half in halves),
    )


def write_maildirs(directory, ham, spam, seed):
    """Both hold the same mail. In `clean`, all spam is in Junk."""
    generator = random.Random(seed)
    spam = generator.sample(spam, len(spam))
    misfiled_count = round(len(ham) * MISFILED_FRACTION / (1 - MISFILED_FRACTION))
    trash_end = misfiled_count + round((len(spam) - misfiled_count) * TRASH_FRACTION / (1 + TRASH_FRACTION))
    for index, path in enumerate([*spam, *ham]):
        raw, filename, is_spam = path.read_bytes(), f"cur/{index}.M1P1.mx:2,S", index < len(spam)
        write_file(directory / "clean" / (".Junk" if is_spam else "") / filename, raw)
        mailbox = "" if index < misfiled_count or not is_spam else ".Trash"
        if is_spam and index >= trash_end:
            mailbox = generator.choice(JUNK_MAILBOXES)
            raw = re.sub(rb"(?im)^subject: ?", b"Subject: ***SPAM*** ", raw, count=1)
        write_file(directory / "untidy" / mailbox / filename, zstd.compress(raw) if index % 2 else raw)


def measure_accuracy(directory, seed):
    print("| Mail | Maildir | Spam caught | Ham tagged | Set aside |\n|---|---|---|---|---|")
    for name, train_ham, test_ham, train_spam, test_spam in load_corpora():
        write_maildirs(directory / name, train_ham, train_spam, seed)
        for variant in ("clean", "untidy"):
            deployment = Deployment(directory / name / f"{variant}-state")
            deployment.run_command("train", "--mailbox", directory / name / variant)
            caught, tagged = (
                sum(result["verdict"] == "spam" for result in deployment.check_mail(*paths))
                for paths in (test_spam, test_ham)
            )
            suspect_count = re.search(r"labelled 0 of (\d+)", deployment.run_command("review").out)[1]
            recall = f"{caught:,} of {len(test_spam):,} ({caught / len(test_spam):.1%})"
            print(f"| {name} | {variant} | {recall} | {tagged} of {len(test_ham):,} | {suspect_count} |", flush=True)


def measure_scale(directory, count):
    messages = [(path.read_bytes(), is_spam) for path, is_spam in list_messages("spamassassin", "train")]
    for index in range(count):
        raw, is_spam = messages[index % len(messages)]
        raw = re.sub(rb"(?im)^subject:", b"Subject: %d" % index, raw, count=1)
        write_file(directory / "Maildir" / (".Junk" if is_spam else "") / f"cur/{index}:2,S", raw)
    command = Deployment(directory / "state").build_command("train", "--dry-run", "--mailbox", directory / "Maildir")
    start = time.monotonic()
    subprocess.run(command, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{count:,} messages: {time.monotonic() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"largest process {usage.ru_maxrss >> 10} MB"
    )


def write_sources(directory, dovecot, user, mail):
    """Store `mail` in each format, and return the arguments of `train` by source name."""
    messages = {False: [], True: []}
    maildir = dovecot.directory / "home" / user / "Maildir"
    for index, (path, is_spam) in enumerate(mail):
        raw = re.sub(rb"\AFrom .*\n", b"", path.read_bytes())
        messages[is_spam].append(raw)
        write_file(directory / "plain" / ("Junk" if is_spam else "Inbox") / f"{index}.eml", raw)
        write_file(maildir / (".Junk" if is_spam else "") / f"cur/{index}.M1P1.mx:2,S", raw)
    for is_spam, name in ((False, "Inbox"), (True, "Junk")):
        quoted = (re.sub(rb"(?m)^(>*From )", rb">\1", raw) for raw in messages[is_spam])
        write_file(directory / "mbox" / name, build_mbox(quoted))
    with (directory / "table.csv").open("w", newline="") as file:
        for is_spam, label in ((False, "ham"), (True, "spam")):
            csv.writer(file).writerows((label, extract_content(parse_message(raw)).text) for raw in messages[is_spam])
    subprocess.run(["chown", "-R", "nobody:", maildir.parent], check=True)
    dovecot.run_program("doveadm", "fetch", "-u", user, "size.virtual", "all")  # a mailbox in use has its index
    return {
        "Directory": ["--mailbox", directory / "plain"],
        "Maildir": ["--mailbox", maildir],
        "mbox": ["--mailbox", directory / "mbox"],
        "tar.gz": ["--mailbox", shutil.make_archive(directory / "mail", "gztar", directory / "plain")],
        "zip": ["--mailbox", shutil.make_archive(directory / "mail", "zip", directory / "plain")],
        "Table of the texts": ["--labelled", directory / "table.csv"],
        "IMAP": ["--mailbox", f"imaps://{user}@127.0.0.1:{dovecot.tls_port}"],
        "doveadm": ["--mailbox", f"doveadm:{user}"],
    }


class SourceCost(NamedTuple):
    small: float
    dry_run: float
    first_run: float
    second_run: float


def measure_source(small_arguments, large_arguments):
    with create_shared_directory() as directory:
        small_deployment, deployment = Deployment(directory / "small"), Deployment(directory / "large")
        commands = [
            small_deployment.build_command("train", *small_arguments),
            deployment.build_command("train", *large_arguments, "--dry-run"),
            *[deployment.build_command("train", *large_arguments)] * 2,
        ]
        return SourceCost(*(measure_command(command).cpu for command in commands))


def measure_sources(directory):
    """CPU time of `train` and its children. These include Dovecot's process with doveadm, but not with IMAP."""
    mail = list_messages("spamassassin", "train")
    with Dovecot(users=["small", "large"], tls=True) as dovecot:
        os.environ.update(dovecot.build_client_environment())
        small = write_sources(directory / "small", dovecot, "small", random.Random(0).sample(mail, SMALL_SOURCE_COUNT))
        large = write_sources(directory / "large", dovecot, "large", mail)
        costs = run_alternately(3, **{name: partial(measure_source, small[name], large[name]) for name in large})
    baseline = costs.pop("Directory")
    rows = [["Directory", *(f"{seconds:.1f} s" for seconds in baseline)]]
    rows += [[name, *(f"{a / b:.2f}" for a, b in zip(row, baseline, strict=True))] for name, row in costs.items()]
    print_machine()
    print_table(
        ("Source", f"{SMALL_SOURCE_COUNT} messages", f"{len(mail):,}, dry run", f"{len(mail):,}", "Again"), rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["accuracy", "scale", "sources"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mailfilter-") as directory:
        if arguments.measurement == "accuracy":
            measure_accuracy(Path(directory), arguments.seed)
        elif arguments.measurement == "scale":
            measure_scale(Path(directory), arguments.count)
        else:
            measure_sources(Path(directory))


if __name__ == "__main__":
    main()
