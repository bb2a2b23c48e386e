"""From collected changes to a staged tree: the guards on files, and the pre-commit hook.

The guards on one file's content are in `checkouts/content.py`, those on protected paths in `workspace/files.py`, and
those on a suite that shrinks in `proof/suite.py`.
"""

from vralphy.attempt import hooks
from vralphy.attempt.hooks import HookRefusals
from vralphy.checkouts.content import content_guard, hidden_sources, links_turned_outward
from vralphy.gate.types import Red
from vralphy.globs import matcher
from vralphy.repo.git import GitError, is_file
from vralphy.sandbox.git_hooks import GitHooks
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import Config, GateConfig
from vralphy.text import listing
from vralphy.workspace.files import Changes
from vralphy.workspace.workspace import Workspace

Scope = tuple[str, ...] | None  # globs for the files that a job may change; None allows all


def file_problems(workspace: Workspace, config: GateConfig, changes: Changes) -> dict[str, str]:
    """By path, why a changed file may not be committed."""
    guard = content_guard(workspace.project, config)
    problems = {}
    for path, change in changes.work.items():
        if change.submodule:
            problems[path] = f"{path} is a submodule, and vralphy commits nothing in or about one; undo that"
        elif problem := guard(path, change.index):
            problems[path] = problem
    return problems


def hidden(workspace: Workspace, changes: Changes) -> tuple[list[str], list[str]]:
    """The new source files that a new ignore rule hides, and those that an old one does."""
    new = [
        path
        for path in changes.ignored
        if not (path in workspace.known_ignored or workspace.checkout.is_provided(path))
    ]
    by_new, by_old = hidden_sources(workspace.git, new, workspace.tip.tree)
    return [path for path in by_new if path not in changes.work], [path for path in by_old if path not in changes.work]


def stage(workspace: Workspace, config: GateConfig, changes: Changes, scope: Scope) -> Red | None:
    """Stage the work in a private index. Returns the failure if a guard or git refuses it."""
    if changes.fault:
        return Red(changes.fault)
    problems = list(file_problems(workspace, config, changes).values())
    problems += links_turned_outward(workspace.git, changes.work)
    in_scope = matcher(scope or (), workspace.project.prefix)
    if scope is not None and (outside := [path for path in changes.code if not in_scope(path)]):
        problems.append(f"it may write to {listing(scope, 30) or 'nothing'}, but changed {listing(outside)}; undo that")
    by_new_rule, by_old_rule = hidden(workspace, changes)
    if by_old_rule:
        workspace.recorder.notice("left_out", f"new source files that git ignores: {listing(by_old_rule)}")
    if by_new_rule:
        problems.append(f"a new ignore rule hides new source files: {listing(by_new_rule)}")
    if problems:
        return Red(f"a guard stopped the commit: {problems[0]}", advice="\n".join(problems[1:30]))
    try:
        staged = workspace.files.stage(changes).changes
    except GitError as error:
        return Red(f"git will not stage the work: {error}")
    new = (path for path, change in changes.work.items() if change.untracked and is_file(workspace.git.top, path))
    skipped = [path for path in new if path not in staged]
    if skipped:
        return Red(f"git will not stage {listing(skipped)}; use another name")
    workspace.known_ignored.update(changes.ignored)
    return None


def stage_after_hook(workspace: Workspace, config: GateConfig, scope: Scope) -> Red | None:
    workspace.files.allow_as_they_are(hooks.reformatted_inputs(workspace))
    return stage(workspace, config, workspace.collect(), scope)


async def stage_with_hook(
    workspace: Workspace, sandbox: Sandbox, config: Config, changes: Changes, scope: Scope, refusals: HookRefusals
) -> Red | None:
    """Stage the work and run the pre-commit hook. A hook that refuses and changes files gets a second run."""
    red = stage(workspace, config.gate, changes, scope)
    complaint = None
    for _ in range(2):
        if red or not workspace.git.has_hook("pre-commit"):
            return red
        before = workspace.files.staged.tree
        workspace.expect_hooks(head=workspace.tip.head)
        complaint = await GitHooks(workspace.project, sandbox).run("pre-commit")
        red = stage_after_hook(workspace, config.gate, scope)
        if complaint is None:
            return red
        if workspace.files.staged.tree == before:
            break
    return red or refusals.red(complaint or "", "the pre-commit hook refused the commit")
