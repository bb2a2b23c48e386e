"""A pull request's title and text, for its reviewer. They come from the branch's commits, and so cover every run."""

import re
from dataclasses import dataclass

from vralphy.journal import events as ev
from vralphy.journal.store import Journal
from vralphy.plan.line import BLOCKED, OPEN, PROPOSED
from vralphy.plan.plan import Plan
from vralphy.project.layout import Project
from vralphy.repo.history import TASK_TRAILER
from vralphy.repo.pull_request import Description
from vralphy.text import closing_nothing, count, listing, one_line
from vralphy.tip.inputs import committed_text
from vralphy.views.lines import proof_text
from vralphy.views.markdown import escape, product_lines
from vralphy.views.report_types import RunReport

_MAX_LENGTH = 60_000  # GitHub refuses a longer text
_MAX_COMMITS = 200
_MAX_OPEN = 30
_CLOSES = re.compile(r"(?m)^Closes #\d+$")
_NO_SUMMARY = re.compile(r"(?m)^(Closes #\d+|This reverts commit .*|[\w-]+-(Task|Engine|Gate|Run|by): .*(\n .*)*)$")
_WORTH_A_LOOK = ("tests_edited", "lint_rules", "unproven", "ungated", "in_place", "assumption", "question")


@dataclass(frozen=True, kw_only=True)
class _Change:
    id: str
    subject: str
    body: str
    task: str
    gate: str

    @property
    def summary(self) -> str:
        return _NO_SUMMARY.sub("", self.body).strip()


def describe(project: Project, journal: Journal, story: RunReport, *, head: str, base: str) -> Description | None:
    """`story` is of the latest run, and `base` is the base branch's commit. None if the branch changes nothing."""
    changes = _changes(project, head=head, base=base)
    if not changes:
        return None
    events = {event.commit: event for event in journal.every(ev.Committed)}
    events |= {event.commit: events[event.original] for event in journal.every(ev.Replayed) if event.original in events}
    own = [events[change.id] for change in changes if change.id in events]
    runs = {*story.runs, *(event.run for event in own)}
    work = [change for change in changes if _has_code(project, change)] or changes
    plan = Plan(committed_text(project, head, project.plan_path) or "")
    criteria, start = _verdicts(journal, runs)
    unfinished = _unfinished(plan, story)
    lines = [
        *_what_changed(work, events),
        *dict.fromkeys(f"\n{line}" for change in changes if change.gate for line in _CLOSES.findall(change.body)),
        "",
        *_how_it_was_checked(work, journal, runs),
        *product_lines(criteria, start=start),
        "## What is open",
        "",
        *(f"- {_text(line)}" for line in [*unfinished, *_proposals(plan)][:_MAX_OPEN] or ["Nothing."]),
    ]
    is_failing = any(criterion.needs_person for criterion in criteria)
    return Description(
        title=_title(work), text=_cut(lines), is_draft=bool(plan.having(BLOCKED) or story.code == 4 or is_failing)
    )


def _changes(project: Project, *, head: str, base: str) -> list[_Change]:
    trailers = (f"%(trailers:key={key},valueonly,unfold)" for key in (TASK_TRAILER, "Vralphy-Gate"))
    form = "--format=" + "%x01".join(["%H", *trailers, "%s", "%b"])
    options = "-z", "--no-merges", "--no-show-signature", "--reverse", f"--max-count={_MAX_COMMITS}", form
    log = project.git.run("log", *options, head, *([f"^{base}"] if base else []), "--")
    rows = (row.split("\x01", 4) for row in log.split("\0") if row)
    return [
        _Change(id=commit, task=task.strip(), gate=gate.strip(), subject=subject, body=body)
        for commit, task, gate, subject, body in rows
    ]


def _has_code(project: Project, change: _Change) -> bool:
    return bool(project.diff_without_inputs(project.git.resolve(f"{change.id}^"), change.id))


def _text(text: str) -> str:
    return escape(closing_nothing(text))


def _title(work: list[_Change]) -> str:
    more = f", and {count(len(work) - 1, 'more change')}" if len(work) > 1 else ""
    return one_line(closing_nothing(work[0].subject), 100) + more


def _what_changed(work: list[_Change], events: dict[str, ev.Committed]) -> list[str]:
    lines = ["## What changed, and why", ""]
    for change in work:
        lines.append(f"- **{_text(change.subject)}** ({change.id:.10})")
        details = [change.summary]
        if change.task and change.subject not in change.task:
            details.append(f"The task: {change.task}")
        if event := events.get(change.id):
            details.append(f"New dependencies: {listing(event.dependencies, 20)}" if event.dependencies else "")
            proof = proof_text(event.proof, event.tests, event.only_loading) if event.proof else ""
            details.append(proof[:1].upper() + proof[1:])
        lines += [f"  - {_text(detail)}" for detail in details if detail]
    return lines


def _how_it_was_checked(work: list[_Change], journal: Journal, runs: set[str]) -> list[str]:
    gated = [change for change in work if change.gate]
    gates = [event for event in journal.every(ev.GateEnded) if event.run in runs and event.green]
    last = {event.name: event for event in gates if event.name in ("build", "lint", "test")}
    commands = " && ".join(event.command for event in last.values()) or "".join(change.gate for change in gated[-1:])
    tests = f" ({count(last['test'].tests, 'test')})" if "test" in last and last["test"].tests else ""
    lines = [f"Each of vralphy's commits passed the gate in a clean checkout: {commands}{tests}"] if commands else []
    notices = (event for event in journal.every(ev.Notice) if event.run in runs)
    lines += dict.fromkeys(
        f"The agent asks: {notice.text}" if notice.kind == "question" else notice.text
        for notice in notices
        if notice.kind in _WORTH_A_LOOK or "steps of the CI" in notice.text
    )
    return ["## How it was checked", "", *(f"- {_text(line)}" for line in lines), ""]


def _verdicts(journal: Journal, runs: set[str]) -> tuple[list[ev.Criterion], str]:
    """The latest verdict on each criterion, and the command that starts the product."""
    tried = [event for event in journal.every(ev.Tried) if event.run in runs]
    latest = {(each.spec, each.criterion): each for event in tried for each in event.criteria}
    return list(latest.values()), tried[-1].start if tried else ""


def _unfinished(plan: Plan, story: RunReport) -> list[str]:
    lines = [f"The last run stopped: {story.reason}"] if story.code else []
    lines += [f"Blocked: {task.label}. {task.why_blocked}" for task in plan.having(BLOCKED)]
    return lines + [f"Not built yet: {task.label}" for task in plan.having(OPEN)]


def _proposals(plan: Plan) -> list[str]:
    return [f"Proposed, and not built: {task.label}" for task in plan.having(PROPOSED)]


def _cut(lines: list[str]) -> str:
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
    if len(text) <= _MAX_LENGTH:
        return text
    return text[:_MAX_LENGTH].rpartition("\n")[0] + "\n\nCut short; the commits and `vralphy report` have the rest."
