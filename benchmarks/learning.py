"""How soon a correction takes effect and what refits cost, with 5,000 real messages: python -m benchmarks.learning

It needs the corpora, and Debian's postgresql for the fleet.
"""

import contextlib
import random
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from benchmarks.common import print_table
from mailfilter.classifier.near_duplicates import MAX_CORRECTIONS
from mailfilter.core.feedback import FeedbackAction
from mailfilter.mail.mime import parse_message
from mailfilter.services.feedback import Feedback, record_feedback
from mailfilter.services.publishing import publish_model
from mailfilter.storage.models import StoredModels
from tests.harness import corpora
from tests.harness.clients import is_spam, send_spamd_request
from tests.harness.daemon import Deployment
from tests.harness.postgresql import Postgresql
from tests.harness.store import IMMEDIATE_REFIT, NO_REFIT, get_store_state, open_corpus
from tests.harness.system import create_shared_directory, wait_until

TRIAL_COUNT = 5
TRAINING_COUNT = 5000
REFIT_CYCLE_COUNT = 2
FEEDBACK_INTERVAL_SECONDS = 2


def measure_wait(condition):
    started = time.perf_counter()
    wait_until(condition, 600)
    return time.perf_counter() - started


def measure_learn(deployment, label, raw):
    started = time.perf_counter()
    subprocess.run(deployment.build_command("learn", label), input=raw, capture_output=True, check=True)
    return time.perf_counter() - started


def reword_message(raw):
    """With a new Message-ID, and every fifteenth word changed, unless it is markup."""
    head, blank, body = raw.partition(b"\n\n")
    words = body.split(b" ")
    words[::15] = [b"perhaps" if word.isalpha() else word for word in words[::15]]
    return head.replace(b"\nMessage-I", b"\nMessage-ID: <new@example.org>\nX-Old-I") + blank + b" ".join(words)


def select_trials(deployment, unseen, expects_spam):
    """Messages that the model gets right, each with its sender's mail on other subjects."""
    by_sender = defaultdict(dict)
    for raw in (path.read_bytes() for path, label in unseen if label == expects_spam):
        message = parse_message(raw)
        if is_spam(deployment, raw) == expects_spam:
            by_sender[message.get_header("from")][message.get_header("subject").lower().removeprefix("re: ")] = raw
    groups = [list(by_subject.values()) for by_subject in by_sender.values() if len(by_subject) > 1]
    return [(first, others) for first, *others in groups[:TRIAL_COUNT]]


def measure_corrections(deployment, unseen, label):
    expected, learn_times, effect_times, copies, others_flipped = label == "spam", [], [], [], []
    for raw, others in select_trials(deployment, unseen, not expected):
        before = deployment.check_mail(stdin=raw)
        learn_times.append(measure_learn(deployment, label, raw))
        effect_times.append(measure_wait(lambda raw=raw: is_spam(deployment, raw) == expected))
        copies.append(is_spam(deployment, reword_message(raw)) == expected)
        others_flipped += [is_spam(deployment, other) == expected for other in others]
        deployment.run_command("learn", "forget", stdin=raw)
        wait_until(lambda raw=raw, before=before: deployment.check_mail(stdin=raw) == before)
    times = f"{1000 * statistics.median(learn_times):.0f} ms", f"{max(effect_times):.2f} s"
    return label, *times, *(f"{sum(flags)} of {len(flags)}" for flags in (copies, others_flipped))


def measure_model_swap(deployment):
    count = deployment.read_metric("model_reloads_total")
    shutil.copyfile(deployment.model_file, deployment.directory / "next").replace(deployment.model_file)
    return measure_wait(lambda: deployment.read_metric("model_reloads_total") > count)


def send_correction(deployment, raw, expects_spam):
    headers = b"User: root\r\nSet: local\r\nMessage-class: %b\r\n" % (b"spam" if expects_spam else b"ham")
    send_spamd_request(deployment.config.get_listeners()["control"].listen, b"TELL", raw, headers)


def measure_cpu_shares(deployment, unseen):
    """Of one core, for the fits and for the index, over whole cycles from one refit's start to the next's."""
    trainer = psutil.Process(deployment.list_pids("trainer")[0])
    samples_by_fit_count = {}
    for path, label in unseen:
        send_correction(deployment, path.read_bytes(), label)
        time.sleep(FEEDBACK_INTERVAL_SECONDS)
        # A child's CPU time appears when it ends, so each sample lacks the fit that has just begun.
        times, fit_count = trainer.cpu_times(), len(deployment.read_events("refit_started"))
        sample = time.monotonic(), times.children_user + times.children_system, times.user + times.system
        samples_by_fit_count.setdefault(fit_count, sample)
        if fit_count > REFIT_CYCLE_COUNT:
            break
    seconds, fit_seconds, index_seconds = np.subtract(sample, samples_by_fit_count[1])
    return fit_seconds / seconds, index_seconds / seconds


def measure_offline_learn(deployment, training, ham):
    """With a full index, and no refit due."""
    config = deployment.config
    for path, label in training[:MAX_CORRECTIONS]:
        action = FeedbackAction.SPAM if label else FeedbackAction.HAM
        record_feedback(config, Feedback(action, "root", path.read_bytes(), is_operator=True))
    with open_corpus(deployment) as corpus:
        StoredModels(corpus.database).set_next_fit_time(time.time() + 3600)
        publish_model(config, corpus)
    return statistics.median(measure_learn(deployment, "spam", raw) for raw in ham)


def measure_fleet(directory, origin, ham):
    origin.run_command("export", directory / "export")
    with Postgresql() as server, contextlib.ExitStack() as stack:
        url = server.create_database()
        nodes = [Deployment(directory / f"node{index}", store=url, learning=NO_REFIT) for index in range(3)]
        for node in nodes:
            stack.enter_context(node)
        nodes[0].run_command("import", directory / "export")
        wait_until(lambda: all(node.read_metric("model_ham_messages") for node in nodes))
        effect_times = []
        for raw in [raw for raw in ham if not is_spam(nodes[0], raw)][:TRIAL_COUNT]:
            nodes[0].run_command("learn", "spam", stdin=raw)
            effect_times.append(measure_wait(lambda raw=raw: all(is_spam(node, raw) for node in nodes)))
        for node in nodes:
            node.reload_config(learning=IMMEDIATE_REFIT)
            if node.read_events("refit_started"):
                break
        killed_node = wait_until(lambda: [node for node in nodes if node.read_events("refit_started")])[0]
        killed_node.kill_daemon()
        nodes.remove(killed_node)
        nodes[-1].reload_config(learning=IMMEDIATE_REFIT)
        return max(effect_times), measure_wait(lambda: not any(node.read_metric("pending_changes") for node in nodes))


def main():
    mail = corpora.list_messages("spamassassin", "train") + corpora.list_messages("spamassassin", "test")
    random.Random(0).shuffle(mail)
    training, unseen = mail[:TRAINING_COUNT], mail[TRAINING_COUNT:]
    ham = [path.read_bytes() for path, label in unseen if not label]
    with create_shared_directory() as directory:
        deployment = Deployment(directory / "site", workers="auto", learning=NO_REFIT)
        deployment.run_command(
            "train", *(word for path, label in training for word in ("--spam" if label else "--ham", path))
        )
        refitting = Deployment(directory / "refitting", learning={"refit_delay_seconds": 0.5})
        shutil.copytree(deployment.config.state_dir, refitting.config.state_dir)
        # A refit cycle is nine tenths idle, so the other measurements run in the pause after the first fit.
        with ThreadPoolExecutor(1) as executor, refitting:
            cpu_shares = executor.submit(measure_cpu_shares, refitting, unseen)
            wait_until(lambda: refitting.read_events("refit_started"))
            wait_until(lambda: get_store_state(refitting).next_fit_time, 600)
            with deployment:
                headings = "Learned as", "`learn` returns", "In effect after", "Reworded copy follows"
                rows = [measure_corrections(deployment, unseen, label) for label in ("spam", "ham")]
                print_table((*headings, "Sender's other mail flipped"), rows)
                swap_seconds = max(measure_model_swap(deployment) for _ in range(TRIAL_COUNT))
            fleet_seconds, failover_seconds = measure_fleet(directory, deployment, ham[:50])
            offline_seconds = measure_offline_learn(deployment, training, ham[-TRIAL_COUNT:])
            fit_share, index_share = cpu_shares.result()
    rows = [
        ("A new model file loads", f"{swap_seconds:.2f} s"),
        (f"`learn` with no daemon and {MAX_CORRECTIONS:,} corrections, until in effect", f"{offline_seconds:.2f} s"),
        ("A correction reaches three nodes", f"{fleet_seconds:.2f} s"),
        ("Another node completes the refit of a killed one", f"{failover_seconds:.1f} s"),
        ("Refits, with a correction every two seconds", f"{fit_share:.1%} of a core"),
        ("Publishing those corrections", f"{index_share:.1%} of a core"),
    ]
    print_table(("Event", "Result"), rows)


if __name__ == "__main__":
    main()
