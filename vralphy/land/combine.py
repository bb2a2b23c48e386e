"""Putting a patch on top of a tip. This works on git's objects, and touches no checkout."""

from dataclasses import dataclass

from vralphy.errors import BadFile
from vralphy.gate.types import Red
from vralphy.paths import CONFIG, DECISIONS
from vralphy.plan.merge import merge_plans
from vralphy.plan.plan import Plan
from vralphy.plan.reconcile import match_tasks
from vralphy.project.layout import Project
from vralphy.repo.entry import Entry
from vralphy.repo.git import Difference
from vralphy.repo.merge import Merged, merge_text, merge_trees
from vralphy.text import listing
from vralphy.tip.state import Patch, Tip

_SIDES = "what has landed", "your work"  # what the two sides of a conflict are called


@dataclass(frozen=True, kw_only=True)
class Combined:
    """The result of applying a patch to a tip."""

    tree: str  # with markers where text conflicts
    plan: str
    line: int | None  # where the patch's task is in the tip's plan
    conflict: Red | None = None
    conflicts: tuple[str, ...] = ()  # the paths that conflict
    unmarked: tuple[str, ...] = ()  # the paths whose conflict no marker shows


def combine(project: Project, patch: Patch, tip: Tip) -> Combined:
    """Apply a patch to a tip with a three-way merge. The plan and vralphy's other inputs have their own rules."""
    if (patch.base, patch.plan_before) == (tip.tree, tip.plan):
        return Combined(tree=patch.tree, plan=patch.plan_after, line=patch.line)
    git = project.git
    plan_path = project.plan_path
    since = git.diff(patch.base, tip.tree)
    own = git.diff(patch.base, patch.tree)
    merged = Merged(tree=tip.tree if since else patch.tree, conflicts=set(), unmarked={})
    if since and own:
        merged = merge_trees(git, base=patch.base, kept=tip.tree, other=patch.tree, names=_SIDES)
    entries = {
        path: _combine_input(project, path, own[path], current=since[path].new)
        for path in own.keys() & since.keys()
        if has_own_merge(project, path)
    }
    plan, line, conflict = _combine_plans(patch, tip.plan)
    if plan != tip.plan and (plan_path in own or git.resolve(f"{tip.tree}:{plan_path}")):
        entries[plan_path] = Entry.file(git.store(plan.encode(), f"--path={plan_path}"))
    conflicts = {path for path in merged.conflicts if not has_own_merge(project, path)}
    unmarked = {path: text for path, text in merged.unmarked.items() if path in conflicts}
    if conflicts and not conflict:
        details = "".join(f"\n- {text}" for text in unmarked.values())
        advice = f"No conflict marker shows these, so see to each of them:{details}" if details else ""
        conflict = Red(f"it conflicts with what has landed since, in {listing(conflicts)}", advice=advice)
    return Combined(
        tree=git.make_tree(merged.tree, entries) if entries else merged.tree,
        plan=plan,
        line=line,
        conflict=conflict,
        conflicts=tuple(sorted(conflicts)),
        unmarked=tuple(unmarked),
    )


def keeps_both_sides(project: Project, path: str) -> bool:
    """Whether a conflict in this file is resolved by keeping the lines of both sides."""
    return project.is_note(path) or path == project.prefix + DECISIONS


def has_own_merge(project: Project, path: str) -> bool:
    """Whether vralphy merges this file by its own rules, so that it never gets conflict markers."""
    return project.is_note(path) or project.is_frozen(path) or path == project.prefix + CONFIG


def _combine_input(project: Project, path: str, change: Difference, *, current: Entry) -> Entry:
    """Notes and decisions keep the lines of both sides. Elsewhere the tip's version wins a conflict."""
    if path == project.plan_path or not (current.is_file and change.new.is_file):
        return current
    git = project.git
    in_tip, in_base, in_patch = git.read([current, change.old, change.new])
    union = keeps_both_sides(project, path)
    merged, is_clean = merge_text(git, current=in_tip, base=in_base, saved=in_patch, union=union)
    return Entry(mode=current.mode, oid=git.store(merged)) if is_clean else current


def _combine_plans(patch: Patch, tip_plan: str) -> tuple[str, int | None, Red | None]:
    """The merged plan, the line of the patch's task in the tip's plan, and the conflict if there is one."""
    if patch.plan_before == tip_plan:
        return patch.plan_after, patch.line, None
    line = None
    try:
        before = Plan(patch.plan_before)
        tip = Plan(tip_plan)
        task = None if patch.line is None else match_tasks(before, tip).get(patch.line)
        line = task.line if task else None
        is_withdrawn = patch.line is not None and not task
        conflict = Red("its task was taken off the plan") if is_withdrawn else None
        return merge_plans(before, Plan(patch.plan_after), tip).text, line, conflict
    except BadFile as error:
        return tip_plan, line, Red(f"its changes to the plan do not fit what has landed since: {error}")
