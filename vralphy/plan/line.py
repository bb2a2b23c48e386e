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
PROPOSED = "?"  # an engine has added the task, and the user has not approved it yet
_STATES = {"": OPEN, "!": BLOCKED, "-": DROPPED, "?": PROPOSED} | dict.fromkeys("xX✓✔✅", DONE)
_BULLET = r"(?:[-*+•◦▪–—]|\d{1,9}[.)])"
# States that people make up, such as [~] or [wip]. Any other word in brackets may be a tag, such as [API].
_OWN_MARK = (
    r"[^\W\d_]|xx|wip|to[ -]?do|tbd|doing|in[ _-](?:progress|review)|(?:not )?started|partial|pending|open|next|later"
    r"|blocked|waiting|(?:on )?hold|deferred|skip(?:ped)?|done"
)
# A line that starts with a box: `- [ ]`, `1. [x]`, `### [!]` or `- **[ ]`. A star behind it, as in `- [ ]*`, marks an
# optional task. Links such as `[x](url)` do not match.
_CHECKBOX = re.compile(
    rf"\ufeff?\s*(?P<quote>>[>\s]*)?(?:#{{1,6}}\s+)?(?P<bullet>{_BULLET}\s*)?(?:\*\*|~~)?"
    rf"\\?\[(?P<mark>\s{{0,3}}(?:(?i:{_OWN_MARK})|\\?_|[^\w\s\[\]]{{1,3}})?\s{{0,3}})\]"
    r"(?!\(\S*\)|\[\S*\]|:\s+\S+/)(?P<optional>\\?\*(?=\s))?"
)
_ITEM = re.compile(rf"{_BULLET}\s+")
# A list item with a word in brackets where a box would be, such as `- [soon] title`.
TAGGED = re.compile(rf"{_BULLET}\s+\[[^\W\d][^\]]*\]\s+\S")
_FENCE = re.compile(rf"(?:{_BULLET}\s+)?(`{{3,}}(?!.*`)|~{{3,}})")
_HEADING = re.compile(r"#{1,6}(?:\s+|$)")
# A field of a task, such as `- check: make test` or `**Files:** src/`. The groups are its name and its value.
_FIELD = re.compile(
    rf"(?:{_BULLET}\s*)?[*_]*"
    r"(spec|after|files|check|allow|blocked|research|agent|imported|rejected|criterion|scenario|label)s?"
    r"[*_]*\s*[:\uff1a](?:\*\*|__)?(.*)",
    re.IGNORECASE,
)
# The id that starts a title, as in `T1: title`, `AUTH-12 - title` or `2.3 title`. Group 2 is the separator, if any.
_ID = re.compile(r"([A-Za-z]{1,12}[-_]?\d[\w.-]*?|\d+(?:\.\d+)+)(?:((?:\s*:|\.| [-–—])\s|\s*\uff1a)\s*|\s+)(?=\S)")
# A title that is struck through, such as `~~title~~` or `T1: ~~title~~ (why)`. `~~old~~ new` is only a rewording.
_STRUCK = re.compile(r"((?:[\w.-]+(?:[:\uff1a]| [-–—])? )?)~~([^~]+)~~(\s*(?:[-–—(:;,.\uff1a\uff08].*)?)")


class Checkbox(NamedTuple):
    state: str
    mark: tuple[int, int]  # the columns between the brackets
    heading: str  # the text after the box, with the id
    id: str
    title: str
    optional: bool
    struck: bool  # the title is ~~struck through~~
    problem: str  # why the line is not a valid task, or ""


class Line(NamedTuple):
    text: str
    indent: int
    fence: str  # the ``` or ~~~ of a code fence, or ""
    heading: str | None  # the text of a Markdown heading
    box: Checkbox | None
    detail: tuple[str, str] | None  # a field's name and value
    bullet: str  # a list item's bullet, with the space after it

    @property
    def is_block(self) -> bool:
        """Whether this line ends the paragraph above it."""
        return bool(self.bullet or self.box or self.fence or self.heading is not None)


@lru_cache(maxsize=20_000)  # the plan is read after every engine call, and few of its lines change
def read_line(raw: str) -> Line:
    line = raw.removeprefix(BOM)
    text = line.strip()
    box = _read_checkbox(raw)
    fence = _FENCE.match(text)
    heading = _HEADING.match(text)
    detail = _FIELD.match(text)
    item = _ITEM.match(text)
    leading_space = line[: len(line) - len(line.lstrip())]
    return Line(
        text=text,
        indent=len(leading_space.expandtabs(4)),
        fence=fence[1] if fence else "",
        heading=text[heading.end() :] if heading else None,
        box=box,
        detail=(detail[1].lower(), detail[2].strip()) if detail else None,
        bullet=item[0] if item else "",
    )


def _read_checkbox(raw: str) -> Checkbox | None:
    if not (box := _CHECKBOX.match(raw)):
        return None
    mark = box["mark"].strip().removesuffix("\ufe0f")
    if mark not in _STATES and not box["bullet"]:
        return None
    # spec-kit tags parallel tasks with [P], and explains that in a line `- [P] ...` that is no task.
    if mark == "P" and not _ID.match(raw[box.end() :].lstrip()):
        return None
    without_comments = re.sub(r"<!--.*?(-->|$)", "", raw[box.end() :])
    heading = " ".join(without_comments.split())
    heading = re.sub(r"\*\*(\S(?:.*?\S)?)\*\*", r"\1", heading).removesuffix("**")  # drop bold
    if "~~" in box[0]:  # the strike-through starts before the box
        heading = "~~" + heading
    state = _STATES.get(mark, OPEN)
    struck = _STRUCK.fullmatch(heading)
    if struck and struck[1]:
        # Only an id or a number may stand before the struck text. `_ID` needs a title after the id, hence the "a".
        starts_with_id = _ID.match(struck[1] + "a") or struck[1][0].isdigit()
        if not starts_with_id:
            struck = None
    if struck:
        heading = "".join(struck.groups())
        state = DONE if state == DONE else DROPPED
    heading = unescaped(heading)
    if mark not in _STATES:
        problem = f"[{mark}] is no state; write [ ] for open, [x] for done, [!] for blocked or [-] for dropped"
    elif box["quote"]:
        problem = "a box in a quote may or may not be a task; drop the > or use a code fence"
    elif not heading:
        problem = "this box has no title"
    else:
        problem = ""
    label = _ID.match(heading)
    title = heading[label.end() :] if label and label[2] else heading
    return Checkbox(
        state=state,
        mark=box.span("mark"),
        heading=heading,
        id=label[1] if label else "",
        title=title,
        optional=bool(box["optional"]),
        struck=bool(struck),
        problem=problem,
    )
