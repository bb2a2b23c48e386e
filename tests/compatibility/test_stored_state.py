"""State that an earlier release left in a repository still opens, and its run resumes.

`scenarios.py` shows how each state came about.
"""

import json
from pathlib import Path

import pytest

from tests.compatibility.record import RELEASES
from tests.compatibility.scenarios import DIARY
from tests.compatibility.stored_state import unpack
from tests.harness import PLAN
from tests.helpers import long_case

BOTH_DONE = "- [x] one\n- [x] two\n"


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


def load(repo, release, name):
    recording = Path(__file__).parent / release / f"{name}.json"
    unpack(json.loads(recording.read_text()), repo.folder)
    repo.env["VRALPHY_LIMITS_TIME"] = "100h"  # for a while after the recording, its deadline would be inherited
    if name.endswith("in_subfolder"):
        repo.root /= "app"


def committed(repo, path):
    return repo.git("show", f"HEAD:./{path}")


def assert_only_the_users_file_is_left(repo):
    assert (repo.git("status", "--short"), repo.read("diary")) == ("?? diary", DIARY["diary"])
    assert not repo.reachable(DIARY["diary"])
    repo.assert_no_threads_left()


@pytest.mark.long
def test_a_suspended_task_goes_on_with_its_work_and_the_uncommitted_spec(repo, release):
    load(repo, release, "suspended")
    repo.engine("tick")
    repo.run("build")
    assert (repo.calls, repo.subjects) == (["build:one", "build:two"], ["one", "two"])
    assert "unfinished work" in repo.prompt(1)
    landed = [repo.git("show", f"HEAD~1:{path}") for path in ("src/one.txt", "src/base.txt", "specs/new.md")]
    assert landed == ["half", "edited", "# Uncommitted"]
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES[1:])  # v1 has no such recording
def test_a_task_that_was_killed_in_its_call_goes_on_with_its_work_and_without_its_tick(repo, release):
    load(repo, release, "killed_in_call")
    assert repo.read(PLAN) == "- [x] one\n- [ ] two\n"
    repo.engine(f'cp {PLAN} "$LOG/plan"; tick')
    repo.run("build")
    assert (repo.calls, repo.subjects) == (["build:one", "build:two"], ["one", "two"])
    assert repo.logged("plan") == "- [ ] one\n- [ ] two\n"
    landed = [repo.git("show", f"HEAD~1:{path}") for path in ("src/one.txt", "src/base.txt")]
    assert landed == ["half", "edited"]
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
def test_work_whose_commit_was_cut_short_lands_once(repo, release):
    load(repo, release, "killed_in_commit_msg")
    repo.by_task(one="tick")
    repo.run("build")
    assert (repo.subjects, committed(repo, "src/one.txt")) == (["one", "two"], "whole")
    assert repo.calls in (["build:one", "build:two"], ["build:two"])  # the gated work may land without a call
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
def test_a_commit_that_was_made_just_before_the_crash_is_not_made_again(repo, release):
    load(repo, release, "killed_in_post_commit")
    made = repo.git("rev-parse", "HEAD")
    repo.run("build")
    assert (repo.calls, repo.subjects, repo.git("rev-parse", "HEAD~1")) == (["build:two"], ["one", "two"], made)
    assert (committed(repo, "src/one.txt"), repo.run("report", "--json").json["done"]) == ("whole", 2)
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
@pytest.mark.parametrize("mode", [["--parallel", "2"], []])
def test_the_work_of_killed_threads_comes_back(repo, release, mode):
    load(repo, release, "killed_in_threads")
    assert repo.git("worktree", "list").count("[vralphy-thread/") == 2
    repo.engine(default="tick")
    repo.run("build", *mode)
    assert (sorted(repo.calls), sorted(repo.subjects)) == (["build:one", "build:two"], ["one", "two"])
    assert [committed(repo, path) for path in ("src/one.txt", "src/two.txt")] == ["half", "half"]
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
def test_an_unmerged_side_branch_can_be_merged(repo, release):
    load(repo, release, "side_branch_unmerged")
    tip = repo.git("rev-parse", "vralphy/main")
    assert "Waiting to be merged" in repo.run("report").stdout
    repo.run("threads", "merge")
    assert (repo.git("rev-parse", "HEAD"), repo.read(PLAN), repo.calls) == (tip, BOTH_DONE, [])
    assert committed(repo, "specs/new.md") == "# Uncommitted"
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
def test_a_killed_run_on_a_side_branch_resumes_and_can_be_merged(repo, release):
    load(repo, release, "side_branch_killed")
    repo.engine("tick")
    repo.run("build", "--worktree")
    assert (repo.calls, repo.subjects) == (["build:two"], [])
    repo.run("threads", "merge")
    assert (repo.subjects, repo.read(PLAN), committed(repo, "src/two.txt")) == (["one", "two"], BOTH_DONE, "half")
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
def test_a_workflow_reuses_its_finished_session(repo, release):
    load(repo, release, "workflow_killed")
    repo.engine("echo more >> src/second.txt; echo 'new answer'")
    [ended] = repo.run("run", "flow.prose", "--json").events("workflow_ended")
    assert (ended["outputs"], repo.calls) == ({"both": ["old answer", "new answer"]}, ["session:second"])
    assert [committed(repo, path) for path in ("src/first.txt", "src/second.txt")] == ["whole", "half\nmore"]
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
def test_a_pending_retry_starts_from_the_saved_work(repo, release):
    load(repo, release, "retry_pending_in_subfolder")
    repo.run("build")
    assert (repo.calls, committed(repo, "src/half.txt")) == (["build:one"], "half")
    assert committed(repo, PLAN) == "- [x] T1: one\n- [x] T2: two"
    assert "mind the rounding" in repo.prompt(1)
    repo.assert_never_red()
    assert_only_the_users_file_is_left(repo)


@pytest.mark.long
def test_parked_work_can_be_restored(repo, release):
    load(repo, release, "retry_pending_in_subfolder")
    repo.restore("app/src/half.txt")
    assert (repo.read("src/half.txt"), repo.read("src/one.txt")) == ("half\n", "BUG\n")


@pytest.mark.parametrize(
    ("name", "state", "task", "saves"),
    [
        ("retry_pending_in_subfolder", "finished", "T1: one", 1),
        long_case("suspended", "finished", "one", 1),
        long_case("killed_in_commit_msg", "crashed", "one", 0),
        long_case("killed_in_post_commit", "crashed", "one", 0),
        long_case("killed_in_threads", "crashed", "two", 0),
        long_case("side_branch_unmerged", "finished", "two", 0),
        long_case("side_branch_killed", "crashed", "two", 0),
        long_case("workflow_killed", "crashed", "first", 0),
    ],
)
def test_the_record_of_an_old_run_can_be_read(repo, release, name, state, task, saves):
    load(repo, release, name)
    [run] = repo.run("runs", "--json").json["runs"]
    assert (run["state"], repo.run("status", "--json").json["last_run"]["state"]) == (state, state)
    story = repo.run("report", "--json").json
    assert story["runs"] == [run["id"]]
    assert any(task in row["task"] for row in story["tasks"])
    assert task in repo.run("log").stdout
    assert (len(repo.saves()), repo.calls) == (saves, [])
