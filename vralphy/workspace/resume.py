"""Stopping in the middle of a step, and picking it up in a later run."""

from contextlib import suppress

from vralphy.errors import BadFile
from vralphy.journal.events import Committed, TaskEnded
from vralphy.journal.recorder import Recorder
from vralphy.project.layout import PLAN
from vralphy.project.plan import DONE, Plan
from vralphy.repo import history
from vralphy.repo.git import Git, is_file
from vralphy.repo.status import scan
from vralphy.workspace import ownership as trespass
from vralphy.workspace.branch import Displaced
from vralphy.workspace.checkpoint import Checkpoint, Checkpoints
from vralphy.workspace.opening import branch_of, refusal
from vralphy.workspace.plan import PlanFile
from vralphy.workspace.state import Tree, read_raw
from vralphy.workspace.user_files import signature
from vralphy.workspace.workspace import Candidate, Changes, Workspace


def suspend(workspace: Workspace, plans: PlanFile, checkpoint: Checkpoint) -> Checkpoint | None:
    """Leave the tree consistent, with the step's work saved and in place.

    Gives the checkpoint for the next run, or None if there is nothing to resume.
    """
    _settle_intent(workspace, plans, checkpoint)
    try:
        look = _tidy(workspace, plans, checkpoint, late=set())
    except Displaced:
        _save_elsewhere(workspace.tree)
        return None
    checkpoint.work, checkpoint.suspended = look.code, True
    checkpoint.saved = workspace.save(look, look.code, "unfinished work")
    workspace.release_index()
    return checkpoint if look.code else None


def abandon(workspace: Workspace, plans: PlanFile, checkpoint: Checkpoint, reason: str) -> int | None:
    """Save a step that was cut short and take it out of the tree, for a run that goes on."""
    _settle_intent(workspace, plans, checkpoint)
    look = _tidy(workspace, plans, checkpoint, late=set())
    workspace.unstage()
    workspace.branch.fault = None
    return workspace.put_back(look, look.code, reason)


def recover(git: Git, checkpoints: Checkpoints, recorder: Recorder, include_dirty: bool) -> None:
    """Take an earlier run's unfinished work out of the tree, until its task comes up."""
    if checkpoint := checkpoints.load():
        take_over(git, checkpoint, checkpoints, recorder, include_dirty)


def take_over(
    git: Git, checkpoint: Checkpoint, checkpoints: Checkpoints, recorder: Recorder, include_dirty: bool
) -> None:
    tree = Tree(git, checkpoint.tree, recorder)
    workspace, recorder.task = Workspace(tree), checkpoint.task
    try:
        _set_aside(workspace, checkpoint, checkpoints, include_dirty)
    except Displaced:
        if not checkpoint.suspended:
            _save_elsewhere(tree)
    finally:
        recorder.task = ""
    checkpoints.store(None)
    tree.safe.empty()


def _set_aside(workspace: Workspace, checkpoint: Checkpoint, checkpoints: Checkpoints, include_dirty: bool) -> None:
    git, tree, plans = workspace.git, workspace.tree, PlanFile(workspace)
    if _is_late(checkpoint, git, str(git.dir / "index")) and (status := scan(git)).unfinished:
        branch_of(status)  # a person's merge: refuses
    if checkpoint.plan is not None:
        plans.accepted = Plan(checkpoint.plan)
        plans.own = next((t for t in plans.accepted.tasks if t.line == checkpoint.line), None)
    _settle_intent(workspace, plans, checkpoint)
    look = workspace.look()
    late = _late_paths(workspace, checkpoint, look)
    if late and not include_dirty:
        workspace.release_index(as_found=checkpoint.suspended)
        raise refusal(sorted(late), " made after the last run was interrupted")
    if not checkpoint.suspended:
        tree.recorder.notice("resume", f"run {checkpoint.run} ended abruptly; picking up after it")
        if _is_edited(checkpoint, git, tree.config_path):
            tree.state.config = read_raw(git.top / tree.config_path)
        if plans.accepted and _is_edited(checkpoint, git, tree.state.prefix + PLAN):
            plans.trust_disk()
        look = _tidy(workspace, plans, checkpoint, late)
    work = [p for p in look.code if p not in late and (checkpoint.work is None or p in checkpoint.work)]
    if work:
        unchanged = checkpoint.suspended and work == checkpoint.work and checkpoint.saved
        intact = unchanged and any(save.id == checkpoint.saved for save in tree.saves.all())
        number = checkpoint.saved if intact else workspace.save(look, work, "unfinished work")
        if number and checkpoint.task:
            checkpoints.leave_unfinished(checkpoint.task, number, checkpoint.attempt)
        workspace.revert(look, work)
    workspace.release_index(as_found=False)


def _is_late(checkpoint: Checkpoint, git: Git, path: str) -> bool:
    """A deletion shows in the time of the nearest folder that is left."""
    times = next(filter(None, map(signature, (git.top / path, *(git.top / path).parents))))[1:]
    return max(times) / 1e9 > (checkpoint.ended or 0)


def _is_edited(checkpoint: Checkpoint, git: Git, path: str) -> bool:
    return is_file(git.top, path) and _is_late(checkpoint, git, path)


def _late_paths(workspace: Workspace, checkpoint: Checkpoint, look: Changes) -> set[str]:
    """What a person has changed since, among the files that could be taken for the engine's."""
    tree, work, late = workspace.tree, checkpoint.work, set()
    for path, change in look.touched.items():
        if tree.project.is_input(path) or tree.is_foreign(path, bool(change.head)):
            continue
        outside_work = work is not None and path not in work
        if change.untracked and (outside_work or not (path in look.work or tree.is_protected(path))):
            continue
        if work is not None and path in work and not is_file(workspace.git.top, path):
            continue
        if _is_late(checkpoint, workspace.git, path) or (checkpoint.suspended and outside_work):
            late.add(path)
    return late


def _tidy(workspace: Workspace, plans: PlanFile, checkpoint: Checkpoint, late: set[str]) -> Changes:
    """Do what the step would have done next, short of judging the work."""
    workspace.state.belongings.paths.update(late)
    if checkpoint.work is not None:  # anything else is from the gate
        look = workspace.look()
        others = [path for path in look.code if path not in checkpoint.work]
        tracked = [path for path in others if not look.work[path].untracked]
        workspace.state.belongings.paths.update(set(others) - set(tracked))
        workspace.put_back(look, tracked, "changed while no engine ran")
    workspace.collect(notes_only=not checkpoint.task)
    plans.reopen_own()
    return workspace.look()


def _settle_intent(workspace: Workspace, plans: PlanFile, checkpoint: Checkpoint) -> None:
    """Find out whether a commit that was under way has landed."""
    git, state, recorder = workspace.git, workspace.state, workspace.tree.recorder
    tree, checkpoint.intent = checkpoint.intent, None
    if not tree or not (made := history.commit_after(git, state.branch, state.base, checkpoint.run)):
        return
    if made.tree != tree:
        if made.is_tip:
            history.move_branch(git, state.branch, state.base, made.id, "not the gated tree")
        return
    workspace.committed(made.id, Candidate(tree, tree, {}))
    recorder.emit(Committed(made.id, made.subject))
    with suppress(BadFile):
        own = plans.review().own if plans.own else None
        if own and own.state == DONE:
            recorder.emit(TaskEnded("done", checkpoint.attempt))
    plans.accepted = plans.own = None
    checkpoint.work, checkpoint.task = [], ""


def _save_elsewhere(tree: Tree) -> None:
    """The tree is on a person's branch now: save what is uncommitted, and remove nothing."""
    trespass.mind_belongings(tree, by_gate=True)
    status = scan(tree.git)
    paths = [p for p, change in status.changes.items() if not tree.is_foreign(p, bool(change.head))]
    if paths:
        tree.state.base = status.head
        tree.save(paths, "uncommitted work when the branch was switched")
