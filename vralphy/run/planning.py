"""Having an engine write the plan from the specs, in passes, for `vralphy plan` and at the start of a build."""

from contextlib import suppress

from vralphy.attempt import staging
from vralphy.calls.caller import Progress, Request
from vralphy.calls.prompts import Prompt
from vralphy.context.run import Run
from vralphy.errors import BadFile, Stop
from vralphy.files import read_raw
from vralphy.gate import pinning
from vralphy.journal.events import AttemptFailed
from vralphy.paths import PLANNED, SPECS
from vralphy.plan import planned
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import protect_check_and_allow, undo_closing
from vralphy.project.layout import Project
from vralphy.run import preflight
from vralphy.text import count, listing
from vralphy.workspace.plan import PlanFile
from vralphy.workspace.workspace import Workspace

DEFAULT_PASSES = 3


async def plan(run: Run, passes: int) -> str:
    """`vralphy plan`."""
    check_material(run)
    await run.open()
    if run.tip.carried_code:
        await preflight.find_gate(run, needs_gate=False)
        await preflight.commit_adopted(run)
    result = await write_plan(run, passes)
    await preflight.find_gate(run, needs_gate=False)
    await run.train.finish("Update the plan")
    return f"the plan has {count(result.counts()['open'], 'open task')} of {len(result.tasks)}"


def check_material(run: Run) -> None:
    """Raise Stop if there is nothing to plan from: no spec, and no text in the plan."""
    try:
        current = Plan.of(run.project)
    except BadFile:
        return
    if not (run.caller.prompts.specs.all or current.tasks or current.has_prose):
        cure = 'write one, by hand or with `vralphy spec`, or ask for one thing with `vralphy do "TEXT"`'
        raise Stop(f"there is nothing to plan from: {SPECS}/ holds no spec; {cure}")


async def follow_specs(run: Run) -> None:
    """Before a build on a plan that has tasks: plan from what has changed in the specs, in one pass."""
    project = run.tip.project
    specs = run.caller.prompts.specs.all
    if changed := planned.changed_specs(project, specs):
        run.recorder.notice("plan", f"changed since the plan was made, so planning comes first: {listing(changed)}")
        await write_plan(run, 1, planned.diff(project, specs, changed))
    elif specs and not planned.has_record(project) and run.tip.plan.next_task():
        planned.record(project, specs)
        run.tip.delivery.provisional.add(project.prefix + PLANNED)
        run.train.carry_written(PLANNED)


async def write_plan(run: Run, passes: int, spec_diff: str = "") -> Plan:
    """Have the engine plan until a pass changes nothing. The result is carried to the next commit."""
    original = run.tip.tip.plan
    text = original
    for number in range(1, passes + 1):
        async with run.workspaces.lend() as workspace:
            if number == 1:
                _save_uncommitted_plan(run, workspace)
            await _one_pass(run, workspace, number, text, spec_diff)
            await _carry_pass(run, workspace, original)
        previous = text
        text = run.tip.tip.plan
        if text == previous or run.control.request == "stop":
            break
    run.caller.messages.drop_heard(run.recorder.task)
    run.tip.delivery.provisional.clear()
    planned.record(run.tip.project, run.caller.prompts.specs.all)
    run.train.carry_written(PLANNED, "Update the plan")
    return run.tip.plan


def _save_uncommitted_plan(run: Run, workspace: Workspace) -> None:
    file = workspace.plan
    is_ignored = file.path in workspace.tip.inputs
    if _has_content(file.text()) and (is_ignored or file.path in run.tip.carried or _problem(file)):
        workspace.save.version([file.path], "the plan, before planning", is_private=is_ignored)


async def _carry_pass(run: Run, workspace: Workspace, original: str) -> None:
    """Bring a pass's plan into the tip at once, so that it is not lost if a later pass fails."""
    file = workspace.plan
    with suppress(BadFile):  # the plan that the user had may not parse
        before = Plan(original)
        planned_now, undone, removed = undo_closing(before, file.read())
        if undone:
            run.recorder.notice("reopened", f"planning may not close these, so they were put back: {listing(undone)}")
        if removed:
            run.recorder.notice("unplanned", f"planning has taken these off the plan: {listing(removed, 30)}")
        kept, restored = protect_check_and_allow(before, planned_now, None)
        file.write(kept.text)
        file.announce_restored(restored)
    if red := staging.stage(workspace, run.config.gate, workspace.collect(notes_only=True), None):
        raise Stop(red.reason)
    is_carried = await run.train.carry(workspace.patch(file.text()), "Update the plan")
    if not is_carried:
        raise Stop("the plan has changed while the engine wrote its own; `vralphy restore` lists the engine's")
    workspace.end_task()


def plan_prompt(
    project: Project, gate: dict[str, str], number: int = 1, error: str | None = None, spec_diff: str = ""
) -> Prompt:
    with suppress(Stop):
        gate = gate or pinning.guess(project)
    values = {"gate": [*gate.values()], "test_command": gate.get("test", ""), "pass_number": number, "error": error}
    changes = f"\n## What has changed in the specs\n<diff>\n{spec_diff}\n</diff>\n" if spec_diff else ""
    return Prompt("plan.md", values | {"spec_diff": spec_diff}, ending=changes)


def _has_content(text: str) -> bool:
    try:
        current = Plan(text)
    except BadFile:
        return True
    return current.has_prose


def _problem(file: PlanFile) -> str | None:
    """Why the plan cannot be used, or None if it can."""
    try:
        has_tasks = file.read().validate().tasks
    except BadFile as error:
        return str(error)
    return None if has_tasks else f"{file.name} has no task in the form `- [ ] title`"


async def _one_pass(run: Run, workspace: Workspace, number: int, before: str, spec_diff: str) -> None:
    """Call the engine to plan, and again while the call fails or leaves no usable plan, up to the limit of attempts."""
    attempt = 1
    error = _problem(workspace.plan) if _has_content(before) else None

    def collect() -> Progress:
        workspace.collect(notes_only=True)
        if _problem(workspace.plan) or workspace.plan.text() == before:
            return Progress.NONE
        return Progress.SOME

    while attempt <= run.config.limits.attempts:
        prompt = plan_prompt(run.project, run.gate.commands, number, error, spec_diff)
        if error:  # a project's own prompt template may leave the error out
            run.recorder.tell_engine(f"The plan is not usable yet: {error}")
        reply = await run.caller.call(Request("plan", prompt, attempt=attempt), workspace, collect)
        problems = staging.file_problems(workspace, run.config.gate, workspace.files.changes())
        error = _problem(workspace.plan) or next(iter(problems.values()), None)
        if not (error or reply.failure):
            return
        reason = error or f"the call failed: {reply.failure and reply.failure.message}"
        run.recorder.emit(AttemptFailed(attempt, reason))
        if reply.spends_attempt:
            attempt += 1
    if read_raw(workspace.project.root / run.project.plan) not in (None, before):
        workspace.save.version([workspace.plan.path], "a plan that could not be used")
    workspace.plan.write(before)
    raise Stop(f"the engine wrote no usable plan: {reason}")
