"""Adding tasks from elsewhere. Their text is kept beside the plan, where it cannot become a task or a field."""

import re
import zlib
from dataclasses import dataclass, field, replace

from vralphy.errors import BadFile, Stop
from vralphy.files import MAX_BYTES, read_raw, write_file
from vralphy.project.layout import IMPORTED, Project
from vralphy.project.plan import BLOCKED, DONE, OPEN, NewTask, Plan, Task
from vralphy.project.task_files import Imported
from vralphy.repo.issues import Issue
from vralphy.repo.saves import Saves
from vralphy.text import clip, closing_nothing, count, listing, one_line, plain

_MAX_TEXT, _MAX_CRITERIA = 100_000, 30


@dataclass
class Added:
    added: list[str] = field(default_factory=list)  # labels
    known: int = 0
    updated: list[str] = field(default_factory=list)  # the labels of unfinished tasks whose text has changed
    notes: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        parts = [f"{count(len(self.added), 'task')} added", f"{self.known} imported before" * bool(self.known)]
        return ", ".join(filter(None, (*parts, f"new text for {listing(self.updated, 3)}" * bool(self.updated))))


def from_issue(issue: Issue) -> Imported:
    comments = (f"A comment by the collaborator {login}:\n{text}" for login, text in issue.comments)
    text = "\n\n".join([f"Issue #{issue.number}: {issue.title}", issue.body, *comments])
    return Imported(f"issue-{issue.number}", issue.title, text)


def _path(key: str) -> str:
    return f"{IMPORTED}/{key}.txt"


def _key(task: Task) -> str:
    return next((key for key in task.words("imported") if re.fullmatch(r"[\w-]{1,60}", key)), "")


def text_of(project: Project, task: Task) -> str:
    return (read_raw(project.root / _path(key)) or "") if (key := _key(task)) else ""


def store_text(project: Project, key: str, text: str) -> None:
    write_file(project.root / _path(key), _as_stored(text))


def issue_of(project: Project, task: Task) -> int | None:
    """An engine may write the field, but not the file."""
    found = re.fullmatch(r"issue-(\d{1,12})", _key(task))
    return int(found[1]) if found and text_of(project, task) else None


def add(project: Project, items: list[Imported]) -> Added:
    """Changes nothing unless all of it fits. A text file that has outlived its task still marks it as imported."""
    plan, result = Plan.of(project).validate(), Added()
    in_plan = {_key(task): task for task in plan.tasks}
    fresh, changed, texts, gone = [], [], {}, []
    for item in _with_own_keys(project, items):
        text, old = _as_stored(item.text), read_raw(project.root / _path(item.key))
        task = in_plan.get(item.key)
        if not task and old is None:
            fresh.append(item)
            texts[item.key] = text
        else:
            result.known += 1
            is_same = (old or "").split() == text.split()
            if task and task.state != DONE and not is_same:
                result.updated.append(task.label)
                changed.append(item)
                texts[item.key] = text
            elif item.state != DONE and (not task or _title(old or text) != _title(text)):
                gone.append(item.key)
    if gone:
        cure = f"to import one anew, delete its file in {IMPORTED}/ and its task"
        result.notes.append(f"open there, but done or removed here: {listing(gone)}; {cure}")
    plan, result.added = _with_tasks(plan, fresh, {key: task.id for key, task in in_plan.items()})
    for item in (item for item in changed if not item.key.startswith("issue-")):
        plan = _updated(plan, item)
    if replaced := [project.prefix + _path(key) for key in texts if (project.root / _path(key)).exists()]:
        Saves(project.git).save_files(None, replaced, "the text of imported tasks, before a new import")
    if fresh or changed:
        write_file(project.root / project.plan, plan.text)
    for key, text in texts.items():
        write_file(project.root / _path(key), text)
    return result


def _with_own_keys(project: Project, items: list[Imported]) -> list[Imported]:
    """A new file counts from 1 again, so an id with another title and mostly other words is another task."""
    keys = {}
    for item in (item for item in items if not item.key.startswith("issue-")):
        new, old = _as_stored(item.text), read_raw(project.root / _path(item.key))
        ours, theirs = set(new.split()), set((old or "").split())
        if old and _title(old) != _title(new) and len(ours & theirs) < 0.7 * len(ours | theirs):
            keys[item.key] = f"{item.key[:51]}-{zlib.crc32(' '.join(_title(new)).encode()):08x}"
    return [replace(i, key=keys.get(i.key, i.key), after=[keys.get(key, key) for key in i.after]) for i in items]


def _updated(plan: Plan, item: Imported) -> Plan:
    """With the task's criteria as they are now, and with any new dependency."""

    def own() -> Task:
        return next(task for task in plan.tasks if _key(task) == item.key)

    plan = plan.without_field(own(), "criterion")
    new = [t.id for t in plan.tasks if _key(t) in item.after and t.id and t.id not in own().words("after")]
    for name, value in [("after", ", ".join(new)), *(("criterion", text) for text in item.criteria[:_MAX_CRITERIA])]:
        plan = plan.with_field(own(), name, value) if value else plan
    return plan.validate()


def unfinished_issues(project: Project) -> dict[int, Task]:
    tasks = (task for task in Plan.of(project).tasks if task.state in (OPEN, BLOCKED))
    return {number: task for task in tasks if (number := issue_of(project, task))}


def _title(text: str) -> list[str]:
    return text.partition("\n")[0].split()


def _as_stored(text: str) -> str:
    """Without what a hook for trailing space would change."""
    return "\n".join(line.rstrip() for line in clip(plain(text), _MAX_TEXT).split("\n")).strip() + "\n"


def _with_tasks(plan: Plan, items: list[Imported], ids: dict[str, str]) -> tuple[Plan, list[str]]:
    ids |= {item.key: f"T{plan.next_number + index}" for index, item in enumerate(items)}
    tasks = []
    for item in items:
        after = [ids[key] for key in item.after if ids.get(key)]
        fields = [
            ("imported", item.key),
            *(("after", ", ".join(after[at : at + 40])) for at in range(0, len(after), 40)),
        ]
        fields += [("criterion", text) for text in item.criteria[:_MAX_CRITERIA]]
        tasks.append(
            NewTask(
                one_line(closing_nothing(item.title), 150) or item.key,
                [*fields, ("blocked", item.blocked)],
                item.state,
                item.steps,
            )
        )
    try:
        plan, added = plan.with_tasks_at_end(tasks)
    except BadFile as error:
        named = {name: key for key, name in ids.items()}
        problem = re.sub(r"\bT\d+\b", lambda found: named.get(found[0], found[0]), str(error).partition(": ")[2])
        raise Stop(f"nothing was imported: {problem.removeprefix('after: ')}") from None
    if len(plan.text.encode()) > MAX_BYTES:
        raise Stop(f"nothing was imported: {plan.name} would be over the limit of {MAX_BYTES // 10**6} MB")
    if not all(name.lower() in plan.by_id for name in added):
        raise Stop(f"nothing was imported: {plan.name} ends in a comment or a code fence that is never closed")
    return plan, [plan.by_id[name.lower()].label for name in added]
