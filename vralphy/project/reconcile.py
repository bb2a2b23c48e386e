"""Undoing the engine's edits to the plan that it is not allowed to make."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from vralphy.errors import BadFile
from vralphy.project.plan import DONE, OPEN, Plan, Task


@dataclass(frozen=True)
class Reconciled:
    plan: Plan
    own: Task | None  # the engine's task, as it stands now
    undone: list[Task]  # other tasks that the engine closed or dropped, now restored
    grew: bool  # the engine added open tasks, or open steps to its own task
    restored: tuple[str, ...] = ()  # the labels of tasks whose `check` or `allow` was put back


def match_tasks(before: Plan, after: Plan) -> dict[int, Task]:
    """Map the line of each task in `before` to the same task in `after`, if it is still there."""
    if [task.heading for task in before.tasks] == [task.heading for task in after.tasks]:
        return {old.line: new for old, new in zip(before.tasks, after.tasks, strict=True)}
    pairs: dict[int, Task] = {}
    taken: set[int] = set()
    keys: tuple[Callable[[Task], object], ...] = (
        lambda task: (task.section, task.heading),
        lambda task: task.heading,
        lambda task: task.id.lower() or id(task),
    )
    for key in keys:
        free: dict[object, deque[Task]] = defaultdict(deque)
        for task in after.tasks:
            if task.line not in taken:
                free[key(task)].append(task)
        # Open tasks are matched first when done ones with the same title have been pruned.
        unpaired = [task for task in before.tasks if task.line not in pairs]
        if not unpaired:
            return pairs
        if len(after.tasks) < len(before.tasks):
            counts = Counter(map(key, unpaired))
            unpaired.sort(key=lambda t: t.state == DONE and counts[key(t)] > len(free[key(t)]))
        for task in unpaired:
            if same := free.get(key(task)):
                pairs[task.line] = same.popleft()
                taken.add(pairs[task.line].line)
    left = [task for task in before.tasks if task.line not in pairs and task.state != DONE]
    return pairs | _match_longer_titles(left, [task for task in after.tasks if task.line not in taken])


def _match_longer_titles(before: list[Task], after: list[Task]) -> dict[int, Task]:
    """Find the tasks whose title has had a remark added, or has been struck through."""
    longer: dict[str, deque[Task]] = {task.heading: deque() for task in before}
    lengths, free, pairs = set(map(len, longer)), {task.line for task in after}, {}
    for task in after:
        for start in longer.keys() & {task.heading.lstrip("~")[:length] for length in lengths}:
            longer[start].append(task)
    for task in before:
        while (same := longer[task.heading]) and task.line not in pairs:
            if (found := same.popleft()).line in free:
                free.remove(found.line)
                pairs[task.line] = found
    return pairs


def reconcile(before: Plan, after: Plan, own: Task | None, *, by_engine: bool = False) -> Reconciled:
    """Restore in `after` the unfinished tasks that the engine closed or dropped. Only `own` may close.

    Raises BadFile if the result is not a valid plan.
    """
    if not after.tasks and before.tasks:
        return Reconciled(before, own, [t for t in before.tasks if t.state != DONE], grew=False)
    pairs = match_tasks(before, after)
    unfinished = [task for task in before.tasks if task.state != DONE]
    dropped = [task for task in unfinished if task.line not in pairs]
    closed = [
        task for task in unfinished if task is not own and pairs.get(task.line, task).state not in (task.state, OPEN)
    ]
    if closed or dropped:
        after = _restore_tasks(before, after, pairs, closed, dropped)
        pairs = match_tasks(before, after)
        if lost := [task for task in unfinished if task.line not in pairs]:
            raise BadFile("the plan", None, f"the task {lost[0].label} is gone")
    known = {task.line for task in pairs.values()}
    added = [task for task in after.having(OPEN) if task.line not in known]
    undone = [task for task in closed + dropped if task is not own]
    after.validate()
    if own is None and not by_engine:
        return Reconciled(after, None, undone, bool(added))
    position = after.tasks.index(pairs[own.line]) if own else 0
    after, restored = protect_check_and_allow(before, after, own)
    if own is None:
        return Reconciled(after, None, undone, bool(added), restored)
    now = after.tasks[position]
    new_steps = len(now.open_steps) > len(own.open_steps)
    after = _depend_on_subtasks(after, now, added)
    now = after.tasks[position]
    if now.state == DONE and (new_steps or not after.is_ready(now)):
        after = after.with_state(now, OPEN).validate()
    return Reconciled(after, after.tasks[position], undone, bool(added) or new_steps, restored)


def _restore_tasks(before: Plan, after: Plan, pairs: dict[int, Task], closed: list[Task], dropped: list[Task]) -> Plan:
    lines = list(after.lines)
    for task in closed:
        now = pairs[task.line]
        line = lines[now.line]
        lines[now.line] = line[: now.mark[0]] + task.state + line[now.mark[1] :]
    missing = {task.line for task in dropped}
    reinserted: dict[int, list[str]] = defaultdict(list)
    place = after.tasks[0].line
    for task in before.tasks:  # each goes back after the task that it used to follow
        if task.line in missing:
            reinserted[place].append(before.source(task).rstrip("\r\n") + "\n")
        elif task.line in pairs:
            place = pairs[task.line].end
    return Plan("".join(lines)).inserting_all({place: "".join(texts) for place, texts in reinserted.items()})


def _depend_on_subtasks(plan: Plan, parent: Task, added: list[Task]) -> Plan:
    """Make T4 depend on new tasks named like T4a or T4.1, even if its `after` omits them."""
    subtask_id = re.compile(re.escape(parent.id) + r"([.-]?[a-z]|[.-]\d+)", re.IGNORECASE)
    named = {name.lower() for name in parent.words("after")}
    subtasks = [t.id for t in added if subtask_id.fullmatch(t.id) and t.id.lower() not in named]
    if not (parent.id and subtasks):
        return plan
    try:
        return plan.with_field(parent, "after", ", ".join(subtasks)).validate()
    except BadFile:  # a cycle: the new tasks depend on the parent, so they are follow-ups
        return plan


def protect_check_and_allow(before: Plan, after: Plan, own: Task | None) -> tuple[Plan, tuple[str, ...]]:
    """Put each task's `check` and `allow` back. A new task may have a check, but an `allow` only if `own` has one.

    Also gives the labels of the tasks that this changes.
    """
    pairs, lines, restored = match_tasks(before, after), list(after.lines), []
    originals = {pairs[task.line].line: task for task in before.tasks if task.line in pairs}
    ending = "\r\n" if "\r\n" in after.text else "\n"
    for task in after.tasks:
        old = originals.get(task.line)
        if old:
            names = ["check"] * (task.checks != old.checks) + ["allow"] * (task.words("allow") != old.words("allow"))
        else:
            names = ["allow"] * bool(task.fields.get("allow") and not (own and own.may_change_tests))
        if not names:
            continue
        for index, _ in (field for name in names for field in task.fields.get(name, ())):
            lines[index] = ""
        kept = [before.lines[index] for name in names for index, _ in old.fields.get(name, ())] if old else []
        lines[task.line] = "".join(line.rstrip("\r\n") + ending for line in (lines[task.line], *kept))
        restored.append(task.label)
    return (Plan("".join(lines)).validate() if restored else after), tuple(restored)
