"""`cleanup`."""

import pytest

from tests.harness import CONFIG, GUIDE, PLAN
from tests.helpers import park_a_task


@pytest.mark.long
def test_cleanup_lists_asks_and_keeps_what_matters(repo):
    park_a_task(repo).write({GUIDE: "uncommitted"})
    assert GUIDE in repo.run("cleanup", "--dry-run").stdout
    repo.run("cleanup", stdin="n\n", code=1)
    assert repo.has(CONFIG)
    repo.run("cleanup", stdin="y\n")
    assert [repo.has(name) for name in (".vralphy", PLAN, "specs/app.md")] == [False, True, True]
    assert not list((repo.root / ".git/vralphy/transcripts").iterdir())
    assert "Nothing to remove" in repo.run("cleanup", "--yes").stdout
    repo.restore("src/list.txt")
    repo.restore(GUIDE)
    assert repo.read(GUIDE) == "uncommitted"


@pytest.mark.long
def test_cleanup_removes_more_when_told(repo):
    park_a_task(repo).run("cleanup", "--yes", "--specs", "--plan", "--saved")
    assert not any(map(repo.has, (".vralphy", PLAN, "specs")))
    assert repo.git("for-each-ref", "refs/vralphy") == ""
