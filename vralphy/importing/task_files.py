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
from vralphy.plan.line import BLOCKED, DONE, DROPPED, OPEN
from vralphy.text import listing, one_line, slug

T = TypeVar("T")
MAX_BYTES = 20_000_000
MAX_TASKS = 2000
Id = int | float | str
_STORY_LISTS = {"userStories", "user_stories", "stories"}
_OTHER_NAMES = {"stories": "userStories", "name": "title", "acceptance": "acceptanceCriteria", "blockedBy": "dependsOn"}
_STATES = dict.fromkeys(("done", "completed", "complete"), DONE) | dict.fromkeys(("cancelled", "canceled"), DROPPED)
_STATES |= dict.fromkeys(("blocked", "deferred"), BLOCKED)


@dataclass
class Imported:
    """A task from another tool or from a GitHub issue, before it is added to the plan."""

    key: str  # the same at each import, and the name of the file with its text
    title: str
    text: str
    state: str = OPEN
    after: list[str] = field(default_factory=list)  # the keys of the tasks that it depends on
    criteria: list[str] = field(default_factory=list)
    steps: list[tuple[str, str]] = field(default_factory=list)  # state, title
    blocked: str = ""  # the reason, if it is blocked
    label: str = ""  # the GitHub label under which an issue was imported


@dataclass(frozen=True, kw_only=True)
class TaskFile:
    tasks: list[Imported]  # in the order in which to do them
    notes: list[str]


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
    def needs(self) -> list[str]:
        return [str(name) for name in (*(self.dependencies or ()), *(self.depends_on or ()))]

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


def read(file: Path, tag: str | None = None, *, any_tag: bool = False) -> TaskFile:
    """Read a task file. `tag` picks one of Task Master's lists; `any_tag` takes the first in use. Raises BadFile."""
    try:
        data = json.loads(normalise(read_exact(file, MAX_BYTES)), parse_float=_number)
        left_out: set[str] = set()
        if isinstance(data, dict) and _STORY_LISTS & data.keys():
            stories = _convert(file, _in_one_spelling(data, left_out), _Stories)
            items = sorted(stories.user_stories, key=_priority)
            branch = (stories.branch_name or "").removeprefix("ralph/")
            whole = f"\n\nIt is part of: {stories.description}" if stories.description else ""
            return _imported(file, items, source=f"story {branch}", ending=whole, left_out=left_out)
        tag, tasks = _pick_tag(file, data, tag, any_tag)
        items = _convert(file, _in_one_spelling(tasks, left_out), _Tasks).tasks
        return _imported(file, items, source=f"task {tag}", ending="", left_out=left_out)
    except json.JSONDecodeError as error:
        cure = "; for a Markdown checklist, set plan_file" if file.suffix.lower() == ".md" else ""
        raise BadFile(file, error.lineno, f"is not valid JSON: {error.msg}{cure}") from None
    except (RecursionError, ValueError):
        raise BadFile(file, None, "is nested too deeply, or has too long a number") from None


def _in_one_spelling(data: Any, left_out: set[str], *, is_item: bool = False) -> Any:
    """Rename the keys to those that `_Item` and its lists expect. A task's unknown keys are added to `left_out`."""
    if not isinstance(data, dict):
        return data
    result = {}
    for key, value in data.items():
        name = re.sub(r"[_-](\w)", lambda found: found[1].upper(), key)
        if name in _OTHER_NAMES and _OTHER_NAMES[name] not in data:
            name = _OTHER_NAMES[name]
        if name in ("userStories", "tasks", "subtasks") and isinstance(value, list):
            value = [_in_one_spelling(item, left_out, is_item=True) for item in value]
        elif is_item and name not in _Item.__struct_encode_fields__ and value not in (None, "", [], {}):
            left_out.add(key)
        result[name] = value
    return result


def _number(text: str) -> int | str:
    """Keep a JSON float as text, so that the subtask 4.10 is not 4.1. Some programs write the id 4 as 4.0."""
    return int(text[:-2]) if text.endswith(".0") else text


def _convert(file: Path, data: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadFile(file, None, str(error)) from None


def _priority(story: _Item) -> float:
    words = {"critical": 0, "high": 1, "medium": 2, "low": 3}
    text = str(story.priority).lower()
    number = re.search(r"\d+(\.\d+)?", text)
    return float(number[0]) if number else words.get(text, float("inf"))


def _pick_tag(file: Path, data: Any, tag: str | None, any_tag: bool) -> tuple[str, object]:
    """Task Master keeps one list per tag. Its older files have a single list."""
    if not isinstance(data, dict):
        lists = {}
    elif isinstance(data.get("tasks"), list):
        lists = {"master": data}
    else:
        lists = {name: value for name, value in data.items() if isinstance(value, dict) and "tasks" in value}
    if not lists:
        raise BadFile(file, None, "has neither `userStories`, `stories` nor Task Master's `tasks`")
    used = [name for name in lists if lists[name]["tasks"]] or [*lists][:1]
    if not tag:
        tag = used[0] if len(used) == 1 or any_tag else None
    if tag not in lists:
        raise BadFile(file, None, f"has the tags {listing(lists, 30)}; choose one with --tag")
    return str(tag), lists[tag]


def _imported(file: Path, items: list[_Item], *, source: str, ending: str, left_out: set[str]) -> TaskFile:
    """Check the items and convert them. `source` starts each task's key, and `ending` is added to each text."""
    if len(items) > MAX_TASKS:
        raise BadFile(file, None, f"has over {MAX_TASKS:,} tasks; split it")
    keys = dict[str, str]()
    taken = set[str]()
    for item in items:
        key = slug(f"{source} {item.id}")
        if key in taken or not one_line(item.title):
            problem = "is used twice" if one_line(item.title) else "has no title"
            raise BadFile(file, None, f"the id {one_line(str(item.id))} {problem}")
        keys[str(item.id)] = key
        taken.add(key)
    found = []
    for item in items:
        # A dependency on the subtask 4.2 is one on the task 4.
        after = {name: keys.get(name) or keys.get(name.partition(".")[0], "") for name in item.needs}
        if unknown := [name for name, key in after.items() if not key]:
            raise BadFile(file, None, f"{one_line(str(item.id))} depends on {listing(unknown)}, which is not in it")
        task = Imported(key=keys[str(item.id)], title=item.title, text=item.text + ending, state=item.state)
        task.after = [key for key in dict.fromkeys(after.values()) if key != task.key]
        if item.state != DONE:
            task.criteria = _texts(item.acceptance_criteria)
            steps = (sub for sub in _in_order(item) if sub.state != DROPPED and one_line(sub.title))
            task.steps = [(DONE if sub.state == DONE else OPEN, sub.title) for sub in steps]
        task.blocked = f"it is {item.status} in {file.name}" if item.state == BLOCKED else ""
        found.append(task)
    notes = [f"these fields of the tasks were left out: {listing(left_out, 30)}"] if left_out else []
    return TaskFile(tasks=found, notes=notes + _add_needs_of_subtasks(items, found))


def _in_order(item: _Item) -> list[_Item]:
    """An item's subtasks, each after the others that it depends on."""
    by_id = {str(sub.id): sub for sub in item.subtasks or ()}
    if len(by_id) < len(item.subtasks or ()):
        return item.subtasks or []
    ordered: dict[str, _Item] = {}
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name in by_id and name not in seen:
            seen.add(name)
            for needed in by_id[name].needs:
                visit(needed.removeprefix(f"{item.id}."))
            ordered[name] = by_id[name]

    for name in by_id:
        visit(name)
    return list(ordered.values())


def _add_needs_of_subtasks(items: list[_Item], tasks: list[Imported]) -> list[str]:
    """Make a task depend on the tasks whose subtasks its own subtasks need. Returns a note for each cycle avoided."""
    by_id = {str(item.id): task for item, task in zip(items, tasks, strict=True)}
    by_key = {task.key: task for task in tasks}
    notes = []
    for item, task in zip(items, tasks, strict=True):
        open_subtasks = (sub for sub in item.subtasks or () if sub.state not in (DONE, DROPPED))
        needed_subtasks = (name for sub in open_subtasks for name in sub.needs if "." in name)
        for name in dict.fromkeys(subtask.partition(".")[0] for subtask in needed_subtasks):
            other = by_id.get(name, task)
            if other is task or other.key in task.after:
                continue
            if _comes_after(other, task.key, by_key):
                notes.append(f"a subtask of {item.id} needs one of {name}, but {name} comes after {item.id}")
            else:
                task.after.append(other.key)
    return notes


def _comes_after(task: Imported, key: str, by_key: dict[str, Imported]) -> bool:
    pending = list(task.after)
    seen = set[str]()
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            pending += by_key[name].after
    return key in seen
