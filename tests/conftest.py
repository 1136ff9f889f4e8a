import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mailfilter.classifier import model_file
from mailfilter.core import config_file
from tests.harness.daemon import Deployment, merge_settings
from tests.harness.postgresql import Postgresql
from tests.harness.requirements import require_programs
from tests.harness.samples import write_corpus
from tests.harness.scanner import Scanner
from tests.harness.sink import Sink
from tests.harness.system import create_shared_directory

pytest_plugins = ["tests.harness.sender_fixtures"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def trained_deployment(tmp_path_factory):
    """A deployment with enough training mail to reject."""
    directory = tmp_path_factory.mktemp("trained")
    deployment = Deployment(directory)
    deployment.train_corpus(write_corpus(directory / "mail", 1000, 250))
    return deployment


@pytest.fixture
def small_corpus(tmp_path):
    return write_corpus(tmp_path / "mail", 40, 40)


@pytest.fixture
def shared_directory():
    """One that other users can enter, unlike pytest's."""
    with create_shared_directory() as directory:
        yield directory


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def deployment(tmp_path):
    """Empty, and not running."""
    deployment = Deployment(tmp_path / "site")
    yield deployment
    deployment.kill_daemon()


@pytest.fixture
def start_daemon(shared_directory, sink, trained_deployment):
    """Start a daemon in front of `sink`, with a copy of the trained deployment's state."""
    deployments = []

    def start_deployment(trained=True, start_options=None, **settings):
        directory = shared_directory / f"site{len(deployments)}"
        deployments.append(
            Deployment(directory, **merge_settings({"smtp": {"relay": f"127.0.0.1:{sink.port}"}}, settings))
        )
        if trained:
            shutil.copytree(trained_deployment.model_file.parent, deployments[-1].model_file.parent)
        return deployments[-1].start_daemon(**start_options or {})

    yield start_deployment
    for deployment in deployments:
        deployment.kill_daemon()
        assert not deployment.read_events("internal_error")


@pytest.fixture
def create_scanner(trained_deployment, tmp_path):
    """Create a function from bytes to a Verdict, with the given settings."""

    def build_scanner(model=trained_deployment.model_file, **settings):
        loaded_model = model_file.load_model(model) if isinstance(model, Path) else model
        settings = merge_settings({"state_dir": ".", "authentication": {"enabled": False}}, settings)
        return Scanner(config_file.build_config(settings, tmp_path), loaded_model)

    return build_scanner


@pytest.fixture(scope="module")
def postgresql():
    require_programs("initdb", "pg_ctl")
    with Postgresql() as server:
        yield server
