"""The start of every run that lands work: the checkout, the gate's commands, and the first gate."""

from vralphy.attempt import hooks
from vralphy.errors import Stop
from vralphy.gate.gate import WORKTREE_CURE
from vralphy.gate.in_place import FullCopy
from vralphy.gate.judge import judge
from vralphy.gate.types import CommandResult, GateReport, JudgeSpec
from vralphy.land.hook_trial import has_hooks, try_messages
from vralphy.project.layout import CONFIG
from vralphy.repo.commit import Committer
from vralphy.run.context import Run
from vralphy.run.place import Place
from vralphy.text import one_line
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
    complaint = await _try_hooks(run) if has_hooks(run.project.git) else None
    is_final = complaint and hooks.is_final(complaint, run.workspace.state.branch)
    report = await run.train.tip_report()
    if (red := report.red) and red.refusal:
        raise Stop(f"{red.summary}: {red.refusal}")
    if complaint and is_final and needs_gate and not report.red:
        raise hooks.refuses_everything(complaint)
    if complaint is not None and (is_final or not report.red):  # a hook may run the tests, which a repair mends
        run.workspace.idle_complaint = complaint
        run.recorder.notice("hook", f"a git hook refuses a commit with no work in it: {one_line(complaint, 300)}")
    if red and run.project.home and (red.start_error or red.missing or await _passes_at_home(run, red)):
        raise Stop(f"in the new worktree, {red.why_not}; {WORKTREE_CURE}")
    if red and red.start_error:
        raise Stop(f"{red.why_not}; install what it needs, or correct [gate] in {CONFIG}")
    return report


async def _try_hooks(run: Run) -> str | None:
    """Gives a hook's complaint. What a hook does to the inputs that are carried is kept."""
    workspace, config = run.workspace, run.config
    committer = Committer(workspace.git, config.limits.git, workspace.state.user_files.paths, config.commit.signoff)
    for _ in range(2):  # a fixer refuses once
        before, inputs = workspace.tip().tree, hooks.carried_inputs(workspace)
        complaint = await committer.pre_commit(workspace.files.copy_of_staged_index())
        hooks.keep_reformatted(workspace, inputs)
        workspace.undo_edits("changed by the pre-commit hook")
        workspace.carry(workspace.collect(notes_only=True))
        if complaint is None or before == workspace.tip().tree:
            break
    index = workspace.files.copy_of_staged_index()
    return await try_messages(committer, config, workspace.state.branch, index) if complaint is None else complaint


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
