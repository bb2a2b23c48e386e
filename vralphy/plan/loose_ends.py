"""Finding lines of a plan that look like open work, but are not written as tasks, so that a run would skip them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from vralphy.plan.line import DONE
from vralphy.plan.plan import Plan
from vralphy.text import one_line

# A heading that is numbered like a piece of work: "Phase 2", "T3: title" or "1.2 title".
_NUMBERED = re.compile(r"\W*(?:(?:task|phase|step|milestone|story) #?\d|[a-z]{1,4}-?\d+[:.]\s|\d+\.\d)", re.IGNORECASE)
_UNFINISHED = re.compile(
    r"\b(?:to[ -]?dos?|wip|in progress|pending|remaining|backlog|not (?:started|done)|incomplete)\b|[⬜🚧⏳☐❌]|\[\W\]",
    re.IGNORECASE,
)
_FINISHED = re.compile(r"(?<!not )\b(?:done|completed?|finished|shipped|dropped)\b|[✅✓✔☑]|~~", re.IGNORECASE)
# In a title such as "Task 2: Show completed orders", the word "completed" does not say that the task is finished.
_IN_A_TITLE = re.compile(r"(?<=\w )(?:done|completed?|finished|shipped|dropped)(?= (?!on |in |at )[a-z])")
# Something that a person may have meant as an open box: `[ ]` inside a line, `☐`, `TODO`, `[50%]` or `[1/3]`.
_LIKE_A_BOX = re.compile(r"(?<![\w\]])\[ \]|\uff3b\s?\uff3d|[☐⬜🔲]|^\W*(?:TODO\b|\[(?:\d+%|\d+/\d+|WIP)\](?!\())")
_STATUS = re.compile(r"\W*status\W{0,2}[:\uff1a]", re.IGNORECASE)


class _Heading(NamedTuple):
    level: int
    line: int
    finished: bool | None  # what it or a heading above it says; None if none of them says anything


def loose_ends(plan: Plan) -> list[str]:
    """One message for each such line, in the plan's order."""
    found = dict.fromkeys(plan.tagged, "has no box")
    found |= dict.fromkeys(_open_headings(plan), "is a heading with no box")
    found |= dict.fromkeys(_odd_boxes(plan), "looks like a box, but is not written as `- [ ] title`")
    for task in plan.having(DONE):
        found |= dict.fromkeys(plan.open_steps_at(task), "is open under a ticked task")
    return [f"line {at + 1} {why}: {one_line(plan.lines[at])}" for at, why in sorted(found.items())]


def _odd_boxes(plan: Plan) -> Iterator[int]:
    in_tasks: set[int] = set()
    for task in plan.tasks:
        in_tasks.update(plan.span(task.line) if task.state == DONE else range(task.line, task.end))
    for index, line, hidden in plan.nonempty_lines():
        is_item = line.bullet or line.text.startswith("|") or re.match(r"[\w.]+[.)] |\W", line.text)
        is_candidate = is_item and not (hidden or line.box or line.heading is not None or index in in_tasks)
        if is_candidate and _LIKE_A_BOX.search(re.sub(r"`[^`]*`", "", line.text)):
            yield index


def _open_headings(plan: Plan) -> set[int]:
    """The lines of the headings that read like work, with no box below them and no sign of being finished."""
    found: set[int] = set()
    above: list[_Heading] = []  # the headings that the current line is under, outermost first
    for index, line, hidden in plan.nonempty_lines():
        if hidden:
            continue
        if line.heading is not None:
            level = len(line.text) - len(line.text.lstrip("#"))
            above = [heading for heading in above if heading.level < level]
            finished = above[-1].finished if above else None
            if level > 1:  # a level 1 heading is the title of the whole plan
                if _UNFINISHED.search(line.text):
                    finished = False
                elif _FINISHED.search(_IN_A_TITLE.sub("", line.text)):
                    finished = True
                if finished is False or (not finished and _NUMBERED.match(line.heading)):
                    found.add(index)
            above.append(_Heading(level=level, line=index, finished=finished))
        if line.box:
            found -= {heading.line for heading in above}
        elif above and _STATUS.match(line.text):
            if _UNFINISHED.search(line.text) and above[-1].level > 1:
                found.add(above[-1].line)
            elif _FINISHED.search(line.text):
                found -= {heading.line for heading in above}
    return found
