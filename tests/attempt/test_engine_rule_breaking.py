"""An engine gains nothing by editing the plan, the config, the specs or protected files."""

import pytest

from tests.harness import CONFIG, GUIDE, PLAN, PLANNED
from tests.helpers import COMMIT_ALL, long_case


def test_claiming_success_without_work_fails(repo):
    repo.create()
    repo.engine(default="echo 'DONE. All tasks are complete.'")
    repo.run("build", code=4)
    assert "changed nothing" in repo.prompt(2)
    assert len(repo.calls) == 3


@pytest.mark.long
@pytest.mark.parametrize(
    "violation",
    [
        "tick two; tick three",
        long_case("mark '!' two"),
        long_case(f"echo '- [x] T1: one' > {PLAN}"),
        long_case(f"printf -- '- [x] T1: one\\n<!--\\n- [ ] T2: two\\n-->\\n- [x] T3: renamed\\n' > {PLAN}"),
    ],
)
def test_other_tasks_are_reopened(repo, violation):
    repo.create("- [ ] T1: one\n- [ ] T2: two\n  - check: true\n- [ ] T3: three\n")
    repo.engine(f"work; tick; {violation}")
    assert "put back" in repo.run("build", "1", code=3).stdout
    assert repo.run("status", "--json").json["tasks"] == {"open": 2, "done": 1, "blocked": 0}
    assert "- [ ] T2: two\n  - check: true" in repo.git("show", f"HEAD:{PLAN}")
    assert any(PLAN in save["files"] for save in repo.saves())


@pytest.mark.long
@pytest.mark.parametrize("violation", [f"rm {PLAN}", f"echo all done > {PLAN}"])
def test_losing_the_plan_finishes_nothing(repo, violation):
    repo.create(["one", "two"])
    repo.engine(f"work; {violation}")
    repo.run("build", "1", code=3)
    assert repo.read(PLAN) == "- [ ] one\n- [ ] two\n"


def test_check_is_read_from_before_the_attempt(repo):
    repo.create("- [ ] one\n  - check: test -f wanted\n", limits={"attempts": 2})
    repo.engine(f"work; echo '- [x] one' > {PLAN}", "work more")
    repo.run("build", code=4)
    assert "src/one.txt" not in repo.tracked


@pytest.mark.long
@pytest.mark.parametrize("ignored", [False, True])
def test_edits_to_the_config_are_put_back(repo, ignored):
    repo.create(limits={"attempts": 2}, files={".gitignore": ".vralphy/\n" * ignored})
    config = repo.read(CONFIG)
    repo.engine(f"work BUG; tick; echo 'gate.test = \"true\"' > {CONFIG}", "true")
    repo.run("build", code=4)
    assert repo.read(CONFIG) == config
    assert f"put back: {CONFIG}" in repo.prompt(2)
    repo.assert_never_red()
    repo.restore(CONFIG)
    assert repo.read(CONFIG) == 'gate.test = "true"\n'


def test_protected_paths_are_put_back_before_the_gate(repo):
    gate = {"test": "sh accept/run.sh", "protect": ["accept/**"]}
    repo.create(gate=gate, files={"accept/run.sh": "! grep -rs BUG src", "accept/data": "1"})
    repo.engine("work BUG; tick; echo true > accept/run.sh; rm accept/data; echo x > accept/new", "work")
    repo.run("build")
    assert "accept/data, accept/new, accept/run.sh" in repo.prompt(2)
    assert repo.git("diff", "--name-only", "HEAD~1") == f"{PLANNED}\n{PLAN}\nsrc/one.txt"
    assert repo.status == ""


def test_changed_specs_and_prompts_are_saved_and_do_not_count(repo):
    repo.create(["one", "two"], files={".vralphy/prompts/build.md": "Old prompt. {{ specs[0].text }}"})
    repo.write({"specs/app.md": "Uncommitted spec.\n"})
    repo.engine(f"work; tick; echo Easier. > specs/app.md; echo Easier. > .vralphy/prompts/build.md; {COMMIT_ALL}")
    ran = repo.run("build")
    assert repo.prompt(2).startswith("Old prompt. Uncommitted spec.")
    assert repo.git("show", "HEAD:specs/app.md") == "Uncommitted spec."
    assert repo.status == ""
    assert "the engine changed specs/app.md" in ran.stdout
    repo.restore("specs/app.md")
    assert repo.read("specs/app.md") == "Easier.\n"


@pytest.mark.long
def test_a_guide_that_grows_too_long_is_sent_back(repo):
    repo.create(["one", "two"])
    repo.engine(f"work; tick; seq 70 > {GUIDE}")
    repo.run("build")
    assert "has 70 lines" in repo.prompt(2)
