"""`vralphy do --later`: adding the user's request to the plan, with no engine call."""

from vralphy.errors import Exit, Stop
from vralphy.files import MAX_BYTES, write_file
from vralphy.importing import imported
from vralphy.plan import planned
from vralphy.plan.plan import Plan
from vralphy.plan.specs import read_specs
from vralphy.plan.task import NewTask, Task
from vralphy.project.decisions import Decisions
from vralphy.project.layout import Project
from vralphy.project.markdown import digest
from vralphy.text import one_line

_MAX_TITLE = 150


def add_for_later(project: Project, text: str, *, checks: tuple[str, ...], may_change_tests: bool) -> Task:
    before = Plan.of(project).validate()
    title = one_line(text.partition("\n")[0], _MAX_TITLE) or "Do what the user has asked"
    fields = [("check", check) for check in checks]
    if may_change_tests:
        fields.append(("allow", "test-changes"))
    # Text that does not fit in the title is stored outside the plan, where no line of it can be mistaken for a task.
    key = "" if title == text else f"later-{digest(text)[:8]}"
    new_task = NewTask(title=title, fields=[("imported", key), *fields])
    plan, [name] = before.with_tasks_at_end([new_task])
    task = plan.by_id.get(name.lower())
    if not task:
        raise Stop(f"nothing was added: {plan.name} ends in a comment or a code fence that is never closed")
    if task.checks != [check.strip() for check in checks]:
        raise Stop("the plan cannot hold that --check as it is; put it in a script, and name the script", Exit.USAGE)
    if len(plan.text.encode()) > MAX_BYTES:
        raise Stop(f"nothing was added: {plan.name} would be over the limit of {MAX_BYTES // 10**6} MB")
    if key:
        imported.store_text(project, key, text)
    if read_specs(project):
        # The request may contradict a spec. A recorded decision overrides the spec, so no review will undo it.
        Decisions(project.root).add(task=task.label, questions=(), decision=text)
        if not before.tasks:
            # Record that no spec is planned yet. Otherwise `build` would see this one task and skip planning.
            planned.start_record(project, specs=[])
    write_file(project.root / project.plan, plan.text)
    return task
