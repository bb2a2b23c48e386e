"""From collected changes to a staged tree: the guards on files, and the pre-commit hook."""

from vralphy.attempt import hooks
from vralphy.gate.types import Red
from vralphy.project.config import Config, GateConfig, matcher
from vralphy.repo.commit import Committer
from vralphy.repo.git import GitError, is_file
from vralphy.text import listing
from vralphy.workspace.content import content_guard, hidden_sources
from vralphy.workspace.work_tree import Changes
from vralphy.workspace.workspace import Workspace

Scope = tuple[str, ...] | None


def file_problems(workspace: Workspace, config: GateConfig, changes: Changes) -> dict[str, str]:
    guard = content_guard(workspace.project, config)
    problems = {
        path: f"{path} is a submodule, and vralphy commits nothing in or about one; undo that"
        if change.submodule
        else guard(path, change.index)
        for path, change in changes.work.items()
    }
    return {path: problem for path, problem in problems.items() if problem}


def hidden(workspace: Workspace, changes: Changes) -> tuple[list[str], list[str]]:
    """The new source files that a new ignore rule hides, and those that an old one does."""
    state, own = workspace.state, workspace.state.user_files
    new = [path for path in changes.ignored if not (path in own.known_ignored or own.includes(path, tracked=False))]
    by_new, by_old = hidden_sources(workspace.git, new, state.start_tree, state.excludes)
    return [path for path in by_new if path not in changes.work], [path for path in by_old if path not in changes.work]


def stage(workspace: Workspace, config: GateConfig, changes: Changes, scope: Scope) -> Red | None:
    """Stage the work privately, unless a guard or git refuses it."""
    if changes.fault:
        return Red(changes.fault)
    problems = list(file_problems(workspace, config, changes).values())
    in_scope = matcher(scope or (), workspace.project.prefix)
    if scope is not None and (outside := [path for path in changes.code if not in_scope(path)]):
        problems.append(f"it may write to {listing(scope, 30) or 'nothing'}, but changed {listing(outside)}; undo that")
    by_new_rule, by_old_rule = hidden(workspace, changes)
    if by_old_rule:
        workspace.recorder.notice("left_out", f"new source files that git ignores: {listing(by_old_rule)}")
    if by_new_rule:
        problems.append(f"a new ignore rule hides new source files: {listing(by_new_rule)}")
    if problems:
        return Red(f"a guard stopped the commit: {problems[0]}", "\n".join(problems[1:30]))
    try:
        staged = workspace.files.stage(changes).changes
    except GitError as error:
        return Red(f"git will not stage the work: {error}")
    new = (path for path, change in changes.work.items() if change.untracked and is_file(workspace.git.top, path))
    if skipped := [path for path in new if path not in staged]:
        return Red(f"git will not stage {listing(skipped)}; use another name")
    workspace.state.user_files.known_ignored.update(changes.ignored)
    return None


async def stage_with_hook(workspace: Workspace, config: Config, changes: Changes, scope: Scope) -> Red | None:
    """As `stage`, and the pre-commit hook has its say before the gate does; twice if it reformats."""
    committer = Committer(workspace.git, config.limits.git, workspace.state.user_files.paths)
    red = stage(workspace, config.gate, changes, scope)
    for _ in range(2):
        if red or not workspace.git.has_hook("pre-commit"):
            return red
        before, inputs = workspace.files.staged, hooks.carried_inputs(workspace)
        complaint = await committer.pre_commit(workspace.files.copy_of_staged_index())
        hooks.keep_reformatted(workspace, inputs)
        red = stage(workspace, config.gate, workspace.collect(), scope)
        if complaint is None:
            return red
        if workspace.files.staged.tree == before.tree:
            break
    if workspace.plan.is_copy and hooks.names_branch(complaint or "", workspace.state.branch):
        return red  # a rule on branch names is for the branch that the work lands on
    return red or hooks.refusal(workspace, complaint or "", "the pre-commit hook refused the commit")
