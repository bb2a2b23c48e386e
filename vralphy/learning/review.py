"""Read-only reviews of the work for one concern each, such as security."""

from typing import Annotated, Literal

import anyio
from msgspec import Meta, Struct

from vralphy.calls.caller import Request
from vralphy.calls.prompts import Prompt
from vralphy.calls.replies import Line
from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.plan.specs import INLINE_CHARACTERS
from vralphy.plan.task import NewTask
from vralphy.project.playbook import are_alike
from vralphy.repo.git import Git
from vralphy.repo.prompt_diff import prompt_diff

SEVERITIES = ("high", "medium", "low")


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
    """Return the diff of `A..B`, `A...B`, or from `A` to HEAD. A read-only engine may have no shell to ask git."""
    if span is None:
        return ""
    first, dots, last = span.partition("..." if "..." in span else "..")
    old, new = (git.resolve(f"{name or 'HEAD'}^{{commit}}") for name in (first, last))
    if old and new and dots == "...":
        old = git.ask("merge-base", old, new)
    diff = ""
    if old and new:
        diff = prompt_diff(git, old, new, limit=INLINE_CHARACTERS, without=lambda _: False)
    if not diff:
        raise Stop(f"{span} is not a range with changes; write one like main..HEAD or HEAD~3", Exit.USAGE)
    return diff


async def for_concerns(run: Run, reviewers: list[str], diff: str) -> tuple[list[Finding], list[str]]:
    """Run all reviewers at once; each is written `concern` or `concern@engine`.

    Returns their merged findings, most severe first, and the reviewers that gave no answer.
    """
    answers: dict[str, _Findings | None] = {}
    stops: list[Stop] = []
    run.caller.budget.width = len(reviewers)

    async def consult(reviewer: str) -> None:
        concern, _, engine = reviewer.partition("@")
        prompt = Prompt("reviewer.md", {"concern": concern, "diff": diff})
        try:
            request = Request(phase="review", prompt=prompt, engine=engine or run.config.side.review)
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
        if answer := answers[reviewer]:
            for finding in answer.findings:
                _merge(merged, finding, reviewer)
    merged.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return merged, [reviewer for reviewer in reviewers if not answers[reviewer]]


def _merge(merged: list[Finding], finding: Finding, reviewer: str) -> None:
    """Add a finding to `merged`, or fold it into a similar one, which keeps the higher severity."""
    for known in merged:
        same_fix = (
            known.line == finding.line and reviewer not in known.reviewers and are_alike(known.task, finding.task)
        )
        if known.file == finding.file and (same_fix or are_alike(known.problem, finding.problem)):
            known.severity = min(known.severity, finding.severity, key=SEVERITIES.index)
            known.reviewers = list(dict.fromkeys([*known.reviewers, reviewer]))
            return
    finding.reviewers = [reviewer]
    merged.append(finding)


def tasks_for_findings(findings: list[Finding]) -> list[NewTask]:
    tasks = []
    for finding in findings:
        found = f"{finding.place} {finding.problem}".strip()
        tasks.append(NewTask(title=finding.task, fields=[("found", found)]))
    return tasks
