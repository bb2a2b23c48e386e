"""Stopping in the middle of a task, and picking it up in a later run."""

from contextlib import suppress

from vralphy.errors import BadFile
from vralphy.files import read_raw, write_file
from vralphy.journal.recorder import Recorder
from vralphy.project.layout import Project
from vralphy.project.plan import DONE, OPEN, Plan
from vralphy.repo import history, kinds
from vralphy.repo.git import HELD, Git, is_file, remove
from vralphy.repo.status import scan
from vralphy.workspace import checkpoint
from vralphy.workspace.branch import BranchSwitched
from vralphy.workspace.checkpoint import Checkpoint, UnfinishedWork
from vralphy.workspace.index import UserIndex
from vralphy.workspace.opening import branch_of, refusal
from vralphy.workspace.user_files import is_own_output, signature
from vralphy.workspace.work_tree import Changes
from vralphy.workspace.workspace import TASK_MARKER, Workspace


def close(workspace: Workspace) -> None:
    """Leave the tree in order, with a task's work saved and in place. If this fails, it is as after a crash."""
    if not workspace.is_open:
        return
    point, left = workspace.checkpoint, []
    if workspace.is_watched:
        with workspace.recorder.about(point.task):
            try:
                changes = _tidy(workspace, late=set())
                left = changes.code
                point.saved = workspace.save.changes({path: changes.work[path] for path in left}, "unfinished work")
            except BranchSwitched:
                _save_elsewhere(workspace)
    for path in workspace.provisional & workspace.state.carried.keys():
        remove(workspace.git.top, path)
    point.suspended = True
    workspace.store(left)
    if not left:
        workspace.forget()
    workspace.files.release(keep_ref=bool(left))
    workspace.is_open = False


def abandon(workspace: Workspace, reason: str) -> int | None:
    """Save a task that was cut short and take it out of the tree, for a run that goes on."""
    with workspace.recorder.about(workspace.task, workspace.recorder.thread):
        changes = _tidy(workspace, late=set())
        saved = workspace.files.put_back(changes, changes.code, reason)
    workspace.end_task()
    return saved


def recover(git: Git, home: Git, recorder: Recorder, *, include_dirty: bool) -> None:
    """Take an earlier run's unfinished work out of a tree, until its task comes up in the run at `home`."""
    if point := checkpoint.load(recorder.journal, git):
        workspace = Workspace(point.project(git), recorder, is_resumable=False)
        with recorder.about(point.task):
            _take_over(workspace, point, UnfinishedWork(recorder.journal, home, point.tree.prefix), include_dirty)
        checkpoint.store(recorder.journal, git, None)
        workspace.files.release(keep_ref=True)
    elif (git.tree_state / TASK_MARKER).exists():
        _recover_without_journal(git, recorder, include_dirty)
    (git.tree_state / TASK_MARKER).unlink(missing_ok=True)
    git.drop_refs(f"{HELD}/{git.tree_name}/")


def _take_over(workspace: Workspace, point: Checkpoint, unfinished: UnfinishedWork, include_dirty: bool) -> None:
    git, status = workspace.git, scan(workspace.git)
    if status.unfinished and _is_late(point, git, str(git.dir / "index")):
        branch_of(status)  # a person's merge: refuses
    workspace.load(
        point, UserIndex(git, status.head, git.ask("write-tree", "--missing-ok") if point.suspended else None)
    )
    try:
        workspace.settle_commit()
        changes, work = workspace.files.changes(), point.work
        if (late := _late_paths(workspace, changes)) and not include_dirty:
            raise refusal(sorted(late), " made after the last run was interrupted")
        if not point.suspended:
            workspace.recorder.notice("resume", f"run {point.run} ended abruptly; picking up after it")
            if _is_edited(point, git, workspace.ownership.config_path):
                workspace.state.config = read_raw(git.top / workspace.ownership.config_path)
            if workspace.plan.accepted and _is_edited(point, git, workspace.plan.path):
                workspace.plan.trust(workspace.plan.read())
            inputs = filter(workspace.ownership.is_protected, workspace.project.inputs_on_disk())
            users = {path for path in inputs if _is_edited(point, git, path)}  # as by `vralphy answer`
            workspace.ownership.backups.keep(users)
            changes = _tidy(workspace, late | users)
    except BranchSwitched:
        return None if point.suspended else _save_elsewhere(workspace)
    if own := {p: changes.work[p] for p in changes.code if p not in late and (work is None or p in work)}:
        is_saved = point.suspended and [*own] == work and any(s.id == point.saved for s in workspace.save.saves.all())
        number = point.saved if is_saved else workspace.save.changes(own, "unfinished work")
        if number and point.task:
            unfinished.add(point.task, number, point.attempt)
        workspace.files.revert(changes, own)
    return workspace.files.user_index.fill(workspace.state.base)


def _is_late(point: Checkpoint, git: Git, path: str) -> bool:
    return _changed_at(git, path) > (point.ended or 0)


def _changed_at(git: Git, path: str) -> float:
    """A deletion shows in the time of the nearest folder that is left."""
    return max(next(filter(None, map(signature, (git.top / path, *(git.top / path).parents))))[1:]) / 1e9


def _is_edited(point: Checkpoint, git: Git, path: str) -> bool:
    return is_file(git.top, path) and _is_late(point, git, path)


def _late_paths(workspace: Workspace, changes: Changes) -> set[str]:
    """The files that a person has changed since the run ended, and that could be taken for the engine's."""
    point, ownership, late = workspace.checkpoint, workspace.ownership, set()
    for path, change in changes.touched.items():
        if workspace.project.is_input(path) or ownership.is_foreign(path, not change.untracked):
            continue
        outside_work = point.work is not None and path not in point.work
        if change.untracked and (outside_work or not (path in changes.work or ownership.is_protected(path))):
            continue
        if point.work is not None and path in point.work and not is_file(workspace.git.top, path):
            continue
        if _is_late(point, workspace.git, path) or (point.suspended and outside_work):
            late.add(path)
    return late


def _tidy(workspace: Workspace, late: set[str]) -> Changes:
    """Do what the attempt would have done next, short of staging the work."""
    files, user_files, work = workspace.files, workspace.state.user_files, workspace.checkpoint.work
    user_files.paths.update(late)
    if work is not None:  # any other change is from the gate, a hook or a person
        changes = files.changes()
        others = set(changes.code).difference(work)
        user_files.paths |= (new := {path for path in others if changes.work[path].untracked})
        files.put_back(changes, others - new, "changed while no engine ran")
    files.collect(notes_only=not workspace.task)
    workspace.plan.reopen_own()
    return files.changes()


def _save_elsewhere(workspace: Workspace) -> None:
    """The tree is on a person's branch now: save what is uncommitted, and remove nothing."""
    workspace.ownership.restore_user_files(by_engine=False)
    status = scan(workspace.git)
    if paths := [p for p, change in status.changes.items() if not workspace.ownership.is_foreign(p, bool(change.head))]:
        workspace.state.base = status.head
        workspace.save.files(paths, "uncommitted work when the branch was switched")


def _recover_without_journal(git: Git, recorder: Recorder, include_dirty: bool) -> None:
    """Undo the commits and ticks that no gate has passed. Whose the new files are, only the user can say."""
    marker, status = git.tree_state / TASK_MARKER, scan(git)
    prefix, _, accepted = marker.read_bytes().decode().partition("\0")
    project = Project.at(git, git.top / prefix)
    if status.head != (kept := history.without_engine_commits(git, status.head)):
        history.move_branch(git, branch_of(status), kept, status.head, "undo the engine's commits")
        status = scan(git)
    with suppress(BadFile):
        plan = Plan.of(project)
        committed = Plan(git.ask("cat-file", "blob", f"HEAD:{project.plan_path}") or "")
        ungated = {task.label for task in Plan(accepted).having(OPEN)} - {t.label for t in committed.having(DONE)}
        ticked = [task for task in plan.having(DONE) if task.label in ungated]
        for task in ticked:
            recorder.notice("reopened", f"ticked in a run whose journal is lost, and reopened: {task.label}")
        if ticked:
            write_file(project.root / project.plan, plan.with_states(ticked, OPEN).text)
    began = marker.stat().st_mtime
    code = [p for p in status.changes if not (project.is_input(p) or kinds.is_by_product(git.top, p))]
    newer = [path for path in code if _changed_at(git, path) >= began and not is_own_output(git.top / path)]
    if newer and not include_dirty:
        raise refusal(newer, " from a run whose journal is lost")
