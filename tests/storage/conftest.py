import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def deployment(request, deployment):
    """Each test runs on both databases."""
    if request.param == "postgresql":
        deployment.update_config(store=request.getfixturevalue("postgresql").create_database())
    return deployment
