"""Committing a gated tree with the user's hooks, and pushing. Nothing else in vralphy does either."""

import os
from dataclasses import dataclass, replace

from vralphy.attempt import hooks, staging
from vralphy.attempt.types import Candidate
from vralphy.errors import Stop
from vralphy.files import read_raw, write_raw
from vralphy.gate.cases import is_test_file
from vralphy.gate.types import GateReport, Red
from vralphy.journal.events import Committed, Pushed
from vralphy.land.combine import Combined
from vralphy.land.message import body, conventional, message
from vralphy.project import dependencies
from vralphy.project.config import Config
from vralphy.repo import history
from vralphy.repo.commit import Committer, push_remote
from vralphy.repo.git import paths_of
from vralphy.repo.restore import in_the_way
from vralphy.text import closing_nothing, listing, one_line
from vralphy.workspace.state import Patch, Tip
from vralphy.workspace.workspace import Workspace

MESSAGE_REFUSED = "a git hook refused the commit or its subject"


@dataclass(frozen=True)
class Green:
    """A candidate that has passed the gate on top of a tip."""

    candidate: Candidate
    tip: Tip
    combined: Combined
    report: GateReport  # its tree is the one to commit


async def commit(workspace: Workspace, config: Config, green: Green, existing: str = "") -> Red | Patch | None:
    """Put the gated tree on the branch, or leave the checkout as it was.

    Gives a patch if a hook has changed the files, which must then be gated again. `existing` is a
    descendant of the base to move to instead, if it has the gated tree.
    """
    if red := _obstruction(workspace, green.report.tree):
        return red
    files, plan, is_here = workspace.files, workspace.plan, bool(workspace.task)
    if not is_here:  # so that a crash reopens the task
        own = next((task for task in plan.parse(green.tip.plan).tasks if task.line == green.combined.line), None)
        workspace.begin_task(workspace.recorder.task, own)
    has_landed, edited = False, read_raw(workspace.project.root / workspace.project.plan) if is_here else None
    if edited in (None, green.candidate.patch.plan_after):
        edited = None
    else:
        workspace.save.version(plan.path, "the plan, as edited while the gate ran")
    try:
        workspace.check_out(green.report.tree)
        plan.write(green.combined.plan)
        result = await _commit(workspace, config, green, existing)
        has_landed = result is None
    except BaseException:
        has_landed = workspace.settle_commit()
        raise
    finally:
        files.user_index.unstage(workspace.state.base)
        if not (has_landed or is_here):
            workspace.check_out(files.start.tree)
            plan.write(green.tip.plan)
            workspace.end_task()
        if edited is not None and green.combined.plan == green.candidate.patch.plan_after:
            write_raw(workspace.project.root / workspace.project.plan, edited)  # it goes with the next commit
    if has_landed:
        workspace.take_guide(green.candidate.patch)
        plan.accept(plan.parse(green.combined.plan))
        workspace.end_task()
    return result


def _obstruction(workspace: Workspace, tree: str) -> Red | None:
    """A thread did not have the user's files, so it may have used their names."""
    git, own = workspace.git, workspace.state.user_files
    changes = git.diff(workspace.files.staged.tree, tree)
    new = [path for path, change in changes.items() if not change.old]
    present = {p for p in new if os.path.lexists(file := git.top / p) and file.parent.resolve() == file.parent}
    taken = {p for p in new if own.includes(p, False) or (p in present and not (git.top / p).is_dir())}
    taken |= {path for path in changes if path in own.paths}
    taken |= {path for path in new if in_the_way(git, path) - changes.keys()}
    if theirs := taken - own.leftovers.keys():
        return Red(f"the user's checkout has files outside git in the way of {listing(theirs)}; use other names")
    return None


async def _commit(workspace: Workspace, config: Config, green: Green, existing: str) -> Red | Patch | None:
    git, state, files, recorder = workspace.git, workspace.state, workspace.files, workspace.recorder
    tree, changes = green.report.tree, files.staged.changes
    if tree == (git.tree_of(state.base) if state.carried else files.start.tree):
        files.advance(state.base, is_committed=True)  # nothing to commit: git ignores the plan
        return None
    inputs = hooks.carried_inputs(workspace)
    workspace.store([*changes], intent=tree)
    files.user_index.fill(tree)
    if existing and tree == git.tree_of(existing):
        history.move_branch(git, state.branch, existing, state.base, "fast-forward")
        workspace.mark_committed(existing)
        recorder.emit(Committed(existing, f"fast-forward {state.branch}"))
        return None
    if (complaint := await _run_git_commit(workspace, config, green)) is not None:
        workspace.store([*changes])
        hooks.keep_reformatted(workspace, inputs)
        # A fixer refuses the commit that it has changed.
        if files.staged.tree != tree or files.changes(files.staged).work.keys() & git.diff(state.base, tree).keys():
            return _hooks_version(workspace, config, tree)
        return hooks.refusal(workspace, complaint, MESSAGE_REFUSED)
    made = history.commit_after(git, state.branch, state.base)
    if made is None or (made.tree != tree and not made.is_tip):
        raise Stop(f"{state.branch} changed while vralphy was committing; check `git log`")
    if made.tree != tree:
        history.move_branch(git, state.branch, state.base, made.id, "not the gated tree")
        hooks.keep_reformatted(workspace, inputs)
        return _hooks_version(workspace, config, made.tree)
    workspace.mark_committed(made.id)
    lines = sum(change.added for change in changes.values()), sum(change.removed for change in changes.values())
    proof, short = green.candidate.proof, made.id[:8]
    shown = (proof.kind, [*proof.tests], proof.only_loading) if proof else ("", [], False)
    event = Committed(made.id, made.subject, len(changes), *lines, *paths_of(changes), *shown)
    event.summary, event.dependencies = green.candidate.summary, dependencies.added(git, changes)
    recorder.emit(event)
    if proof and proof.is_lacking:
        recorder.notice("unproven", f"no test, check or review shows that {short} does its task")
    is_revert = green.candidate.may_change_tests and not green.candidate.engine
    if proof and proof.broken:
        recorder.notice(
            "tests_edited", f"{short} changes behaviour; these failed as they were: {listing(proof.broken)}"
        )
    elif not is_revert and (edited := [p for p, change in changes.items() if change.removed and is_test_file(p)]):
        recorder.notice("tests_edited", f"existing tests were edited in {short}: {listing(edited)}")
    if (outside := green.candidate.outside) and not green.report.clean:
        recorder.notice("left_out", f"{made.id[:8]} was gated in place, with files that it lacks: {listing(outside)}")
    return None


def _hooks_version(workspace: Workspace, config: Config, tree: str) -> Red | Patch:
    """The work as a hook has left it. Notes that are not in `tree` lie here for a later commit."""
    workspace.recorder.notice("hook", "a hook changed the files being committed; gating them again")
    found, committed = workspace.collect(), workspace.git.diff(workspace.state.base, tree)
    own = {path: change for path, change in found.work.items() if path in committed or path in found.code}
    return staging.stage(workspace, config.gate, replace(found, work=own), None) or workspace.patch(
        workspace.plan.text()
    )


async def _run_git_commit(workspace: Workspace, config: Config, green: Green) -> str | None:
    """Gives a hook's complaint, if one refuses."""
    candidate, recorder, branch = green.candidate, workspace.recorder, workspace.state.branch
    trailers = {
        history.TASK_TRAILER: recorder.task,
        "Vralphy-Engine": candidate.engine,
        "Vralphy-Gate": one_line(" && ".join(result.command for result in green.report.results), 300),
        history.RUN_TRAILER: recorder.run,
    }
    committer = Committer(workspace.git, config.limits.git, workspace.state.user_files.paths, config.commit.signoff)
    may_close = candidate.outcome == "done" and not candidate.closes
    subjects = [candidate.subject if may_close else closing_nothing(candidate.subject)]
    if not candidate.is_engines_subject and workspace.git.has_hook("commit-msg"):
        subjects.append(conventional(subjects[0]))
    for subject in subjects:
        text = message(
            config.commit, subject, branch, recorder.task, trailers, body(candidate.summary, candidate.closes)
        )
        if (complaint := await committer.commit(text, recorder.run)) is None:
            break
    return complaint


async def push(workspace: Workspace, config: Config) -> None:
    """Push the branch's tip. A failure never stops the run."""
    state = workspace.state
    if not (remote := push_remote(workspace.git, state.branch)):
        workspace.recorder.notice("push", "nothing is pushed: the repository has no remote to push to")
    elif state.base:
        problem = await Committer(workspace.git, config.limits.git).push(remote, state.branch, state.base)
        workspace.recorder.emit(Pushed(remote, problem is None, problem or ""))
