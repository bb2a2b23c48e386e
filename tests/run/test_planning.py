"""`plan`."""

import pytest

from tests.harness import GUIDE, PLAN, PLANNED
from tests.helpers import long_case

WRITE = f"echo '- [ ] T1: planned' > {PLAN}"


def test_planning_ends_when_a_pass_changes_nothing(repo):
    repo.create("")
    repo.engine(WRITE, default="true")
    assert "1 open task" in repo.run("plan").stdout
    assert repo.calls == ["plan:", "plan:"]
    assert "specs/app.md: App" in repo.prompt(1)
    assert (repo.subjects, repo.status) == (["Update the plan"], "")


@pytest.mark.long
@pytest.mark.parametrize(("argument", "passes"), [([], 3), (["1"], 1)])
def test_the_number_of_passes(repo, argument, passes):
    repo.create("").engine(default=f'echo "- [ ] task $N" >> {PLAN}')
    repo.run("plan", *argument)
    assert len(repo.calls) == passes


def test_a_plan_that_does_not_parse_goes_back(repo):
    repo.create("").engine(f"printf -- '- [ ] a\\n  - after: T9\\n' > {PLAN}", WRITE)
    repo.run("plan", "1")
    assert f"{PLAN}:2: after: no task has the id T9" in repo.prompt(2)
    assert repo.read(PLAN) == "- [ ] T1: planned\n"


@pytest.mark.long
@pytest.mark.parametrize("command", ["plan", "build"])
def test_an_engine_that_cannot_plan_loses_nothing_and_finishes_nothing(repo, command):
    repo.create("1. my idea\n").engine(default=f"echo 'Nothing to do.' > {PLAN}")
    assert "no usable plan" in repo.run(command, code=1).stderr
    assert (repo.read(PLAN), len(repo.calls)) == ("1. my idea\n", 3)


@pytest.mark.long
def test_plan_may_change_only_plan_and_guide(repo):
    repo.create("").engine(
        f"{WRITE}; echo tip > {GUIDE}; echo x > code.py; rm src/base.txt; git add -A; git commit -qm x"
    )
    repo.run("plan", "1")
    assert repo.git("diff", "--name-only", "HEAD~1").split() == [GUIDE, PLANNED, PLAN]
    assert repo.status == ""
    repo.restore("code.py")
    assert repo.has("code.py")


@pytest.mark.long
def test_on_red_the_plan_waits_for_the_first_green_commit(repo):
    repo.create("", files={"src/old.txt": "BUG"}).engine(WRITE, "rm src/old.txt")
    assert "waits for the next green commit" in repo.run("plan", "1").stdout
    assert (repo.subjects, repo.status) == ([], f" M {PLAN}\n?? {PLANNED}")
    repo.run("build")
    assert repo.git("show", f"HEAD~1:{PLAN}") == "- [ ] T1: planned"


@pytest.mark.parametrize(
    "text", [None, long_case(""), long_case("<!-- - [ ] later -->\n"), long_case("## 1. Parser\n| a | b |\n- bullet\n")]
)
def test_build_plans_first_where_there_is_no_task(repo, text):
    repo.create("")
    (repo.root / PLAN).unlink() if text is None else repo.write({PLAN: text})
    repo.engine(WRITE, "true")
    ran = repo.run("build")
    assert repo.calls == ["plan:", "plan:", "build:planned"]
    if text and "bullet" in text:
        assert "has text but no" in ran.stdout
        repo.restore(PLAN)
        assert repo.read(PLAN) == text


@pytest.mark.long
def test_a_committed_prose_plan_is_saved_too(repo):
    repo.create("- only bullets\n").engine(WRITE)
    repo.run("plan", "1")
    repo.restore(PLAN)
    assert repo.read(PLAN) == "- only bullets\n"


@pytest.mark.long
def test_nothing_to_plan_from(repo):
    (repo.create("").root / "specs/app.md").unlink()
    assert "vralphy spec" in repo.run("build", code=1).stderr
    assert repo.calls == []
