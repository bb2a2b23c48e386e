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

_NO_BOXES = {BLOCKED, PROPOSED}  # prettier takes [!] and [?] for plain text, and indents the next lines less


def _field(start: str, name: str, value: str) -> str:
    if name == "check":  # a command must stay as it is, and formatters leave code alone
        command = re.sub(r"[\r\n]+", " ", value).strip()
        if "`" in command:
            return f"{start}check: `` {command} ``\n"
        return f"{start}check: `{command}`\n"
    return wrapped(f"{start}{name}:", one_line(value, 400), len(start))


def _item(start: str, state: str, label: str, title: str) -> str:
    """A list item with a box, wrapped as prettier would. Prettier knows only `[ ]` and `[x]` as boxes."""
    indent = len(start)
    if state in (OPEN, DONE):
        indent += len("[ ] ")
    return wrapped(f"{start}[{state}]{label}", one_line(title), indent)


def _next_bullet(bullets: list[str]) -> str:
    """The bullet that continues a list. Numbers count up, unless the last two are the same, as in `1.` `1.`."""
    step = 0 if bullets[-2:-1] == bullets[-1:] else 1
    return re.sub(r"\d+", lambda number: str(int(number[0]) + step), bullets[-1])


def _title_indent(task: Task, state: str) -> int:
    """The indent that prettier gives the further lines of a task's title, if the task has this state."""
    box_start = task.mark[0] - 1
    return box_start if state in _NO_BOXES else box_start + len("[ ] ")


class Plan(ParsedPlan):
    """A parsed plan that can be edited. It is immutable: each edit returns a new plan."""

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
                start, end = line.box.mark
                lines[index] = lines[index][:start] + OPEN + lines[index][end:]
        return Plan("".join(lines), self.name)

    def title_lines(self, task: Task, state: str) -> list[str]:
        """The lines of a task's first paragraph, with another state."""
        first, *rest = self.lines[task.line : self.paragraph_end(task)]
        if state == task.state:
            return [first, *rest]
        first = first[: task.mark[0]] + state + first[task.mark[1] :]
        if state in (OPEN, BLOCKED):
            whole_title, _ = self._unwrap(task.line)
            if whole_title.box and whole_title.box.struck:  # it would still read as dropped
                first, *rest = (line.replace("~~", "") for line in (first, *rest))
        may_change_indent = state in _NO_BOXES or task.state in _NO_BOXES
        if rest and may_change_indent and not task.optional and self._aligns_titles:
            old = _title_indent(task, task.state)
            new = _title_indent(task, state)
            rest = [" " * new + line.lstrip() if read_line(line).indent == old else line for line in rest]
        return [first, *rest]

    def paragraph_end(self, task: Task) -> int:
        """The index of the line after a task's first paragraph."""
        for index in range(self.span(task.line).stop, task.end):
            line = read_line(self.lines[index])
            if not line.text or line.is_block:
                return index
        return task.end

    @cached_property
    def _aligns_titles(self) -> bool:
        """Whether this plan indents wrapped titles as prettier does: under the first letter behind `[ ]` or `[x]`."""
        boxed = (task for task in self.tasks if task.state in (OPEN, DONE) and not task.optional)
        long = (task for task in boxed if self.paragraph_end(task) > task.line + 1)
        return all(read_line(self.lines[task.line + 1]).indent == task.mark[0] + 3 for task in long)

    def with_field(self, task: Task, name: str, value: str) -> "Plan":
        """Add a line such as `- blocked: why` right under the task's own lines."""
        body = [read_line(line) for line in self.lines[self.span(task.line).stop : task.end]]
        items = self._items(task)
        start = self._field_start(task)
        last = next((line for line in reversed(body) if items and line.text and line.indent <= items[0].indent), None)
        ends_in_list = bool(last and last.bullet)
        if ends_in_list:
            start = " " * items[-1].indent + _next_bullet([item.bullet for item in items])
        text = _field(start, name, value)
        needs_blank_line = not ends_in_list and (task.indent < 0 or any(not line.text for line in body))
        if needs_blank_line:
            text = "\n" + text
        return self.inserting(task.end, text)

    def without_field(self, task: Task, name: str) -> "Plan":
        lines = list(self.lines)
        for index, _ in task.fields.get(name, ()):
            span = self.span(index)
            line_above = self.lines[index - 1]
            line_below = "".join(self.lines[span.stop : span.stop + 1])
            is_between_blank_lines = not (line_above + line_below).strip()
            extra = 1 if is_between_blank_lines else 0  # one of the two blank lines goes too
            lines[index - extra : span.stop] = [""] * (len(span) + extra)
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
        indent = task.indent + step if task.indent >= 0 else 0  # nothing is indented under a heading
        return " " * indent + bullet + " "

    @cached_property
    def next_number(self) -> int:
        """The number for the next new id, such as 7 for T7."""
        numbers = (re.fullmatch(r"t(\d{1,9})", name) for name in self._id_counts)
        return 1 + max((int(found[1]) for found in numbers if found), default=0)

    def with_tasks(self, index: int, tasks: Sequence[NewTask]) -> "tuple[Plan, list[str]]":
        """Insert tasks at a line, styled like the nearest task. Returns the plan and the new ids."""
        ids = [f"T{self.next_number + n}" for n in range(len(tasks))]
        last_task = self.tasks[-1] if self.tasks else None
        nearby = next((t for t in self.tasks if t.line >= index), last_task)
        siblings = self._list_of(nearby) if nearby else []
        # What stands before each sibling's box, such as `- `, `3. ` or `### `.
        starts = [re.sub(r"[\ufeff\\]|\*\*|~~", "", self.lines[t.line][: t.mark[0] - 1]) for t in siblings] or ["- "]
        if siblings and _next_bullet(starts) != starts[-1]:  # a numbered list can only grow at its end
            index = siblings[-1].end
        has_blank_lines = nearby and (nearby.indent < 0 or any(a.end < b.line for a, b in pairwise(siblings)))
        gap = "\n" if has_blank_lines else ""
        field_start = self._field_start(nearby)
        blocks = []
        for name, task in zip(ids, tasks, strict=True):
            start = _next_bullet(starts)
            starts.append(start)
            fields = "".join(_field(field_start, key, value) for key, value in task.fields if value)
            fields += "".join(_item(field_start, state, "", title) for state, title in task.steps)
            if "#" in start:  # a heading cannot be wrapped
                heading = f"{start}[{task.state}] {name}: {escaped(one_line(task.title))}\n"
                blocks.append(heading + gap + fields if fields else heading)
            else:
                blocks.append(_item(start, task.state, f" {name}:", task.title) + fields)
        if not blocks:
            return self, []
        if not nearby:
            text = "".join(blocks)
            if index and self.lines[index - 1].strip():
                text = "\n" + text
        elif index <= nearby.line:
            text = gap.join(blocks) + gap
        else:
            text = gap + gap.join(blocks)
        return self.inserting(index, text).validate(), ids

    def with_tasks_at_end(self, tasks: Sequence[NewTask]) -> "tuple[Plan, list[str]]":
        return self.with_tasks(self.tasks[-1].end if self.tasks else len(self.lines), tasks)

    def _list_of(self, task: Task) -> list[Task]:
        """The list that a task is in: the run of tasks around it with only blank lines between them."""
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
        lacks_line_end = index and not self.lines[index - 1].endswith(("\n", "\r"))
        if lacks_line_end:
            text = "\n" + text
        return self.replacing(index, index, text.replace("\n", newline))

    def replacing(self, start: int, end: int, text: str) -> "Plan":
        joined = "".join([*self.lines[:start], text, *self.lines[end:]])
        if self.text.startswith(BOM) and not joined.startswith(BOM):
            joined = BOM + joined.replace(BOM, "", 1)
        return Plan(joined, self.name)
