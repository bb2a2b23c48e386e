import shutil
import tempfile
from pathlib import Path

import pytest

from tests.cluster.network import Network


@pytest.fixture
def net():
    # Not under /tmp, all of which the sandbox may write to.
    folder = Path(tempfile.mkdtemp(prefix="vralphy-test-", dir="/var/tmp")).resolve()
    network = Network(folder)
    yield network
    network.close()
    shutil.rmtree(folder, ignore_errors=True)
