"""Threads and their scores as text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from vralphy.journal import events as ev
from vralphy.journal.threads import ThreadRecord
from vralphy.text import count, listing, one_line
from vralphy.units import show_cost, show_duration, show_time


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[one_line(str(cell), 120) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _cost(cost: float | None) -> str:
    return "" if cost is None else show_cost(cost)


def as_list(threads: Iterable[ThreadRecord]) -> list[str]:
    rows = []
    for thread in threads:
        task = thread.task
        if thread.unmerged:
            task += f", unmerged: {thread.unmerged}"
        rows.append((thread.id, thread.type, thread.state, show_duration(thread.seconds), _cost(thread.cost), task))
    return table([("ID", "Type", "State", "Time", "Cost", "Task"), *rows])


def in_one_line(thread: ThreadRecord) -> str:
    files = f"{count(len(thread.created), 'file')} created, {len(thread.changed)} changed"
    gates = f"{count(thread.gates_passed, 'gate')} passed, {thread.gates_failed} failed"
    why = f" ({one_line(thread.reason, 100)})" if thread.reason and not thread.blockers else ""
    where = f" on {listing(thread.workers)}" if thread.workers else ""
    state = "stopped" if thread.state == "failed" and thread.blockers else thread.state  # it may only have asked
    return f"{state}{where}{why}: {files}; {gates}; {count(len(thread.done), 'task')} done"


def as_report(thread: ThreadRecord) -> list[str]:
    spent = [count(thread.calls, "call")]
    if thread.tokens:
        spent.append(count(thread.tokens, "token"))
    spent.append(_cost(thread.cost))
    rows = {
        "Thread": f"{thread.id} ({thread.type}), in run {thread.run}",
        "Task": thread.task,
        "State": ": ".join(filter(None, (thread.state, thread.reason))),
        "Time": f"{show_duration(thread.seconds)} from {show_time(thread.started)}",
        "Engine": ", ".join(filter(None, (thread.engine, *spent))),
        "Workers": listing(thread.workers, 20),
        "Gates": f"{thread.gates_passed} passed, {thread.gates_failed} failed",
        "Created": listing(thread.created, 20),
        "Changed": listing(thread.changed, 20),
        "Done": listing(thread.done, 20),
        "Blockers": listing(thread.blockers, 20),
        "Commits": " ".join(commit[:8] for commit in thread.commits[-10:]),
        "Saved": f"vralphy restore {thread.saved}" if thread.saved else "",
        "To merge": f"vralphy threads merge {thread.id}" if thread.unmerged and not thread.is_alive else "",
    }
    return [f"{name + ':':<10}{one_line(text, 2000)}" for name, text in rows.items() if text]


def _result(score: ev.Score) -> str:
    if score.won:
        return "won"
    return "green" if score.green else "not green"


def scores(event: ev.Scored) -> list[str]:
    """Return a table of the candidates that competed for one task."""
    rows = [
        (
            score.thread,
            score.engine,
            _result(score),
            f"{score.passes} of {score.of}" if score.of else "",
            score.attempts or "",
            score.lines if score.green else "",
            f"vralphy restore {score.saved}" if score.saved else "",
        )
        for score in event.scores
    ]
    lines = table([("Thread", "Engine", "Result", "Rivals' tests", "Attempts", "Lines", "Its work"), *rows])
    if event.reason:
        lines.append(f"The judge: {event.reason}")
    return lines


class Totals(Struct):
    threads: int
    completed: int
    failed: int
    killed: int
    tasks_done: int
    gates_passed: int
    gates_failed: int
    mean_seconds: float
    tokens: int
    cost: float | None


def analytics(threads: Iterable[ThreadRecord]) -> dict[str, Totals]:
    """Totals by thread type, over the threads that have ended."""
    by_type = defaultdict(list)
    for thread in threads:
        if not thread.is_alive:
            by_type[thread.type].append(thread)
    return {kind: _totals(group) for kind, group in by_type.items()}


def _totals(group: list[ThreadRecord]) -> Totals:
    states = [t.state for t in group]
    costs = [t.cost for t in group if t.cost is not None]
    return Totals(
        threads=len(group),
        completed=states.count("completed"),
        failed=states.count("failed"),
        killed=states.count("killed"),
        tasks_done=sum(len(t.done) for t in group),
        gates_passed=sum(t.gates_passed for t in group),
        gates_failed=sum(t.gates_failed for t in group),
        mean_seconds=round(sum(t.seconds for t in group) / len(group), 3),
        tokens=sum(t.tokens for t in group),
        cost=sum(costs) if costs else None,
    )


def as_analytics(totals: dict[str, Totals]) -> list[str]:
    head = "Type", "Threads", "Completed", "Failed", "Killed", "Tasks done", "Gates passed", "Mean time", "Cost"
    rows = [
        (
            kind,
            total.threads,
            total.completed,
            total.failed,
            total.killed,
            total.tasks_done,
            f"{total.gates_passed} of {total.gates_passed + total.gates_failed}",
            show_duration(total.mean_seconds),
            _cost(total.cost),
        )
        for kind, total in totals.items()
    ]
    return table([head, *rows])
