"""Follow the README on the SpamAssassin corpus: train from a Maildir, run `setup`, and send the test half
through real Postfix in each SMTP integration mode.

    python -m benchmarks.delivery    # as root, with the public corpora

Exits with 1 unless every message is delivered once, with one verdict, and is otherwise what Postfix delivers with
no filter.
"""

import re
import shutil
import sys
from collections import Counter

from tests.harness import corpora
from tests.harness.clients import SmtpClient
from tests.harness.daemon import Deployment
from tests.harness.postfix import SMTP_MODES, Postfix, build_smtp_settings, strip_added_headers
from tests.harness.sink import Sink
from tests.harness.system import create_shared_directory

_OLD_VERDICT_HEADERS = re.compile(
    rb"(?im)^X-Spam-(?:Status|Flag|Level|Score|Report|Checker-Version):.*\n(?:[ \t].*\n)*"
)


def write_maildir(directory):
    for mailbox in (directory, directory / ".Junk"):
        for name in ("cur", "new", "tmp"):
            (mailbox / name).mkdir(parents=True)
    for index, (path, is_spam) in enumerate(corpora.list_messages("spamassassin", "train")):
        shutil.copy(path, directory / (".Junk" if is_spam else "") / "cur" / f"{index}.corpus:2,S")
    return directory


def send_messages(postfix, port, sink, messages):
    """Returns the index and content of each delivery."""
    sink.deliveries.clear()
    with SmtpClient(port) as client:
        for index, message in enumerate(messages):
            reply = client.send_message(message, sender=b"%d@example.org" % index)
            assert reply.startswith(b"250"), (index, reply)
    postfix.drain_queue(600)
    return sorted((int(re.search(rb"<(\d+)@", each.commands[0])[1]), each.content) for each in sink.deliveries)


def get_header_block(content):
    return content.partition(b"\r\n\r\n")[0] + b"\r\n"


def strip_old_verdicts(content):
    head, separator, body = strip_added_headers(content).partition(b"\r\n\r\n")
    return _OLD_VERDICT_HEADERS.sub(b"", head + separator) + body


def count_results(deliveries, unfiltered, labels):
    delivery_counts = Counter(index for index, _ in deliveries)
    tagged_labels = [labels[index] for index, content in deliveries if b"X-Spam-Flag: YES" in get_header_block(content)]
    return {
        "delivered once": sum(count == 1 for count in delivery_counts.values()),
        "one verdict": sum(len(re.findall(rb"(?im)^X-Spam-Status:", get_header_block(c))) == 1 for _, c in deliveries),
        "unaltered": sum(strip_added_headers(content) == unfiltered[index] for index, content in deliveries),
        "scanned": sum(b"SCAN_ERROR" not in get_header_block(content) for _, content in deliveries),
    }, tagged_labels


def main():
    paths, labels = zip(*corpora.list_messages("spamassassin", "test"), strict=True)
    messages = [corpora.to_wire_format(path.read_bytes()) for path in paths]
    has_failed = False
    with create_shared_directory() as directory, Sink() as sink:
        deployment = Deployment(directory / "site")
        deployment.run_command("train", "--mailbox", write_maildir(directory / "Maildir"))
        with Postfix(sink.port) as postfix:
            deliveries = send_messages(postfix, postfix.plain, sink, messages)
        unfiltered = {index: strip_old_verdicts(content) for index, content in deliveries}
        for mode in SMTP_MODES:
            deployment.update_config(smtp=build_smtp_settings(mode))
            postfix = Postfix(sink.port)
            postfix.run_setup(directory / mode, mode, "--apply", "--config", deployment.config_path)
            with deployment, postfix:
                deliveries = send_messages(postfix, postfix.port, sink, messages)
            counts, tagged_labels = count_results(deliveries, unfiltered, labels)
            has_failed |= set(counts.values()) != {len(messages)}
            print(
                f"{mode}: of {len(messages):,}, {', '.join(f'{count:,} {name}' for name, count in counts.items())}; "
                f"tagged {tagged_labels.count(True):,} of {labels.count(True):,} spam "
                f"and {tagged_labels.count(False):,} of {labels.count(False):,} ham"
            )
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
