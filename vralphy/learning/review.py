"""Read-only reviews of the work: against the specs, or for one concern each."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Literal

import anyio
from msgspec import Meta, Struct

from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import Line
from vralphy.errors import Exit, Stop
from vralphy.gate.cases import may_hold_tests
from vralphy.gate.types import TestResult
from vralphy.journal.events import Criterion, Reviewed, TasksAdded
from vralphy.project.criteria import listed_in
from vralphy.project.plan import DONE, NewTask
from vralphy.project.playbook import are_alike
from vralphy.project.specs import INLINE_CHARACTERS
from vralphy.repo.git import Git
from vralphy.repo.prompt_diff import prompt_diff
from vralphy.run.context import Run
from vralphy.text import one_line

MAX_NEW_TASKS = 10
MAX_CRITERIA = 400
_FILE = re.compile(r"[\w./-]+\.(py|[cm]?[jt]sx?|go|rs|java|kt|rb|sh)\b")
SEVERITIES = ("high", "medium", "low")


class _Answer(Struct):
    criterion: str
    met: bool
    spec: str = ""
    file: str = ""
    test: str = ""
    task: str = ""
    number: int | None = None  # in the prompt's list


class _Criteria(Struct):
    criteria: Annotated[list[_Answer], Meta(min_length=1, max_length=MAX_CRITERIA + 100)]


class Finding(Struct):
    problem: str
    severity: Literal["high", "medium", "low"]
    task: Line
    file: str = ""
    line: int | None = None
    reviewers: list[str] = []

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class _Findings(Struct):
    findings: Annotated[list[Finding], Meta(max_length=50)]


def diff_of(git: Git, span: str | None) -> str:
    """The changes in `A..B`, or from `A` to HEAD. A read-only call may have no shell to ask git."""
    if span is None:
        return ""
    first, dots, last = span.partition("..." if "..." in span else "..")
    old, new = (git.resolve(f"{name or 'HEAD'}^{{commit}}") for name in (first, last))
    if old and new and dots == "...":
        old = git.ask("merge-base", old, new)
    diff = old and new and prompt_diff(git, old, new, limit=INLINE_CHARACTERS, without=lambda _: False)
    if not diff:
        raise Stop(f"{span} is no range with changes; write one like main..HEAD or HEAD~3", Exit.USAGE)
    return diff


async def against_specs(
    run: Run, diff: str = "", *, landed: str = "", tests: Mapping[str, TestResult] | None = None
) -> list[Criterion] | None:
    """With a `diff`, only the criteria that it touches. `tests` are the gate's results. None if unreadable."""
    listed = [] if diff else [(s.path, text) for s in run.caller.prompts.specs.all for text in listed_in(s.text)]
    if left := len(listed[MAX_CRITERIA:]):
        run.recorder.notice("not_verified", f"the last {left} criteria were not listed for the review")
    del listed[MAX_CRITERIA:]
    specs, room = [], INLINE_CHARACTERS
    for spec in run.caller.prompts.specs.all:  # the rest are in the index, for the engine to read
        if (room := room - len(spec.text)) >= 0:
            specs.append(spec)
    prompt = Prompt("review.md", {"specs": specs, "diff": diff, "run_diff": landed, "criteria": listed})
    if not (answer := await run.ask(Request("review", prompt, engine=run.config.side.review), _Criteria)):
        return None
    known = {spec.path for spec in run.caller.prompts.specs.all}
    criteria, unanswered = [], dict(enumerate(listed, 1))
    for c in answer.criteria:
        same = (number for number, (_, text) in unanswered.items() if _words(text) == _words(c.criterion))
        alike = (number for number, (_, text) in unanswered.items() if are_alike(text, c.criterion))
        number = c.number if c.number in unanswered else next(same, None) or next(alike, 0)
        path, text = unanswered.pop(number or 0, (c.spec if c.spec in known else "", one_line(c.criterion, 300)))
        problem = _test_problem(run, c.test, tests or {}) if c.test.strip() else ""
        test = one_line(c.test) + f" ({problem})" * bool(problem)
        criteria.append(Criterion(text, c.met and not problem, path, _checked(run, c.file), test, one_line(c.task)))
    criteria += [Criterion(text, False, spec, test="(the review gave no answer)") for spec, text in unanswered.values()]
    run.recorder.emit(Reviewed(criteria))
    return criteria


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _test_problem(run: Run, cited: str, tests: Mapping[str, TestResult]) -> str:
    """Why a cited test is no evidence. Without the gate's results, its name has only to stand in a test file."""
    file = found[0].removeprefix("./") if (found := _FILE.search(cited)) else ""
    rest = re.split(r"::| > |\.(?=test)|, (?=test)", _FILE.sub("", cited).replace("()", ""))
    names = [name for part in rest if (name := re.sub(r"^:\d+|\bin$", "", part.strip()).strip("`'\" :,"))]
    wholes = [re.compile(rf"(?<!\w){re.escape(name)}(?!\w)") for name in names[-1:]]
    named = (test for test in tests if file in test and all(whole.search(test) for whole in wholes))
    if (file or names) and (outcomes := {tests[test].outcome for test in named}):
        return "" if "passed" in outcomes and "failed" not in outcomes else "it has not passed"
    git, word = run.tip.project.git, "".join(names[-1:]).partition("[")[0] or file
    if tests or not word or "\0" in word:
        return "no such test"
    files = (git.ask("grep", "--untracked", "-lzwF", "-e", word) or "").split("\0")
    is_found = any(may_hold_tests(path) and path.endswith(file) for path in files)
    return "" if is_found or os.path.isfile(run.tip.project.root / word) else "no such test"


def _checked(run: Run, file: str) -> str:
    file = one_line(file)
    return file if os.path.exists(run.tip.project.root / file.partition(":")[0]) else f"{file} (no such file)"


def tasks_for_gaps(criteria: list[Criterion]) -> list[NewTask]:
    gaps = (c for c in criteria if not c.met)
    return [NewTask(c.task or f"Meet: {c.criterion}", [("spec", c.spec), ("not met", c.criterion)]) for c in gaps]


async def for_concerns(run: Run, reviewers: list[str], diff: str) -> tuple[list[Finding], list[str]]:
    """One call per `concern` or `concern@engine`, all at once. Also gives those with no answer."""
    answers: dict[str, _Findings | None] = {}
    stops: list[Stop] = []
    run.caller.budget.width = len(reviewers)

    async def consult(reviewer: str) -> None:
        concern, _, engine = reviewer.partition("@")
        prompt = Prompt("reviewer.md", {"concern": concern, "diff": diff})
        try:
            request = Request("review", prompt, engine=engine or run.config.side.review)
            answers[reviewer] = await run.ask(request, _Findings)
        except Stop as stop:
            stops.append(stop)

    async with anyio.create_task_group() as group:
        for reviewer in reviewers:
            group.start_soon(consult, reviewer)
    if stops:
        raise stops[0]
    merged: list[Finding] = []
    for reviewer in reviewers:
        for finding in answer.findings if (answer := answers[reviewer]) else ():
            _merge(merged, finding, reviewer)
    merged.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return merged, [reviewer for reviewer in reviewers if not answers[reviewer]]


def _merge(merged: list[Finding], finding: Finding, reviewer: str) -> None:
    for known in merged:
        same_cure = (
            known.line == finding.line and reviewer not in known.reviewers and are_alike(known.task, finding.task)
        )
        if known.file == finding.file and (same_cure or are_alike(known.problem, finding.problem)):
            known.severity = min(known.severity, finding.severity, key=SEVERITIES.index)
            known.reviewers = list(dict.fromkeys([*known.reviewers, reviewer]))
            return
    finding.reviewers = [reviewer]
    merged.append(finding)


def tasks_for_findings(findings: list[Finding]) -> list[NewTask]:
    return [NewTask(f.task, [("found", f"{f.place} {f.problem}".strip())]) for f in findings]


def add_tasks(run: Run, tasks: list[NewTask]) -> list[str]:
    """Append to the plan what is not open in it yet. Gives the new ids."""
    plan = run.tip.plan
    waiting = {task.title for task in plan.tasks if task.state != DONE}
    fresh = {(task.title, *task.fields): task for task in tasks if task.title not in waiting}
    plan, ids = plan.with_tasks_at_end(list(fresh.values()))
    if ids:
        run.train.carry_plan(plan.text, "Add tasks for the gaps against the specs")
        run.recorder.emit(TasksAdded([plan.by_id[name.lower()].title for name in ids]))
    return ids
