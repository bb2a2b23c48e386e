"""`research`."""

import pytest

from tests.helpers import RESEARCH_FINDINGS, json_answer, long_case, phases, recorded_stream
from vralphy.text import slug


@pytest.mark.parametrize(
    ("arguments", "name", "asked"),
    [
        (["../Rate", "limits"], "rate-limits", "../Rate limits"),
        long_case(["--compare", "sqlite", "postgres"], "sqlite-vs-postgres", "sqlite or postgres"),
        long_case(["--validate", "specs/app.md"], "validation-of-app", "It works."),
    ],
)
def test_research_writes_a_note_and_nothing_else(repo, arguments, name, asked):
    repo.create().engine(f"touch stray; {json_answer(**RESEARCH_FINDINGS)}")
    repo.run("research", *arguments)
    note = repo.read(f".vralphy/research/{name}.md")
    for expected in ("- RFC 6585: rfc6585", "No limit.", "| bucket \\| leaky | yes |", "## What not to do", "Medium."):
        assert expected in note
    assert (asked in repo.prompt(1), repo.status) == (True, "?? .vralphy/research/")


@pytest.mark.long
def test_depth_bounds_the_cost_and_web_tools_are_on(repo):
    repo.create(engine="claude").pose_as("claude")
    repo.engine(recorded_stream("success"))
    assert "no note was written" in repo.run("research", "x", "--depth", "quick", code=1).stderr
    assert "--max-budget-usd\n0.5000" in repo.logged("1.argv")
    assert "Read,Grep,Glob,WebFetch,WebSearch" in repo.logged("1.argv")
    assert repo.status == ""


@pytest.mark.long
def test_a_task_gets_its_research_first_once_and_planning_sees_the_index(repo):
    repo.create("- [ ] one\n  - research: Rate limits\n- [ ] two\n  - research: rate limits\n")
    repo.engine(json_answer(**RESEARCH_FINDINGS), "work; tick", "work; tick", "true")
    repo.run("build")
    assert phases(repo) == ["research", "build", "build"]
    assert all("Use a token bucket." in repo.prompt(n) for n in (2, 3))
    assert repo.status == ""
    repo.run("plan", "1")
    assert ".vralphy/research/rate-limits.md: Rate limits" in repo.prompt(4)


def test_topics_get_notes_of_their_own():
    topics = ["C", "C++", "C#", "word " * 20 + "one", "word " * 20 + "two"]
    assert len({slug(topic) for topic in topics}) == len(topics)


@pytest.mark.long
@pytest.mark.parametrize("sandbox", [False, True])
def test_edits_during_research_stay(repo, sandbox):
    if sandbox:
        repo.with_sandbox()
    repo.create().engine(f'echo $$ > "$LOG/hanging"; wait_for go; {json_answer(**RESEARCH_FINDINGS)}')
    repo.git("switch", "-q", "--detach" if sandbox else "main")
    process, _ = repo.start_until_hanging("research", "limits")
    repo.write({"src/base.txt": "mine", "../log/go": ""})
    output = process.communicate(timeout=30)[0]
    assert (process.returncode, repo.read("src/base.txt") == "mine") == (0, True), output
