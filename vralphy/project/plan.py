"""Reading the plan, and editing it without changing any other byte.

A line scanner, not a Markdown parser: it is lenient about indentation, as people are, and it runs
several times per task on plans of a thousand tasks.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from vralphy.errors import BadFile, Stop
from vralphy.files import BOM, normalise, read_exact
from vralphy.project.layout import Project
from vralphy.project.markdown import as_typed, escaped, is_wrapped, unescaped, wrapped
from vralphy.project.planline import BLOCKED, DONE, DROPPED, OPEN, PROPOSED, TAGGED, Line, read_line
from vralphy.text import listing, matching, one_line

__all__ = ["BLOCKED", "DONE", "DROPPED", "OPEN", "PROPOSED", "NewTask", "Plan", "Task"]

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_KIRO_FIELD = re.compile(r"(?m)^[ \t]*[-*+] [_*]Requirements?:")
_NO_BOXES = {BLOCKED, PROPOSED}  # prettier takes these marks for text, and indents the next lines less
_EMPTY_VALUES = ("", "none", "-", "—", "n/a", "nothing")


@dataclass
class Task:
    heading: str  # the text after the checkbox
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
    done_steps: int = 0
    optional: bool = False

    @property
    def label(self) -> str:
        return one_line(self.heading)

    def values(self, name: str) -> list[str]:
        read = as_typed if name in ("check", "files", "spec") else unescaped
        found = (read(value) for _, value in self.fields.get(name, ()))
        return [value for value in found if value.lower().rstrip(".") not in _EMPTY_VALUES]

    def words(self, name: str) -> list[str]:
        return [word for value in self.values(name) for word in _split_words(value)]

    @property
    def checks(self) -> list[str]:
        quoted = (re.match(r"(`+)(.+?)\1(?!`)", value) for value in self.values("check"))
        return [m[2].strip() if m else v for m, v in zip(quoted, self.values("check"), strict=True)]

    @property
    def globs(self) -> tuple[str, ...]:
        """The patterns in the `files` field. A remark in parentheses is dropped; `app/(shop)/**` is kept."""
        found = []
        for value in self.values("files"):
            value = re.sub(r"(?<=\s)\([^()]*\)(?!/)", "", value)
            for quoted, bare in re.findall(r"`([^`]+)`|((?:\{[^{}]*\}|[^\s,;`])+)", value):
                word = (quoted or bare.rstrip(".") or bare).removeprefix("./")
                braces = re.fullmatch(r"([^{]*)\{([^{}]*)\}(.*)", word)
                found += [braces[1] + part.strip() + braces[3] for part in braces[2].split(",")] if braces else [word]
        return tuple("**" if word in (".", "") else word for word in found if word.lower() not in ("and", "&"))

    @property
    def scenarios(self) -> list[str]:
        """The ids in its `scenario` field. In a plan of the user's, such a line may also be prose."""
        return [word for word in self.values("scenario") if re.fullmatch(r"[0-9a-f]{8}", word)]

    def is_named_as_part_of(self, parent: "Task") -> bool:
        """As T4a and T4.1 are of T4."""
        return bool(parent.id and re.fullmatch(re.escape(parent.id) + r"([.-]?[a-z]|[.-]\d+)", self.id, re.IGNORECASE))

    @property
    def may_change_tests(self) -> bool:
        return "test-changes" in [word.lower() for word in self.words("allow")]

    @property
    def reason(self) -> str:
        """Why the task is blocked, or "" if the plan does not say."""
        return "".join(self.values("blocked")[-1:])

    @property
    def why_blocked(self) -> str:
        """The reason, without the way to its saved work."""
        return self.reason.partition("; `vralphy restore")[0]


@dataclass
class NewTask:
    title: str
    fields: list[tuple[str, str]] = field(default_factory=list)  # name, value
    state: str = OPEN
    steps: list[tuple[str, str]] = field(default_factory=list)  # state, title


def _split_words(value: str) -> list[str]:
    words = (word.strip("`*#.") for word in re.split(r"[,;&\s\uff0c、]+", re.sub(r"\(.*?\)", "", value)))
    return [word for word in words if word.lower() not in (*_EMPTY_VALUES, "and")]


def _field(start: str, name: str, value: str) -> str:
    if name == "check":  # a command must stay as it is, and formatters leave code alone
        command = re.sub(r"[\r\n]+", " ", value).strip()
        return f"{start}check: `` {command} ``\n" if "`" in command else f"{start}check: `{command}`\n"
    return wrapped(f"{start}{name}:", one_line(value, 400), len(start))


def _item(start: str, state: str, label: str, title: str) -> str:
    """Further lines start where prettier has them, which knows only `[ ]` and `[x]` as boxes."""
    return wrapped(f"{start}[{state}]{label}", one_line(title), len(start) + 4 * (state in (OPEN, DONE)))


def _next_bullet(bullets: list[str]) -> str:
    """The bullet that goes on with a list, which counts unless its last two are the same."""
    step = bullets[-2:-1] != bullets[-1:]
    return re.sub(r"\d+", lambda number: str(int(number[0]) + step), bullets[-1])


class Plan:
    """An immutable plan; each edit returns a new one. Call `validate` before following `after`."""

    def __init__(self, text: str, name: str = "the plan") -> None:
        self.text, self.name = text, name
        self.lines: list[str] = _LINE.findall(text)
        self.tasks: list[Task] = []
        self.has_prose = False
        self.tagged: list[int] = []  # items such as `- [soon] title` in a list of tasks
        self._steps: set[int] = set()  # the open ones
        self._ends: dict[int, int] = {}  # one past the last line of each wrapped title or field
        self._problem: BadFile | None = None  # left to `validate`, so that a stored plan always opens
        self._scan()
        self._index_ids()

    @classmethod
    def of(cls, project: Project) -> "Plan":
        return cls(read_exact(project.root / project.plan), project.plan)

    def nonempty_lines(self) -> Iterator[tuple[int, Line, bool]]:
        """Each non-empty line, with its index and whether it is in a code fence or a comment."""
        closer, opened = "", 0
        for index, line in enumerate(map(read_line, self.lines)):
            if not (text := line.text):
                continue
            if closer:
                fence_ends = text.startswith(closer) and not text.strip(closer[0])
                closer = "" if ("-->" in text if closer == "-->" else fence_ends) else closer
                yield index, line, True
            elif line.fence:
                closer, opened = line.fence, index
                yield index, line, True
            elif "<!--" in text:
                bare, whole_line = re.sub(r"`[^`]*`", "", text), text.startswith("<!--")
                if bare.rfind("<!--") > bare.rfind("-->") and (whole_line or self._comment_closes_in_paragraph(index)):
                    closer, opened = "-->", index
                yield index, line, whole_line
            else:
                yield index, line, False
        if closer and any(read_line(line).box for line in self.lines[opened + 1 :]):
            what = "comment" if closer == "-->" else "code fence"
            raise BadFile(self.name, opened + 1, f"this {what} is never closed, and hides tasks below")

    def _comment_closes_in_paragraph(self, index: int) -> bool:
        """After other text, `<!--` opens a comment only if its own paragraph closes it."""
        for line in self.lines[index + 1 : index + 50]:
            if read_line(line).box:
                return False
            if "-->" in line or not line.strip():
                return "-->" in line and "<!--" not in line
        return False

    def _scan(self) -> None:
        task: Task | None = None
        section, taken = "", 0
        is_kiros = "[-]" in self.text and _KIRO_FIELD.search(normalise(self.text))
        started = []  # in Kiro's files, that is what [-] means
        for index, (text, indent, _, heading, box, detail, _), hidden in self.nonempty_lines():
            if index < taken:
                continue
            if hidden:
                heading = box = detail = None
            elif heading is None:
                self.has_prose = True
            if box or detail:
                whole, taken = self._unwrap(index)
                box, detail = whole.box, whole.detail
            # One space of difference is a typo, not nesting.
            nested = task and indent > task.indent + 1 and (heading is None or indent > 1)
            if box and box.problem and (box.heading or not nested):
                self._problem = self._problem or BadFile(self.name, index + 1, box.problem)
                box = None
            if box and is_kiros and box.state == DROPPED and not box.struck:
                box = box._replace(state=OPEN)
                started.append(index)
            if task and (nested or (detail and index == task.end)):
                task.end = max(index + 1, taken)
                if detail:
                    task.fields.setdefault(detail[0], []).append((index, detail[1]))
                elif box and box.state == DONE:
                    task.done_steps += 1
                elif box and box.state != DROPPED and not box.optional:
                    task.open_steps.append(box.heading)
                    self._steps.add(index)
            elif box:
                depth = indent if heading is None else -2
                task = Task(box.heading, box.state, box.id, box.title, section, index, taken, depth, box.mark)
                task.optional = box.optional
                self.tasks.append(task)
            elif not hidden:
                if TAGGED.match(text) and (task or self._has_box(index + 1)):
                    self.tagged.append(index)
                task, section = None, heading or section
        for task in (task for task in self.tasks if task.line in started and "imported" in task.fields):
            task.state = DROPPED  # by vralphy, since its issue was closed

    def _has_box(self, index: int) -> bool:
        return any(read_line(line).box for line in self.lines[index : index + 1])

    def _unwrap(self, index: int) -> tuple[Line, int]:
        """A title or a field as one line, and the index after it."""
        first, end = read_line(self.lines[index]), index + 1
        while end < len(self.lines) and first.bullet:
            line = read_line(self.lines[end])
            is_field = line.detail and line.indent < first.indent + (6 if first.box else 2)
            if line.is_block or is_field or line.indent < first.indent + 2 or "<!--" in self.lines[end - 1] + line.text:
                break
            above = self.lines[end - 1]
            if first.box and end > index + 1:  # its indent changes with the box, and the title must not
                above = " " * (first.box.mark[0] + 3) + above.lstrip()
            if not is_wrapped(above, line.text):
                break
            end += 1
        if end == index + 1:
            return first, end
        self._ends[index] = end
        return read_line(" ".join([self.lines[index].rstrip(), *map(str.strip, self.lines[index + 1 : end])])), end

    def span(self, index: int) -> range:
        """The lines of the title or the field that begins at an index."""
        return range(index, self._ends.get(index, index + 1))

    def field_lines(self, task: Task, *names: str) -> list[int]:
        return [index for name in names for first, _ in task.fields.get(name, ()) for index in self.span(first)]

    def open_steps_at(self, task: Task) -> list[int]:
        return [index for index in range(task.line, task.end) if index in self._steps]

    def _index_ids(self) -> None:
        """An id that several tasks share, such as P0, is a priority, and stays in their titles."""
        self._id_counts = Counter(task.id.lower() for task in self.tasks)
        for task in self.tasks:
            if self._id_counts[task.id.lower()] > 1:
                task.id, task.title = "", task.heading
        self.by_id = {task.id.lower(): task for task in self.tasks if task.id}

    def validate(self) -> "Plan":
        if self._problem:
            raise self._problem
        _ = self._dependencies
        return self

    @cached_property
    def _dependencies(self) -> dict[int, list[Task]]:
        dependencies: dict[int, list[Task]] = {}
        for task in self.tasks:
            for index, value in task.fields.get("after", ()):
                for name in _split_words(unescaped(value)):
                    if name.lower() not in self.by_id:
                        many = self._id_counts[name.lower()] > 1
                        which = "more than one task has" if many else "no task has"
                        raise BadFile(self.name, index + 1, f"after: {which} the id {one_line(name)}")
                    dependencies.setdefault(task.line, []).append(self.by_id[name.lower()])
        try:
            TopologicalSorter({at: [t.line for t in to] for at, to in dependencies.items()}).prepare()
        except CycleError as error:
            by_line = {task.line: task for task in self.tasks}
            cycle = [by_line[line] for line in reversed(error.args[1])]
            chain = one_line(" -> ".join(task.id for task in cycle))
            line = cycle[0].fields["after"][0][0] + 1
            raise BadFile(self.name, line, f"after: these tasks wait on each other: {chain}") from None
        return dependencies

    def comes_after(self, task: Task) -> list[Task]:
        return self._dependencies.get(task.line, [])

    def is_ready(self, task: Task) -> bool:
        return all(other.state in (DONE, DROPPED) for other in self.comes_after(task))

    def having(self, state: str) -> list[Task]:
        return [task for task in self.tasks if task.state == state]

    def counts(self) -> dict[str, int]:
        names = {"open": OPEN, "done": DONE, "blocked": BLOCKED}
        return {name: len(self.having(state)) for name, state in names.items()}

    def required(self) -> list[Task]:
        """The tasks that stand between a run and exit 0."""
        return [task for task in self.tasks if task.state in (OPEN, BLOCKED) and not task.optional]

    def ready(self) -> Iterator[Task]:
        """The tasks that can be started, in the order to try them."""
        return filter(self.is_ready, sorted(self.having(OPEN), key=lambda task: task.optional))

    def next_task(self) -> Task | None:
        return next(self.ready(), None)

    @staticmethod
    def named(name: str, among: list[Task], kind: str) -> Task:
        """The task that matches a name the user typed. Raises Stop unless exactly one does."""
        labels = matching(name, [task.label for task in among])
        if len(labels) != 1:
            problem, known = "several" if labels else "none", listing(task.label for task in among)
            raise Stop(f"{name} matches {problem} of the {kind} tasks: {known or 'there are none'}")
        return next(task for task in among if task.label in labels)

    def line_of(self, task: Task, name: str) -> int:
        """The number of the line that holds one of a task's fields."""
        return task.fields[name][-1][0] + 1

    def source(self, task: Task) -> str:
        return "".join(self.lines[task.line : task.end]).removeprefix(BOM)

    def with_state(self, task: Task, state: str) -> "Plan":
        return self.with_states([task], state)

    def with_states(self, tasks: Iterable[Task], state: str) -> "Plan":
        lines = list(self.lines)
        for task in tasks:
            title = self.title_lines(task, state)
            lines[task.line : task.line + len(title)] = title
        return Plan("".join(lines), self.name)

    def with_steps_open(self, task: Task) -> "Plan":
        lines = list(self.lines)
        for index, line, hidden in self.nonempty_lines():
            if task.line < index < task.end and not hidden and line.box and line.box.state == DONE:
                lines[index] = lines[index][: line.box.mark[0]] + OPEN + lines[index][line.box.mark[1] :]
        return Plan("".join(lines), self.name)

    def title_lines(self, task: Task, state: str) -> list[str]:
        """The lines of a task's first paragraph, with another state."""
        first, *rest = self.lines[task.line : self.paragraph_end(task)]
        if state == task.state:
            return [first, *rest]
        first = first[: task.mark[0]] + state + first[task.mark[1] :]
        if state in (OPEN, BLOCKED) and (box := self._unwrap(task.line)[0].box) and box.struck:
            first, *rest = (line.replace("~~", "") for line in (first, *rest))
        if rest and not _NO_BOXES.isdisjoint((state, task.state)) and not task.optional and self._aligns_titles:
            old, new = (task.mark[0] + (-1 if mark in _NO_BOXES else 3) for mark in (task.state, state))
            rest = [" " * new + line.lstrip() if read_line(line).indent == old else line for line in rest]
        return [first, *rest]

    def paragraph_end(self, task: Task) -> int:
        after = range(self.span(task.line).stop, task.end)
        return next((at for at in after if not (line := read_line(self.lines[at])).text or line.is_block), task.end)

    @cached_property
    def _aligns_titles(self) -> bool:
        """Whether further lines start under the title, as prettier has them behind `[ ]` and `[x]` but not `[!]`."""
        boxed = (task for task in self.tasks if task.state in (OPEN, DONE) and not task.optional)
        long = (task for task in boxed if self.paragraph_end(task) > task.line + 1)
        return all(read_line(self.lines[task.line + 1]).indent == task.mark[0] + 3 for task in long)

    def with_field(self, task: Task, name: str, value: str) -> "Plan":
        """Add a line such as `- blocked: why` right under the task's own lines."""
        body = [read_line(line) for line in self.lines[self.span(task.line).stop : task.end]]
        items, start = self._items(task), self._field_start(task)
        last = next((line for line in reversed(body) if items and line.text and line.indent <= items[0].indent), None)
        if ends_in_list := bool(last and last.bullet):
            start = " " * items[-1].indent + _next_bullet([item.bullet for item in items])
        is_apart = not ends_in_list and (task.indent < 0 or any(not line.text for line in body))
        return self.inserting(task.end, "\n" * is_apart + _field(start, name, value))

    def without_field(self, task: Task, name: str) -> "Plan":
        lines = list(self.lines)
        for index, _ in task.fields.get(name, ()):
            span = self.span(index)
            is_alone = not (self.lines[index - 1] + "".join(self.lines[span.stop : span.stop + 1])).strip()
            lines[index - is_alone : span.stop] = [""] * (len(span) + is_alone)
        return Plan("".join(lines), self.name)

    def _items(self, task: Task) -> list[Line]:
        """The list items directly under a task."""
        items = [line for line in map(read_line, self.lines[task.line + 1 : task.end]) if line.bullet]
        return [item for item in items if item.indent == items[0].indent]

    def _field_start(self, task: Task | None) -> str:
        """The indent and bullet of a task's first field, in the plan's own style."""
        if task is None:
            return "  - "
        bullets = (line.bullet for line in map(read_line, (self.lines[task.line], *self.lines)))
        bullet = next((bullet[0] for bullet in bullets if bullet.startswith(("-", "*", "+"))), "-")
        usual = next((items[0].indent - t.indent for t in self.tasks if (items := self._items(t))), 2)
        step = max(2, min(usual, 4), len(read_line(self.lines[task.line]).bullet))
        return " " * (task.indent + step if task.indent >= 0 else 0) + bullet + " "

    @cached_property
    def next_number(self) -> int:
        """The number for the next new id, such as 7 for T7."""
        numbers = (re.fullmatch(r"t(\d{1,9})", name) for name in self._id_counts)
        return 1 + max((int(found[1]) for found in numbers if found), default=0)

    def with_tasks(self, index: int, tasks: Sequence[NewTask]) -> "tuple[Plan, list[str]]":
        """Insert tasks at a line, styled like the nearest task. Returns the plan and the new ids."""
        ids = [f"T{self.next_number + n}" for n in range(len(tasks))]
        nearby = next((t for t in self.tasks if t.line >= index), self.tasks[-1] if self.tasks else None)
        siblings = self._list_of(nearby) if nearby else []
        starts = [re.sub(r"[\ufeff\\]|\*\*|~~", "", self.lines[t.line][: t.mark[0] - 1]) for t in siblings] or ["- "]
        if siblings and _next_bullet(starts) != starts[-1]:  # a list that counts can only grow at its end
            index = siblings[-1].end
        gap = "\n" * bool(nearby and (nearby.indent < 0 or any(a.end < b.line for a, b in pairwise(siblings))))
        field_start, blocks = self._field_start(nearby), []
        for name, task in zip(ids, tasks, strict=True):
            starts.append(start := _next_bullet(starts))
            fields = "".join(_field(field_start, key, value) for key, value in task.fields if value)
            fields += "".join(_item(field_start, state, "", title) for state, title in task.steps)
            if "#" in start:  # a heading cannot be wrapped
                heading = f"{start}[{task.state}] {name}: {escaped(one_line(task.title))}\n"
                blocks.append(heading + (fields and gap + fields))
            else:
                blocks.append(_item(start, task.state, f" {name}:", task.title) + fields)
        if not blocks:
            return self, []
        if nearby:
            text = gap.join(blocks) + gap if index <= nearby.line else gap + gap.join(blocks)
        else:
            text = "\n" * bool(index and self.lines[index - 1].strip()) + "".join(blocks)
        return self.inserting(index, text).validate(), ids

    def with_tasks_at_end(self, tasks: Sequence[NewTask]) -> "tuple[Plan, list[str]]":
        return self.with_tasks(self.tasks[-1].end if self.tasks else len(self.lines), tasks)

    def _list_of(self, task: Task) -> list[Task]:
        """The tasks that only blank lines separate from this one."""
        tasks: list[Task] = []
        for other in self.tasks:
            if tasks and "".join(self.lines[tasks[-1].end : other.line]).strip():
                if other.line > task.line:
                    break
                tasks = []
            tasks.append(other)
        return tasks

    def inserting(self, index: int, text: str) -> "Plan":
        newline = "\r\n" if "\r\n" in self.text else "\n"
        is_unended = index and not self.lines[index - 1].endswith(("\n", "\r"))
        return self.replacing(index, index, ("\n" * bool(is_unended) + text).replace("\n", newline))

    def replacing(self, start: int, end: int, text: str) -> "Plan":
        joined = "".join([*self.lines[:start], text, *self.lines[end:]])
        if self.text.startswith(BOM) and not joined.startswith(BOM):
            joined = BOM + joined.replace(BOM, "", 1)
        return Plan(joined, self.name)
