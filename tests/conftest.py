import shutil
import tempfile
from pathlib import Path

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


@pytest.fixture
def confined(request):
    """A repository with the sandbox, and not under /tmp, all of which the sandbox may write to."""
    folder = Path(tempfile.mkdtemp(prefix="vralphy-test-", dir="/var/tmp")).resolve()
    request.addfinalizer(lambda: shutil.rmtree(folder))
    scratch = Scratch(folder).with_sandbox()
    yield scratch
    scratch.close()
