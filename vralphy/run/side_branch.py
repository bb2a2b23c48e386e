"""`build --worktree`: a whole run on a branch and in a worktree of its own. Only the branch outlives it."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from vralphy.errors import Exit, Stop
from vralphy.files import read_raw, write_raw
from vralphy.journal.lock import exclusive
from vralphy.journal.store import Journal
from vralphy.journal.threads import SideBranch, side_branches, store_side_branch
from vralphy.project.layout import Project
from vralphy.repo import history, kinds, worktree
from vralphy.repo.git import GitError
from vralphy.repo.saves import Saves
from vralphy.repo.status import scan
from vralphy.run.context import Invocation, Run
from vralphy.run.executors import provide, warn_if_installed_at_home
from vralphy.run.lifecycle import Body
from vralphy.text import listing, slug
from vralphy.workspace import checkpoint, python_env
from vralphy.workspace.checkpoint import UnfinishedWork
from vralphy.workspace.opening import branch_of
from vralphy.workspace.worktrees import files_outside_git, warn_unsaved


def place_of(project: Project, branch: str) -> Path:
    """The branch's worktree. It is the same for every run, so that one can take over from another."""
    digest = hashlib.sha256(os.fsencode(f"{project.key}:{branch}")).hexdigest()[:6]
    return worktree.place(project.git, f"{slug(branch)}-{digest}")


@contextmanager
def locked(project: Project, branch: str, holder: str) -> Iterator[Journal]:
    with (
        closing(Journal(project.git.state, project.key)) as journal,
        exclusive(project.git.state / f"{place_of(project, branch).name}.lock", holder, f"on {branch}"),
    ):
        yield journal


def read_inputs(project: Project) -> dict[str, str]:
    return {path: read_raw(project.git.top / path) or "" for path in project.inputs_on_disk()}


def write_inputs(project: Project, texts: dict[str, str]) -> None:
    for path, text in texts.items():
        write_raw(project.git.top / path, text)


@contextmanager
def in_worktree(invocation: Invocation, body: Body) -> Iterator[tuple[Invocation, Body, SideBranch]]:
    """Give the invocation and its body as they are in the worktree. An unmerged branch is gone on with."""
    home, status = invocation.project, scan(invocation.project.git)
    target = branch_of(status)
    if not status.head:
        raise Stop("a worktree needs a commit to start from; make the first one, or run without --worktree")
    name = invocation.branch or f"vralphy/{target}"
    with locked(home, name, "`vralphy build --worktree`") as journal:
        side, is_new = _side_branch(home, journal, name, target, status.head)
        project = _check_out(home, journal, side, is_new)
        python_env.redirect_variables(project, home)
        left_behind = [path for path, change in status.changes.items() if not (change.untracked or home.is_input(path))]

        async def body_in_worktree(run: Run) -> str:
            side.runs.append(run.recorder.run)
            store_side_branch(journal, name, side)
            run.recorder.notice("start", f"working in {project.git.top}; your checkout stays yours")
            if not is_new:
                kind = "start" if read_inputs(home) == side.start else "left_out"
                run.recorder.notice(
                    kind, f"going on with {name}; merge it first to work from your latest plan and specs"
                )
            elif left_behind:
                run.recorder.notice("left_out", f"your uncommitted changes are not in it: {listing(left_behind)}")
            await provide(run, project, home, [])
            try:
                return await body(run)
            finally:
                warn_unsaved(run.recorder, files_outside_git(project, home)[1])  # while the run can still report
                await warn_if_installed_at_home(run, project)

        try:
            yield replace(invocation, project=project, branch=""), body_in_worktree, side
        finally:
            remove_worktree(home, journal, side)


def _side_branch(home: Project, journal: Journal, name: str, target: str, head: str) -> tuple[SideBranch, bool]:
    """The record of the branch, and whether it is new."""
    git = home.git
    side, tip = next((s for s in side_branches(journal) if s.branch == name), None), git.resolve(f"refs/heads/{name}")
    if name.startswith("-") or name == "HEAD" or git.ask("check-ref-format", f"refs/heads/{name}") is None:
        raise Stop(f"{name} is not a valid branch name", Exit.USAGE)
    if tip and not side:
        raise Stop(f"the branch {name} exists already; name another with --branch")
    if side and tip and (side.has_worktree or side.inputs or not git.contains(head, tip)):
        return side, False
    side = SideBranch(name, target, head, head, read_inputs(home))
    store_side_branch(journal, name, side)
    try:
        history.move_branch(git, name, head, tip, "start a worktree")
    except GitError as error:
        store_side_branch(journal, name, None)
        raise Stop(f"{error}; name another branch with --branch") from None
    return side, True


def _check_out(home: Project, journal: Journal, side: SideBranch, is_new: bool) -> Project:
    path = place_of(home, side.branch)
    if side.has_worktree and worktree.exists(path):  # after a crash
        return home.in_worktree(path)
    worktree.remove(home.git, path)
    worktree.add(home.git, path, side.branch)
    project = home.in_worktree(path)
    checkpoint.store(journal, project.git, None)
    project.git.run("read-tree", "--reset", "-u", "HEAD")
    project.root.mkdir(parents=True, exist_ok=True)
    is_untouched = is_new or home.git.contains(home.git.resolve("HEAD"), project.git.resolve("HEAD"))
    write_inputs(project, {p: text for p, text in side.start.items() if is_untouched or not (path / p).exists()})
    write_inputs(project, side.inputs)
    side.has_worktree = True
    store_side_branch(journal, side.branch, side)
    return project


def remove_worktree(home: Project, journal: Journal, side: SideBranch) -> None:
    """Save what git does not hold and remove the worktree, and the branch too if nothing is on it."""
    path = place_of(home, side.branch)
    if worktree.exists(path) and not _save_the_rest(home.in_worktree(path), journal, side):
        return
    side.has_worktree, side.tip = False, home.git.resolve(f"refs/heads/{side.branch}") or side.tip
    store_side_branch(journal, side.branch, side)
    worktree.remove(home.git, path)
    if not side.inputs and home.git.contains(home.git.resolve(side.target), home.git.resolve(side.branch)):
        forget(home, journal, side)


def _save_the_rest(project: Project, journal: Journal, side: SideBranch) -> bool:
    """False if the run did not end in good order: the worktree then stays, for the next one to take over."""
    point, status = checkpoint.load(journal, project.git), scan(project.git)
    if (point and not point.suspended) or journal.get(f"worktrees:{project.git.tree_name}", list[str]):
        return False
    if point and point.saved and point.task:
        UnfinishedWork(journal, project.git, project.prefix).add(point.task, point.saved, point.attempt)
    tracked, before = set(project.git.paths("ls-files", "-z")), side.inputs
    loose = {p: text for p, text in read_inputs(project).items() if p in status.changes or p not in tracked}
    side.inputs = {path: text for path, text in loose.items() if text != side.start.get(path)}
    assert project.home
    others = {p for p in status.changes if not (project.is_input(p) or kinds.is_by_product(project.git.top, p))}
    others -= {p for p in others if read_raw(project.git.top / p) == read_raw(project.home.git.top / p)}
    others -= set(point.work or ()) if point else set()
    others |= files_outside_git(project, project.home)[0]
    if paths := others | {path for path, text in side.inputs.items() if text != before.get(path)}:
        reason = f"not committed in the worktree of {side.branch}: {listing(paths)}"
        Saves(project.git).save_files(status.head, paths, reason, private_paths=paths - tracked)
    checkpoint.store(journal, project.git, None)
    return True


def forget(home: Project, journal: Journal, side: SideBranch) -> None:
    """Drop a branch whose work is on the target. Git refuses if someone has it checked out."""
    home.git.ask("branch", "-D", "--", side.branch)
    store_side_branch(journal, side.branch, None)
