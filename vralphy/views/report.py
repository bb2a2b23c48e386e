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
    setbacks = [count(story.red_attempts, "failed attempt")]
    setbacks += [f"{show_duration(story.waited)} of waiting"] if story.waited else []
    crashes = len(story.runs) - 1
    setbacks += [f"resumed after {'a crash' if crashes == 1 else f'{crashes} crashes'}"] if crashes else []
    return [
        one_line(ending.replace("is crashed", "crashed"), 400),
        f"From {show_time(story.started)}, {show_duration(story.ended - story.started)}{where}{who}",
        f"{count(story.commits, 'commit')}; {spending(story)}{budget}",
        "; ".join(setbacks),
        *([f"{count(story.known_failures, 'known failure')} left"] if story.known_failures is not None else []),
        *([f"Dropped, and so not built: {listing(story.dropped, 50)}"] if story.dropped else []),
        *([_limited_by_gate(story.gate_limit)] if story.gate_limit else []),
        *(
            f"On {name}: {count(w.calls, 'call')}, {count(w.gates, 'gate command')}"
            for name, w in sorted(story.workers.items())
        ),
        *_learning_facts(story),
    ]


def _limited_by_gate(limit: GateLimit) -> str:
    return (
        f"The gate limited this run: for {show_duration(limit.waited)} finished work waited for it. "
        f"gate.jobs = {limit.better_jobs}, in place of {limit.jobs}, would save up to {show_duration(limit.gain)}, "
        "if there are cores for that and the tests use $VRALPHY_SLOT for ports and databases"
    )


def _learning_facts(story: RunReport) -> Iterator[str]:
    if (recoveries := story.recoveries).tried:
        share = recoveries.landed / recoveries.tried
        rate = f"{recoveries.landed} of {count(recoveries.tried, 'stuck task')} ({share:.0%})"
        cost = "" if recoveries.cost is None else f" and {show_cost(recoveries.cost / recoveries.tried)}"
        yield f"Recovery landed {rate}, at {recoveries.rounds / recoveries.tried:.1f} rounds{cost} a task"
    if story.causes:
        yield "Recurring causes, over all runs: " + ", ".join(f"{c} ({n} tasks)" for c, n in story.causes.items())


def cells(row: TaskRow) -> tuple[str, ...]:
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
    """What a task has changed and why, and what about it the user has not asked for."""
    packages = [name for commit in row.commits for name in commit.dependencies]
    lines = [commit.summary for commit in row.commits] + ["The run added this task by itself."] * row.added_by_engine
    lines += [f"Ran on {listing(row.workers, 20)}."] if row.workers else []
    return [*dict.fromkeys(filter(None, lines)), *([f"New dependencies: {listing(packages, 20)}"] if packages else [])]


def details(row: TaskRow) -> list[str]:
    return description(row) + list(
        dict.fromkeys(one_line(proof(commit), 300) for commit in row.commits if commit.proof)
    )


def sections(story: RunReport) -> list[tuple[str, list[tuple[str, list[ActionItem]]]]]:
    """What needs a person and what is only worth knowing: each with its title, and its items by heading."""

    def grouped(*, is_note: bool) -> list[tuple[str, list[ActionItem]]]:
        items = (item for item in story.needs if item.is_note == is_note)
        return [(ACTION_HEADINGS[kind], list(same)) for kind, same in groupby(items, lambda item: item.kind)]

    needs = grouped(is_note=False)
    notes = grouped(is_note=True)
    found = [("Needs you" if needs else "Nothing needs you.", needs)]
    return [*found, ("Worth knowing", notes)] if notes else found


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
        lines += [f"  To start it: {styled(plain(story.start), fg='cyan')}"] if story.start else []
        lines += [*criteria_lines(story.criteria), ""]
    for number, (title, groups) in enumerate(sections(story)):
        lines += ["", styled(title, bold=True)] if number else [styled(title, bold=True)]
        for heading, items in groups:
            lines.append(styled(f"  {heading}", fg="yellow"))
            lines += [line for item in items for line in _item_lines(item)]
    for name, text in results(story).items():
        lines += ["", styled(f"The workflow's {name}", bold=True), plain(text)]
    rows = [(*COLUMNS, "Task"), *((*cells(row), one_line(row.task, 70)) for row in story.tasks)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "  ".join(f"{{:{'<' if i < 2 else '>'}{width}}}" for i, width in enumerate(widths[:-1]))
    coloured = {name: styled(name, fg=colour) for name, colour in _COLOURS.items()}
    table = [f"{layout.format(*row)}  {row[-1]}".replace(row[0], coloured.get(row[0], row[0]), 1) for row in rows]
    if story.tasks:
        lines += ["", styled(table[0], bold=True)]
    for row, line in zip(story.tasks, table[1:], strict=True):
        lines += [line, *(styled(textwrap.indent(textwrap.fill(text, 110), "  "), dim=True) for text in details(row))]
    return "\n".join(
        [*lines, "", styled(f"Run {story.runs[-1]}. `vralphy log --task NAME` has the details.", dim=True)]
    )
