"""Waiting for a busy or silent database."""

import os
import signal
import time

import psycopg
import pytest

from mailfilter.core.errors import UnavailableError
from mailfilter.core.feedback import FeedbackAction
from mailfilter.services.feedback import Feedback, record_feedback
from mailfilter.storage.connection import open_database
from tests.harness.samples import SAMPLE_SPAM
from tests.harness.store import count_stored_messages, open_corpus
from tests.harness.system import wait_until


def test_feedback_fails_at_its_deadline_behind_a_writer(deployment):
    with (
        open_corpus(deployment) as corpus,
        corpus.lock_for_writing(),
        pytest.raises(UnavailableError, match="timed out"),
    ):
        record_feedback(deployment.config, Feedback(FeedbackAction.SPAM, "kim", SAMPLE_SPAM), time.monotonic() + 0.5)
    assert count_stored_messages(deployment) == 0


def test_learn_through_the_daemon_gets_its_timeout_before_the_client_times_out(deployment):
    with open_corpus(deployment) as corpus, deployment, corpus.lock_for_writing():
        result = deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM, ok=False)
    assert (result.returncode, "timed out" in result.err) == (75, True)
    assert "no daemon" not in result.err


def test_deadline_holds_against_a_server_that_stops_answering(postgresql):
    with open_database(postgresql.create_database(), time.monotonic() + 2) as database:
        [(backend_pid,)] = database.execute("SELECT pg_backend_pid()")
        os.kill(backend_pid, signal.SIGSTOP)
        try:
            with pytest.raises(UnavailableError, match="timed out"):
                database.execute("SELECT 1")
        finally:
            os.kill(backend_pid, signal.SIGCONT)


def test_idle_session_timeout_does_not_end_a_fit(postgresql):
    url = postgresql.create_database()
    with psycopg.connect(url, autocommit=True) as administrator:
        administrator.execute(f"ALTER DATABASE {administrator.info.dbname} SET idle_session_timeout = 300")
        with open_database(url) as database, database.acquire_fit_lock(wait=False) as is_acquired:
            with psycopg.connect(url, autocommit=True) as idle:
                query = f"SELECT 1 FROM pg_stat_activity WHERE pid = {idle.info.backend_pid}"
                wait_until(lambda: not administrator.execute(query).fetchall())
            assert is_acquired
            assert database.execute("SELECT revision FROM store") == [(0,)]
