"""Reading the task files of other tools: a `prd.json` with user stories, and Task Master's `tasks.json`."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from vralphy.errors import BadFile
from vralphy.files import normalise, read_exact
from vralphy.project.plan import BLOCKED, DONE, DROPPED, OPEN
from vralphy.text import listing, one_line, slug

T = TypeVar("T")
MAX_BYTES, MAX_TASKS = 20_000_000, 2000
Id = int | float | str
_STATES = dict.fromkeys(("done", "completed", "complete"), DONE) | dict.fromkeys(("cancelled", "canceled"), DROPPED)
_STATES |= dict.fromkeys(("blocked", "deferred"), BLOCKED)


@dataclass
class Imported:
    key: str  # the same at each import, and the name of the file with its text
    title: str
    text: str
    state: str = OPEN
    after: list[str] = field(default_factory=list)  # keys
    criteria: list[str] = field(default_factory=list)
    steps: list[tuple[str, str]] = field(default_factory=list)  # state, title
    blocked: str = ""


class _Item(Struct, rename="camel"):
    """A story, a task or a subtask. Models write these files, and often leave a value null."""

    id: Id
    title: str
    description: str | None = None
    details: str | None = None
    notes: str | list[str] | None = None
    test_strategy: str | None = None
    acceptance_criteria: str | list[str] | None = None
    dependencies: list[Id] | None = None
    depends_on: list[Id] | None = None
    priority: Id | None = None
    passes: bool | None = None
    status: str | None = None
    subtasks: "list[_Item] | None" = None

    @property
    def state(self) -> str:
        return DONE if self.passes else _STATES.get((self.status or "").strip().lower(), OPEN)

    @property
    def text(self) -> str:
        parts = [f"{self.id}: {self.title}", self.description, self.details]
        parts += [f"Acceptance criterion: {text}" for text in _texts(self.acceptance_criteria)]
        parts += [f"How to test it: {text}" for text in _texts(self.test_strategy)]
        parts += [f"Notes: {text}" for text in _texts(self.notes)]
        parts += [f"Step {sub.text}" for sub in self.subtasks or () if sub.state not in (DONE, DROPPED)]
        return "\n\n".join(filter(None, parts))


class _Stories(Struct, rename="camel"):
    user_stories: list[_Item]
    branch_name: str | None = None
    description: str | None = None


class _Tasks(Struct):
    tasks: list[_Item]


def _texts(value: str | list[str] | None) -> list[str]:
    return [text for text in (value if isinstance(value, list) else [value or ""]) if text.strip()]


def read(file: Path, tag: str | None = None, *, any_tag: bool = False) -> list[Imported]:
    """The tasks in the order in which to do them. Raises BadFile."""
    try:
        data = json.loads(normalise(read_exact(file, MAX_BYTES)), parse_float=_number)
        if isinstance(data, dict) and "userStories" in data:
            stories = _convert(file, data, _Stories)
            items = sorted(stories.user_stories, key=_priority)
            whole = f"\n\nIt is part of: {stories.description}" if stories.description else ""
            return _imported(file, items, f"story {(stories.branch_name or '').removeprefix('ralph/')}", whole)
        tag, tasks = _pick_tag(file, data, tag, any_tag)
        return _imported(file, _convert(file, tasks, _Tasks).tasks, f"task {tag}", "")
    except json.JSONDecodeError as error:
        cure = "; for a Markdown checklist, set plan_file" * (file.suffix.lower() == ".md")
        raise BadFile(file, error.lineno, f"is not valid JSON: {error.msg}{cure}") from None
    except (RecursionError, ValueError):
        raise BadFile(file, None, "is nested too deeply, or has too long a number") from None


def _number(text: str) -> int | str:
    """As text, so that the subtask 4.10 is not 4.1. Some programs write the id 4 as 4.0."""
    return int(text[:-2]) if text.endswith(".0") else text


def _convert(file: Path, data: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadFile(file, None, str(error)) from None


def _priority(story: _Item) -> float:
    words = {"critical": 0, "high": 1, "medium": 2, "low": 3}
    number = re.search(r"\d+(\.\d+)?", text := str(story.priority).lower())
    return float(number[0]) if number else words.get(text, float("inf"))


def _pick_tag(file: Path, data: Any, tag: str | None, any_tag: bool) -> tuple[str, object]:
    """Task Master keeps one list per tag. Its older files have a single list."""
    lists = {"master": data} if isinstance(data, dict) and isinstance(data.get("tasks"), list) else data
    lists = {k: v for k, v in lists.items() if isinstance(v, dict) and "tasks" in v} if isinstance(data, dict) else {}
    if not lists:
        raise BadFile(file, None, "has neither `userStories` nor Task Master's `tasks`")
    used = [name for name in lists if lists[name]["tasks"]] or [*lists][:1]
    if (tag := tag or (used[0] if len(used) == 1 or any_tag else None)) not in lists:
        raise BadFile(file, None, f"has the tags {listing(lists, 30)}; choose one with --tag")
    return str(tag), lists[tag]


def _imported(file: Path, items: list[_Item], source: str, ending: str) -> list[Imported]:
    if len(items) > MAX_TASKS:
        raise BadFile(file, None, f"has over {MAX_TASKS:,} tasks; split it")
    keys, taken = dict[str, str](), set[str]()
    for item in items:
        if (key := slug(f"{source} {item.id}")) in taken or not one_line(item.title):
            problem = "is used twice" if one_line(item.title) else "has no title"
            raise BadFile(file, None, f"the id {one_line(str(item.id))} {problem}")
        keys[str(item.id)] = key
        taken.add(key)
    found = []
    for item in items:
        # A dependency on the subtask 4.2 is one on the task 4.
        names = (str(name) for name in (*(item.dependencies or ()), *(item.depends_on or ())))
        after = {name: keys.get(name) or keys.get(name.partition(".")[0], "") for name in names}
        if unknown := [name for name, key in after.items() if not key]:
            raise BadFile(file, None, f"{one_line(str(item.id))} depends on {listing(unknown)}, which is not in it")
        task = Imported(keys[str(item.id)], item.title, item.text + ending, item.state)
        task.after = [key for key in dict.fromkeys(after.values()) if key != task.key]
        if item.state != DONE:
            task.criteria = _texts(item.acceptance_criteria)
            steps = (sub for sub in item.subtasks or () if sub.state != DROPPED and one_line(sub.title))
            task.steps = [(DONE if sub.state == DONE else OPEN, sub.title) for sub in steps]
        task.blocked = f"it is {item.status} in {file.name}" * (item.state == BLOCKED)
        found.append(task)
    return found
