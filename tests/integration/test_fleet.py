"""Three daemons on one PostgreSQL."""

import contextlib

import pytest

from tests.harness.clients import is_spam
from tests.harness.daemon import Deployment
from tests.harness.postgresql import PASSWORD
from tests.harness.samples import SAMPLE_HAM, SAMPLE_SPAM
from tests.harness.store import IMMEDIATE_REFIT, NO_REFIT, build_blocking_program
from tests.harness.system import wait_until


@pytest.fixture
def nodes(postgresql, small_corpus, tmp_path):
    url, settings = postgresql.create_database(), {"learning": NO_REFIT, "classifier": {"starter": False}}
    with contextlib.ExitStack() as stack:
        nodes = [
            stack.enter_context(Deployment(tmp_path / f"node{number}", store=url, **settings)) for number in range(3)
        ]
        nodes[0].train_corpus(small_corpus)
        wait_until(lambda: all(node.read_metric("model_ham_messages") == 40 for node in nodes))
        yield nodes


def find_refitting_nodes(nodes):
    return [node for node in nodes if node.read_events("refit_started")]


def test_correction_reaches_all_nodes_without_a_fit_and_then_one_node_refits(nodes):
    for node in nodes[1:]:
        node.run_command("learn", "spam", "--user", "kim", stdin=SAMPLE_HAM)
    wait_until(lambda: all(is_spam(node, SAMPLE_HAM) for node in nodes))
    assert not find_refitting_nodes(nodes)
    for node in nodes:
        node.reload_config(learning=IMMEDIATE_REFIT)
    wait_until(lambda: all(node.read_metric("model_spam_messages") == 41 for node in nodes))
    assert sum(len(node.read_events("refit_started")) for node in nodes) == 1
    assert len({node.model_file.read_bytes() for node in nodes}) == 1
    assert nodes[0].get_status()["store"]["spam"] == 41


def test_another_node_refits_when_the_refitting_one_is_killed(nodes, tmp_path):
    for node in nodes:
        node.kill_daemon()
        node.update_config(learning=IMMEDIATE_REFIT)
        node.start_daemon(build_blocking_program(tmp_path / "blocked"))
    nodes[0].run_command("learn", "spam", stdin=SAMPLE_HAM)
    (killed_node,) = wait_until(lambda: find_refitting_nodes(nodes))
    killed_node.kill_daemon()
    nodes.remove(killed_node)
    (tmp_path / "blocked").unlink()
    wait_until(lambda: all(node.read_metric("model_spam_messages") == 41 for node in nodes))
    assert len(find_refitting_nodes(nodes)) == 1


def test_with_the_database_down_mail_flows_and_learning_fails_clearly(nodes, postgresql):
    node = nodes[0]
    postgresql.stop_server()
    try:
        node.stop_daemon()
        assert is_spam(node.start_daemon(), SAMPLE_SPAM)
        failed = node.run_command("learn", "spam", stdin=SAMPLE_HAM, ok=False)
        assert (failed.returncode, "Connection refused" in failed.err) == (75, True)
        assert node.read_metric("errors_total", kind="store") > 0
        shown = (
            failed.err
            + node.run_command("status").out
            + node.run_command("doctor", ok=None).out
            + node.log_path.read_text()
        )
        assert PASSWORD not in shown
        assert "filter:***@" in shown
    finally:
        postgresql.start_server()
    node.run_command("learn", "spam", stdin=SAMPLE_HAM)
    wait_until(lambda: all(is_spam(each, SAMPLE_HAM) for each in nodes))


@pytest.mark.parametrize("password", ["hun%zzter", "hunter hunter", "hun/ter"])
def test_a_mistyped_address_does_not_show_the_password(deployment, postgresql, password):
    deployment.update_config(store=f"postgresql://filter:{password}@127.0.0.1:{postgresql.port}/x?hostaddr=127.0.0.1")
    assert "hun" not in deployment.run_command("learn", "spam", stdin=SAMPLE_SPAM, ok=False).err
