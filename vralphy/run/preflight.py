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
    """Raises Stop for what only the user can fix, so that no engine is paid to try."""
    await run.open()
    await find_gate(run, needs_gate=needs_gate)
    await run.train.catch_up()
    if await remote.take_colleagues_commits(run):
        run.read_inputs()
    branch = run.tip.destination.branch
    complaint = await try_hooks(run.gate, run.tip.tip, branch=branch) if has_hooks(run.project.git) else None
    is_final = complaint and hooks.is_final(complaint, branch)
    report = await run.train.tip_report()
    if (red := report.red) and red.refusal:
        raise Stop(f"{red.summary}: {red.refusal}")
    withheld = run.caller.sandbox.withheld(run.project.git.user_env)
    if (setup := report.failed_setup) and red:
        cause = f"the set-up {setup.summary}, before any work: {one_line(setup.output[-400:], 400)}"
        cure = f"see to that, or correct `setup` under [threads] in {CONFIG}"
        raise Stop(". ".join(filter(None, (f"{cause}\nThe gate is red without it; {cure}", withheld))))
    if setup:
        run.recorder.notice("gate", f"the set-up {setup.summary}, but the gate is green without it")
    if red and withheld:
        run.recorder.notice("sandbox", f"the first gate is red. {withheld}")
    if complaint and is_final and needs_gate and not report.red:
        raise hooks.refuses_everything(complaint)
    if complaint is not None and (is_final or not report.red):  # a hook may run the tests, which a repair mends
        run.train.refusals.note_empty_commit(complaint)
        run.recorder.notice("hook", f"a git hook refuses a commit with no work in it: {one_line(complaint, 300)}")
    if red and red.start_error:
        raise Stop(f"{red.why_not}; install what it needs, or correct [gate] in {CONFIG}")
    await commit_adopted(run)
    return report


async def commit_adopted(run: Run) -> None:
    """What --include-dirty has taken gets a commit of its own, so that rejecting a task never reverts it."""
    if run.tip.carried_code and (red := await run.train.commit_as_it_is("Commit the adopted changes")):
        run.recorder.notice(
            "gate", f"your changes go with the first green commit, since alone they cannot land: {red.reason}"
        )


async def find_gate(run: Run, *, needs_gate: bool, may_ask: bool = True) -> None:
    try:
        if not run.gate.commands and (report := await find_and_pin(run, root=run.tip.project.root, may_ask=may_ask)):
            run.train.take_new_gate(report)
    except Stop as problem:
        if needs_gate:
            raise
        run.recorder.notice("gate", f"no change to the code can land: {problem}")
