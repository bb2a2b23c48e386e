"""Undoing the engine's edits to the plan that it is not allowed to make."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from vralphy.errors import BadFile
from vralphy.files import BOM
from vralphy.plan.line import BLOCKED, DONE, DROPPED, OPEN, PROPOSED
from vralphy.plan.plan import Plan
from vralphy.plan.task import Task


@dataclass(frozen=True)
class Reconciled:
    """The plan after the engine's forbidden edits were undone, and what was found on the way."""

    plan: Plan
    own: Task | None  # the engine's task, as it stands now
    undone: list[Task]  # tasks that the engine closed, dropped or cut down without the right to, now restored
    grew: bool  # the engine added open tasks, or open steps to its own task
    restored: tuple[str, ...] = ()  # the labels of tasks whose `check` or `allow` was put back
    ticked_early: bool = False  # the engine ticked its task over open steps, so it is open again


def _wording(task: Task) -> str:
    """A title without the emphasis, which a formatter may spell another way."""
    return re.sub(r"[*_~]", "", task.heading)


def match_tasks(before: Plan, after: Plan) -> dict[int, Task]:
    """Map the line of each task in `before` to the same task in `after`, if it is still there."""
    if [task.heading for task in before.tasks] == [task.heading for task in after.tasks]:
        return {old.line: new for old, new in zip(before.tasks, after.tasks, strict=True)}
    pairs: dict[int, Task] = {}
    taken: set[int] = set()
    # Tasks are paired by each of these in turn, strictest first. `id(task)` keeps tasks without an id apart.
    keys: tuple[Callable[[Task], object], ...] = (
        lambda task: (task.section, task.heading),
        lambda task: task.heading,
        lambda task: task.id.lower() or id(task),
        _wording,
    )
    for key in keys:
        free: dict[object, deque[Task]] = defaultdict(deque)
        for task in after.tasks:
            if task.line not in taken:
                free[key(task)].append(task)
        unpaired = [task for task in before.tasks if task.line not in pairs]
        if not unpaired:
            return pairs
        if len(after.tasks) < len(before.tasks):
            # If done tasks were pruned and an open one has the same title, the open one is the one that is left.
            counts = Counter(map(key, unpaired))
            unpaired.sort(key=lambda t: t.state == DONE and counts[key(t)] > len(free[key(t)]))
        for task in unpaired:
            if same := free.get(key(task)):
                pairs[task.line] = same.popleft()
                taken.add(pairs[task.line].line)
    left = [task for task in before.tasks if task.line not in pairs and task.state != DONE]
    pairs |= _match_longer_titles(left, [task for task in after.tasks if task.line not in taken])
    return pairs | _match_reworded(before, after, pairs)


def _match_reworded(before: Plan, after: Plan, pairs: dict[int, Task]) -> dict[int, Task]:
    """Pair the tasks without an id that were reworded as they were closed: by their place, or as the only one left."""
    taken = {task.line for task in pairs.values()}
    # The unpaired tasks of `before` and of `after`, grouped by the line of the paired task above them.
    gaps: dict[int, tuple[list[Task], list[Task]]] = defaultdict(lambda: ([], []))
    above = -1
    for task in before.tasks:
        if task.line in pairs:
            above = pairs[task.line].line
        elif task.title == task.heading:
            gaps[above][0].append(task)
    above = -1
    for task in after.tasks:
        if task.line in taken:
            above = task.line
        elif task.state != OPEN:
            gaps[above][1].append(task)
    found: dict[int, Task] = {}
    gone = []
    closed = []
    for old, new in gaps.values():
        if len(old) != len(new):
            old = [task for task in old if task.state != DONE]
        found |= {task.line: now for task, now in zip(old, new, strict=False)}
        gone += old[len(new) :]
        closed += new[len(old) :]
    if len(gone) == len(closed) == 1:
        found[gone[0].line] = closed[0]
    return found


def _match_longer_titles(before: list[Task], after: list[Task]) -> dict[int, Task]:
    """Find the tasks whose title has had a remark added, or has been struck through."""
    longer: dict[str, deque[Task]] = {task.heading: deque() for task in before}
    lengths = set(map(len, longer))
    free = {task.line for task in after}
    pairs = {}
    for task in after:
        for start in longer.keys() & {task.heading.lstrip("~")[:length] for length in lengths}:
            longer[start].append(task)
    for task in before:
        same = longer[task.heading]
        while same and task.line not in pairs:
            found = same.popleft()
            if found.line in free:
                free.remove(found.line)
                pairs[task.line] = found
    return pairs


def reconcile(before: Plan, after: Plan, own: Task | None, *, by_engine: bool = False) -> Reconciled:
    """Restore in `after` the unfinished tasks that the engine closed or dropped. It may close only `own`, its task.

    Protected fields such as `check` are put back too, if there is an `own` task or `by_engine` is set.
    Raises BadFile if the result is not a valid plan.
    """
    if not after.tasks and before.tasks:
        return Reconciled(plan=before, own=own, undone=[t for t in before.tasks if t.state != DONE], grew=False)
    after = _without_nested_tasks(before, after)
    pairs = match_tasks(before, after)
    unfinished = [task for task in before.tasks if task.state != DONE]
    dropped = [task for task in unfinished if task.line not in pairs]
    kept = [(task, pairs[task.line]) for task in unfinished if task.line in pairs]
    edits = {}
    for task, now in kept:
        if edit := _corrected(before, after, task, now, own):
            edits[task.line] = edit
    closed = [task for task, now in kept if _is_forbidden_change(task, now, own)]
    if edits or dropped:
        after = _restore_tasks(before, after, pairs, edits, dropped)
        pairs = match_tasks(before, after)
        if lost := [task for task in unfinished if task.line not in pairs]:
            raise BadFile("the plan", None, f"the task {lost[0].label} is gone")
    known = {task.line for task in pairs.values()}
    added = [task for task in after.having(OPEN) if task.line not in known]
    undone = closed + [task for task in dropped if task is not own]
    after.validate()
    if own is None and not by_engine:
        return Reconciled(plan=after, own=None, undone=undone, grew=bool(added))
    position = after.tasks.index(pairs[own.line]) if own else 0
    after, restored = protect_check_and_allow(before, after, own)
    if own is None:
        return Reconciled(plan=after, own=None, undone=undone, grew=bool(added), restored=restored)
    now = after.tasks[position]
    has_new_steps = len(now.open_steps) > len(own.open_steps)
    after = _depend_on_subtasks(after, now, added)
    now = after.tasks[position]
    ticked_early = now.state == DONE and bool(now.open_steps)
    if ticked_early or (now.state == DONE and not after.is_ready(now)):
        after = after.with_state(now, OPEN).validate()
    return Reconciled(
        plan=after,
        own=after.tasks[position],
        undone=undone,
        grew=bool(added) or has_new_steps,
        restored=restored,
        ticked_early=ticked_early,
    )


def _without_nested_tasks(before: Plan, after: Plan) -> Plan:
    """Remove the tasks that were indented under another task and now read as its steps, so they can be restored."""
    if len(after.tasks) >= len(before.tasks) and not any(task.open_steps for task in after.tasks):
        return after
    pairs = match_tasks(before, after)
    steps = {step for task in before.tasks for step in task.open_steps}
    missing = {task.heading for task in before.tasks if task.state != DONE and task.line not in pairs} - steps
    if not missing:
        return after
    lines = list(after.lines)
    depth = None  # the indent of the nested task that is being removed
    for index, line, hidden in after.nonempty_lines():
        if depth is None or line.indent <= depth:
            is_missing_task = line.box and line.box.heading in missing and not hidden
            depth = line.indent if is_missing_task else None
        if depth is not None:
            lines[index] = ""
    return after if lines == after.lines else Plan("".join(lines), after.name)


def undo_closing(before: Plan, after: Plan) -> tuple[Plan, list[str], list[str]]:
    """Reopen the tasks that a planning call has ticked, and put back the imported tasks that it has dropped.

    Returns the plan, the labels of the restored tasks, and the labels of the other unfinished tasks that were dropped.
    """
    pairs = match_tasks(before, after)
    unfinished = [task for task in before.tasks if task.state in (OPEN, BLOCKED, PROPOSED)]
    gone = [task for task in unfinished if task.line not in pairs or pairs[task.line].state == DROPPED]
    imported = [task for task in gone if "imported" in task.fields]
    ticked = [task for task in unfinished if task.line in pairs and _is_closed_or_approved(task, pairs[task.line])]
    edits = {t.line: before.lines[t.line : t.end] for t in (*ticked, *imported) if t.line in pairs}
    if ticked or imported:
        deleted = [task for task in imported if task.line not in pairs]
        after = _restore_tasks(before, after, pairs, edits, deleted)
    known = {task.line for task in match_tasks(before, after).values()}
    # A new task that is ticked already has never had its `check` run.
    unchecked = [task for task in after.having(DONE) if task.line not in known and task.checks]
    undone = [task.label for task in (*ticked, *imported, *unchecked)]
    dropped = [task.label for task in gone if task not in imported]
    return after.with_states(unchecked, OPEN), undone, dropped


def _is_closed_or_approved(task: Task, now: Task) -> bool:
    has_other_state = now.state not in (task.state, DROPPED)
    return now.state == DONE or (has_other_state and PROPOSED in (task.state, now.state))


def _loses_steps(task: Task, now: Task) -> bool:
    """Whether more open steps have gone than were ticked."""
    gone = len(task.open_steps) - len(now.open_steps)
    ticked = max(now.done_steps - task.done_steps, 0)
    return gone > ticked


def _became_optional(task: Task, now: Task) -> bool:
    return now.optional and not task.optional


def _is_forbidden_change(task: Task, now: Task, own: Task | None) -> bool:
    """Whether an unfinished task has changed as only the user may change it."""
    allowed_states = (task.state, OPEN, DONE, BLOCKED) if task is own else (task.state, OPEN)
    is_revived = task.state in (DROPPED, PROPOSED) and now.state != task.state and task is not own
    is_split = task is own and now.state == OPEN and len(now.words("after")) > len(task.words("after"))
    is_cut = _loses_steps(task, now) and not is_split
    return now.state not in allowed_states or is_revived or _became_optional(task, now) or is_cut


def _corrected(before: Plan, after: Plan, task: Task, now: Task, own: Task | None) -> list[str]:
    """The lines to put in place of `now`, or none if it may stay. A task with no id gets its title back."""
    is_forbidden = _is_forbidden_change(task, now, own)
    has_same_id = task.id and task.id.lower() == now.id.lower()
    is_reworded = not (has_same_id or _wording(now).startswith(_wording(task)))
    if not (is_forbidden or is_reworded):
        return []
    if (is_forbidden and _loses_steps(task, now)) or (is_reworded and task is not own):
        return before.lines[task.line : task.end]
    state = task.state if is_forbidden else now.state
    if is_reworded or _became_optional(task, now) or task.state == DROPPED:
        title = before.title_lines(task, state)
    else:
        title = after.title_lines(now, state)
    return title + after.lines[after.paragraph_end(now) : now.end]


def _restore_tasks(
    before: Plan, after: Plan, pairs: dict[int, Task], edits: dict[int, list[str]], dropped: list[Task]
) -> Plan:
    """Replace tasks in `after` with their `edits`, which are keyed by line in `before`, and reinsert the `dropped`."""
    lines = [*after.lines, ""]
    ending = "\r\n" if "\r\n" in after.text else "\n"
    for line, edit in edits.items():
        now = pairs[line]
        text = "".join(part.removeprefix(BOM).rstrip("\r\n") + ending for part in edit)
        lines[now.line : now.end] = [text, *[""] * (now.end - now.line - 1)]
    missing = {task.line for task in dropped}
    reinserted: dict[int, list[str]] = defaultdict(list)
    place = after.tasks[0].line
    for task in before.tasks:  # each goes back after the task that it used to follow
        if task.line in missing:
            reinserted[place].append(before.source(task).rstrip("\r\n") + ending)
        elif task.line in pairs:
            place = pairs[task.line].end
    for place, texts in reinserted.items():
        text = "".join(texts)
        lacks_line_end = place and lines[place - 1] and not lines[place - 1].endswith(("\n", "\r"))
        if lacks_line_end:
            text = ending + text
        lines[place] = text + lines[place]
    return after.replacing(0, len(after.lines), "".join(lines))


def _depend_on_subtasks(plan: Plan, parent: Task, added: list[Task]) -> Plan:
    """Make T4 depend on new tasks named like T4a or T4.1, even if its `after` omits them."""
    named = {name.lower() for name in parent.words("after")}
    subtasks = [t.id for t in added if t.is_named_as_part_of(parent) and t.id.lower() not in named]
    if not subtasks:
        return plan
    try:
        return plan.with_field(parent, "after", ", ".join(subtasks)).validate()
    except BadFile:  # a cycle: the new tasks depend on the parent, so they are follow-ups
        return plan


def protect_check_and_allow(before: Plan, after: Plan, own: Task | None) -> tuple[Plan, tuple[str, ...]]:
    """Put each task's `check`, `allow` and `scenario` fields back as they were in `before`.

    A new task may have a `check`, but an `allow` only if `own` may change tests.
    Also returns the labels of the tasks that this changes.
    """
    pairs = match_tasks(before, after)
    lines = list(after.lines)
    restored = []
    originals = {pairs[task.line].line: task for task in before.tasks if task.line in pairs}
    ending = "\r\n" if "\r\n" in after.text else "\n"
    for task in after.tasks:
        old = originals.get(task.line)
        if old:
            is_same = {
                "check": task.checks == old.checks,
                "allow": task.words("allow") == old.words("allow"),
                "scenario": task.scenarios == old.scenarios,
            }
            names = [name for name in is_same if not is_same[name]]
        elif task.fields.get("allow") and not (own and own.may_change_tests):
            names = ["allow"]
        else:
            names = []
        if not names:
            continue
        for index in after.field_lines(task, *names):
            lines[index] = ""
        kept = [before.lines[index] for index in before.field_lines(old, *names)] if old else []
        title_end = after.paragraph_end(task) - 1
        lines[title_end] = "".join(line.rstrip("\r\n") + ending for line in (lines[title_end], *kept))
        restored.append(task.label)
    if restored:
        after = Plan("".join(lines), after.name).validate()
    return after, tuple(restored)
