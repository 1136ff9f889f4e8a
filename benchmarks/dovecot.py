"""Time an IMAP MOVE into Junk in real Dovecot, with and without learning.

    python -m benchmarks.dovecot    # as root

Exits with 1 if learning adds more than MAX_OVERHEAD_MILLISECONDS for each message.
"""

import argparse
import statistics
import sys
import time

from tests.harness.daemon import Deployment
from tests.harness.dovecot import Dovecot, move_messages
from tests.harness.samples import build_sample, write_corpus
from tests.harness.system import create_shared_directory, wait_until

MAX_OVERHEAD_MILLISECONDS = 20


def measure_move_seconds(dovecot, user, message_count):
    with dovecot.connect_imap(user) as session:
        for index in range(message_count):
            session.append("INBOX", None, None, build_sample("spam", f"{user}-{index}"))
        start_time = time.perf_counter()
        move_messages(session, "INBOX", "Junk", "1:*")
        return time.perf_counter() - start_time


def measure_moves(message_count, run_count):
    """Returns the median milliseconds for each message, without and with learning."""
    users = [f"user{index}" for index in range(run_count)]
    with create_shared_directory() as directory:
        deployment = Deployment(directory / "site", learning={"daily_cap": message_count})
        deployment.train_corpus(write_corpus(directory / "mail", 1000, 250))
        state_directory = deployment.config.state_dir
        with deployment, Dovecot() as plain, Dovecot().install_sieve_scripts(state_directory) as learning:
            runs = [
                [measure_move_seconds(server, user, message_count) for server in (plain, learning)] for user in users
            ]
            expected_counts = dict.fromkeys(users, message_count)
            wait_until(lambda: deployment.get_status()["store"]["lessons_by_user"] == expected_counts)
    return [statistics.median(seconds) * 1000 / message_count for seconds in zip(*runs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--messages", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    baseline, with_learning = measure_moves(arguments.messages, arguments.runs)
    overhead = with_learning - baseline
    print(
        f"Moving {arguments.messages} messages to Junk, for each: {baseline:.1f} ms without learning, "
        f"{with_learning:.1f} ms with it; {overhead:.1f} ms more (target: at most {MAX_OVERHEAD_MILLISECONDS})"
    )
    return int(overhead > MAX_OVERHEAD_MILLISECONDS)


if __name__ == "__main__":
    sys.exit(main())
