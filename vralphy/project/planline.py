"""Parsing one line of a plan, without its context."""

import re
from functools import lru_cache
from typing import NamedTuple

from vralphy.files import BOM

OPEN, DONE, BLOCKED = " ", "x", "!"
_STATES = {"": OPEN, "!": BLOCKED} | dict.fromkeys("xX✓✔✅", DONE)
_BULLET = r"(?:[-*+•◦▪–—]|\d{1,9}[.)])"
_CHECKBOX = re.compile(
    rf"\ufeff?\s*(?P<quote>>[>\s]*)?(?:#{{1,6}}\s+)?(?P<bullet>{_BULLET}\s*)?"
    r"(?:\*\*)?\[(?P<mark>\s{0,3}(?:[xX]|[^\w\s\]])?\s{0,3})\](?!\(\S*\)|\[\S*\]|:\s+\S+/)"
)
_FENCE = re.compile(rf"(?:{_BULLET}\s+)?(`{{3,}}(?!.*`)|~{{3,}})")
_HEADING = re.compile(r"#{1,6}(?:\s+|$)")
_FIELD = re.compile(
    rf"(?:{_BULLET}\s*)?[*_]*(spec|after|files|check|allow|blocked|research|agent)s?[*_]*\s*:(?:\*\*|__)?(.*)",
    re.IGNORECASE,
)
_ID = re.compile(r"([A-Za-z]{1,12}[-_]?\d[\w.-]*?|\d+(?:\.\d+)+)(?:(\s*:|\.| [-–—])\s+|\s+)(?=\S)")


class Checkbox(NamedTuple):
    state: str
    mark: tuple[int, int]  # the columns between the brackets
    heading: str
    id: str
    title: str
    problem: str  # why the line is not a valid task, or ""


class Line(NamedTuple):
    text: str
    indent: int
    fence: str
    heading: str | None
    box: Checkbox | None
    detail: tuple[str, str] | None  # a field's name and value


@lru_cache(maxsize=20_000)  # the plan is read after every call, and few of its lines change
def read_line(raw: str) -> Line:
    line = raw.removeprefix(BOM)
    text, box = line.strip(), _read_checkbox(raw)
    fence, heading, detail = _FENCE.match(text), _HEADING.match(text), _FIELD.match(text)
    return Line(
        text,
        len(line[: len(line) - len(line.lstrip())].expandtabs(4)),
        fence[1] if fence else "",
        text[heading.end() :] if heading else None,
        box,
        (detail[1].lower(), detail[2].strip()) if detail else None,
    )


def _read_checkbox(raw: str) -> Checkbox | None:
    if not (box := _CHECKBOX.match(raw)):
        return None
    mark = box["mark"].strip()
    if mark not in _STATES and not box["bullet"]:
        return None
    heading = " ".join(re.sub(r"<!--.*?(-->|$)", "", raw[box.end() :]).split())
    heading = re.sub(r"\*\*(\S(?:.*?\S)?)\*\*", r"\1", heading).removesuffix("**")
    if mark not in _STATES:
        problem = f"[{mark}] is no state; write [ ] for open, [x] for done or [!] for blocked"
    elif box["quote"]:
        problem = "a box in a quote may or may not be a task; drop the > or use a code fence"
    else:
        problem = "" if heading else "this box has no title"
    label = _ID.match(heading)
    title = heading[label.end() :] if label and label[2] else heading
    state = _STATES.get(mark, OPEN)
    return Checkbox(state, box.span("mark"), heading, label[1] if label else "", title, problem)
