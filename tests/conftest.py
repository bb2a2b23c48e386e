import pytest
from hypothesis import settings

from tests.harness import Scratch

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


@pytest.fixture
def repo(tmp_path):
    scratch = Scratch(tmp_path.resolve())
    yield scratch
    scratch.close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs the first case of each test that starts vralphy, and `make test-long` the others."""
    seen = set()
    for item in items:
        if "repo" in item.fixturenames and item.function in seen:
            item.add_marker("long")
        seen.add(item.function)
