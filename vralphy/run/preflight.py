"""The start of every run that lands work: the checkout, the gate's commands, and the first gate."""

from vralphy.errors import Stop
from vralphy.gate.gate import WORKTREE_CURE
from vralphy.gate.in_place import FullCopy
from vralphy.gate.judge import judge
from vralphy.gate.types import CommandResult, GateReport, JudgeSpec
from vralphy.project.layout import CONFIG
from vralphy.run.context import Run
from vralphy.run.place import Place
from vralphy.workspace.provision import setup_command


async def start(run: Run, *, needs_gate: bool = True) -> GateReport:
    """Raises Stop for what only the user can fix, so that no engine is paid to try."""
    await run.open()
    run.workspace.plan.refresh()
    saves, waiting = run.workspace.save.saves, {work.saved for work in run.unfinished.all().values()}
    if waiting and setup_command(run.project, run.config.threads):  # an interrupted task may have installed packages
        taken_out = (path for save in saves.all() if save.id in waiting for path in saves.files(save))
        await Place(run, run.workspace).restore_environment(taken_out)
    await find_gate(run, needs_gate=needs_gate)
    report = await run.train.tip_report()
    if (red := report.red) and run.project.home and (red.start_error or red.missing or await _passes_at_home(run, red)):
        raise Stop(f"in the new worktree, {red.why_not}; {WORKTREE_CURE}")
    if red and red.start_error:
        raise Stop(f"{red.why_not}; install what it needs, or correct [gate] in {CONFIG}")
    return report


async def find_gate(run: Run, *, needs_gate: bool) -> None:
    try:
        if not run.gate.commands:
            await run.train.find_gate()
    except Stop as problem:
        if needs_gate:
            raise
        run.recorder.notice("gate", f"no change to the code can land: {problem}")


async def _passes_at_home(run: Run, red: CommandResult) -> bool:
    """For a run in a worktree: whether its red command is green with the files of the user's checkout."""
    assert run.project.home
    tip = run.workspace.tip()
    spec = JudgeSpec(tip.commit, tip.tree, ((red.name, red.command),), run.config)
    return not (await judge(spec, FullCopy(run.project.home, run.worktrees), run.gate.runner.silent)).red
