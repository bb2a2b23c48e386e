"""Cleaning up, once, after a run that stored its state in format 3 or earlier.

Such a run worked in the user's checkout and in git worktrees. Its unfinished work becomes saved work, and what it did
to the user's files is undone.
"""

import hashlib
import math
import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from vralphy.checkouts.checkout import is_within
from vralphy.errors import BadFile
from vralphy.files import delete, read_raw, signature, write_file, write_raw
from vralphy.journal.events import Committed, Saved, TaskEnded
from vralphy.journal.recorder import Recorder
from vralphy.journal.threads import side_branches, store_side_branch
from vralphy.paths import CONFIG
from vralphy.plan.line import DONE, OPEN
from vralphy.plan.plan import Plan
from vralphy.process import keeper
from vralphy.project.layout import Project
from vralphy.repo import history, kinds, private
from vralphy.repo.git import HELD, Git, files_under
from vralphy.repo.private import Copy
from vralphy.repo.saves import Saves
from vralphy.repo.status import scan
from vralphy.text import listing
from vralphy.tip.inputs import read_inputs
from vralphy.tip.side import Destination
from vralphy.workspace.unfinished import UNFINISHED_WORK, Unfinished, UnfinishedWork

PREFIX = "upgrade:"  # starts the key of each journal row that an old run has left, and that is not handled yet
_ENGINE = "engine@vralphy.invalid"  # the committer of an engine's own commits
_HEARTBEAT_SLACK = 1.5


class _UserFiles(Struct):
    paths: set[str] = set()
    copies: dict[str, tuple[Copy, object]] = {}


class _Tree(Struct):
    prefix: str
    branch: str
    base: str | None
    store: str
    config: str | None
    user_files: _UserFiles = field(name="belongings")


class _Checkpoint(Struct):
    mark: str
    tree: _Tree
    plan: str | None = None
    task: str = ""
    attempt: int = 1
    work: list[str] | None = []
    intent: str | None = None
    saved: int | None = None
    suspended: bool = False
    ended: float | None = None


class _SideBranch(Struct):
    branch: str
    has_worktree: bool = False


def _last_heartbeat(git: Git) -> float:
    """The last time at which the old run could have written a file. It touched its heartbeat file every second."""
    file = git.tree_state / "heartbeat"
    if not file.exists():
        return 0
    touched = file.stat().st_mtime
    has_ended = file.read_bytes().startswith(b"ended")
    return touched if has_ended else touched + _HEARTBEAT_SLACK


def upgrade(project: Project, recorder: Recorder) -> None:
    journal = recorder.journal
    git = project.git
    if not journal.keys(PREFIX):
        return
    _take_over(project, git, recorder, None)
    for side in journal.get(f"{PREFIX}branches:{project.key}", list[_SideBranch]) or ():
        _take_over_side(project, side, recorder)
    journal.put(f"{PREFIX}branches:{project.key}", None)


def _take_over_side(project: Project, old: _SideBranch, recorder: Recorder) -> None:
    journal = recorder.journal
    side = next((side for side in side_branches(journal) if side.branch == old.branch), None)
    if not side:
        return
    destination = Destination.for_side(side)
    # The old run named the branch's worktree after the branch and this digest.
    digest = hashlib.sha256(os.fsencode(f"{project.key}:{side.branch}")).hexdigest()[:6]
    for key in (key for key in journal.keys(f"{PREFIX}unfinished:linked-") if f"-{digest}/" in key):
        for job, work in (journal.get(key, dict[str, Unfinished]) or {}).items():
            UnfinishedWork(journal, project, destination).add(job, saved=work.saved, attempt=work.attempt)
        journal.put(key, None)
    folder = history.read_branches(project.git, side.branch)[0].checkout
    if old.has_worktree and folder and folder.name.endswith(digest):
        git = Git(folder)
        _take_over(project, git, recorder, destination)
        texts = read_inputs(Project(git=git, root=folder / project.prefix, plan=project.plan))
        side.inputs = {path: text for path, text in texts.items() if text != side.start.get(path)}
        side.tip = side.published = git.resolve("HEAD") or side.tip
        store_side_branch(journal, side.branch, side)
        _remove_worktree(project, folder, recorder)


def _take_over(project: Project, git: Git, recorder: Recorder, destination: Destination | None) -> None:
    """Clean up after the old run in one checkout or worktree, and in the worktrees of its threads and gates."""
    journal = recorder.journal
    for folder in map(Path, journal.get(f"{PREFIX}worktrees:{git.tree_name}", list[str]) or ()):
        if (folder / ".git").is_file():
            _take_over(project, Git(folder), recorder, destination)
        _remove_worktree(project, folder, recorder)
        project.git.run("update-ref", "-d", f"refs/heads/vralphy-thread/{folder.name}")
    if point := journal.get(f"{PREFIX}checkpoint:{git.tree_name}", _Checkpoint):
        point.tree.user_files = journal.get(f"{PREFIX}user_files:{git.tree_name}", _UserFiles) or point.tree.user_files
        is_users = git.top == project.git.top
        was_still_running = not point.suspended and keeper.end_processes(point.mark)
        if was_still_running or not is_users:
            point.ended = math.inf  # so that every change counts as the run's
        elif point.ended is None:
            point.ended = _last_heartbeat(git)
        owner = Project.at(git, git.top / point.tree.prefix)
        home = Project.at(project.git, project.git.top / point.tree.prefix)
        with recorder.about(point.task):
            is_on_same_branch = history.current_branch(git) == point.tree.branch
            saved = _undo(owner, point, recorder) if is_on_same_branch else None
            if saved:
                UnfinishedWork(journal, home, destination).add(point.task, saved=saved, attempt=point.attempt)
        delete(git.tree_state / point.tree.store)
    for name in ("worktrees", "checkpoint", "user_files"):
        journal.put(f"{PREFIX}{name}:{git.tree_name}", None)
    (git.tree_state / "task-in-hand").unlink(missing_ok=True)
    git.drop_refs(f"{HELD}/{git.tree_name}/")


def _undo(project: Project, point: _Checkpoint, recorder: Recorder) -> int | None:
    """Take the task's work out of the files, and return the number of the save that holds it."""
    git = project.git
    own = point.tree.user_files
    for path, (copy, _) in own.copies.items():
        if not os.path.lexists(git.top / path) and (git.tree_state / point.tree.store / copy.digest).exists():
            private.put(git.tree_state / point.tree.store, copy, git.top / path)
    head = git.resolve("HEAD") if point.intent else None
    has_landed = point.intent and head != point.tree.base and git.tree_of(head) == point.intent
    if has_landed:
        recorder.emit(Committed(commit=str(head), subject=git.run("log", "-1", "--no-show-signature", "--format=%s")))
        recorder.emit(TaskEnded(outcome="done", attempts=point.attempt))
        return None
    if not point.task:
        return None
    while git.ask("log", "-1", "--no-show-signature", "--format=%ce") == _ENGINE and git.resolve("HEAD^"):
        git.run("update-ref", "-m", "vralphy: undo the engine's commit", "HEAD", "HEAD^")

    def is_from_run(path: str) -> bool:
        """Whether the old run, not the user, last changed a path. A deletion shows in the time of its folder."""
        nearest = next(filter(None, map(signature, (git.top / path, *(git.top / path).parents))))
        changed_at = max(nearest[1:]) / 1e9  # the later of mtime and ctime
        return changed_at <= (point.ended or 0) and not is_within(path, own.paths)

    status = scan(git)
    config = project.prefix + CONFIG
    if point.tree.config is not None and is_from_run(config):
        write_raw(git.top / config, point.tree.config)
    _reopen_ticks(project, point)
    changed = {p: c for p, c in status.changes.items() if point.work is None or p in point.work}
    work = {
        p for p in changed if is_from_run(p) and not (project.is_input(p) or p.endswith("/") or changed[p].submodule)
    }
    work = {path for path in work if changed[path].head or not kinds.is_by_product(git.top, path)}
    mixed = [
        path for path in changed if not (is_from_run(path) or is_within(path, own.paths) or project.is_input(path))
    ]
    if mixed:
        text = "these files have changed since the last run ended, so they stay yours, but may hold some of its work"
        recorder.notice("resume", f"{text}: {listing(mixed)}")
    # The run reset the index before each task, so what was staged before its end is not the user's.
    is_index_from_run = False
    if not point.suspended:
        index_written_at = (signature(git.dir / "index") or (0, 0))[1] / 1e9
        is_index_from_run = index_written_at <= (point.ended or 0)
    staged = {path: change.head for path, change in status.changes.items() if path in work or is_index_from_run}
    saved = Saves(git, project.prefix).save_files(status.head, work, UNFINISHED_WORK, point.task) if work else None
    git.stage({path: item for path, item in staged.items() if not path.endswith("/")})
    git.write_files({path: changed[path].head for path in work})
    if saved:
        recorder.emit(Saved(id=saved, reason=UNFINISHED_WORK))
    return saved


def _reopen_ticks(project: Project, point: _Checkpoint) -> None:
    """Untick the tasks that the old run has ticked but not committed, since their work has not passed the gate."""
    with suppress(BadFile):
        plan = Plan.of(project)
        committed = Plan(project.git.ask("cat-file", "blob", f"HEAD:{project.plan_path}") or "")
        were_open = {task.label for task in Plan(point.plan or "").having(OPEN)}
        ungated = were_open - {task.label for task in committed.having(DONE)}
        ticked = [task for task in plan.having(DONE) if task.label in ungated]
        if ticked and not point.suspended:
            write_file(project.root / project.plan, plan.with_states(ticked, OPEN).text)


def _remove_worktree(project: Project, folder: Path, recorder: Recorder) -> None:
    """Save what is uncommitted in a worktree, and delete it.

    This does not use `git worktree prune`, which could drop the user's own worktrees too.
    """
    if (folder / ".git").is_file() and history.current_branch(git := Git(folder)):
        status = scan(git)
        left = {file for path in status.changes for file in files_under(folder, path, skip=kinds.in_dependency_folder)}
        left |= {file for path in status.ignored for file in kinds.handmade(folder, path)}
        left = {p for p in left if p != project.plan_path and read_raw(folder / p) != read_raw(project.git.top / p)}
        if left:
            reason = "files that were left in a worktree"
            saved = Saves(git).save_files(None, left, reason, private_paths=left)
            recorder.emit(Saved(id=saved, reason=reason))
    for link in project.git.common.glob("worktrees/*/gitdir"):
        if (link.parent / os.fsdecode(link.read_bytes().strip())).resolve() == folder / ".git":
            delete(project.git.state / "trees" / f"linked-{link.parent.name}")
            delete(link.parent)
    delete(folder)
    for emptied in (*folder.parents[:2], project.git.common / "worktrees"):
        with suppress(OSError):
            emptied.rmdir()
