"""Editing the plan in its own style, without changing any other byte."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise

from vralphy.files import BOM
from vralphy.plan.line import BLOCKED, DONE, OPEN, PROPOSED, Line, read_line
from vralphy.plan.parsing import ParsedPlan
from vralphy.plan.task import NewTask, Task
from vralphy.project.markdown import escaped, wrapped
from vralphy.text import one_line

_NO_BOXES = {BLOCKED, PROPOSED}  # prettier takes these marks for text, and indents the next lines less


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


class Plan(ParsedPlan):
    """A plan never changes: each edit returns a new one."""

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
        items = self._items(task)
        start = self._field_start(task)
        last = next((line for line in reversed(body) if items and line.text and line.indent <= items[0].indent), None)
        if ends_in_list := bool(last and last.bullet):
            start = " " * items[-1].indent + _next_bullet([item.bullet for item in items])
        is_apart = not ends_in_list and (task.indent < 0 or any(not line.text for line in body))
        return self.inserting(task.end, ("\n" if is_apart else "") + _field(start, name, value))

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
        gap = "\n" if nearby and (nearby.indent < 0 or any(a.end < b.line for a, b in pairwise(siblings))) else ""
        field_start = self._field_start(nearby)
        blocks = []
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
            text = ("\n" if index and self.lines[index - 1].strip() else "") + "".join(blocks)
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
        return self.replacing(index, index, (("\n" if is_unended else "") + text).replace("\n", newline))

    def replacing(self, start: int, end: int, text: str) -> "Plan":
        joined = "".join([*self.lines[:start], text, *self.lines[end:]])
        if self.text.startswith(BOM) and not joined.startswith(BOM):
            joined = BOM + joined.replace(BOM, "", 1)
        return Plan(joined, self.name)
