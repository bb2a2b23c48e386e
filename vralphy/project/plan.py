"""Reading the plan, and editing it by the fewest bytes.

A line scanner, not a Markdown parser: it is lenient about indentation, as people are, and it runs
several times per task on plans of a thousand tasks.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from vralphy.errors import BadFile
from vralphy.files import BOM
from vralphy.project.layout import PLAN
from vralphy.text import one_line

OPEN, DONE, BLOCKED = " ", "x", "!"
_STATES = {"": OPEN, "!": BLOCKED} | dict.fromkeys("xX✓✔✅", DONE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_BULLET = r"(?:[-*+•◦▪–—]|\d{1,9}[.)])"
_BOX = re.compile(
    rf"\ufeff?\s*(?P<quote>>[>\s]*)?(?:(?P<heading>#{{1,6}})\s+)?(?P<bullet>{_BULLET}\s*)?"
    r"(?:\*\*)?\[(?P<mark>\s{0,3}(?:[xX]|[^\w\s\]])?\s{0,3})\](?!\(\S*\)|\[\S*\]|:\s+\S+/)"
)
_FENCE = re.compile(rf"(?:{_BULLET}\s+)?(`{{3,}}(?!.*`)|~{{3,}})")
_HEADING = re.compile(r"#{1,6}(?:\s+|$)")
_FIELD = re.compile(
    rf"(?:{_BULLET}\s*)?[*_]*(spec|after|files|check|allow|blocked)s?[*_]*\s*:(?:\*\*|__)?(.*)",
    re.IGNORECASE,
)
_ID = re.compile(r"([A-Za-z]{1,12}[-_]?\d[\w.-]*?|\d+(?:\.\d+)+)(?:(\s*:|\.| [-–—])\s+|\s+)(?=\S)")
_NOTHING = ("", "none", "-", "—", "n/a", "nothing")


@dataclass
class Task:
    heading: str  # all that follows the box
    state: str = OPEN
    id: str = ""
    title: str = ""
    section: str = ""
    line: int = 0  # index of its first line; `end` is one past its last
    end: int = 0
    indent: int = 0
    mark: tuple[int, int] = (0, 0)  # the columns between the brackets
    fields: dict[str, list[tuple[int, str]]] = field(default_factory=dict)  # line, value
    open_steps: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return one_line(self.heading)

    def values(self, name: str) -> list[str]:
        found = (value for _, value in self.fields.get(name, ()))
        return [value for value in found if value.lower().rstrip(".") not in _NOTHING]

    def words(self, name: str) -> list[str]:
        return [word for value in self.values(name) for word in _split(value)]

    @property
    def checks(self) -> list[str]:
        quoted = (re.match(r"(`+)(.+?)\1(?!`)", value) for value in self.values("check"))
        return [m[2].strip() if m else v for m, v in zip(quoted, self.values("check"), strict=True)]

    @property
    def may_change_tests(self) -> bool:
        return "test-changes" in [word.lower() for word in self.words("allow")]

    @property
    def reason(self) -> str:
        """Why it is blocked, where the plan says so."""
        return "".join(self.values("blocked")[-1:])


def _split(value: str) -> list[str]:
    words = (word.strip("`*#.") for word in re.split(r"[,;&\s]+", re.sub(r"\(.*?\)", "", value)))
    return [word for word in words if word.lower() not in (*_NOTHING, "and")]


class Plan:
    """An immutable plan; each edit gives a new one. Call `validate` before following `after`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: list[str] = _LINE.findall(text)
        self.tasks: list[Task] = []
        self.has_prose = False
        self._scan()
        self._name_tasks()

    def _visible_lines(self) -> Iterator[tuple[int, str, bool]]:
        """Each non-empty line: index, text, and whether it is in a code fence or a comment."""
        closer, opened = "", 0
        for index, line in enumerate(self.lines):
            if not (text := line.removeprefix(BOM).strip()):
                continue
            if closer:
                fence_ends = text.startswith(closer) and not text.strip(closer[0])
                closer = "" if ("-->" in text if closer == "-->" else fence_ends) else closer
                yield index, text, True
            elif fence := _FENCE.match(text):
                closer, opened = fence[1], index
                yield index, text, True
            else:
                if "<!--" in text:
                    bare = re.sub(r"`[^`]*`", "", text)
                    if bare.rfind("<!--") > bare.rfind("-->") and (
                        text.startswith("<!--") or self._closes_soon(index)
                    ):
                        closer, opened = "-->", index
                yield index, text, text.startswith("<!--")
        if closer and any(map(_BOX.match, self.lines[opened + 1 :])):
            what = "comment" if closer == "-->" else "code fence"
            raise BadFile(PLAN, opened + 1, f"this {what} is never closed, and hides tasks below")

    def _closes_soon(self, index: int) -> bool:
        """After other text, `<!--` opens a comment only if its own paragraph closes it."""
        for line in self.lines[index + 1 : index + 50]:
            if "-->" in line or not line.strip():
                return "-->" in line and "<!--" not in line
        return False

    def _scan(self) -> None:
        task: Task | None = None
        section = ""
        for index, text, hidden in self._visible_lines():
            line = self.lines[index].removeprefix(BOM)
            indent = len(line[: len(line) - len(line.lstrip())].expandtabs(4))
            box = None if hidden else _BOX.match(self.lines[index])
            if box and box["mark"].strip() not in _STATES and not box["bullet"]:
                box = None
            detail = None if hidden or box else _FIELD.match(text)
            heading = None if hidden else _HEADING.match(text)
            self.has_prose |= not (hidden or heading)
            # One space of difference is a slip, not nesting.
            nested = task is not None and indent > task.indent + 1 and not (heading and indent < 2)
            if task and (nested or (detail and index == task.end)):
                task.end = index + 1
                if detail:
                    task.fields.setdefault(detail[1].lower(), []).append((index, detail[2].strip()))
                elif box and not box["mark"].strip():
                    task.open_steps.append(text)
            elif box:
                task = self._new_task(box, index, -2 if box["heading"] else indent, section)
            elif not hidden:
                task = None
                section = text[heading.end() :] if heading else section

    def _new_task(self, box: re.Match[str], index: int, indent: int, section: str) -> Task:
        mark = box["mark"].strip()
        heading = " ".join(re.sub(r"<!--.*?(-->|$)", "", box.string[box.end() :]).split())
        heading = re.sub(r"\*\*(\S(?:.*?\S)?)\*\*", r"\1", heading).removesuffix("**")
        if mark not in _STATES:
            problem = f"[{mark}] is no state; write [ ] for open, [x] for done or [!] for blocked"
        elif box["quote"]:
            problem = "a box in a quote may or may not be a task; drop the > or use a code fence"
        elif not heading:
            problem = "this box has no title"
        else:
            task = Task(heading, _STATES[mark], "", heading, section, index, index + 1, indent)
            task.mark = box.span("mark")
            self.tasks.append(task)
            return task
        raise BadFile(PLAN, index + 1, problem)

    def _name_tasks(self) -> None:
        found = [(task, match) for task in self.tasks if (match := _ID.match(task.heading))]
        # A label on several tasks, such as P0, is a priority and no id.
        self._uses = Counter(match[1].lower() for _, match in found)
        self.by_id: dict[str, Task] = {}
        for task, match in found:
            if self._uses[match[1].lower()] == 1:
                task.id = match[1]
                task.title = task.heading[match.end() :] if match[2] else task.heading
                self.by_id[task.id.lower()] = task

    def validate(self) -> "Plan":
        _ = self._links
        return self

    @cached_property
    def _links(self) -> dict[int, list[Task]]:
        links: dict[int, list[Task]] = {}
        for task in self.tasks:
            for index, value in task.fields.get("after", ()):
                for name in _split(value):
                    if name.lower() not in self.by_id:
                        many = self._uses[name.lower()] > 1
                        which = "more than one task has" if many else "no task has"
                        raise BadFile(PLAN, index + 1, f"after: {which} the id {one_line(name)}")
                    links.setdefault(task.line, []).append(self.by_id[name.lower()])
        try:
            TopologicalSorter({at: [t.line for t in to] for at, to in links.items()}).prepare()
        except CycleError as error:
            by_line = {task.line: task for task in self.tasks}
            cycle = [by_line[line] for line in reversed(error.args[1])]
            chain = one_line(" -> ".join(task.id for task in cycle))
            line = cycle[0].fields["after"][0][0] + 1
            raise BadFile(PLAN, line, f"after: these tasks wait on each other: {chain}") from None
        return links

    def is_ready(self, task: Task) -> bool:
        return all(other.state == DONE for other in self._links.get(task.line, ()))

    def having(self, state: str) -> list[Task]:
        return [task for task in self.tasks if task.state == state]

    def counts(self) -> dict[str, int]:
        names = {"open": OPEN, "done": DONE, "blocked": BLOCKED}
        return {name: len(self.having(state)) for name, state in names.items()}

    def next_task(self) -> Task | None:
        return next(filter(self.is_ready, self.having(OPEN)), None)

    def source(self, task: Task) -> str:
        return "".join(self.lines[task.line : task.end]).removeprefix(BOM)

    def with_state(self, task: Task, state: str) -> "Plan":
        line, (start, end) = self.lines[task.line], task.mark
        return self.replacing(task.line, task.line + 1, line[:start] + state + line[end:])

    def with_field(self, task: Task, name: str, value: str) -> "Plan":
        """Add a line such as `- blocked: why` right under the task's own lines."""
        line = " " * max(task.indent + 2, 0) + f"- {name}: {one_line(value, 400)}\n"
        return self.inserting(task.end, line.replace("<!--", "<! --"))

    def inserting(self, index: int, text: str) -> "Plan":
        newline = "\r\n" if "\r\n" in self.text else "\n"
        added = "".join(line.rstrip("\r\n") + newline for line in _LINE.findall(text))
        if index and not self.lines[index - 1].endswith(("\n", "\r")):
            added = newline + added
        return self.replacing(index, index, added)

    def replacing(self, start: int, end: int, text: str) -> "Plan":
        joined = "".join([*self.lines[:start], text, *self.lines[end:]])
        if self.text.startswith(BOM) and not joined.startswith(BOM):
            joined = BOM + joined.replace(BOM, "", 1)
        return Plan(joined)
