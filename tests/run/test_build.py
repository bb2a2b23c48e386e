"""The build loop: which task comes next, and when the run ends."""

import pytest

from tests.harness import GATE, GUIDE, PLAN
from tests.helpers import long_case


def test_each_task_is_one_green_commit(repo):
    repo.create(["T1: one", "T2: two"])
    repo.engine("work; tick; echo 'Subject: `Add the first`'")
    ran = repo.run("build")
    assert repo.subjects == ["Add the first", "two"]
    assert repo.calls == ["build:one", "build:two"]
    assert repo.gate_runs == 3
    assert repo.read(PLAN) == "- [x] T1: one\n- [x] T2: two\n"
    assert repo.status == ""
    trailers = repo.git("log", "-1", "--format=%an %cn%n%(trailers)")
    assert f"Person Person\nVralphy-Task: T2: two\nVralphy-Engine: fake\nVralphy-Gate: {GATE}" in trailers
    assert "2 tasks done, 0 open, 0 blocked; 2 commits" in ran.stdout
    run = repo.git("log", "-1", "--format=%(trailers:key=Vralphy-Run,valueonly)")
    assert f"VRALPHY_RUN={run}" in repo.logged("1.env")


@pytest.mark.long
def test_a_hopeless_task_is_parked_and_the_rest_go_on(repo):
    repo.create("- [ ] T1: one\n- [ ] T2: two\n  - after: T1\n- [ ] T3: three\n")
    notes = f"echo '- [ ] found' >> {PLAN}; echo tip > {GUIDE}"
    repo.engine(f"work BUG; tick; rm src/base.txt; {notes}", "work BUG2", "work BUG3")
    ran = repo.run("build", code=4)
    assert repo.calls == ["build:one", "fix:one", "fix:one", "build:three"]
    assert repo.read(PLAN).startswith("- [!] T1: one\n  - blocked: `echo run")
    assert "2 tasks, and 1 waiting" in ran.stdout
    assert repo.status == ""
    assert {"src/base.txt", GUIDE} <= repo.tracked
    repo.assert_never_red()
    repo.restore("src/one.txt")
    assert repo.read("src/one.txt") == "BUG3\n"
    assert not repo.has("src/base.txt")


def test_three_parked_in_a_row_stop_the_run(repo):
    repo.create(["a", "b", "c", "d"], limits={"attempts": 1})
    repo.engine(default="work BUG; tick")
    assert "3 tasks in a row" in repo.run("build", code=3).stdout
    assert repo.calls == ["build:a", "build:b", "build:c"]


def test_tasks_for_a_person_are_listed_at_once_and_stop_nothing(repo):
    repo.create(["a1", "b2", "c3", "d4"])
    block = f"mark '!'; sed -i.bak \"s/$VRALPHY_TASK\\$/&\\n  - blocked: needs a phone/\" {PLAN}; rm *.bak"
    repo.engine(block, block, f"work BUG; {block}")
    ran = repo.run("build", code=4)
    assert len(repo.calls) == 4
    assert "blocked: a1: needs a phone" in ran.stdout
    assert "blocked: c3: needs a phone" in ran.stdout
    assert repo.status == ""
    repo.assert_never_red()


@pytest.mark.long
@pytest.mark.parametrize("limit", [["1"], long_case(["--max-iterations", "1"])])
def test_the_iteration_limit(repo, limit):
    repo.create(["one", "two"])
    repo.run("build", *limit, code=3)
    repo.run("build", *limit, code=0)
    assert repo.subjects == ["one", "two"]


def test_after_decides_the_order(repo):
    repo.create("- [ ] T1: last\n  - after: T2\n- [ ] T2: first\n").run("build")
    assert repo.subjects == ["first", "last"]
