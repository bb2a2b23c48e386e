"""Landing the work of parallel tasks."""

import pytest

from tests.harness import GUIDE, PLAN
from tests.helpers import PARALLEL, WAIT_FOR_BOTH, as_person

WAIT_UNTIL_LANDED = "until git -C $LOG/../project log main --format=%s | grep -qx {}; do sleep 0.02; done"


@pytest.mark.long
def test_green_alone_and_red_together_never_both_land(repo):
    repo.create(["one", "two"], gate={"test": "! [ -f src/one.txt -a -f src/two.txt ]"})
    repo.engine(default=f"{WAIT_FOR_BOTH}; work; tick")
    ran = repo.run(*PARALLEL, code=4)
    [loser] = {"one", "two"} - set(repo.subjects)
    assert "on top of what landed meanwhile" in ran.stdout
    assert (f"[!] {loser}" in repo.read(PLAN), repo.status, repo.has(f"src/{loser}.txt")) == (True, "", False)
    assert repo.calls.count(f"fix:{loser}") == 2
    repo.assert_no_threads_left()
    repo.restore(f"src/{loser}.txt")
    assert repo.has(f"src/{loser}.txt")


@pytest.mark.long
def test_a_conflict_goes_back_to_the_engine_and_plans_merge_by_task(repo):
    repo.create(["T1: one", "T2: two"], files={GUIDE: "# Guide\n"})
    edit = f'echo $VRALPHY_TASK > src/base.txt; echo "- [ ] T3: from$VRALPHY_TASK" >> {PLAN}'
    edit += f"; echo $VRALPHY_TASK >> {GUIDE}"
    repo.by_task(
        one=f"{WAIT_FOR_BOTH}; {edit}; tick",
        two_build=f"{WAIT_FOR_BOTH}; {WAIT_UNTIL_LANDED.format('one')}; {edit}; tick",
        two_fix='cp src/base.txt "$LOG/seen"; echo both > src/base.txt',
    )
    repo.run(*PARALLEL)
    assert repo.logged("seen") == "<<<<<<< current\none\n=======\ntwo\n>>>>>>> saved\n"
    assert repo.prompts_with("it conflicts with what has landed since, in src/base.txt")
    assert sorted(repo.read(PLAN).splitlines()) == [
        "- [?] T3: fromone",
        "- [?] T4: fromtwo",
        "- [x] T1: one",
        "- [x] T2: two",
    ]
    assert (repo.read("src/base.txt"), repo.read(GUIDE), repo.status) == ("both\n", "# Guide\none\ntwo\n", "")


@pytest.mark.long
def test_tasks_that_all_touch_one_line_all_land(repo):
    repo.create([f"t{n}" for n in range(5)])
    repo.engine(default="{ git show HEAD:src/base.txt; echo $VRALPHY_TASK; } > src/base.txt; tick")
    repo.run("build", "--parallel", "5")
    assert sorted(repo.read("src/base.txt").split()) == ["base", "t0", "t1", "t2", "t3", "t4"]


@pytest.mark.long
def test_one_gate_at_a_time_unless_told_otherwise(repo):
    repo.create(["one", "two"], gate={"test": 'mkdir "$LOG/port" && sleep 0.1 && rmdir "$LOG/port"'})
    repo.engine(default=f"{WAIT_FOR_BOTH}; work; tick")
    assert not repo.run(*PARALLEL, "--json").events("attempt_failed")
    repo.write({PLAN: "- [ ] a\n- [ ] b\n"})
    both = '[ -f src/a.txt ] && touch "$LOG/a"; [ -f src/b.txt ] && touch "$LOG/b"; '
    both += '[ ! -f "$LOG/a" -a ! -f "$LOG/b" ] || until [ -f "$LOG/a" -a -f "$LOG/b" ]; do sleep 0.02; done'
    repo.engine()
    repo.run(*PARALLEL, env={"VRALPHY_GATE_JOBS": "2", "VRALPHY_GATE_TEST": both})


@pytest.mark.long
def test_the_users_files_stay_theirs(repo):
    repo.create(["one", "two"], limits={"attempts": 1})
    repo.write({"src/one.txt": "mine"})
    person = as_person(repo, "echo edited > src/base.txt; echo new > note")
    repo.by_task(two=f"{person}; work; tick")
    assert "changes to src/one.txt are in the way" in repo.run(*PARALLEL, code=4).text
    assert (repo.read("src/one.txt"), repo.status) == ("mine", " M src/base.txt\n?? note\n?? src/one.txt")
    assert repo.read("src/base.txt") == "edited\n"
