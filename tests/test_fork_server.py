"""A forked vralphy must behave like one that was started anew, or the other tests would prove little."""

import re
import subprocess

import pytest

from tests.harness import FORKS, is_running, wait_for

pytestmark = pytest.mark.skipif(not FORKS, reason="no command is forked here")


@pytest.mark.parametrize("args", [["--help"], ["status"], ["build", "--no-such-flag"], ["retry", "T9"]])
def test_the_output_and_the_exit_code_are_those_of_the_real_executable(repo, args):
    repo.create()
    forked = repo.run(*args, code=None)
    repo.may_fork = False
    assert repo.run(*args, code=None) == forked


def test_each_run_has_its_own_mark_and_environment(repo):
    repo.create(["one", "two"])
    repo.run("build", "1", code=3, env={"ONLY_FIRST": "1"})
    repo.run("build")
    first, second = repo.logged("1.env"), repo.logged("2.env")
    assert ("ONLY_FIRST" in first, "ONLY_FIRST" in second) == (True, False)
    assert len(set(re.findall(r"VRALPHY_MARK_\w+", first + second))) == 2


@pytest.mark.long
def test_a_run_that_hangs_is_killed_and_the_next_one_works(repo):
    repo.create().engine("hang")
    repo.run("status")  # the server's start must not count against the time limit
    with pytest.raises(subprocess.TimeoutExpired):
        repo.run("build", timeout=5)
    wait_for(lambda: not is_running(repo.logged("hanging")))
    repo.run("build")
    assert repo.subjects == ["one"]
