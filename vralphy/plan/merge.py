"""A three-way merge of the plan, by task and not by line.

`base` is the common ancestor, `tip` is the version to merge into, and `theirs` has the changes to apply.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import suppress

from vralphy.errors import BadFile
from vralphy.files import BOM
from vralphy.plan.line import OPEN
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import match_tasks
from vralphy.plan.task import Task

_WORD = re.compile(r"[\w-](?:[\w.-]*[\w-])?")


def merge_plans(base: Plan, theirs: Plan, tip: Plan) -> Plan:
    """Apply the changes from `base` to `theirs` onto `tip`. Raises BadFile if the result is invalid."""
    if base.text == theirs.text or tip.text == theirs.text:
        return tip
    if base.text == tip.text:
        return theirs.validate()
    renumbered = _renumber_clashing_ids(base, theirs, tip)
    merged = _with_edits_and_additions(base, renumbered, tip)
    with suppress(BadFile):  # if a task in `tip` depends on a deleted one, the deletions are left out
        return _without_deleted(base, theirs, merged).validate()
    return merged


def _without_deleted(base: Plan, theirs: Plan, merged: Plan) -> Plan:
    """Remove the tasks that `theirs` has deleted, except those that the other side has changed."""
    kept = match_tasks(base, theirs)
    deleted = [task for task in base.tasks if task.line not in kept]
    if not deleted:
        return merged
    lines = list(merged.lines)
    found = match_tasks(base, merged)
    for task in deleted:
        now = found.get(task.line)
        if now and _lines_of(merged, now) == _lines_of(base, task):
            lines[now.line : now.end] = [""] * (now.end - now.line)
    return merged.replacing(0, len(lines), "".join(lines))


def _with_edits_and_additions(base: Plan, theirs: Plan, tip: Plan) -> Plan:
    """Walk through `theirs`, a task or a line at a time, and apply each edit or addition to the lines of `tip`."""
    at_base = {task.line: task for task in base.tasks}
    origins = {task.line: at_base[line] for line, task in match_tasks(base, theirs).items()}
    at_tip = match_tasks(base, tip)
    added_at_tip = {task.heading: task for task in _added_tasks(base, tip)}
    tip_text = _non_task_lines(tip)
    places = defaultdict(list)  # for each text outside the tasks, the lines of `tip` that have it
    for at, line in tip_text.items():
        places[line].append(at)
    lines = [[line] for line in _strip_newlines(tip.lines)]  # what each line of `tip` becomes
    before: dict[int, list[str]] = defaultdict(list)  # what is inserted before each line of `tip`
    known = Counter(_non_task_lines(base).values())  # the text of `base` that the walk has not met yet
    added_text = Counter(tip_text.values()) - known
    gap: list[str] = []  # a blank line that `tip` lacks, kept only beside what `theirs` added
    place = 0  # the line of `tip` that the walk has reached
    index = 0
    starts = {task.line: task for task in theirs.tasks}
    while index < len(theirs.lines):
        task = starts.get(index)
        end = task.end if task else index + 1
        block = _strip_newlines(theirs.lines[index:end])
        index += len(block)
        is_blank = not (task or block[0].strip())
        if is_blank:
            is_blank_at_tip = not tip_text.get(place, "text").strip()
            if is_blank_at_tip:
                place += 1
            elif before[place]:
                before[place] += block
            else:
                gap = block
            continue
        if not task and (known[block[0]] > 0 or added_text[block[0]] > 0):  # both sides may have added the same line
            counter = known if known[block[0]] > 0 else added_text
            counter[block[0]] -= 1
            same = places[block[0]]
            nearest = bisect_left(same, place)
            if nearest < len(same):
                place = same[nearest] + 1
        elif task and (origin := origins.get(task.line)):
            if now := at_tip.get(origin.line):
                merged = _merge_task(_lines_of(base, origin), block, _lines_of(tip, now))
                only_tip_changed_state = task.state == origin.state != now.state
                if only_tip_changed_state and block[0] != _lines_of(base, origin)[0]:
                    # One side has reworded the task, and the other has ticked it.
                    merged[0] = _strip_newlines(theirs.title_lines(task, now.state))[0]
                lines[now.line : now.end] = [merged, *[[]] * (now.end - now.line - 1)]
                place = now.end
        elif task and (twin := added_at_tip.get(task.heading)):  # both sides have added the same task
            if twin.state == OPEN and task.state != OPEN:
                lines[twin.line : twin.end] = [block, *[[]] * (twin.end - twin.line - 1)]
        else:
            before[place] += gap + block
        gap = []
    for at, line in tip_text.items():  # what is left in `known` is text that `theirs` has deleted
        if known[line] > 0 and line.strip():
            known[line] -= 1
            lines[at] = []
    result = [line for at, own in enumerate([*lines, []]) for line in (*before[at], *own)]
    return Plan(_joined(result, like=tip)).validate()


def _joined(lines: list[str], *, like: Plan) -> str:
    """Join lines with the line ends and the BOM of another plan."""
    newline = "\r\n" if "\r\n" in like.text else "\n"
    text = "".join(line + newline for line in lines)
    return BOM + text if like.text.startswith(BOM) else text


def _strip_newlines(lines: list[str]) -> list[str]:
    return [line.removeprefix(BOM).rstrip("\r\n") for line in lines]


def _lines_of(plan: Plan, task: Task) -> list[str]:
    return _strip_newlines(plan.lines[task.line : task.end])


def _non_task_lines(plan: Plan) -> dict[int, str]:
    taken = {index for task in plan.tasks for index in range(task.line, task.end)}
    return {index: line for index, line in enumerate(_strip_newlines(plan.lines)) if index not in taken}


def _added_tasks(base: Plan, plan: Plan) -> list[Task]:
    old = {task.line for task in match_tasks(base, plan).values()}
    return [task for task in plan.tasks if task.line not in old]


def _merge_task(base: list[str], theirs: list[str], tip: list[str]) -> list[str]:
    if base == theirs:
        return tip
    kept = [line for line in theirs[1:] if line in tip or line not in base]
    added = [line for line in tip[1:] if line not in base and line not in theirs]
    title = tip[0] if theirs[0] == base[0] else theirs[0]
    return [title, *kept, *added]


def _renumber_clashing_ids(base: Plan, theirs: Plan, tip: Plan) -> Plan:
    """Renumber the new tasks in `theirs` whose id `tip` uses for a different task."""
    number = max(theirs.next_number, tip.next_number)
    lines = list(theirs.lines)
    new_ids: dict[str, str] = {}
    for task in _added_tasks(base, theirs):
        clash = tip.by_id.get(task.id.lower())
        if clash and clash.heading != task.heading:
            new_id = f"T{number + len(new_ids)}"
            new_ids[task.id.lower()] = new_id
            line = lines[task.line]
            box_end = task.mark[1]
            lines[task.line] = line[:box_end] + line[box_end:].replace(task.id, new_id, 1)
    for index in (at for task in theirs.tasks for at in theirs.field_lines(task, "after")):
        lines[index] = _WORD.sub(lambda word: new_ids.get(word[0].lower(), word[0]), lines[index])
    return Plan("".join(lines))
