"""A plain build starts the next task on top of the work that is being gated."""

import pytest

from tests.harness import GATE, PLAN, wait_for

pytestmark = pytest.mark.long

# The first gate takes two seconds, which is slow enough. A later one takes that long too, or waits for $LOG/go.
SLOW = f'if [ -f src/hold ]; then until [ -f "$LOG/go" ]; do sleep 0.05; done; else sleep 2; fi; {GATE}'
CHAIN = ["T1: one", "T2: two\n  - after: T1"]
ONE = 'echo $VRALPHY_PHASE > src/one; echo "Subject: Add one"; echo "Summary: It is the base."; tick'
TWO = 'cp src/one src/two; touch "$LOG/go"; tick'
HOLD = "touch src/hold"


def create(repo, tasks=CHAIN, gate=None, **config):
    return repo.with_sandbox().create(tasks, gate={"test": SLOW} | (gate or {}), **config)


def test_the_next_task_works_on_the_candidate_while_that_is_gated(repo):
    create(repo).engine(f"{HOLD}; {ONE}", TWO)  # the first gate ends only once the second task has run
    repo.run("build")
    assert (repo.subjects, repo.read("src/two"), repo.gate_runs) == (["Add one", "two"], "build\n", 3)
    assert "Add one\n  It is the base.\n  Files: src/hold, src/one" in repo.prompt(2)
    assert "src/two" not in repo.git("ls-tree", "-r", "HEAD~1")
    repo.assert_no_threads_left()


def test_later_work_is_carried_over_a_fix_and_lands_after_it(repo):
    create(repo).engine(f"{HOLD}; {ONE}; echo BUG > src/bug", TWO, "rm src/bug")
    ran = repo.run("build", "--json")
    assert repo.calls == ["build:one", "build:two", "fix:one"]
    assert [(e["task"], e["attempts"]) for e in ran.events("task_ended")] == [("T1: one", 2), ("T2: two", 1)]
    assert repo.subjects == ["Add one", "two"]
    repo.assert_never_red()


def test_later_work_is_saved_and_starts_again_if_the_candidate_is_set_aside(repo):
    create(repo, ["one", "two"], limits={"attempts": 1}).without_side_calls("recover")
    repo.engine(f"{HOLD}; {ONE}; echo BUG > src/bug", TWO, "ls src > src/second; tick")
    ran = repo.run("build", "2", "--json", code=4)
    assert repo.calls == ["build:one", "build:two", "build:two"]
    assert ran.events("task_ended")[-1]["attempts"] == 1
    assert repo.read("src/second").split() == ["base.txt", "second"]
    assert ["src/two"] in [save["files"] for save in repo.saves()]
    assert repo.read(PLAN).count("[x]") == 1


def test_a_task_that_blames_the_work_underneath_waits_for_its_verdict(repo):
    create(repo, ["one", "two"], limits={"attempts": 1}).without_side_calls("recover")
    repo.engine(f"{HOLD}; {ONE}; echo BUG > src/bug", "mark '!'; touch \"$LOG/go\"", "work; tick")
    repo.run("build", code=4)
    assert "[x] two" in repo.read(PLAN)


def test_a_limit_on_steps_starts_nothing_more(repo):
    create(repo).run("build", "1", code=3)
    assert repo.calls == ["build:one"]


def test_a_stop_during_the_call_starts_nothing_more(repo):
    create(repo).engine('touch "$LOG/in"; wait_for asked; work; tick')
    process = repo.start("build")
    wait_for((repo.log / "in").exists)
    repo.run("stop")
    (repo.log / "asked").touch()
    process.communicate()
    assert (process.returncode, repo.calls, repo.subjects) == (3, ["build:one"], ["one"])


def test_one_job_keeps_the_tasks_apart(repo):
    ran = create(repo, gate={"jobs": 1}).run("build", "--json")
    assert ran.events("committed")[0]["time"] < ran.events("task_started")[1]["time"]


def test_a_task_that_the_user_drops_after_its_early_start_does_not_land(repo):
    create(repo, ["one", "two"]).engine(f"{HOLD}; {ONE}", 'work; tick; touch "$LOG/in"')
    process = repo.start("build")
    wait_for((repo.log / "in").exists)
    repo.write({PLAN: repo.read(PLAN).replace("[ ] two", "[-] two")})
    (repo.log / "go").touch()
    process.communicate()
    assert (process.returncode, repo.read(PLAN)) == (0, "- [x] one\n- [-] two\n")
    assert ("src/two.txt" in repo.tracked, repo.saves()[-1]["files"]) == (False, ["src/two.txt"])


def test_a_conflict_with_the_fix_of_the_task_before_costs_no_attempt(repo):
    create(repo, ["one", "two"], limits={"attempts": 2}).without_side_calls("recover")
    repo.engine(
        f"{HOLD}; {ONE}; echo BUG > src/shared",
        f"echo BUG two > src/shared; {TWO}",
        "echo fine > src/shared",
        "echo BUG > src/shared",
        "echo both > src/shared",
    )
    repo.run("build")
    assert (repo.calls[2:], repo.read("src/shared")) == (["fix:one", "fix:two", "fix:two"], "both\n")


@pytest.mark.parametrize("gives_up", ["true", "mark '!'", "work; mark '!'"])
def test_a_task_that_failed_on_broken_work_starts_again_once_that_is_mended(repo, gives_up):
    create(repo, ["one", "two"], limits={"attempts": 2}).without_side_calls("recover")
    repo.engine(
        f"{HOLD}; {ONE}; echo BUG > src/bug", f'{gives_up}; touch "$LOG/go"', "rm src/bug", "ls src > src/seen; tick"
    )
    ran = repo.run("build", "--json")
    assert (repo.calls[2:], "bug" in repo.read("src/seen")) == (["fix:one", "build:two"], False)
    assert ran.events("task_ended")[-1]["attempts"] == 1


def test_finished_work_that_a_signal_has_cut_off_resumes_at_its_gate(repo):
    create(repo).engine(f"{HOLD}; {ONE}", "cp src/one src/two; tick")
    process = repo.start("build", "--json")
    next(line for line in process.stdout if '"queued"' in line and "T2" in line)
    process.terminate()
    process.communicate()
    (repo.log / "go").touch()
    repo.run("build")
    assert (repo.calls, repo.subjects, repo.read(PLAN).count("[x]")) == (
        ["build:one", "build:two"],
        ["Add one", "two"],
        2,
    )
