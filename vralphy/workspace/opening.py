"""Sorting out whose files are whose at the start of a run."""

from enum import Enum, auto

from vralphy.errors import BadFile, Stop
from vralphy.journal.recorder import Recorder
from vralphy.project.config import GateConfig
from vralphy.project.layout import CONFIG, PLAN, Project
from vralphy.repo import history, kinds
from vralphy.repo.git import ABSENT, is_file
from vralphy.repo.status import Change, Status, scan
from vralphy.text import listing, one_line
from vralphy.workspace.content import content_guard
from vralphy.workspace.state import Tree, TreeState, read_raw
from vralphy.workspace.user_files import UserFiles, identity, is_own_output


class Dirty(Enum):
    """What to do about uncommitted changes to tracked files."""

    REFUSE = auto()
    FORBID = auto()  # as REFUSE, for a command that cannot adopt them
    ADOPT = auto()  # commit them, and the untracked files too
    LEAVE = auto()  # for commands that commit nothing


def refusal(paths: list[str], when: str = "", may_adopt: bool = True) -> Stop:
    names = "".join(f"\n  {one_line(path)}" for path in sorted(paths)[:30])
    more = f"\n  and {len(paths) - 30} more" if len(paths) > 30 else ""
    cure = f"Commit or stash them{', or pass --include-dirty to have them committed with the work' * may_adopt}."
    return Stop(f"these files have uncommitted changes{when}:{names}{more}\n{cure}")


def branch_of(status: Status, wanted: str = "") -> str:
    if status.unfinished:
        raise Stop(f"a {status.unfinished} is in progress; finish or abort it first")
    if not (branch := wanted or status.branch):
        raise Stop("HEAD is detached, so there is no branch to work on; run `git switch -c NAME`")
    return branch


def open_tree(project: Project, gate: GateConfig, dirty: Dirty, recorder: Recorder, wanted: str = "") -> Tree:
    git, status = project.git, scan(project.git)
    branch, changes = branch_of(status, wanted), status.changes
    if (project.root / PLAN).is_symlink():
        raise BadFile(PLAN, None, "is a symbolic link; put the file itself here")
    modified = [p for p, change in changes.items() if not (change.untracked or project.is_input(p))]
    if modified and dirty in (Dirty.REFUSE, Dirty.FORBID):
        raise refusal(modified, may_adopt=dirty is Dirty.REFUSE)
    if inside := [path for path in modified if changes[path].submodule and dirty is Dirty.ADOPT]:
        raise Stop(f"vralphy cannot adopt changes in a submodule: {listing(inside)}; commit them")
    if branch != status.branch and dirty is not Dirty.LEAVE:
        history.start_branch(git, branch, status)
    riding = _choose_riders(project, gate, changes, dirty, recorder)
    gone = {path: ABSENT for path in riding if not is_file(git.top, path)}
    floor = git.make_tree(status.head, gone, riding - gone.keys()) if riding else git.tree_of(status.head)
    riders = {path: change.new for path, change in git.diff(status.head, floor).items()}
    belongings = UserFiles({*status.ignored, *(changes.keys() - riding)})
    worth_following = (p for p in belongings.paths if not kinds.in_dependency_folder(p))
    belongings.identities = {found for p in worth_following if (found := identity(git.top / p))}
    state = TreeState(
        project.prefix,
        branch,
        status.head,
        floor,
        floor,
        riders,
        belongings,
        f"copies-{recorder.run}",
        read_raw(project.root / CONFIG),
        gate.protect,
        read_raw(git.common / "info/exclude") or "",
    )
    tree = Tree(git, state, recorder)
    _keep_copies(tree, status)
    if dirty is Dirty.ADOPT and not all(map(project.is_input, riders)):
        tree.save_entries(status.head, riders, "your uncommitted changes, as adopted")
    staged = {p: c.index for p, c in changes.items() if c.dirty and c.index not in (c.head, ABSENT)}
    if staged and dirty is not Dirty.LEAVE:
        tree.save_entries(status.head, staged, "staged versions that differ from the files")
    return tree


def _choose_riders(
    project: Project, gate: GateConfig, changes: dict[str, Change], dirty: Dirty, recorder: Recorder
) -> set[str]:
    top, guard, riding = project.git.top, content_guard(project, gate), set()
    for path, change in changes.items():
        if change.submodule or path.endswith("/") or is_own_output(top / path):
            continue
        if change.untracked and not (dirty is Dirty.ADOPT or project.is_input(path)):
            continue
        if not change.head and kinds.is_by_product(top, path):
            continue
        if problem := guard(path, change.head):
            if dirty is not Dirty.LEAVE:
                recorder.notice("left_out", f"not committed: {problem.partition(';')[0]}")
        else:
            riding.add(path)
    return riding


def _keep_copies(tree: Tree, status: Status) -> None:
    """Copy untracked files, and of the ignored ones those that cannot be made again."""
    top, belongings = tree.git.top, tree.state.belongings
    wanted = {path for path in status.changes if path in belongings.paths}
    wanted |= {p for p in status.ignored if kinds.has_secret_name(p) or tree.is_protected(p)}
    wanted |= {p for p in tree.project.inputs_on_disk() if belongings.includes(p, tracked=False)}
    # Git has been told not to look at these, so their changes would go unseen.
    unwatched = {p[2:] for p in tree.git.paths("ls-files", "-v", "-z") if p[0] in "hsS"}
    belongings.paths |= (unwatched := {path for path in unwatched if is_file(top, path)})
    wanted |= unwatched
    files = [p for p in wanted if is_file(top, p) and not kinds.is_by_product(top, p)]
    if left_out := tree.safe.keep(files):
        text = f"too large or too many to copy, so not safe from the engine: {listing(left_out)}"
        tree.recorder.notice("user_files", text)
