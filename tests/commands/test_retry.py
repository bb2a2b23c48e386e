"""`retry`."""

import pytest

from tests.harness import PLAN


@pytest.mark.long
@pytest.mark.parametrize("from_saved", [False, True])
def test_retry_reopens_and_may_start_from_the_saved_work(repo, from_saved):
    repo.create(["T1: one", "T2: two"], limits={"attempts": 1})
    repo.engine("echo half > half; work BUG; tick", "work BUG; tick")
    repo.run("build", code=4)
    assert "matches none" in repo.run("retry", "T9", code=1).stderr
    repo.run("retry", "t1", *["--from-saved"] * from_saved)
    assert repo.read(PLAN).startswith("- [ ] T1: one\n- [!] T2: two\n")
    repo.run("build", code=4)
    assert ("half" in repo.tracked) == from_saved
    repo.run("retry", "--all")
    repo.run("build")
    assert repo.read(PLAN) == "- [x] T1: one\n- [x] T2: two\n"


@pytest.mark.long
def test_a_task_that_is_set_aside_again_in_the_same_words_stays_blocked(repo):
    repo.create(limits={"attempts": 1}).engine(default="true")
    repo.run("build", code=4)
    repo.run("retry", "one")
    repo.run("build", code=4)
    assert (len(repo.calls), repo.status) == (2, "")
