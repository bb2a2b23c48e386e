"""The plan loop."""

from functools import partial

from vralphy.calls.caller import Progress, Request
from vralphy.errors import BadFile, Stop
from vralphy.files import read_exact, write_file
from vralphy.journal.events import AttemptFailed
from vralphy.land.commit import file_problems, land_notes, publish
from vralphy.project.layout import PLAN, SPECS
from vralphy.project.plan import Plan
from vralphy.run.context import Run
from vralphy.text import count

DEFAULT_PASSES = 3


async def plan(run: Run, passes: int) -> str:
    """`vralphy plan`."""
    check_material(run)
    await run.open()
    result = await write_plan(run, passes)
    if not run.gate.commands:
        try:
            await establish_gate(run)
        except Stop as problem:
            run.recorder.notice("gate", str(problem))
    await land_notes(run, "Update the plan")
    await publish(run)
    counts = result.counts()
    return f"the plan has {count(counts['open'], 'open task')} of {len(result.tasks)}"


def check_material(run: Run) -> None:
    try:
        current = Plan(read_exact(run.project.root / PLAN))
    except BadFile:
        return
    if not (run.prompts.specs.all or current.tasks or current.has_prose):
        cure = "write one, by hand or with `vralphy spec`"
        raise Stop(f"there is nothing to plan from: {SPECS}/ holds no spec; {cure}")


async def establish_gate(run: Run) -> None:
    """Take the gate from the guide. An empty project may be left without one."""
    workspace = run.workspace
    try:
        await run.gate.try_and_pin(run.gate.in_guide(), workspace.state.code)
    finally:
        if run.gate.commands:
            workspace.accept_config()
    if run.gate.runs:
        workspace.sweep(workspace.floor())
    run.checkpoint(work=[])


async def write_plan(run: Run, passes: int) -> Plan:
    """Have the engine plan until a pass changes nothing. The result is on disk, uncommitted."""
    plans, workspace = run.plans, run.workspace
    plans.accepted, path = None, run.project.prefix + PLAN
    text = plans.text()
    uncommitted = path in workspace.state.riders or path in workspace.state.belongings.copies
    if _has_content(text) and (uncommitted or _problem(run)):
        workspace.tree.save_version(path, "the plan, before planning")
    for number in range(1, passes + 1):
        await _one_pass(run, number, text)
        previous, text = text, plans.text()
        if text == previous or run.control.request == "stop":
            break
    run.control.drop_heard()
    return plans.accept(plans.read())


def _has_content(text: str) -> bool:
    try:
        current = Plan(text)
    except BadFile:
        return True
    return current.has_prose


def _problem(run: Run) -> str | None:
    try:
        has_tasks = run.plans.read().validate().tasks
    except BadFile as error:
        return str(error)
    return None if has_tasks else f"{PLAN} has no task in the form `- [ ] title`"


async def _one_pass(run: Run, number: int, before: str) -> None:
    """One call, and more while what it leaves is no usable plan."""
    workspace, attempt = run.workspace, 1
    error = _problem(run) if _has_content(before) else None

    def settle() -> Progress:
        workspace.collect(notes_only=True)
        workspace.branch.fault = None
        return Progress.NONE if _problem(run) or run.plans.text() == before else Progress.SOME

    while attempt <= run.config.limits.attempts:
        run.checkpoint(work=None)
        gate = run.gate.commands.values()
        prompt = partial(run.prompts.general, "plan.md", gate=gate, pass_number=number, error=error)
        if error:  # the project's own template may not show it
            run.recorder.tell_engine(f"The plan is not usable yet: {error}")
        reply = await run.caller.call(Request("plan", prompt, attempt=attempt), settle)
        error = _problem(run) or next(iter(file_problems(run, workspace.look()).values()), None)
        if not error and not (reply.failure and run.plans.text() == before):
            run.checkpoint(work=[])
            return
        reason = error or f"the call failed: {reply.failure and reply.failure.message}"
        run.recorder.emit(AttemptFailed(attempt, reason))
        attempt += reply.spends_attempt
    file = run.project.root / PLAN
    if file.exists() and file.read_bytes() != before.encode():
        workspace.tree.save_version(run.project.prefix + PLAN, "a plan that could not be used")
        write_file(file, before)
    raise Stop(f"the engine wrote no usable plan: {reason}")
