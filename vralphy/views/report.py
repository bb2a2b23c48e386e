"""The run report for the terminal, and the pieces of text that its other forms share."""

import textwrap
from collections.abc import Iterator
from itertools import groupby

from vralphy.journal.events import Criterion
from vralphy.text import clip, count, listing, one_line, plain
from vralphy.units import show_cost, show_duration, show_time
from vralphy.views import product
from vralphy.views.lines import outputs, proof_text, spending
from vralphy.views.output import styled
from vralphy.views.report_types import ACTION_HEADINGS, ActionItem, Commit, GateLimit, RunReport, TaskRow

COLUMNS = ("Result", "Commit", "Lines", "Tries", "Time", "Tokens", "Cost")
OUTCOMES = {"parked": "blocked", "progress": "partly"}
_COLOURS = {
    "done": "green",
    "blocked": "red",
    "failed": "red",
    "partly": "yellow",
    "unfinished": "yellow",
    "waiting": "yellow",
}
_OUTPUT_LINES = 8
_OUTPUT_LINES_IF_MET = 2


def headline(story: RunReport) -> str:
    answered = f", {story.answered} answered" if story.answered else ""
    return f"{count(story.done, 'task')} done{answered}, {story.blocked} blocked, {story.open} open"


def facts(story: RunReport) -> list[str]:
    """The report's summary lines: how the run ended, when it ran and what it cost."""
    ending = f"Ended with exit {story.code}: {story.reason}" if story.code is not None else f"The run is {story.state}"
    where = f" on branch {story.branch}" if story.branch else ""
    who = f" with {', '.join(story.engines)}" if story.engines else ""
    budget = f" (limit {show_cost(story.max_cost)})" if story.max_cost else ""
    lines = [
        one_line(ending.replace("is crashed", "crashed"), 400),
        f"From {show_time(story.started)}, {show_duration(story.ended - story.started)}{where}{who}",
        f"{count(story.commits, 'commit')}; {spending(story)}{budget}",
        _setbacks(story),
    ]
    if story.known_failures is not None:
        lines.append(f"{count(story.known_failures, 'known failure')} left")
    if story.dropped:
        lines.append(f"Dropped, and so not built: {listing(story.dropped, 50)}")
    if story.gate_limit:
        lines.append(_limited_by_gate(story.gate_limit))
    for name, worker in sorted(story.workers.items()):
        lines.append(f"On {name}: {count(worker.calls, 'call')}, {count(worker.gates, 'gate command')}")
    lines += _learning_facts(story)
    return lines


def _setbacks(story: RunReport) -> str:
    setbacks = [count(story.red_attempts, "failed attempt")]
    if story.waited:
        setbacks.append(f"{show_duration(story.waited)} of waiting")
    crashes = len(story.runs) - 1
    if crashes == 1:
        setbacks.append("resumed after a crash")
    elif crashes:
        setbacks.append(f"resumed after {crashes} crashes")
    return "; ".join(setbacks)


def _limited_by_gate(limit: GateLimit) -> str:
    return (
        f"The gate limited this run: for {show_duration(limit.waited)} finished work waited for it. "
        f"gate.jobs = {limit.better_jobs}, in place of {limit.jobs}, would save up to {show_duration(limit.gain)}, "
        "if there are cores for that and the tests use $VRALPHY_SLOT for ports and databases"
    )


def _learning_facts(story: RunReport) -> Iterator[str]:
    recoveries = story.recoveries
    if recoveries.tried:
        share = recoveries.landed / recoveries.tried
        rate = f"{recoveries.landed} of {count(recoveries.tried, 'stuck task')} ({share:.0%})"
        cost = "" if recoveries.cost is None else f" and {show_cost(recoveries.cost / recoveries.tried)}"
        yield f"Recovery landed {rate}, at {recoveries.rounds / recoveries.tried:.1f} rounds{cost} a task"
    if story.causes:
        causes = ", ".join(f"{cause} ({tasks} tasks)" for cause, tasks in story.causes.items())
        yield f"Recurring causes, over all runs: {causes}"


def cells(row: TaskRow) -> tuple[str, ...]:
    """Return a task's cells in the table of tasks, in the order of COLUMNS."""
    more = f" +{len(row.commits) - 1}" if len(row.commits) > 1 else ""
    return (
        OUTCOMES.get(row.outcome, row.outcome),
        row.commits[-1].id[:7] + more if row.commits else "",
        f"+{row.added} -{row.removed}" if row.commits else "",
        str(row.attempts) if row.outcome else "",
        show_duration(row.seconds),
        f"{row.tokens:,}" if row.tokens else "",
        "" if row.cost is None else show_cost(row.cost),
    )


def proof(commit: Commit) -> str:
    return proof_text(commit.proof, commit.tests, commit.only_loading) if commit.proof else ""


def description(row: TaskRow) -> list[str]:
    """Say what a task changed and why, whether the run added it by itself, where it ran, and its new dependencies."""
    lines = [commit.summary for commit in row.commits if commit.summary]
    if row.added_by_engine:
        lines.append("The run added this task by itself.")
    if row.workers:
        lines.append(f"Ran on {listing(row.workers, 20)}.")
    lines = list(dict.fromkeys(lines))
    packages = [name for commit in row.commits for name in commit.dependencies]
    if packages:
        lines.append(f"New dependencies: {listing(packages, 20)}")
    return lines


def details(row: TaskRow) -> list[str]:
    proofs = [one_line(proof(commit), 300) for commit in row.commits if commit.proof]
    return description(row) + list(dict.fromkeys(proofs))


def sections(story: RunReport) -> list[tuple[str, list[tuple[str, list[ActionItem]]]]]:
    """Return the sections "Needs you" and "Worth knowing". Each is a title and a list of (heading, items) pairs."""

    def grouped(*, is_note: bool) -> list[tuple[str, list[ActionItem]]]:
        items = (item for item in story.needs if item.is_note == is_note)
        return [(ACTION_HEADINGS[kind], list(same)) for kind, same in groupby(items, lambda item: item.kind)]

    needs = grouped(is_note=False)
    notes = grouped(is_note=True)
    found = [("Needs you" if needs else "Nothing needs you.", needs)]
    if notes:
        found.append(("Worth knowing", notes))
    return found


def results(story: RunReport) -> dict[str, str]:
    return {name: clip(text, 20_000) for name, text in outputs(story.outputs).items()}


def last_lines(output: str) -> list[str]:
    return [line[:200] for line in plain(output).split("\n") if line.strip()][-_OUTPUT_LINES:]


def criteria_lines(criteria: list[Criterion]) -> list[str]:
    lines = []
    indent = " " * 15
    for spec, own in product.by_spec(criteria).items():
        lines.append(f"  {plain(spec)}")
        for criterion in own:
            verdict = styled(f"{criterion.verdict:<9}", fg=product.COLOURS[criterion.verdict])
            lines.append(f"    {verdict}  {one_line(criterion.criterion, 300)}")
            details = [one_line(product.grounds(criterion), 600)]
            details += [f"| {line}" for line in output_lines(criterion)]
            details += [plain(str(path)) for path in product.evidence(criterion)]
            lines += [styled(indent + detail, dim=True) for detail in details]
    return lines


def output_lines(criterion: Criterion) -> list[str]:
    lines = last_lines(product.output(criterion))
    return lines[-_OUTPUT_LINES_IF_MET:] if criterion.met else lines


def _item_lines(item: ActionItem) -> list[str]:
    lines = [f"    {plain(item.task)}"] if item.task else []
    indent = " " * (6 if item.task else 4)
    lines.append(indent + one_line(item.text, 600))
    lines += [styled(f"{indent}| {line}", dim=True) for line in last_lines(item.output)]
    return lines + [f"{indent}To {why}: {styled(how, fg='cyan')}" for why, how in item.commands.items()]


def as_terminal(story: RunReport) -> str:
    lines = [styled(f"{story.project}: {headline(story)}", bold=True), *map(plain, facts(story)), ""]
    if story.criteria:
        lines.append(styled(f"The product: {product.tally(story.criteria)}", bold=True))
        if story.start:
            lines.append(f"  To start it: {styled(plain(story.start), fg='cyan')}")
        lines += [*criteria_lines(story.criteria), ""]
    for number, (title, groups) in enumerate(sections(story)):
        if number:
            lines.append("")
        lines.append(styled(title, bold=True))
        for heading, items in groups:
            lines.append(styled(f"  {heading}", fg="yellow"))
            lines += [line for item in items for line in _item_lines(item)]
    for name, text in results(story).items():
        lines += ["", styled(f"The workflow's {name}", bold=True), plain(text)]
    if story.tasks:
        lines += ["", *_task_table(story.tasks)]
    lines += ["", styled(f"Run {story.runs[-1]}. `vralphy log --task NAME` has the details.", dim=True)]
    return "\n".join(lines)


def _task_table(tasks: list[TaskRow]) -> list[str]:
    rows = [cells(task) for task in tasks]
    widths = [max(map(len, column)) for column in zip(COLUMNS, *rows, strict=True)]
    # The result and the commit are aligned to the left, and the figures after them to the right.
    columns = [f"{{:<{width}}}" for width in widths[:2]] + [f"{{:>{width}}}" for width in widths[2:]]
    layout = "  ".join(columns)
    lines = [styled(f"{layout.format(*COLUMNS)}  Task", bold=True)]
    for task, row in zip(tasks, rows, strict=True):
        line = f"{layout.format(*row)}  {one_line(task.task, 70)}"
        result = row[0]
        if result in _COLOURS:  # Colour comes after padding, since its escape codes would count as width.
            line = line.replace(result, styled(result, fg=_COLOURS[result]), 1)
        lines.append(line)
        for text in details(task):
            wrapped = textwrap.indent(textwrap.fill(text, 110), "  ")
            lines.append(styled(wrapped, dim=True))
    return lines
