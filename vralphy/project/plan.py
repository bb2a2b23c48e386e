"""Reading the plan, and editing it without changing any other byte.

A line scanner, not a Markdown parser: it is lenient about indentation, as people are, and it runs
several times per task on plans of a thousand tasks.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from vralphy.errors import BadFile, Stop
from vralphy.files import BOM
from vralphy.project.layout import PLAN
from vralphy.project.planline import BLOCKED, DONE, OPEN, Line, read_line
from vralphy.text import listing, matching, one_line

__all__ = ["BLOCKED", "DONE", "OPEN", "Plan", "Task"]

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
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

    @property
    def label(self) -> str:
        return one_line(self.heading)

    def values(self, name: str) -> list[str]:
        found = (value for _, value in self.fields.get(name, ()))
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
    def may_change_tests(self) -> bool:
        return "test-changes" in [word.lower() for word in self.words("allow")]

    @property
    def reason(self) -> str:
        """Why the task is blocked, or "" if the plan does not say."""
        return "".join(self.values("blocked")[-1:])


def _split_words(value: str) -> list[str]:
    words = (word.strip("`*#.") for word in re.split(r"[,;&\s]+", re.sub(r"\(.*?\)", "", value)))
    return [word for word in words if word.lower() not in (*_EMPTY_VALUES, "and")]


class Plan:
    """An immutable plan; each edit returns a new one. Call `validate` before following `after`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: list[str] = _LINE.findall(text)
        self.tasks: list[Task] = []
        self.has_prose = False
        self._scan()
        self._index_ids()

    def _nonempty_lines(self) -> Iterator[tuple[int, Line, bool]]:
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
            raise BadFile(PLAN, opened + 1, f"this {what} is never closed, and hides tasks below")

    def _comment_closes_in_paragraph(self, index: int) -> bool:
        """After other text, `<!--` opens a comment only if its own paragraph closes it."""
        for line in self.lines[index + 1 : index + 50]:
            if "-->" in line or not line.strip():
                return "-->" in line and "<!--" not in line
        return False

    def _scan(self) -> None:
        task: Task | None = None
        section = ""
        for index, (text, indent, _, heading, box, detail), hidden in self._nonempty_lines():
            if hidden:
                heading = box = detail = None
            elif heading is None:
                self.has_prose = True
            # One space of difference is a typo, not nesting.
            nested = task and indent > task.indent + 1 and (heading is None or indent > 1)
            if task and (nested or (detail and index == task.end)):
                task.end = index + 1
                if detail:
                    task.fields.setdefault(detail[0], []).append((index, detail[1]))
                elif box and box.state == OPEN:
                    task.open_steps.append(text)
            elif box:
                if box.problem:
                    raise BadFile(PLAN, index + 1, box.problem)
                depth = indent if heading is None else -2
                task = Task(box.heading, box.state, box.id, box.title, section, index, index + 1, depth, box.mark)
                self.tasks.append(task)
            elif not hidden:
                task, section = None, heading or section

    def _index_ids(self) -> None:
        """An id that several tasks share, such as P0, is a priority, and stays in their titles."""
        self._id_counts = Counter(task.id.lower() for task in self.tasks)
        for task in self.tasks:
            if self._id_counts[task.id.lower()] > 1:
                task.id, task.title = "", task.heading
        self.by_id = {task.id.lower(): task for task in self.tasks if task.id}

    def validate(self) -> "Plan":
        _ = self._dependencies
        return self

    @cached_property
    def _dependencies(self) -> dict[int, list[Task]]:
        dependencies: dict[int, list[Task]] = {}
        for task in self.tasks:
            for index, value in task.fields.get("after", ()):
                for name in _split_words(value):
                    if name.lower() not in self.by_id:
                        many = self._id_counts[name.lower()] > 1
                        which = "more than one task has" if many else "no task has"
                        raise BadFile(PLAN, index + 1, f"after: {which} the id {one_line(name)}")
                    dependencies.setdefault(task.line, []).append(self.by_id[name.lower()])
        try:
            TopologicalSorter({at: [t.line for t in to] for at, to in dependencies.items()}).prepare()
        except CycleError as error:
            by_line = {task.line: task for task in self.tasks}
            cycle = [by_line[line] for line in reversed(error.args[1])]
            chain = one_line(" -> ".join(task.id for task in cycle))
            line = cycle[0].fields["after"][0][0] + 1
            raise BadFile(PLAN, line, f"after: these tasks wait on each other: {chain}") from None
        return dependencies

    def is_ready(self, task: Task) -> bool:
        return all(other.state == DONE for other in self._dependencies.get(task.line, ()))

    def having(self, state: str) -> list[Task]:
        return [task for task in self.tasks if task.state == state]

    def counts(self) -> dict[str, int]:
        names = {"open": OPEN, "done": DONE, "blocked": BLOCKED}
        return {name: len(self.having(state)) for name, state in names.items()}

    def next_task(self) -> Task | None:
        return next(filter(self.is_ready, self.having(OPEN)), None)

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
            lines[task.line] = lines[task.line][: task.mark[0]] + state + lines[task.line][task.mark[1] :]
        return Plan("".join(lines))

    def with_field(self, task: Task, name: str, value: str) -> "Plan":
        """Add a line such as `- blocked: why` right under the task's own lines."""
        line = " " * max(task.indent + 2, 0) + f"- {name}: {one_line(value, 400)}\n"
        return self.inserting(task.end, line.replace("<!--", "<! --"))

    @cached_property
    def next_number(self) -> int:
        """The number for the next new id, such as 7 for T7."""
        numbers = (re.fullmatch(r"t(\d{1,9})", name) for name in self._id_counts)
        return 1 + max((int(found[1]) for found in numbers if found), default=0)

    def with_tasks(self, index: int, tasks: Sequence[Mapping[str, str]]) -> "tuple[Plan, list[str]]":
        """Insert open tasks at a line, styled like the nearest task. Returns the plan and the new ids.

        Each task has a `title`; its other keys become fields under it.
        """
        ids = [f"T{self.next_number + n}" for n in range(len(tasks))]
        nearby = next((t for t in self.tasks if t.line >= index), self.tasks[-1] if self.tasks else None)
        bullet = self.lines[nearby.line][: nearby.mark[0] - 1].lstrip(BOM).replace("**", "") if nearby else "- "
        indent = " " * (max(nearby.indent + 2, 0) if nearby else 2)
        lines = []
        for name, task in zip(ids, tasks, strict=True):
            lines.append(f"{bullet}[ ] {name}: {one_line(task['title'])}\n")
            lines += [f"{indent}- {key}: {one_line(v, 400)}\n" for key, v in task.items() if v and key != "title"]
        return self.inserting(index, "".join(lines).replace("<!--", "<! --")).validate(), ids

    def inserting(self, index: int, text: str) -> "Plan":
        return self.inserting_all({index: text})

    def inserting_all(self, texts: Mapping[int, str]) -> "Plan":
        """Put each text before the line with its index."""
        newline, lines = "\r\n" if "\r\n" in self.text else "\n", [*self.lines, ""]
        for index, text in texts.items():
            added = "".join(line.rstrip("\r\n") + newline for line in _LINE.findall(text))
            if index and not self.lines[index - 1].endswith(("\n", "\r")):
                added = newline + added
            lines[index] = added + lines[index]
        return self.replacing(0, len(lines), "".join(lines))

    def replacing(self, start: int, end: int, text: str) -> "Plan":
        joined = "".join([*self.lines[:start], text, *self.lines[end:]])
        if self.text.startswith(BOM) and not joined.startswith(BOM):
            joined = BOM + joined.replace(BOM, "", 1)
        return Plan(joined)
