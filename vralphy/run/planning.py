"""The plan loop."""

from contextlib import suppress

from vralphy.attempt.staging import file_problems
from vralphy.calls.caller import Progress, Request
from vralphy.calls.prompts import Prompt
from vralphy.errors import BadFile, Stop
from vralphy.files import read_exact, read_raw
from vralphy.journal.events import AttemptFailed
from vralphy.project.layout import PLAN, SPECS
from vralphy.project.plan import Plan
from vralphy.project.reconcile import protect_check_and_allow
from vralphy.run import preflight
from vralphy.run.context import Run
from vralphy.text import count

DEFAULT_PASSES = 3


async def plan(run: Run, passes: int) -> str:
    """`vralphy plan`."""
    check_material(run)
    await run.open()
    result = await write_plan(run, passes)
    await preflight.find_gate(run, needs_gate=False)
    await run.train.finish("Update the plan")
    return f"the plan has {count(result.counts()['open'], 'open task')} of {len(result.tasks)}"


def check_material(run: Run) -> None:
    try:
        current = Plan(read_exact(run.project.root / PLAN))
    except BadFile:
        return
    if not (run.caller.prompts.specs.all or current.tasks or current.has_prose):
        cure = "write one, by hand or with `vralphy spec`"
        raise Stop(f"there is nothing to plan from: {SPECS}/ holds no spec; {cure}")


async def write_plan(run: Run, passes: int) -> Plan:
    """Have the engine plan until a pass changes nothing. The result is carried to the next commit."""
    workspace, file = run.workspace, run.workspace.plan
    file.accepted, text = None, file.text()
    original = text
    uncommitted = file.path in workspace.state.carried or file.path in workspace.state.user_files.copies
    if _has_content(text) and (uncommitted or _problem(run)):
        workspace.save.version(file.path, "the plan, before planning")
    for number in range(1, passes + 1):
        await _one_pass(run, number, text)
        with suppress(BadFile):  # the plan that the user had may not parse
            kept, restored = protect_check_and_allow(Plan(original), file.read(), None)
            file.write(kept.text)
            file.announce_restored(restored)
        previous, text = text, file.text()
        if text == previous or run.control.request == "stop":
            break
    run.caller.messages.drop_heard(run.recorder.task)
    run.train.carry_files("Update the plan")
    return file.read()


def _has_content(text: str) -> bool:
    try:
        current = Plan(text)
    except BadFile:
        return True
    return current.has_prose


def _problem(run: Run) -> str | None:
    try:
        has_tasks = run.workspace.plan.read().validate().tasks
    except BadFile as error:
        return str(error)
    return None if has_tasks else f"{PLAN} has no task in the form `- [ ] title`"


async def _one_pass(run: Run, number: int, before: str) -> None:
    """One call, and more while what it leaves is no usable plan."""
    workspace, attempt = run.workspace, 1
    error = _problem(run) if _has_content(before) else None

    def collect() -> Progress:
        workspace.collect(notes_only=True)
        return Progress.NONE if _problem(run) or workspace.plan.text() == before else Progress.SOME

    while attempt <= run.config.limits.attempts:
        prompt = Prompt("plan.md", {"gate": [*run.gate.commands.values()], "pass_number": number, "error": error})
        if error:  # the project's own template may not show it
            run.recorder.tell_engine(f"The plan is not usable yet: {error}")
        reply = await run.caller.call(Request("plan", prompt, attempt=attempt), workspace, collect)
        problems = file_problems(workspace, run.config.gate, workspace.files.changes())
        error = _problem(run) or next(iter(problems.values()), None)
        if not error and not (reply.failure and workspace.plan.text() == before):
            return
        reason = error or f"the call failed: {reply.failure and reply.failure.message}"
        run.recorder.emit(AttemptFailed(attempt, reason))
        attempt += reply.spends_attempt
    if read_raw(run.project.root / PLAN) not in (None, before):
        workspace.save.version(workspace.plan.path, "a plan that could not be used")
    workspace.plan.write(before)
    raise Stop(f"the engine wrote no usable plan: {reason}")
