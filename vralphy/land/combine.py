"""Putting a patch on top of a tip. This works on git's objects, and touches no checkout."""

from dataclasses import dataclass

from vralphy.errors import BadFile
from vralphy.gate.types import Red
from vralphy.project.layout import CONFIG, Project
from vralphy.project.plan import Plan
from vralphy.project.planmerge import merge_plans
from vralphy.project.reconcile import match_tasks
from vralphy.repo.restore import merge_file
from vralphy.text import listing
from vralphy.workspace.state import Patch, Tip


@dataclass(frozen=True)
class Combined:
    tree: str  # with markers where text conflicts
    plan: str
    line: int | None  # of the patch's task, in the tip's plan
    conflict: Red | None = None


def combine(project: Project, patch: Patch, tip: Tip) -> Combined:
    if (patch.base, patch.plan_before) == (tip.tree, tip.plan):
        return Combined(patch.tree, patch.plan_after, patch.line)
    git, plan_path = project.git, project.plan_path
    since, own = git.diff(patch.base, tip.tree), git.diff(patch.base, patch.tree)
    entries, conflicts = dict[str, str](), set[str]()
    for path, change in own.items():
        if not (path in (plan_path, project.prefix + CONFIG) or project.is_frozen(path)):
            current, is_note = since[path].new if path in since else change.old, project.is_note(path)
            item, is_clean = merge_file(git, change, current, *["--union"] * is_note)
            entries |= {path: item} if item != current else {}
            conflicts |= set() if is_clean or is_note else {path}
    conflicts |= _files_and_folders({p for p, item in entries.items() if item}, {p for p, c in since.items() if c.new})
    plan, line, conflict = _combine_plans(patch, Plan(tip.plan))
    if plan != tip.plan and (plan_path in own or git.resolve(f"{tip.tree}:{plan_path}")):
        entries[plan_path] = f"100644 {git.store(plan.encode(), f'--path={plan_path}')}"
    if conflicts and not conflict:
        conflict = Red(f"it conflicts with what has landed since, in {listing(conflicts)}")
    return Combined(git.make_tree(tip.tree, entries) if entries else tip.tree, plan, line, conflict)


def _combine_plans(patch: Patch, tip: Plan) -> tuple[str, int | None, Red | None]:
    before = Plan(patch.plan_before)
    task = None if patch.line is None else match_tasks(before, tip).get(patch.line)
    line = task.line if task else None
    conflict = Red("its task was taken off the plan") if patch.line is not None and not task else None
    try:
        return merge_plans(before, Plan(patch.plan_after), tip).text, line, conflict
    except BadFile as error:
        return tip.text, line, Red(f"its changes to the plan do not fit what has landed since: {error}")


def _files_and_folders(ours: set[str], theirs: set[str]) -> set[str]:
    """The paths that one side has made a file, and the other a folder."""

    def folders(paths: set[str]) -> set[str]:
        return {path[:at] for path in paths for at, letter in enumerate(path) if letter == "/"}

    return ours & folders(theirs) | theirs & folders(ours)
