"""What each call is told of the project and of earlier calls, and what the morning is told of each."""

import json

import pytest

from tests.harness import PLAN
from tests.helpers import enable_side_call, json_answer
from vralphy.calls.replies import summary_in
from vralphy.project.dependencies import added
from vralphy.repo.entry import Entry
from vralphy.repo.git import Difference, Git

SAY = "echo 'Summary: Exports were missing. Fixes #3.'; echo 'Subject: Add the export'"


def test_a_fix_knows_the_earlier_attempts_and_the_commit_describes_the_whole_task(repo):
    repo.create(["T1: one", "T2: two\n  - after: T1"], {"CLAUDE.md": "Be neat.\n"})
    repo.engine(f"work BUG1; tick; {SAY}", "work BUG2; echo I blame the cache", "work; echo 'Subject: Fix a typo'")
    repo.run("build")
    for text in ("Attempt 1 said: Summary: Exports", "one.txt:BUG1", "Attempt 2 said: I blame the cache", "BUG2"):
        assert text in repo.prompt(3)
    assert repo.git("log", "-1", "--format=%B", "HEAD^").startswith(
        "Add the export\n\nExports were missing. Fixes issue #3.\n\n"
    )
    builds_on = repo.prompt(4).partition("## What it builds on")[2]
    assert all(text in builds_on for text in ("Add the export", "Exports were missing", "Files: src/one.txt\n"))
    [same] = {repo.prompt(number).partition("## Your task")[0] for number in range(1, 5)}
    assert all(text in same for text in ("CLAUDE.md", "    Start\n", "lock file", "expected value"))
    assert "over a minute" not in same


@pytest.mark.long
def test_a_later_attempt_may_replace_the_subject_and_recovery_knows_the_rest(repo):
    enable_side_call(repo, "recover").create(limits={"attempts": 1})
    repo.engine(f"work BUG; tick; {SAY}", "work; echo 'New subject: Drop the export'")
    repo.run("build")
    assert "Attempt 1 said: Summary: Exports" in repo.prompt(2)
    assert repo.subjects == ["Drop the export"]


@pytest.mark.long
def test_a_slow_gate_is_left_to_vralphy(repo):
    repo.create(gate={"test": "[ -f src/one.txt ] || sleep 61"}).run("build")
    assert "Run only the tests near your change" in repo.prompt(1)


@pytest.mark.long
def test_the_planner_and_init(repo):
    repo.create([], {"AGENTS.md": "Be neat.\n", "app.go": "package app\n"}, gate={"test": "true run-tests"})
    repo.engine(default=f"echo '- [ ] one' > {PLAN}")
    repo.run("plan")
    assert all(
        text in repo.prompt(1) for text in ("- check: `true run-tests ", "- where:", "- done when:", "AGENTS.md.")
    )
    assert ["only check the plan" in repo.prompt(number) for number in (1, 2)] == [False, True]
    repo.run("init")
    assert "Read AGENTS.md first" in repo.prompt(3)


@pytest.mark.long
def test_a_retrospective_sees_the_fix(repo):
    enable_side_call(repo, "reflect").create()
    repo.engine("echo kept > src/other; work BUG; tick", "work mended", json_answer(summary="s", causes=[]))
    repo.run("build")
    assert "-BUG\n+mended" in repo.prompt(3)
    assert "+kept" not in repo.prompt(3)


@pytest.mark.long
def test_spec_prints_its_open_questions(repo):
    repo.create().engine("printf '# Export\\n## Open questions\\n1. CSV or\\n   JSON?\\n' > specs/export.md")
    assert "the engine asks: CSV or JSON?" in repo.run("spec", "export", "--from", "-", stdin="Export it").stdout
    assert "do not guess" in repo.prompt(1)
    repo.run("answer", "plan", "CSV")
    assert repo.run("answer", "--json").json == {"questions": []}


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--parallel", "2"], ["--worktree"]])
def test_the_report_has_summaries_new_dependencies_and_added_tasks(repo, flags):
    repo.create(["T1: one"], files={"requirements.txt": "click\n"})
    summary = "echo 'Summary: Use <b>httpx</b>.'; echo 'Subject: Fetch'"
    repo.engine(f"echo 'httpx>=1' >> requirements.txt; tick; echo '- [ ] T1a: extra' >> {PLAN}; {summary}")
    repo.run("build", *flags)
    story = repo.run("report", "--json").json
    rows = {row["task"]: row for row in story["tasks"]}
    assert (
        rows["T1: one"]["commits"][0]["dependencies"],
        rows["T1: one"]["added_by_engine"],
        rows["T1a: extra"]["added_by_engine"],
    ) == (["httpx"], False, True)
    assert {"dependencies", "added"} <= {need["kind"] for need in story["needs"]}
    repo.run("report", "--html", "../r.html")
    assert "Use &lt;b&gt;httpx" in repo.read("../r.html")
    for text in (repo.run("report").stdout, repo.run("report", "--markdown").stdout, repo.read("../r.html")):
        assert all(part in text for part in ("httpx", "New dependencies: httpx", "added this task by itself"))
    if "--worktree" in flags:
        repo.commit("Mine")
        repo.run("threads", "merge")
    assert "Fetch\n\nUse <b>httpx</b>.\n" in repo.git("log", "--format=%B")


@pytest.mark.parametrize(
    ("answer", "summary"),
    [
        ("Chat.\n\n**Summary:** One,\ntwo.\nSubject: x", "One, two."),
        ("Summary:\nOne.\n\nMore chat.", "One."),
        ("I added it.\n```\nlog\n```\nQuestion: ok?\nSubject: x", "I added it."),
        ('Summary: One.\n{"diagnosis": "x"}', "One."),
        ("Summary: <what changed>\nSubject: x", ""),
        ("Done!", ""),
    ],
)
def test_summaries(answer, summary):
    assert summary_in(answer) == summary


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (
            "web/package.json",
            json.dumps({"dependencies": {"a": "1"}}),
            json.dumps({"devDependencies": {"a": "2", "b": "1"}}),
        ),
        ("pyproject.toml", "[project]\ndependencies = ['a']", "[project.optional-dependencies]\nx = ['a>1', 'b[c]']"),
        ("pyproject.toml", "", "[dependency-groups]\ndev = ['b', {include-group = 'x'}]\n[tool.x]\npackages = ['y']"),
        ("Cargo.toml", "broken [", "[target.'cfg(unix)'.dependencies]\nb = {version = '1', features = ['z']}"),
        ("requirements-dev.txt", "a\r\n", "# c\n-r x.txt\na==2\nb ; python_version < '4'"),
    ],
)
def test_new_dependencies(repo, name, old, new):
    repo.git("init", "-q")
    git = Git(repo.root)
    entries = (Entry.file(git.store(text.encode())) for text in (old, new))
    assert added(git, {name: Difference(*entries, 0, 0)}) == ["b"]
