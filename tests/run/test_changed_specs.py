"""A spec that has changed since the plan was made."""

import pytest

from tests.harness import PLAN, wait_for
from tests.helpers import last_run_state, long_case, phases, release_held_run, start_held_run
from vralphy.plan import planned
from vralphy.plan.specs import Spec
from vralphy.project.layout import Project

SPEC, RECORD = "specs/app.md", ".vralphy/planned.txt"
OLD = "# App\n\n## Acceptance criteria\n\n- It *works*.\n"
ADD_TASK = f"echo '- [ ] two' >> {PLAN}"


def changed(repo):
    return repo.run("status", "--json").json["changed_specs"]


@pytest.mark.parametrize("where", ["here", long_case("clone"), long_case("shallow"), long_case("no record")])
def test_build_plans_from_the_change_once(repo, where):
    repo.create(files={SPEC: OLD}).run("build")
    assert changed(repo) == []
    if where == "no record":  # as an earlier release left it
        (repo.root / RECORD).unlink()
    repo.write({SPEC: OLD + "- It exports CSV.\n"})
    if where != "here":
        repo.commit("Ask for CSV")
        repo.git("clone", "-q", *["--depth=1"] * (where == "shallow"), f"file://{repo.root}", "../fresh")
        repo.approve_settings().root = repo.folder / "fresh"
    assert f"{SPEC} changed since" in repo.run("status").stdout
    assert repo.run("build", "--dry-run", "--json").json["phase"] == "plan"
    repo.engine(ADD_TASK)
    repo.run("build")
    assert ("\n- It exports CSV." if where == "shallow" else "\n+- It exports CSV.") in repo.prompt(2)
    repo.run("build")
    assert (phases(repo), changed(repo), repo.status) == (["build", "plan", "build"], [], "")


@pytest.mark.long
def test_a_change_that_needs_no_task_is_recorded_too(repo):
    repo.create(files={"specs/old.md": "# Old\n"}).run("build")
    (repo.root / "specs/old.md").unlink()
    repo.write({"specs/new.md": "# New\n"})
    repo.engine("echo x > src/x", default="true")
    repo.run("do", "Something else")
    assert changed(repo) == ["specs/new.md", "specs/old.md"]
    repo.run("build")
    assert (phases(repo)[2:], changed(repo), repo.status) == (["plan"], [], "")
    assert "\n-# Old" in repo.prompt(3)


@pytest.mark.long
def test_formatting_is_no_change(repo):
    repo.create(files={SPEC: OLD}).run("build")
    repo.write({SPEC: "\ufeff" + OLD.replace("- It *works*", "* It\n  _works_").replace("\n", "\r\n")})
    repo.write({RECORD: repo.read(RECORD).replace("\n", "\r\n")})
    assert changed(repo) == []


@pytest.mark.long
def test_planning_that_fails_leaves_the_change_for_the_next_run(repo):
    repo.create(limits={"attempts": 1}).run("build")
    repo.write({SPEC: "# More\n"})
    repo.engine(f"echo '- [~] two' >> {PLAN}")
    repo.run("build", code=1)
    assert changed(repo) == [SPEC]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a * b", "a ** b"),
        ("foo_bar", "foobar"),
        ("_id", "id"),
        ("/api/*", "/api/"),
        ("- 5", "-5"),
        ("a\n b:", "a\nb:"),
    ],
)
def test_a_small_change_is_a_change(repo, old, new):
    repo.git("init", "-q")
    project = Project.find(repo.root)
    for form in ("```\n{}\n```", *["Use {} here", "`{}`"] * ("\n" not in old)):
        planned.record(project, [Spec(SPEC, "", form.format(old))])
        assert planned.changed_specs(project, [Spec(SPEC, "", form.format(new))]) == [SPEC]


def change_the_spec(repo, plan):
    repo.create(files={SPEC: OLD}).run("build")
    repo.write({SPEC: OLD + "- It exports CSV.\n", PLAN: repo.read(PLAN) + plan})
    repo.commit("Ask for CSV")


@pytest.mark.long
def test_planning_ticks_nothing_and_names_what_it_drops(repo):
    change_the_spec(repo, "- [ ] two\n- [ ] three\n  - imported: issue-3\n- [ ] four\n")
    repo.engine(f"tick two; sed -i '/three/,$d' {PLAN}")
    ran = repo.run("build")
    assert repo.calls[2:] == ["build:two", "build:three"]
    assert "planning has taken these off the plan: four" in ran.stdout


@pytest.mark.long
def test_a_planning_call_that_is_cut_off_is_made_again(repo):
    change_the_spec(repo, "")
    repo.engine(f"{ADD_TASK}; exit 1", f"echo '- [ ] three' >> {PLAN}")
    repo.run("build")
    assert repo.calls[1:] == ["plan:", "plan:", "build:two", "build:three"]


@pytest.mark.long
def test_a_spec_that_is_edited_in_a_pause_is_planned(repo):
    process = start_held_run(repo, files={SPEC: OLD})
    repo.run("pause")
    release_held_run(repo)
    wait_for(lambda: last_run_state(repo) == "paused")
    repo.write({SPEC: OLD + "- It exports CSV.\n"})
    repo.engine(f"echo '- [ ] three' >> {PLAN}")
    repo.run("resume")
    assert (process.wait(), repo.calls[1:]) == (0, ["plan:", "build:two", "build:three"])
