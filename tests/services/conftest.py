import pytest

from mailfilter.core import config_file
from tests.harness.traffic import Traffic


@pytest.fixture
def create_traffic(tmp_path):
    """Each call has its own state directory, as a node of a fleet does."""
    instances = []

    def create_instance(**settings):
        instances.append(Traffic(config_file.build_config({"state_dir": f"node{len(instances)}"} | settings, tmp_path)))
        return instances[-1]

    yield create_instance
    for instance in instances:
        instance.recorder.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def traffic(request, create_traffic, sink):
    settings = (
        {"store": request.getfixturevalue("postgresql").create_database()} if request.param == "postgresql" else {}
    )
    return create_traffic(quarantine={"relay": f"127.0.0.1:{sink.port}"}, **settings)
