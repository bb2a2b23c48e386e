"""Sorting out whose files are whose at the start of a run."""

from contextlib import suppress
from enum import Enum, auto

from vralphy.errors import BadFile, Stop
from vralphy.files import read_raw
from vralphy.process.supervisor import MARK
from vralphy.project.config import GateConfig
from vralphy.project.layout import CONFIG, Project
from vralphy.project.plan import DONE, Plan
from vralphy.repo import history, kinds
from vralphy.repo.git import ABSENT, is_file
from vralphy.repo.saves import Saves
from vralphy.repo.status import Status, scan
from vralphy.text import listing, one_line
from vralphy.workspace.checkpoint import Checkpoint
from vralphy.workspace.content import content_guard
from vralphy.workspace.index import UserIndex
from vralphy.workspace.state import TreeState
from vralphy.workspace.user_files import UserFiles, identity, is_own_output
from vralphy.workspace.workspace import Workspace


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


def open_workspace(workspace: Workspace, gate: GateConfig, dirty: Dirty, wanted_branch: str = "") -> None:
    """Take the work tree over as it is now. Raises Stop, with nothing changed, if that cannot be done."""
    project, git, status = workspace.project, workspace.git, scan(workspace.git)
    branch, changes = branch_of(status, wanted_branch), status.changes
    if (project.root / project.plan).is_symlink():
        raise BadFile(project.plan, None, "is a symbolic link; put the file itself here")
    modified = uncommitted_work(project, status)
    if modified and dirty in (Dirty.REFUSE, Dirty.FORBID):
        raise refusal(modified, may_adopt=dirty is Dirty.REFUSE)
    if inside := [path for path in modified if changes[path].submodule and dirty is Dirty.ADOPT]:
        raise Stop(f"vralphy cannot adopt changes in a submodule: {listing(inside)}; commit them")
    if branch != status.branch and dirty is not Dirty.LEAVE:
        history.start_branch(git, branch, status)
    tree, included, problems = start_tree(project, gate, status, with_untracked=dirty is Dirty.ADOPT)
    user_files = UserFiles({*status.ignored, *(changes.keys() - included)})
    worth_following = (p for p in user_files.paths if not kinds.in_dependency_folder(p))
    user_files.identities = {found for p in worth_following if (found := identity(git.top / p))}
    state = TreeState(
        prefix=project.prefix,
        branch=branch,
        base=status.head,
        start_tree=tree,
        carried={path: change.new for path, change in git.diff(status.head, tree).items()} if included else {},
        user_files=user_files,
        store=f"copies-{workspace.recorder.run}",
        config=read_raw(project.root / CONFIG),
        plan=project.plan,
        protect=gate.protect,
        excludes=read_raw(git.common / "info/exclude") or "",
    )
    has_staged = any(change.index != change.head for change in changes.values())
    user_index = UserIndex(git, status.head, git.ask("write-tree", "--missing-ok") if has_staged else status.head)
    workspace.load(Checkpoint(workspace.recorder.run, MARK, state), user_index)
    workspace.files.branch.mark_checked()
    _back_up(workspace, status)
    if dirty is not Dirty.LEAVE:
        for problem in problems:
            workspace.recorder.notice("left_out", f"not committed: {problem.partition(';')[0]}")
        if dirty is Dirty.ADOPT and not all(map(project.is_input, state.carried)):
            workspace.save.files(state.carried, "your uncommitted changes, as adopted")
        workspace.save_staged(status)
    workspace.store([])


def uncommitted_work(project: Project, status: Status) -> list[str]:
    """Changed tracked files, and the new files of an unfinished task that `vralphy restore` has brought back.

    As the user's files those could never be committed, and their task would look done without them.
    """
    changes = {path: change for path, change in status.changes.items() if not project.is_input(path)}
    found = {path for path, change in changes.items() if not change.untracked}
    if len(found) < len(changes) and (saves := [s for s in Saves(project.git).all() if s.task]):
        done = set()
        with suppress(BadFile):
            done = {task.label for task in Plan.of(project).having(DONE)}
        for save in saves:
            if save.base and save.is_for(project.prefix) and save.task not in done:
                found |= project.git.diff(save.base, save.commit).keys() & changes.keys()
    return sorted(found)


def start_tree(
    project: Project, gate: GateConfig, status: Status, *, with_untracked: bool = False
) -> tuple[str, set[str], list[str]]:
    """HEAD's tree with the uncommitted changes; their paths; and why a guard has kept others out."""
    git, guard, included, problems = project.git, content_guard(project, gate), set(), []
    for path, change in status.changes.items():
        if change.submodule or path.endswith("/") or is_own_output(git.top / path):
            continue
        if change.untracked and not (with_untracked or project.is_input(path)):
            continue
        if not change.head and kinds.is_by_product(git.top, path):
            continue
        if problem := guard(path, change.head):
            problems.append(problem)
        else:
            included.add(path)
    gone = {path: ABSENT for path in included if not is_file(git.top, path)}
    tree = git.make_tree(status.head, gone, included - gone.keys()) if included else git.tree_of(status.head)
    return tree, included, problems


def _back_up(workspace: Workspace, status: Status) -> None:
    """Copy untracked files, and of the ignored ones those that cannot be made again."""
    git, user_files = workspace.git, workspace.state.user_files
    wanted = {path for path in status.changes if path in user_files.paths}
    wanted |= {p for p in status.ignored if kinds.has_secret_name(p) or workspace.ownership.is_protected(p)}
    wanted |= {p for p in workspace.project.inputs_on_disk() if user_files.includes(p, tracked=False)}
    # Git has been told not to look at these, so their changes would go unseen.
    unwatched = {p[2:] for p in git.paths("ls-files", "-v", "-z") if p[0] in "hsS" and is_file(git.top, p[2:])}
    user_files.paths |= unwatched
    files = [p for p in wanted | unwatched if is_file(git.top, p) and not kinds.is_by_product(git.top, p)]
    if left_out := workspace.ownership.backups.keep(files):
        text = f"too large or too many to copy, so not safe from the engine: {listing(left_out)}"
        workspace.recorder.notice("user_files", text)
