"""Parsing one line of a plan, without its context."""

import re
from functools import lru_cache
from typing import NamedTuple

from vralphy.files import BOM
from vralphy.project.markdown import unescaped

OPEN = " "
DONE = "x"
BLOCKED = "!"
DROPPED = "-"
PROPOSED = "?"  # an engine has added it, and it waits for the user's yes
_STATES = {"": OPEN, "!": BLOCKED, "-": DROPPED, "?": PROPOSED} | dict.fromkeys("xX✓✔✅", DONE)
_BULLET = r"(?:[-*+•◦▪–—]|\d{1,9}[.)])"
# Marks of people's own. Any other word in brackets may be a tag, such as [API].
_OWN_MARK = (
    r"[^\W\d_]|xx|wip|to[ -]?do|tbd|doing|in[ _-](?:progress|review)|(?:not )?started|partial|pending|open|next|later"
    r"|blocked|waiting|(?:on )?hold|deferred|skip(?:ped)?|done"
)
_CHECKBOX = re.compile(
    rf"\ufeff?\s*(?P<quote>>[>\s]*)?(?:#{{1,6}}\s+)?(?P<bullet>{_BULLET}\s*)?(?:\*\*|~~)?"
    rf"\\?\[(?P<mark>\s{{0,3}}(?:(?i:{_OWN_MARK})|\\?_|[^\w\s\[\]]{{1,3}})?\s{{0,3}})\]"
    r"(?!\(\S*\)|\[\S*\]|:\s+\S+/)(?P<optional>\\?\*(?=\s))?"
)
_ITEM = re.compile(rf"{_BULLET}\s+")
TAGGED = re.compile(rf"{_BULLET}\s+\[[^\W\d][^\]]*\]\s+\S")
_FENCE = re.compile(rf"(?:{_BULLET}\s+)?(`{{3,}}(?!.*`)|~{{3,}})")
_HEADING = re.compile(r"#{1,6}(?:\s+|$)")
_FIELD = re.compile(
    rf"(?:{_BULLET}\s*)?[*_]*"
    r"(spec|after|files|check|allow|blocked|research|agent|imported|rejected|criterion|scenario|label)s?"
    r"[*_]*\s*[:\uff1a](?:\*\*|__)?(.*)",
    re.IGNORECASE,
)
_ID = re.compile(r"([A-Za-z]{1,12}[-_]?\d[\w.-]*?|\d+(?:\.\d+)+)(?:((?:\s*:|\.| [-–—])\s|\s*\uff1a)\s*|\s+)(?=\S)")
# After `~~old~~ new` there is still a task, but not after `~~old~~ (why)`.
_STRUCK = re.compile(r"((?:[\w.-]+(?:[:\uff1a]| [-–—])? )?)~~([^~]+)~~(\s*(?:[-–—(:;,.\uff1a\uff08].*)?)")


class Checkbox(NamedTuple):
    state: str
    mark: tuple[int, int]  # the columns between the brackets
    heading: str
    id: str
    title: str
    optional: bool
    struck: bool
    problem: str  # why the line is not a valid task, or ""


class Line(NamedTuple):
    text: str
    indent: int
    fence: str
    heading: str | None
    box: Checkbox | None
    detail: tuple[str, str] | None  # a field's name and value
    bullet: str  # with the space after it

    @property
    def is_block(self) -> bool:
        """Whether it ends the paragraph above."""
        return bool(self.bullet or self.box or self.fence or self.heading is not None)


@lru_cache(maxsize=20_000)  # the plan is read after every call, and few of its lines change
def read_line(raw: str) -> Line:
    line = raw.removeprefix(BOM)
    text = line.strip()
    box = _read_checkbox(raw)
    fence = _FENCE.match(text)
    heading = _HEADING.match(text)
    detail = _FIELD.match(text)
    return Line(
        text=text,
        indent=len(line[: len(line) - len(line.lstrip())].expandtabs(4)),
        fence=fence[1] if fence else "",
        heading=text[heading.end() :] if heading else None,
        box=box,
        detail=(detail[1].lower(), detail[2].strip()) if detail else None,
        bullet=item[0] if (item := _ITEM.match(text)) else "",
    )


def _read_checkbox(raw: str) -> Checkbox | None:
    if not (box := _CHECKBOX.match(raw)):
        return None
    mark = box["mark"].strip().removesuffix("\ufe0f")
    if mark not in _STATES and not box["bullet"]:
        return None
    if mark == "P" and not _ID.match(raw[box.end() :].lstrip()):  # spec-kit explains its tag for parallel tasks so
        return None
    heading = " ".join(re.sub(r"<!--.*?(-->|$)", "", raw[box.end() :]).split())
    heading = re.sub(r"\*\*(\S(?:.*?\S)?)\*\*", r"\1", heading).removesuffix("**")
    heading = ("~~" if "~~" in box[0] else "") + heading
    state = _STATES.get(mark, OPEN)
    struck = _STRUCK.fullmatch(heading)
    if struck and struck[1] and not (_ID.match(struck[1] + "a") or struck[1][0].isdigit()):
        struck = None
    if struck:
        heading = "".join(struck.groups())
        state = DONE if state == DONE else DROPPED
    heading = unescaped(heading)
    if mark not in _STATES:
        problem = f"[{mark}] is no state; write [ ] for open, [x] for done, [!] for blocked or [-] for dropped"
    elif box["quote"]:
        problem = "a box in a quote may or may not be a task; drop the > or use a code fence"
    else:
        problem = "" if heading else "this box has no title"
    label = _ID.match(heading)
    title = heading[label.end() :] if label and label[2] else heading
    name = label[1] if label else ""
    optional = bool(box["optional"])
    return Checkbox(
        state=state,
        mark=box.span("mark"),
        heading=heading,
        id=name,
        title=title,
        optional=optional,
        struck=bool(struck),
        problem=problem,
    )
