"""Reading the plan.

This is a line scanner, not a Markdown parser. It is lenient about indentation, as people are, and it has to be
fast, since it runs several times for each task on plans of a thousand tasks.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Self

from vralphy.errors import BadFile, Stop
from vralphy.files import BOM, normalise, read_exact
from vralphy.plan.line import BLOCKED, DONE, DROPPED, OPEN, TAGGED, Checkbox, Line, read_line
from vralphy.plan.task import Task, split_words
from vralphy.project.layout import Project
from vralphy.project.markdown import is_wrapped, unescaped
from vralphy.text import listing, matching, one_line

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # one line, with its line end
# A line such as `- _Requirements: 1.2_`, which shows that the tool Kiro wrote the plan.
_KIRO_FIELD = re.compile(r"(?m)^[ \t]*[-*+] [_*]Requirements?:")
_HEADING_INDENT = -2  # of a task that is a heading, so that even an unindented line counts as nested under it


def _closes(closer: str, text: str) -> bool:
    """Whether a line ends a comment or a code fence. A fence ends only at a line with nothing else on it."""
    if closer == "-->":
        return "-->" in text
    return text.startswith(closer) and not text.strip(closer[0])


def _is_nested(task: Task, indent: int, *, is_heading: bool) -> bool:
    """Whether a line is indented under a task. One space of difference is a typo, not nesting."""
    return indent > task.indent + 1 and (not is_heading or indent > 1)


class ParsedPlan:
    """The tasks in a plan's text. Call `validate` before following the tasks' `after` fields."""

    def __init__(self, text: str, name: str = "the plan") -> None:
        self.text = text
        self.name = name
        self.lines: list[str] = _LINE.findall(text)
        self.tasks: list[Task] = []
        self.has_prose = False  # whether it has any text apart from headings, comments and code fences
        self.tagged: list[int] = []  # the lines of items such as `- [soon] title` in a list of tasks
        self._open_step_lines: set[int] = set()
        self._ends: dict[int, int] = {}  # one past the last line of each wrapped title or field
        self._problem: BadFile | None = None  # raised only by `validate`, so that a stored plan can always be read
        self._scan()
        self._index_ids()

    @classmethod
    def of(cls, project: Project) -> Self:
        return cls(read_exact(project.root / project.plan), project.plan)

    def nonempty_lines(self) -> Iterator[tuple[int, Line, bool]]:
        """Each non-empty line, with its index and whether it is in a code fence or a comment."""
        closer = ""  # the text that ends the current comment or code fence
        opened = 0
        for index, line in enumerate(map(read_line, self.lines)):
            if not (text := line.text):
                continue
            if closer:
                if _closes(closer, text):
                    closer = ""
                yield index, line, True
            elif line.fence:
                closer = line.fence
                opened = index
                yield index, line, True
            elif "<!--" in text:
                without_code = re.sub(r"`[^`]*`", "", text)
                whole_line = text.startswith("<!--")
                stays_open = without_code.rfind("<!--") > without_code.rfind("-->")
                if stays_open and (whole_line or self._comment_closes_in_paragraph(index)):
                    closer = "-->"
                    opened = index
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
        """Fill `tasks` in one pass. Each line continues the current task, starts a new one, or ends it."""
        task: Task | None = None
        section = ""
        unread = 0  # the first line after the last title or field, which may be wrapped over several lines
        is_from_kiro = "[-]" in self.text and _KIRO_FIELD.search(normalise(self.text))
        started: list[int] = []  # the lines with [-] in a plan from Kiro, where that means started and not dropped
        for index, (text, indent, _, heading, box, detail, _), hidden in self.nonempty_lines():
            if index < unread:
                continue
            if hidden:
                heading = box = detail = None
            elif heading is None:
                self.has_prose = True
            if box or detail:
                whole, unread = self._unwrap(index)
                box = whole.box
                detail = whole.detail
            is_heading = heading is not None
            nested = task and _is_nested(task, indent, is_heading=is_heading)
            if box and box.problem and (box.heading or not nested):
                self._problem = self._problem or BadFile(self.name, index + 1, box.problem)
                box = None
            if box and is_from_kiro and box.state == DROPPED and not box.struck:
                box = box._replace(state=OPEN)
                started.append(index)
            if task and (nested or (detail and index == task.end)):
                task.end = max(index + 1, unread)
                self._add_field_or_step(task, index, detail=detail, box=box)
            elif box:
                task = Task(
                    heading=box.heading,
                    state=box.state,
                    id=box.id,
                    title=box.title,
                    section=section,
                    line=index,
                    end=unread,
                    indent=_HEADING_INDENT if is_heading else indent,
                    mark=box.mark,
                    optional=box.optional,
                )
                self.tasks.append(task)
            elif not hidden:
                if TAGGED.match(text) and (task or self._has_box(index + 1)):
                    self.tagged.append(index)
                task = None
                section = heading or section
        self._drop_imported_tasks(started)

    def _add_field_or_step(
        self, task: Task, index: int, *, detail: tuple[str, str] | None, box: Checkbox | None
    ) -> None:
        """Record a line that belongs to a task. A step is a box nested under the task."""
        if detail:
            name, value = detail
            task.fields.setdefault(name, []).append((index, value))
        elif box and box.state == DONE:
            task.done_steps += 1
        elif box and box.state != DROPPED and not box.optional:
            task.open_steps.append(box.heading)
            self._open_step_lines.add(index)

    def _drop_imported_tasks(self, lines: list[int]) -> None:
        """On an imported task, [-] means dropped even in a plan from Kiro: vralphy wrote it when the issue closed."""
        for task in self.tasks:
            if task.line in lines and "imported" in task.fields:
                task.state = DROPPED

    def _has_box(self, index: int) -> bool:
        return any(read_line(line).box for line in self.lines[index : index + 1])

    def _unwrap(self, index: int) -> tuple[Line, int]:
        """Join a wrapped title or field into one line. Also returns the index of the line after it."""
        first = read_line(self.lines[index])
        end = index + 1
        while end < len(self.lines) and first.bullet:
            line = read_line(self.lines[end])
            is_field = line.detail and line.indent < first.indent + (6 if first.box else 2)
            is_indented = line.indent >= first.indent + 2
            if line.is_block or is_field or not is_indented or "<!--" in self.lines[end - 1] + line.text:
                break
            above = self.lines[end - 1]
            if first.box and end > index + 1:
                # Ticking or blocking a task may change the indent of these lines, which must not change its title.
                above = " " * (first.box.mark[0] + 3) + above.lstrip()
            if not is_wrapped(above, line.text):
                break
            end += 1
        if end == index + 1:
            return first, end
        self._ends[index] = end
        joined = " ".join([self.lines[index].rstrip(), *map(str.strip, self.lines[index + 1 : end])])
        return read_line(joined), end

    def span(self, index: int) -> range:
        """The lines of the title or the field that begins at an index."""
        return range(index, self._ends.get(index, index + 1))

    def field_lines(self, task: Task, *names: str) -> list[int]:
        return [index for name in names for first, _ in task.fields.get(name, ()) for index in self.span(first)]

    def open_steps_at(self, task: Task) -> list[int]:
        return [index for index in range(task.line, task.end) if index in self._open_step_lines]

    def _index_ids(self) -> None:
        """An id that several tasks share, such as P0, is a priority, and stays in their titles."""
        self._id_counts = Counter(task.id.lower() for task in self.tasks)
        for task in self.tasks:
            if self._id_counts[task.id.lower()] > 1:
                task.id = ""
                task.title = task.heading
        self.by_id = {task.id.lower(): task for task in self.tasks if task.id}

    def validate(self) -> Self:
        """Raise BadFile for a malformed box, an unknown id in `after`, or a cycle of dependencies."""
        if self._problem:
            raise self._problem
        _ = self._dependencies
        return self

    @cached_property
    def _dependencies(self) -> dict[int, list[Task]]:
        dependencies: dict[int, list[Task]] = {}
        for task in self.tasks:
            for index, value in task.fields.get("after", ()):
                for name in split_words(unescaped(value)):
                    if name.lower() not in self.by_id:
                        many = self._id_counts[name.lower()] > 1
                        which = "more than one task has" if many else "no task has"
                        raise BadFile(self.name, index + 1, f"after: {which} the id {one_line(name)}")
                    dependencies.setdefault(task.line, []).append(self.by_id[name.lower()])
        graph = {line: [other.line for other in others] for line, others in dependencies.items()}
        try:
            TopologicalSorter(graph).prepare()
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
        """The unfinished tasks that keep a run from exiting with 0."""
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
            problem = "several" if labels else "none"
            known = listing(task.label for task in among)
            raise Stop(f"{name} matches {problem} of the {kind} tasks: {known or 'there are none'}")
        return next(task for task in among if task.label in labels)

    def line_of(self, task: Task, name: str) -> int:
        """The number of the line that holds one of a task's fields."""
        return task.fields[name][-1][0] + 1

    def source(self, task: Task) -> str:
        return "".join(self.lines[task.line : task.end]).removeprefix(BOM)
