"""Putting work from another tree onto the run's branch: combine, then guards, gate and commit."""

import os
from dataclasses import dataclass

from vralphy.attempt.types import Proposal, Red
from vralphy.errors import BadFile, Stop
from vralphy.land.commit import carry_notes, land
from vralphy.project.layout import PLAN
from vralphy.project.plan import Plan, Task
from vralphy.project.planmerge import merge_plans
from vralphy.project.reconcile import pair_up
from vralphy.repo.restore import check_room, merge_file
from vralphy.run.context import Run
from vralphy.text import listing
from vralphy.workspace import provision


@dataclass(frozen=True)
class Offer:
    """A change, from one tree to another. The plan comes apart, since git may ignore it."""

    old: str | None
    new: str
    old_plan: Plan
    new_plan: Plan
    task: Task | None = None  # in the old plan


@dataclass(frozen=True)
class Combined:
    """An offer on top of the run's floor."""

    entries: dict[str, str]  # with markers where text conflicts
    plan: Plan
    task: Task | None  # in the run's accepted plan
    conflict: Red | None


def tidy(run: Run) -> None:
    """No engine works in the run's own tree, so whatever has changed there is nobody's task."""
    workspace = run.workspace
    look = workspace.collect()
    workspace.branch.fault = None
    new = {path for path in look.code if look.work[path].untracked}
    workspace.state.belongings.paths |= new
    if edited := set(look.code) - new:
        reason = f"changed in your checkout while threads ran: {listing(edited)}"
        saved = workspace.put_back(look, edited, reason)
        run.recorder.notice("user_files", f"{reason}; `vralphy restore {saved}` brings the changes back")
    run.plans.accept(run.plans.salvage()[0])
    if look.work:
        carry_notes(run)


def combine(run: Run, offer: Offer) -> Combined:
    project, git, floor, tip = run.project, run.project.git, run.workspace.state.floor, run.plans.accepted
    assert tip
    since, entries, conflicts = git.diff(offer.old, floor), dict[str, str](), set[str]()
    apart = project.prefix + PLAN, run.workspace.tree.config_path
    for path, change in git.diff(offer.old, offer.new).items():
        if not (path in apart or project.is_frozen(path)):
            current, is_note = since[path].new if path in since else change.old, project.is_note(path)
            item, clean = merge_file(git, change, current, *["--union"] * is_note)
            entries |= {path: item} if item != current else {}
            conflicts |= set() if clean or is_note else {path}
    conflicts |= _files_and_folders({p for p, item in entries.items() if item}, {p for p, c in since.items() if c.new})
    conflict = Red(f"it conflicts with what has landed since, in {listing(conflicts)}") if conflicts else None
    task = pair_up(offer.old_plan, tip).get(offer.task.line) if offer.task else None
    if offer.task and not task:
        conflict = Red("its task was taken off the plan")
    try:
        return Combined(entries, merge_plans(offer.old_plan, offer.new_plan, tip), task, conflict)
    except BadFile as error:
        return Combined(entries, tip, task, Red(f"its changes to the plan do not fit what has landed since: {error}"))


def _files_and_folders(ours: set[str], theirs: set[str]) -> set[str]:
    """The paths that one side has made a file, and the other a folder."""

    def folders(paths: set[str]) -> set[str]:
        return {path[:at] for path in paths for at, letter in enumerate(path) if letter == "/"}

    return ours & folders(theirs) | theirs & folders(ours)


async def merge(run: Run, combined: Combined, proposal: Proposal) -> Red | None:
    """Land it, or leave the tree as it was."""
    workspace, before = run.workspace, run.plans.accepted
    assert before
    if red := combined.conflict or _obstacle(run, combined):
        return red
    run.plans.accept(before, combined.task)
    run.in_step = bool(combined.task)
    run.checkpoint(work=[*combined.entries], attempt=1)
    base = workspace.state.base
    try:
        run.project.git.check_out(combined.entries)
        if combined.plan is not before:
            run.plans.write(combined.plan)
        red = await _land(run, combined, proposal)
    except BaseException:
        run.abandon_step("a merge that was cut short")
        if workspace.state.base == base:
            _take_back(run, combined, before)
        run.plans.accept(run.plans.accepted or run.plans.read())
        raise
    if red:
        _take_back(run, combined, before)
    run.plans.accept(before if red else combined.plan)
    run.in_step = False
    run.checkpoint(work=[])
    return red


async def _land(run: Run, combined: Combined, proposal: Proposal) -> Red | None:
    red = await land(run, run.workspace.look(), proposal)
    if red and run.config.threads.setup and provision.changes_dependencies(combined.entries):
        await provision.set_up(run)  # the engine installed them in its own worktree only
        run.gate.forget_red()
        return await land(run, run.workspace.collect(), proposal)
    return red


def _obstacle(run: Run, combined: Combined) -> Red | None:
    """The other tree did not have the user's files, so it may have used their names."""
    git, belongings, entries = run.project.git, run.workspace.state.belongings, combined.entries
    present = [path for path, item in entries.items() if os.path.lexists(git.top / path)]
    tracked = set(git.paths("ls-files", "-z")) if present else set()
    taken = {p for p in present if p in belongings.paths or not (p in tracked or (git.top / p).is_dir())}
    taken |= {path for path in entries if path not in tracked and belongings.includes(path, tracked=False)}
    if theirs := taken - belongings.leftovers.keys():
        return Red(f"the user's checkout has files outside git in the way of {listing(theirs)}; use other names")
    if taken:
        run.workspace.tree.save(taken, f"left by the gate, and now replaced: {listing(taken)}")
        belongings.release(taken)
    try:
        check_room(git, [*entries], {path for path, item in entries.items() if not item})
    except Stop as problem:
        return Red(f"in the user's checkout, {str(problem).partition(';')[0]}")
    return None


def _take_back(run: Run, combined: Combined, before: Plan) -> None:
    """The other tree still holds the work, so only what was changed since needs saving."""
    workspace, plan = run.workspace, run.project.prefix + PLAN
    look = workspace.collect()
    ours = {*combined.entries, *([plan] if run.plans.text() == combined.plan.text else [])}
    workspace.save(look, look.work.keys() - ours, "changed during a merge that did not land")
    workspace.revert(look, [*look.work])
    if plan not in look.work and run.plans.text() == combined.plan.text != before.text:
        run.plans.write(before)  # git ignores it
