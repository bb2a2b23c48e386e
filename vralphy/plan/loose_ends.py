"""What looks like open work in a plan, but is no task that a run would take up."""

import re
from collections.abc import Iterator

from vralphy.plan.line import DONE
from vralphy.plan.plan import Plan
from vralphy.text import one_line

_NUMBERED = re.compile(r"\W*(?:(?:task|phase|step|milestone|story) #?\d|[a-z]{1,4}-?\d+[:.]\s|\d+\.\d)", re.IGNORECASE)
_UNFINISHED = re.compile(
    r"\b(?:to[ -]?dos?|wip|in progress|pending|remaining|backlog|not (?:started|done)|incomplete)\b|[⬜🚧⏳☐❌]|\[\W\]",
    re.IGNORECASE,
)
_FINISHED = re.compile(r"(?<!not )\b(?:done|completed?|finished|shipped|dropped)\b|[✅✓✔☑]|~~", re.IGNORECASE)
# In a task's title such a word is no mark of its state: "Task 2: Show completed orders".
_IN_A_TITLE = re.compile(r"(?<=\w )(?:done|completed?|finished|shipped|dropped)(?= (?!on |in |at )[a-z])")
_LIKE_A_BOX = re.compile(r"(?<![\w\]])\[ \]|\uff3b\s?\uff3d|[☐⬜🔲]|^\W*(?:TODO\b|\[(?:\d+%|\d+/\d+|WIP)\](?!\())")
_STATUS = re.compile(r"\W*status\W{0,2}[:\uff1a]", re.IGNORECASE)


def loose_ends(plan: Plan) -> list[str]:
    """Each with its line, in the plan's order."""
    found = dict.fromkeys(plan.tagged, "has no box") | dict.fromkeys(_open_headings(plan), "is a heading with no box")
    found |= dict.fromkeys(_odd_boxes(plan), "looks like a box, but is not written as `- [ ] title`")
    for task in plan.having(DONE):
        found |= dict.fromkeys(plan.open_steps_at(task), "is open under a ticked task")
    return [f"line {at + 1} {why}: {one_line(plan.lines[at])}" for at, why in sorted(found.items())]


def _odd_boxes(plan: Plan) -> Iterator[int]:
    in_tasks = {
        at for task in plan.tasks for at in (plan.span(task.line) if task.state == DONE else range(task.line, task.end))
    }
    for index, line, hidden in plan.nonempty_lines():
        is_item = line.bullet or line.text.startswith("|") or re.match(r"[\w.]+[.)] |\W", line.text)
        is_candidate = is_item and not (hidden or line.box or line.heading is not None or index in in_tasks)
        if is_candidate and _LIKE_A_BOX.search(re.sub(r"`[^`]*`", "", line.text)):
            yield index


def _open_headings(plan: Plan) -> set[int]:
    """Those that read like work, with no box below them and no sign of being finished."""
    found: set[int] = set()
    above: list[tuple[int, int, bool | None]] = []  # level, index, and whether it or a parent says "finished"
    for index, line, hidden in plan.nonempty_lines():
        if hidden:
            continue
        if line.heading is not None:
            level = len(line.text) - len(line.text.lstrip("#"))
            above = [heading for heading in above if heading[0] < level]
            finished = above[-1][2] if above else None
            if level > 1:  # the title speaks of the whole plan
                says_finished = bool(_FINISHED.search(_IN_A_TITLE.sub("", line.text)))
                finished = False if _UNFINISHED.search(line.text) else says_finished or finished
                if finished is False or (not finished and _NUMBERED.match(line.heading)):
                    found.add(index)
            above.append((level, index, finished))
        if line.box:
            found -= {at for _, at, _ in above}
        elif above and _STATUS.match(line.text):
            if _UNFINISHED.search(line.text) and above[-1][0] > 1:
                found.add(above[-1][1])
            elif _FINISHED.search(line.text):
                found -= {at for _, at, _ in above}
    return found
