"""How an attempt ends, with an engine that keeps to the rules."""

import pytest

from tests.harness import PLAN, PLANNED
from tests.helpers import long_case

YES = """echo 'Looked. {"verdict": true, "reason": "src/base.txt has it"}'"""


def test_a_red_attempt_gets_its_failure_and_is_fixed(repo):
    repo.create()
    repo.engine("work 'BUG 42'; tick", "work")
    repo.run("build")
    assert repo.calls == ["build:one", "fix:one"]
    assert "src/one.txt:BUG 42" in repo.prompt(2)
    assert repo.subjects == ["one"]
    repo.assert_never_red()


def test_green_work_without_a_tick_is_progress_five_times(repo):
    repo.create()
    repo.engine(default="work $N")
    repo.run("build", code=4)
    assert repo.subjects == ["Work on: one"] * 5 + ["Set aside task: one"]


def test_a_tick_alone_needs_a_review(repo):
    repo.create()
    repo.engine("tick", "echo yes, true", f"echo x > src/sneaked.txt; {YES}")
    ran = repo.run("build")
    assert repo.calls == ["build:one", "review:one", "review:one"]
    assert "closed with no code change" in ran.stdout
    assert repo.git("show", "--name-only", "--format=").split() == [PLANNED, PLAN]
    assert not repo.has("src/sneaked.txt")
    assert repo.gate_runs == 2


@pytest.mark.parametrize(("check", "code"), [("test -f src/base.txt", 0), long_case("`test -f nope`", 4)])
def test_a_tick_alone_stands_or_falls_with_its_check(repo, check, code):
    repo.create(f"- [ ] one\n  - check: {check}\n", limits={"attempts": 1})
    repo.engine("tick")
    repo.run("build", code=code)
    assert repo.calls == ["build:one"]


@pytest.mark.parametrize(
    "split",
    [
        "- [ ] T2: left\n- [ ] T3: right\n- [x] T1: whole\n  - after: T2, T3\n",
        long_case("- [x] T1: whole\n- [ ] T1a: left\n- [ ] T1b: right\n"),
        long_case("- [ ] T1.1: left\n- [ ] T1.2: right\n"),
    ],
)
def test_a_split_task_stays_open_until_its_parts_are_done(repo, split):
    repo.create(["T1: whole"])
    repo.engine(f"printf -- '{split}' > {PLAN}")
    repo.run("build")
    assert repo.calls == ["build:whole", "build:left", "build:right", "build:whole"]


def test_a_broken_plan_goes_back_to_the_engine(repo):
    repo.create(limits={"attempts": 2})
    repo.engine(f"work; tick; printf -- '- [ ] x\\n  - after: T9\\n' >> {PLAN}", "true")
    repo.run("build", code=4)
    assert f"{PLAN}:3: after: no task has the id T9" in repo.prompt(2)
    assert "T9\n" not in repo.git("show", f"HEAD:{PLAN}") + "\n"


@pytest.mark.parametrize("ending", ["exit 1", long_case("echo oops; exit 3"), long_case("kill -9 $$")])
def test_good_work_lands_however_the_engine_ends(repo, ending):
    repo.create()
    repo.engine(f"work; tick; {ending}")
    repo.run("build")
    assert repo.subjects == ["one"]
