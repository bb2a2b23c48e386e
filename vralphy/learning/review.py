"""Read-only reviews of the work: against the specs, or for one concern each."""

import os
from typing import Annotated, Literal

import anyio
from msgspec import Meta, Struct

from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import Line, refuse_secrets
from vralphy.errors import Exit, Stop
from vralphy.journal.events import Criterion, Reviewed
from vralphy.project.plan import DONE
from vralphy.project.playbook import are_alike
from vralphy.project.specs import INLINE_CHARACTERS
from vralphy.repo.git import Git
from vralphy.run.context import Run
from vralphy.text import clip, one_line

MAX_NEW_TASKS = 10
SEVERITIES = ("high", "medium", "low")


class _Criteria(Struct):
    criteria: Annotated[list[Criterion], Meta(min_length=1, max_length=500)]

    def __post_init__(self) -> None:
        refuse_secrets(*(text for c in self.criteria for text in (c.criterion, c.task)))


class Finding(Struct):
    problem: str
    severity: Literal["high", "medium", "low"]
    task: Line
    file: str = ""
    line: int | None = None
    reviewers: list[str] = []

    def __post_init__(self) -> None:
        refuse_secrets(self.problem, self.task)

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class _Findings(Struct):
    findings: Annotated[list[Finding], Meta(max_length=50)]


def diff_of(git: Git, span: str | None) -> str:
    """The changes in `A..B`, or from `A` to HEAD. A read-only call may have no shell to ask git."""
    if span is None:
        return ""
    options = "--no-color", "--no-ext-diff", "--stat", "-p", "--end-of-options"
    if not (diff := git.ask("diff", *options, span if ".." in span else f"{span}..HEAD", "--")):
        raise Stop(f"{span} is no range with changes; write one like main..HEAD or HEAD~3", Exit.USAGE)
    return clip(diff, INLINE_CHARACTERS)


async def against_specs(run: Run, diff: str = "") -> list[Criterion] | None:
    """None if the answer cannot be read."""
    specs, room = [], INLINE_CHARACTERS
    for spec in run.caller.prompts.specs.all:  # the rest are in the index, for the engine to read
        if (room := room - len(spec.text)) >= 0:
            specs.append(spec)
    prompt = Prompt("review.md", {"specs": specs, "diff": diff})
    if not (answer := await run.ask(Request("review", prompt, engine=run.config.side.review), _Criteria)):
        return None
    known = {spec.path for spec in run.caller.prompts.specs.all}
    criteria = [
        Criterion(
            one_line(c.criterion, 300),
            c.met,
            c.spec if c.spec in known else "",
            _checked(run, c.file),
            one_line(c.test),
            one_line(c.task),
        )
        for c in answer.criteria
    ]
    run.recorder.emit(Reviewed(criteria))
    return criteria


def _checked(run: Run, file: str) -> str:
    file = one_line(file)
    return file if os.path.exists(run.project.root / file.partition(":")[0]) else f"{file} (no such file)"


def tasks_for_gaps(criteria: list[Criterion]) -> list[dict[str, str]]:
    return [
        {"title": c.task or f"Meet: {c.criterion}", "spec": c.spec, "not met": c.criterion}
        for c in criteria
        if not c.met
    ]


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


def tasks_for_findings(findings: list[Finding]) -> list[dict[str, str]]:
    return [{"title": f.task, "found": f"{f.place} {f.problem}".strip()} for f in findings]


def add_tasks(run: Run, tasks: list[dict[str, str]]) -> list[str]:
    """Append to the plan what is not open in it yet. Gives the new ids."""
    plan = run.workspace.plan.read().validate()
    waiting = {task.title for task in plan.tasks if task.state != DONE}
    fresh = {tuple(task.values()): task for task in tasks if task["title"] not in waiting}
    end = plan.tasks[-1].end if plan.tasks else len(plan.lines)
    plan, ids = plan.with_tasks(end, list(fresh.values()))
    if ids:
        run.workspace.plan.write(plan.text)
    return ids
