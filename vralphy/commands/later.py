"""`vralphy do --later`: adding the user's wish to the plan, with no call."""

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
    # A longer text is kept beside the plan, where none of its lines can be taken for a task or a field.
    key = "" if title == text else f"later-{digest(text)[:8]}"
    plan, [name] = before.with_tasks_at_end([NewTask(title=title, fields=[("imported", key), *fields])])
    if not (task := plan.by_id.get(name.lower())):
        raise Stop(f"nothing was added: {plan.name} ends in a comment or a code fence that is never closed")
    if task.checks != [check.strip() for check in checks]:
        raise Stop("the plan cannot hold that --check as it is; put it in a script, and name the script", Exit.USAGE)
    if len(plan.text.encode()) > MAX_BYTES:
        raise Stop(f"nothing was added: {plan.name} would be over the limit of {MAX_BYTES // 10**6} MB")
    if key:
        imported.store_text(project, key, text)
    if read_specs(project):
        # The wish may differ from a spec. As a decision it stands above the spec, so no review undoes it.
        Decisions(project.root).add(task=task.label, questions=(), decision=text)
        if not before.tasks:  # a plan with a task in it would otherwise pass for the plan of these specs
            planned.start_record(project, specs=[])
    write_file(project.root / project.plan, plan.text)
    return task
