"""A spec that has changed since the plan was made."""

import pytest

from tests.harness import PLAN
from tests.helpers import long_case, phases
from vralphy.project import planned
from vralphy.project.layout import Project
from vralphy.project.specs import Spec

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
    repo.engine(f"echo '- [?] two' >> {PLAN}")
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
