"""The start of every run that lands work: the checkout, the gate's commands, and the first gate."""

from vralphy.attempt import hooks
from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.gate.types import GateReport
from vralphy.land.hook_trial import has_hooks, try_hooks
from vralphy.paths import CONFIG
from vralphy.run import remote
from vralphy.run.first_gate import find_and_pin
from vralphy.text import one_line


async def start(run: Run, *, needs_gate: bool = True) -> GateReport:
    """Open the run, try the git hooks, and gate the tip. Raises Stop for what only the user can fix."""
    await run.open()
    await find_gate(run, needs_gate=needs_gate)
    await run.train.catch_up()
    if await remote.take_colleagues_commits(run):
        run.read_inputs()
    branch = run.tip.destination.branch
    complaint = None
    if has_hooks(run.project.git):
        complaint = await try_hooks(run.gate, run.tip.tip, branch=branch)
    is_final = complaint and hooks.is_final(complaint, branch)
    report = await run.train.tip_report()
    red = report.red
    if red and red.refusal:
        raise Stop(f"{red.summary}: {red.refusal}")
    withheld = run.caller.sandbox.withheld(run.project.git.user_env)
    setup = report.failed_setup
    if setup and red:
        cause = f"the set-up {setup.summary}, before any work: {one_line(setup.output[-400:], 400)}"
        cure = f"see to that, or correct `setup` under [threads] in {CONFIG}"
        text = f"{cause}\nThe gate is red without it; {cure}"
        if withheld:
            text += f". {withheld}"
        raise Stop(text)
    if setup:
        run.recorder.notice("gate", f"the set-up {setup.summary}, but the gate is green without it")
    if red and withheld:
        run.recorder.notice("sandbox", f"the first gate is red. {withheld}")
    if complaint and is_final and needs_gate and not report.red:
        raise hooks.refuses_everything(complaint)
    # A hook may run the tests. While the gate is red, its complaint may therefore go away with the repair.
    if complaint is not None and (is_final or not report.red):
        run.train.refusals.note_empty_commit(complaint)
        run.recorder.notice("hook", f"a git hook refuses a commit with no work in it: {one_line(complaint, 300)}")
    if red and red.start_error:
        raise Stop(f"{red.why_not}; install what it needs, or correct [gate] in {CONFIG}")
    await commit_adopted(run)
    return report


async def commit_adopted(run: Run) -> None:
    """Commit what --include-dirty has taken by itself, so that rejecting a task never reverts the user's changes."""
    if not run.tip.carried_code:
        return
    if red := await run.train.commit_as_it_is("Commit the adopted changes"):
        run.recorder.notice(
            "gate", f"your changes go with the first green commit, since alone they cannot land: {red.reason}"
        )


async def find_gate(run: Run, *, needs_gate: bool, may_ask: bool = True) -> None:
    """Find a gate if the project has none. If that fails, raise Stop with `needs_gate`, and only warn without."""
    if run.gate.commands:
        return
    try:
        if report := await find_and_pin(run, root=run.tip.project.root, may_ask=may_ask):
            run.train.take_new_gate(report)
    except Stop as problem:
        if needs_gate:
            raise
        run.recorder.notice("gate", f"no change to the code can land: {problem}")
