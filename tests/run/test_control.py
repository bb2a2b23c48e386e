"""`stop`, `pause`, `resume` and `tell`."""

import json
import time

import pytest

from tests.harness import PLAN, is_running, wait_for
from tests.helpers import (
    WORK_WHEN_RELEASED,
    create_with_claude,
    last_run_state,
    limited_until,
    recorded_stream,
    release_held_run,
    start_held_run,
)


@pytest.mark.long
def test_stop_finishes_the_current_task(repo):
    process = start_held_run(repo)
    assert "one\n          build: calling fake" in repo.run("status").stdout
    repo.run("stop")
    release_held_run(repo)
    assert (process.wait(30), repo.subjects) == (3, ["one"])
    assert "no run is working" in repo.run("stop", code=1).stderr
    repo.run("build")


def test_stop_now_ends_the_call(repo):
    process = start_held_run(repo)
    repo.run("stop", "--now")
    assert (process.wait(30), repo.subjects) == (3, [])
    assert not is_running(repo.logged("hanging"))


@pytest.mark.long
def test_a_long_wait_shows_notifies_and_can_be_stopped(repo):
    create_with_claude(repo, limited_until(int(time.time()) + 3600), notify='cat >> "$LOG/notified"')
    process = repo.start("build")
    assert json.loads(wait_for(lambda: repo.logged("notified")))["event"] == "waiting"
    assert last_run_state(repo) == "waiting"
    repo.run("stop")
    assert process.wait(30) == 3


@pytest.mark.long
def test_while_paused_the_tree_is_the_users(repo):
    process = start_held_run(repo)
    repo.run("pause")
    release_held_run(repo)
    wait_for(lambda: last_run_state(repo) == "paused")
    repo.write({PLAN: "- [x] one\n- [!] other\n", "src/base.txt": "mine\n", "diary": "private"})
    assert "To go on: vralphy resume" in repo.run("report").stdout
    repo.run("retry", "other")
    repo.git("commit", "-qm", "Mine", "src")
    assert repo.calls == ["build:one"]
    repo.run("resume")
    assert process.wait(30) == 0
    assert (repo.subjects, repo.status) == (["one", "Mine", "other"], "?? diary")


@pytest.mark.long
def test_tell_reaches_the_next_task_and_no_later_one(repo):
    repo.create(["one", "two", "three"]).run("tell", "use the {{ existing }} client")
    repo.engine(WORK_WHEN_RELEASED.replace("work", "work BUG"), "work")
    process, _ = repo.start_until_hanging("build")
    repo.run("tell", "and", "be", "brief")
    release_held_run(repo)
    assert process.wait(30) == 0
    found = [("{{ existing }}" in repo.prompt(n), "and be brief" in repo.prompt(n)) for n in (1, 2, 3)]
    assert found == [(True, False), (True, True), (False, False)]


@pytest.mark.long
def test_an_answer_waits_for_its_task_and_brings_the_question(repo):
    repo.create("- [ ] T1: one\n- [!] T2: two\n  - blocked: Which format?\n").run("tell", "--task", "T2", "use CSV")
    repo.run("retry", "T2")
    repo.run("build")
    assert repo.prompts_with("use CSV") == repo.prompts_with("Which format?") == [repo.prompt(2)]


def test_a_tick_that_has_not_been_gated_is_not_done(repo):
    repo.create().engine("work; tick; hang")
    repo.start_until_hanging("build")[0].kill()
    assert repo.run("status", "--json").json["tasks"] == {"open": 1, "done": 0, "blocked": 0}


@pytest.mark.long
def test_a_message_outlives_a_call_that_failed(repo):
    create_with_claude(repo, f"{recorded_stream('not_logged_in')}; exit 1").run("tell", "remember me")
    repo.run("build", code=5)
    repo.run("build")
    assert "remember me" in repo.prompt(2)
