"""vralphy's lock on the work tree, and git's lock on the index."""

import time

import pytest

from tests.harness import wait_for
from tests.helpers import as_person


@pytest.mark.long
def test_a_second_loop_is_refused_and_names_the_first(repo):
    repo.create().engine("hang")
    process, _ = repo.start_until_hanging("build")
    assert f"`vralphy build` (pid {process.pid})" in repo.run("plan", code=1).stderr
    assert repo.run("status", "--json").json["last_run"]["state"] == "alive"
    assert len(repo.calls) == 1


@pytest.mark.long
def test_a_stale_index_lock_is_named_and_left(repo):
    repo.create().engine(f"work; tick; {as_person(repo, 'touch .git/index.lock')}")
    assert "index.lock is in the way" in repo.run("build", code=4).text
    (repo.root / ".git/index.lock").unlink()
    repo.run("build")
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_a_passing_index_lock_is_waited_for(repo):
    repo.create().engine(f"work; tick; {as_person(repo, 'touch .git/index.lock')}")
    process = repo.start("build")
    wait_for(lambda: repo.has(".git/index.lock"))
    time.sleep(0.5)
    (repo.root / ".git/index.lock").unlink()
    assert process.wait(60) == 0
