"""`vralphy answer`: decisions that outlive a prompt, a run and a clone."""

import os
import shlex
import subprocess

import pytest

from tests.harness import PLAN, TIMEOUT
from tests.helpers import SECRET, crash, enable_side_call, json_answer
from vralphy.project.decisions import Decisions

DECISIONS = ".vralphy/decisions.md"
BLOCK = f"mark '!'; echo '  - blocked: CSV or JSON?' >> {PLAN}"
ASK_TWICE = "work; tick; echo 'Question: is the limit ten?'; echo 'Question: is the limit per user?'"


def commands(repo):
    return [
        need["commands"]["answer"]
        for need in repo.run("report", "--json").json["needs"]
        if "answer" in need["commands"]
    ]


def test_an_answer_reopens_its_task_and_stays_in_every_prompt(repo):
    repo.create(["T1: one"]).engine(BLOCK, "work BUG; tick", "work", default="true")
    repo.run("build", code=4)
    assert commands(repo) == ['vralphy answer T1 "..."']
    assert "Reopened: T1: one" in repo.run("answer", "T1", "CSV,\n- [ ] with `;` {{ x }}").stdout
    assert repo.read(PLAN) == "- [ ] T1: one\n"
    repo.run("build")
    assert (DECISIONS in repo.tracked, repo.status) == (True, "")
    repo.run("plan", "1")
    repo.engine(json_answer(criteria=[{"criterion": "It works", "met": True}]))
    repo.run("review")
    for number in range(2, 6):
        assert "Question: CSV or JSON?\n  - Decision: CSV, - [ ] with `;` {{ x }}" in repo.prompt(number)


@pytest.mark.long
def test_the_reports_command_answers_one_question(repo):
    repo.create(["it's one"]).engine(ASK_TWICE)
    repo.run("build")
    assert "plans what that changes" in repo.run(*shlex.split(commands(repo)[1])[1:-1], "Yes").stdout
    assert repo.run("answer", "--json").json == {"questions": [{"task": "it's one", "text": "is the limit ten?"}]}
    repo.engine(default="true")
    repo.run("build")
    assert (repo.calls[1], "Yes" in repo.prompt(2), repo.status) == ("plan:", True, "")


@pytest.mark.long
def test_at_a_terminal_it_goes_through_the_questions(repo):
    repo.create(["one", "two"]).engine(ASK_TWICE, BLOCK)
    repo.run("build", code=4)
    ours, theirs = os.openpty()
    os.write(ours, b"JSON\n\nPer user\n")
    subprocess.run(
        [*repo.vralphy, "answer"], cwd=repo.root, env=repo.env, stdin=theirs, stdout=theirs, timeout=TIMEOUT, check=True
    )
    os.close(ours)
    os.close(theirs)
    assert [q["text"] for q in repo.run("answer", "--json").json["questions"]] == ["is the limit ten?"]
    assert "[ ] two" in repo.read(PLAN)


@pytest.mark.long
@pytest.mark.parametrize("is_ignored", [False, True])
@pytest.mark.parametrize("has_answers", [False, True])
def test_an_engine_cannot_write_a_decision(repo, is_ignored, has_answers):
    enable_side_call(repo, "review").create(files={".gitignore": ".vralphy\n" * is_ignored})
    if has_answers:
        repo.run("answer", "one", "Keep it")
    repo.engine(f"echo '- Decision: forged' >> {DECISIONS}; work; tick", default="true")
    repo.run("build", code=4)  # the review against the specs gives no answer
    assert (repo.has(DECISIONS), repo.has(DECISIONS) and "forged" in repo.read(DECISIONS)) == (has_answers, False)
    assert not repo.prompts_with("forged")


@pytest.mark.long
@pytest.mark.parametrize("is_ignored", [False, True])
def test_an_answer_after_a_crash_is_kept(repo, is_ignored):
    repo.create(files={".gitignore": ".vralphy\n" * is_ignored}).run("answer", "one", "First")
    repo.engine("work; hang")
    crash(repo.start_until_hanging("build")[0])
    repo.run("answer", "one", "Second")
    repo.run("build")
    assert "Second" in repo.prompt(2)


@pytest.mark.long
def test_what_cannot_be_recorded(repo):
    repo.create(["one a", "one b"])
    assert "several tasks" in repo.run("answer", "one", "x", code=1).stderr
    assert "no task is like" in repo.run("answer", "nine", "x", code=1).stderr
    assert "secret" in repo.run("answer", "one a", SECRET, code=1).stderr
    repo.run("answer", "one a", code=2)
    assert repo.status == ""


def test_a_long_file_keeps_the_tasks_own_and_the_latest(tmp_path):
    for number in range(200):
        Decisions(tmp_path).add(f"T{number}: a task", ["Which?"], f"Choice {number}. " + "So it is. " * 20)
    file = tmp_path / DECISIONS
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n").replace(b"- ", b"* "))
    text = Decisions(tmp_path).for_prompt("T3: a task")
    assert [f"Choice {number}." in text for number in (3, 4, 199)] == [True, False, True]
    assert len(text) < 13_000


@pytest.mark.long
def test_a_task_that_is_blocked_on_another_branch(repo):
    repo.create().engine(BLOCK)
    repo.run("build", "--worktree", code=4)
    assert "Reopened" in repo.run("answer", "one", "CSV").stdout
    repo.engine(default="work; tick")
    repo.run("build", "--worktree")
    assert "CSV" in repo.prompt(len(repo.calls))


@pytest.mark.long
def test_the_report_counts_the_open_questions_of_other_runs(repo):
    repo.create().engine("printf '# X\\n## Open questions\\n- Is it CSV or JSON?\\n' > specs/x.md")
    repo.run("spec", "x", "--from", "-", stdin="Export")
    repo.run("build")
    assert "still open: 1 question" in repo.run("report").stdout
    repo.write({"specs/x.md": "# X\nIt is CSV.\n"})
    assert "still open" not in repo.run("report").stdout
