"""A pull request's title and text, for its reviewer. They come from the branch's commits, and so cover every run."""

import re
from dataclasses import dataclass

from vralphy.errors import Exit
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
_BOILERPLATE = re.compile(r"(?m)^(Closes #\d+|This reverts commit .*|[\w-]+-(Task|Engine|Gate|Run|by): .*(\n .*)*)$")
# The kinds of notice that a reviewer should see.
_WORTH_A_LOOK = ("tests_edited", "lint_rules", "unproven", "ungated", "in_place", "assumption", "question")


@dataclass(frozen=True, kw_only=True)
class _Change:
    """One commit of the branch. `task` and `gate` are the values of vralphy's trailers, or empty."""

    id: str
    subject: str
    body: str
    task: str
    gate: str

    @property
    def summary(self) -> str:
        return _BOILERPLATE.sub("", self.body).strip()


def describe(project: Project, journal: Journal, story: RunReport, *, head: str, base: str) -> Description | None:
    """Describe the commits in `base..head`, or return None if there are none. `story` is the latest run's report."""
    changes = _changes(project, head=head, base=base)
    if not changes:
        return None
    events = {event.commit: event for event in journal.every(ev.Committed)}
    events |= {event.commit: events[event.original] for event in journal.every(ev.Replayed) if event.original in events}
    own = [events[change.id] for change in changes if change.id in events]
    runs = {*story.runs, *(event.run for event in own)}
    work = [change for change in changes if _has_code(project, change)] or changes
    plan = _plan_of_branch(project, head=head, base=base)
    criteria, start = _verdicts(journal, runs)
    unfinished = _unfinished(plan, story)
    closes = [line for change in changes if change.gate for line in _CLOSES.findall(change.body)]
    lines = _what_changed(work, events)
    lines += [f"\n{line}" for line in dict.fromkeys(closes)]
    lines.append("")
    lines += _how_it_was_checked(work, journal, runs)
    lines += product_lines(criteria, start=start)
    still_open = [*unfinished, *_proposals(plan)][:_MAX_OPEN]
    lines += ["## What is open", ""]
    lines += [f"- {_text(line)}" for line in still_open or ["Nothing."]]
    is_failing = any(criterion.needs_person for criterion in criteria)
    is_blocked = bool(plan.having(BLOCKED)) or story.code == Exit.BLOCKED
    return Description(title=_title(work), text=_cut(lines), is_draft=is_blocked or is_failing)


def _changes(project: Project, *, head: str, base: str) -> list[_Change]:
    trailers = (f"%(trailers:key={key},valueonly,unfold)" for key in (TASK_TRAILER, "Vralphy-Gate"))
    form = "--format=" + "%x01".join(["%H", *trailers, "%s", "%b"])
    options = "-z", "--no-merges", "--no-show-signature", "--reverse", f"--max-count={_MAX_COMMITS}", form
    revisions = [head, f"^{base}"] if base else [head]
    log = project.git.run("log", *options, *revisions, "--")
    rows = (row.split("\x01", 4) for row in log.split("\0") if row)
    return [
        _Change(id=commit, task=task.strip(), gate=gate.strip(), subject=subject, body=body)
        for commit, task, gate, subject, body in rows
    ]


def _plan_of_branch(project: Project, *, head: str, base: str) -> Plan:
    """The plan, if the branch has worked on it. Otherwise its tasks say nothing about this pull request."""
    fork = project.git.ask("merge-base", base, head) if base else None
    if project.plan_path not in project.git.diff(fork, head):
        return Plan("")
    return Plan(committed_text(project, head, project.plan_path) or "")


def _has_code(project: Project, change: _Change) -> bool:
    """Whether the commit changes more than vralphy's own files, such as the plan and the specs."""
    parent = project.git.resolve(f"{change.id}^")
    return bool(project.diff_without_inputs(parent, change.id))


def _text(text: str) -> str:
    """Escape the text for Markdown, and defuse words such as "fixes #12", which would close an issue."""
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
            if event.dependencies:
                details.append(f"New dependencies: {listing(event.dependencies, 20)}")
            if event.proof:
                proof = proof_text(event.proof, event.tests, event.only_loading)
                details.append(proof[:1].upper() + proof[1:])
        lines += [f"  - {_text(detail)}" for detail in details if detail]
    return lines


def _how_it_was_checked(work: list[_Change], journal: Journal, runs: set[str]) -> list[str]:
    gated = [change for change in work if change.gate]
    gates = [event for event in journal.every(ev.GateEnded) if event.run in runs and event.green]
    last = {event.name: event for event in gates if event.name in ("build", "lint", "test")}
    commands = " && ".join(event.command for event in last.values())
    if not commands and gated:  # The journal lacks these runs, so fall back on the last commit's trailer.
        commands = gated[-1].gate
    tests = ""
    if "test" in last and last["test"].tests:
        tests = f" ({count(last['test'].tests, 'test')})"
    lines = []
    if commands:
        lines.append(f"Each of vralphy's commits passed the gate in a clean checkout: {commands}{tests}")
    notes = []
    for notice in journal.every(ev.Notice):
        is_worth_a_look = notice.kind in _WORTH_A_LOOK or "steps of the CI" in notice.text
        if notice.run in runs and is_worth_a_look:
            notes.append(f"The agent asks: {notice.text}" if notice.kind == "question" else notice.text)
    lines += dict.fromkeys(notes)
    return ["## How it was checked", "", *(f"- {_text(line)}" for line in lines), ""]


def _verdicts(journal: Journal, runs: set[str]) -> tuple[list[ev.Criterion], str]:
    """The latest verdict on each criterion, and the command that starts the product."""
    tried = [event for event in journal.every(ev.Tried) if event.run in runs]
    latest = {(each.spec, each.criterion): each for event in tried for each in event.criteria}
    start = tried[-1].start if tried else ""
    return list(latest.values()), start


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
