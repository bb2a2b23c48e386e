"""Taking the code of some commits out of the tip's tree."""

from msgspec import structs

from vralphy.context.run import Run
from vralphy.errors import Stop
from vralphy.jobs.task_history import Commit, code_of
from vralphy.land.combine import combine
from vralphy.tip.state import Patch, Tip

MAX_SUSPECTS = 200  # how many later commits are searched for the reason why a revert fails


class Entangled(Stop):
    """Later work depends on what was to be reverted."""

    def __init__(self, cause: str) -> None:
        cure = 'To change it where it stands: vralphy do --later "WHAT SHOULD CHANGE"'
        super().__init__(f"nothing was changed, since {cause}\n{cure}")


def reverted_tree(run: Run, tip: Tip, commits: list[Commit], *, later: list[Commit]) -> str:
    """The tip's tree with `commits`, newest first, reverted. Their changes to specs and notes stay."""
    git = run.project.git
    tree = tip.tree
    for commit in commits:
        parent = git.resolve(f"{commit.id}^")
        if not parent and "\nparent " in git.run("cat-file", "commit", commit.id):
            raise Stop(f"the clone is shallow, and lacks what came before {commit.line}; run `git fetch --unshallow`")
        undo = {path: change.old for path, change in run.project.diff_without_inputs(parent, commit.id).items()}
        patch = Patch(
            base=git.tree_of(commit.id), tree=git.make_tree(commit.id, undo), plan_before=tip.plan, plan_after=tip.plan
        )
        combined = combine(run.project, patch, structs.replace(tip, tree=tree))
        is_moved = any(not change.new for path, change in git.diff(patch.base, tree).items() if path in undo)
        if combined.conflict or is_moved:
            touching = [other for other in later[:MAX_SUSPECTS] if undo.keys() & code_of(run, other)]
            raise Entangled(f"later work has changed or moved the lines of {commit.line}:{as_lines(touching)}")
        tree = combined.tree
    return tree


def as_lines(commits: list[Commit]) -> str:
    """An indented line for each of the 20 oldest commits, oldest first."""
    text = ""
    for commit in commits[::-1][:20]:
        text += f"\n  {commit.line}"
        if commit.task:
            text += f" ({commit.task})"
    return text
