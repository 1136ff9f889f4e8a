"""Direct access to a deployment's store, and settings for tests of it."""

import contextlib
import sys

from mailfilter.services.status import collect_status
from mailfilter.storage.connection import open_database
from mailfilter.storage.corpus import Corpus
from tests.harness.system import wait_until

IMMEDIATE_REFIT = {"refit_delay_seconds": 0, "refit_cpu_share": 100}
NO_REFIT = {"refit_delay_seconds": 3600}
FAST_CLASSIFIER = {"kind": "multinomial"}
_BLOCKING_PROGRAM = """
import os, time
from mailfilter.cli import main
from mailfilter.services import trainer

def refit_when_unblocked(*arguments, refit=trainer.refit_within_budget):
    while os.path.exists({path!r}):
        time.sleep(0.05)
    return refit(*arguments)

trainer.refit_within_budget = refit_when_unblocked
main()
"""


def build_blocking_program(marker_path):
    """A `program` for `start_daemon` whose refits block, holding the fit lock, until `marker_path` is deleted."""
    marker_path.touch()
    return [sys.executable, "-c", _BLOCKING_PROGRAM.format(path=str(marker_path))]


@contextlib.contextmanager
def open_corpus(deployment):
    with open_database(deployment.config.store) as database:
        yield Corpus(database)


def count_stored_messages(deployment):
    with open_corpus(deployment) as corpus:
        return corpus.database.execute("SELECT COUNT(*) FROM messages")[0][0]


def get_store_state(deployment):
    with open_corpus(deployment) as corpus:
        return corpus.get_state()


def wait_until_fitted(deployment):
    config = deployment.config

    def is_fitted():
        status = collect_status(config)
        return status.daemon.model and status.daemon.model.store_revision == status.store.revision

    wait_until(is_fitted)
