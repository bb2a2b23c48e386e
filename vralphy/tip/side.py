"""Side branches, which hold a run's commits while the user's branch lacks them.

The user may move, merge or delete such a branch at any time. This module notices that, and updates its record in the
journal.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from vralphy.errors import BadFile
from vralphy.files import read_raw
from vralphy.journal.store import Journal
from vralphy.journal.threads import SideBranch, side_branches, store_side_branch
from vralphy.plan.line import BLOCKED, DONE
from vralphy.plan.plan import Plan
from vralphy.plan.task import Task
from vralphy.project.layout import Project
from vralphy.repo.deliver import write_texts
from vralphy.repo.git import HELD, Git
from vralphy.repo.history import TASK_TRAILER, current_branch
from vralphy.repo.merge import merge_trees
from vralphy.text import slug
from vralphy.tip.inputs import committed_edits, committed_text, merge_input

WAITING = "vralphy/waiting/"  # `vralphy/waiting/main` holds the commits that could not be delivered to `main`
_MAX_SQUASHES = 30  # how many commits of the user's branch are checked for being a squash of a side branch


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Where the commits of a run go."""

    target: str  # the user's branch, whose commits and inputs the run reads; empty if the command commits nothing
    side: str  # holds the commits that the target lacks
    delivers: bool = True  # False for --worktree, whose commits stay on the side branch
    carries_inputs: bool = True  # whether the user's uncommitted plan, specs and notes go with the first commit

    @classmethod
    def of(cls, branch: str) -> "Destination":
        return cls(target=branch, side=WAITING + branch)

    @classmethod
    def for_side(cls, side: SideBranch) -> "Destination":
        """The destination of the runs that made this side branch, for a command that continues their work."""
        return cls(target=side.target, side=side.branch, delivers=side.branch.startswith(WAITING))

    @property
    def branch(self) -> str:
        """The branch that the commits are meant to end up on."""
        return self.target if self.delivers else self.side

    def state_folder(self, git: Git) -> Path:
        """The folder for the run's lock and state. A run that does not deliver has its own, so others can run too."""
        return git.tree_state if self.delivers else git.tree_state / _file_name(self.side)


LOOKING = Destination(target="", side="")  # for the commands that commit nothing


def _file_name(text: str) -> str:
    return f"{slug(text)}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}"


def held_ref(project: Project, side: str) -> str:
    """The name of the ref that keeps a run's tip from `git gc`."""
    return f"{HELD}/tip-{_file_name(f'{project.key}:{side}')}"


def own_commits(git: Git, side: SideBranch, target: str) -> list[str]:
    """The commits that only the side branch has, oldest first.

    Commits that the user has taken off the target since the side branch began are not among them.
    """
    if not side.tip:
        return []
    others = [f"^{commit}" for commit in (side.origin, target) if commit]
    return git.run("rev-list", "--reverse", "--ignore-missing", side.tip, *others, "--").split()


def moved_to(project: Project, side: SideBranch, commit: str) -> SideBranch:
    """The branch's record after a person has moved it to `commit`. Their changes to the inputs are merged in."""
    inputs = dict(side.inputs)
    start = dict(side.start)
    for path, text in committed_edits(project, side.published, commit).items():
        base = committed_text(project, side.published, path)
        if path in inputs:
            with suppress(BadFile):
                text = merge_input(project, path, base=base, runs=inputs[path], users=text)
        start.setdefault(path, base)
        inputs[path] = text
    return structs.replace(side, tip=commit, published=commit, inputs=inputs, start=start)


def refresh_all(project: Project, journal: Journal) -> None:
    """Bring the records in line with what people have done to the branches."""
    for side in side_branches(journal, merged_too=True):
        if (now := refreshed(project, side)) != side:
            store_side_branch(journal, side.branch, now)
        if not now:
            project.git.run("update-ref", "-d", held_ref(project, side.branch))


def refreshed(project: Project, side: SideBranch) -> SideBranch | None:
    """The record, updated from git. None if the user has deleted the branch unmerged, which drops its work."""
    commit = project.git.resolve(f"refs/heads/{side.branch}") or ""
    if commit and commit == side.tip and not side.published:  # a crash came just after the branch was made
        side = structs.replace(side, published=commit)
    elif commit and commit != side.published:
        side = moved_to(project, side, commit)
    if side.tip and not project.git.resolve(f"{side.tip}^{{commit}}"):
        return None
    is_merged = _is_merged(project, side)
    is_dropped = side.published and not commit and not is_merged
    return None if is_dropped else structs.replace(side, is_merged=is_merged)


def _is_merged(project: Project, side: SideBranch) -> bool:
    """Whether the target has the branch's work through a merge, a rebase or a squash.

    That holds even if the target has changed the same lines again since.
    """
    git = project.git
    target = git.resolve(f"refs/heads/{side.target}")
    if side.tip == side.origin or not target:
        return False
    if git.contains(target, side.tip):
        return True
    if not (base := git.ask("merge-base", target, side.tip)):
        return False
    changed = git.diff(base, side.tip).keys()
    code = {path for path in changed if not project.is_input(path)} or set(changed)
    pathspecs = [f":(literal){path}" for path in sorted(code)[:200]]
    candidates = git.run("rev-list", "--first-parent", "--reverse", f"{base}..{target}", "--", *pathspecs).split()
    for commit in candidates[:_MAX_SQUASHES]:
        merged = merge_trees(git, base=base, kept=commit, other=side.tip, names=(side.target, side.branch))
        lacking = code & {*merged.conflicts, *git.diff(commit, merged.tree)}
        # A reviewer may have edited some files while squashing. Those conflict, and all the others match.
        is_rest_taken = lacking < code and lacking <= merged.conflicts
        if not lacking:
            return True
        if is_rest_taken and _are_touched_up(git, lacking, commit=commit, base=base, tip=side.tip):
            return True
    return bool(candidates) and _has_all_tasks(project, side, base=base, target=target)


def _are_touched_up(git: Git, paths: set[str], *, commit: str, base: str, tip: str) -> bool:
    """Whether `commit` changes each of these files to a version that no commit in `base..tip` has."""
    changes = git.diff(git.resolve(f"{commit}^"), commit)
    versions = set(git.run("rev-list", "--objects", "--no-object-names", f"{base}..{tip}", "--").split())
    return all(path in changes and changes[path].new.oid not in versions for path in paths)


def _has_all_tasks(project: Project, side: SideBranch, *, base: str, target: str) -> bool:
    """Whether the target's plan has ticked every task of the side branch, which reveals even an edited squash."""
    git = project.git
    form = f"--format=%(trailers:key={TASK_TRAILER},valueonly,unfold,separator=)"
    tasks = set(git.run("log", "--no-show-signature", "-z", form, f"{base}..{side.tip}", "--").split("\0")[:-1])
    try:
        before, after = (Plan(committed_text(project, commit, project.plan_path) or "") for commit in (base, target))
    except BadFile:
        return False
    ticked = {task.label for task in after.having(DONE)} - {task.label for task in before.having(DONE)}
    return bool(tasks) and tasks <= ticked


def hand_over_merged(project: Project, journal: Journal) -> None:
    """Give the user the inputs of each side branch that they have merged into their current branch."""
    refresh_all(project, journal)
    for side in side_branches(journal, merged_too=True):
        if side.is_merged and side.inputs and side.target == current_branch(project.git):
            store_side_branch(journal, side.branch, hand_over_inputs(project, side))


def hand_over_inputs(project: Project, side: SideBranch) -> SideBranch:
    """After a merge, write the input changes that no commit holds into the user's checkout.

    The ticks in a plan that git ignores are an example. Returns the record without those changes.
    """
    for path, text in side.inputs.items():
        committed = committed_text(project, side.tip, path)
        if text != committed:
            base = side.start.get(path) if committed is None else committed
            merged = merge_input(project, path, base=base, runs=text, users=read_raw(project.git.top / path))
            write_texts(project.git.top, {path: merged})
    return structs.replace(side, inputs={}, start={})


def plan_on(project: Project, side: SideBranch) -> Plan:
    """The plan that the next run on this branch would have."""
    users = Plan.of(project)
    path = project.plan_path
    if path not in side.inputs:
        return users
    text = merge_input(project, path, base=side.start.get(path), runs=side.inputs[path], users=users.text)
    return Plan(text or "", project.plan)


def with_plan(project: Project, side: SideBranch, plan: Plan) -> SideBranch:
    """The record with a new plan, which must be an edited version of what `plan_on` returned."""
    path = project.plan_path
    return structs.replace(
        side, inputs=side.inputs | {path: plan.text}, start=side.start | {path: Plan.of(project).text}
    )


def plans(project: Project, journal: Journal) -> list[tuple[SideBranch | None, Plan]]:
    """The user's plan, and then that of each side branch which is meant for their branch."""
    sides = side_branches(journal)
    branch = current_branch(project.git) if sides else ""
    return [(None, Plan.of(project)), *((side, plan_on(project, side)) for side in sides if side.target == branch)]


def blocked(found: list[tuple[SideBranch | None, Plan]]) -> list[Task]:
    """The blocked tasks of all these plans, each once."""
    tasks = [*found[0][1].having(BLOCKED)]
    for _, plan in found[1:]:
        tasks += [task for task in plan.having(BLOCKED) if all(task.label != other.label for other in tasks)]
    return tasks
