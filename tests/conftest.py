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
