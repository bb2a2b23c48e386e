"""`plan_file`: working from another tool's checklist."""

import json

import pytest

from tests.harness import CONFIG, PLAN
from tests.helpers import crash, long_case
from vralphy.plan.line import OPEN
from vralphy.plan.plan import Plan

KIRO, SPEC_KIT = ".kiro/specs/login/tasks.md", "specs/001-login/tasks.md"
TASKS = "# Tasks\r\n\r\n- [ ] 1. one\r\n  - _Requirements: 1.1_\r\n- [ ] 2. two\r\n"


def create(repo, path, **files):
    repo.create(files={path: TASKS, **files}, commit=False, plan_file=path)
    (repo.root / PLAN).unlink()
    repo.commit("Start")
    repo.engine(default=f'work; sed -i "s/\\[ \\] $VRALPHY_TASK/[x] $VRALPHY_TASK/" {path}')
    return repo


@pytest.mark.parametrize(
    ("path", "flags"), [(SPEC_KIT, []), long_case(KIRO, ["--parallel", "2"]), long_case(KIRO, ["--worktree"])]
)
def test_a_build_from_it(repo, path, flags):
    design = path.replace("tasks", "design")
    create(repo, path, **{design: "# Design\n"}).run("build", *flags)
    if "--worktree" in flags:
        repo.run("threads", "merge")
    assert (repo.read(path), repo.has(PLAN), repo.status) == (TASKS.replace("[ ]", "[x]"), False, "")
    assert path in repo.prompt(1)
    assert design in repo.prompt(1)
    assert PLAN not in repo.prompt(1)
    status = repo.run("status", "--json").json
    assert (status["tasks"]["done"], status["changed_specs"]) == (2, [])
    repo.write({design: "# Design\nWith more.\n"})
    assert repo.run("status", "--json").json["changed_specs"] == [design]


@pytest.mark.long
def test_its_errors_name_it_and_init_writes_no_other(repo):
    create(repo, KIRO).run("init", "--no-ai")
    repo.write({KIRO: "- [~] one\n"})
    assert f"{KIRO}:1:" in repo.run("build", code=1).stderr
    assert not repo.has(PLAN)


@pytest.mark.long
def test_an_engine_cannot_switch_it_even_by_a_crash(repo):
    default = (create(repo, KIRO, **{"done.md": "- [x] all\n"}).log / "default.sh").read_text()
    repo.engine(f"sed -i 's,{KIRO},done.md,' {CONFIG}; hang", default=default)
    crash(repo.start_until_hanging("build")[0])
    assert repo.run("build", "--json").events("run_ended")[0]["done"] == 2


@pytest.mark.long
@pytest.mark.parametrize("path", ["../x.md", "/x.md", "prd.json", ".vralphy/AGENTS.md", ""])
def test_what_is_no_checklist_in_the_project(repo, path):
    assert "config.toml:2: plan_file: expected" in repo.create(plan_file=path).run("status", code=1).stderr


@pytest.mark.long
def test_init_and_an_idle_run_name_other_lists(repo):
    stories = json.dumps({"userStories": [{"id": "US-1", "title": "one"}]})
    files = {KIRO: TASKS, "prd.json": stories, "openspec/changes/archive/a/tasks.md": TASKS, ".vscode/tasks.json": "{}"}
    repo.create("- [x] old\n", files)
    for ran in (repo.run("init", "--no-ai"), repo.run("build")):
        assert f'{KIRO} has 2 open tasks; to work from it, put plan_file = "{KIRO}"' in ran.stdout
        assert "`vralphy import prd.json`" in ran.stdout
        assert "archive" not in ran.stdout


def test_spec_kits_legend_is_no_task():
    plan = Plan("- **[P]**: in parallel\n\n## Work\n- [ ] T001 [P] Store\n\n## Notes\n- [P] tasks = other files\n")
    assert ([task.id for task in plan.validate().tasks], plan.tagged) == (["T001"], [])


@pytest.mark.long
@pytest.mark.parametrize(("field", "calls"), [("  - _Requirements: 1.1_\n", ["build:one"]), ("", [])])
def test_a_dash_is_started_in_kiros_files_and_elsewhere_dropped_and_named(repo, field, calls):
    repo.create(f"- [-] one\n{field}").engine("work; sed -i 's/\\[-/[x/' IMPLEMENTATION_PLAN.md")
    ran = repo.run("build")
    assert (repo.calls, "dropped, and so not built: one" in ran.stdout) == (calls, not calls)
    assert ("not built: one" in repo.run("report").stdout) == (not calls)


@pytest.mark.long
def test_a_task_that_is_indented_under_another_is_put_back_once(repo):
    repo.create("- [ ] T1: one\n- [ ] T2: two\n  - where: here\n")
    repo.engine("work; tick; sed -i '2,3s/^/  /' IMPLEMENTATION_PLAN.md")
    repo.run("build")
    assert repo.read("IMPLEMENTATION_PLAN.md") == "- [x] T1: one\n- [x] T2: two\n  - where: here\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_kiros_started_task_is_open_with_any_line_end(line_end):
    text = "- [-] 1. one\n  - _Requirements: 1.1_\n".replace("\n", line_end)
    assert [task.state for task in Plan(text).tasks] == [OPEN]
