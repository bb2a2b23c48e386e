"""Reading and creating the user's branches, and the trailers that mark vralphy's commits."""

from dataclasses import dataclass
from pathlib import Path

from vralphy.errors import Exit, Stop
from vralphy.repo.git import Git
from vralphy.repo.status import unfinished_command

RUN_TRAILER = "Vralphy-Run"
TASK_TRAILER = "Vralphy-Task"


@dataclass(frozen=True, kw_only=True)
class Branch:
    name: str
    commit: str  # empty if the branch does not exist, or has no commit yet
    checkout: Path | None  # the folder that has it checked out


def read_branches(git: Git, *names: str) -> list[Branch]:
    form = "--format=%(refname:lstrip=2)%00%(objectname)%00%(HEAD)%00%(worktreepath)%00"
    found = {}
    for row in git.run("for-each-ref", form, *(f"refs/heads/{name}" for name in names)).split("\0\n"):
        if row:
            name, commit, mark, folder = row.split("\0")[:4]
            if mark == "*":
                checkout = git.top
            elif folder and Path(folder, ".git").exists():
                checkout = Path(folder)
            else:
                checkout = None
            found[name] = Branch(name=name, commit=commit, checkout=checkout)
    if names[0] not in found and current_branch(git) == names[0]:  # a branch with no commit yet has no ref
        found[names[0]] = Branch(name=names[0], commit="", checkout=git.top)
    return [found.get(name) or Branch(name=name, commit="", checkout=None) for name in names]


def current_branch(git: Git) -> str:
    """The branch that is checked out, or "" if HEAD is detached."""
    return git.run("branch", "--show-current")


def branch_to_work_on(git: Git, *, new: str = "") -> str:
    """The current branch, unless the command names a `new` one."""
    if command := unfinished_command(git.dir):
        raise Stop(f"a {command} is in progress; finish or abort it first")
    if not (branch := new or current_branch(git)):
        raise Stop("HEAD is detached, so there is no branch to work on; run `git switch -c NAME`")
    return branch


def check_name(git: Git, name: str) -> None:
    if name.startswith("-") or name == "HEAD" or git.ask("check-ref-format", f"refs/heads/{name}") is None:
        raise Stop(f"{name} is not a valid branch name", Exit.USAGE)


def start_branch(git: Git, name: str) -> None:
    """Create a branch at HEAD and switch to it, without changing any file."""
    check_name(git, name)
    ref = f"refs/heads/{name}"
    former = current_branch(git)
    if git.resolve(ref):
        raise Stop(f"the branch {name} exists already; `git switch` to it to go on with it")
    if head := git.resolve("HEAD"):
        git.run("update-ref", "-m", "vralphy: create the branch", ref, head, "")
    git.run("symbolic-ref", "-m", f"checkout: moving from {former} to {name}", "HEAD", ref)
    if former:  # gh reads this as the base for a pull request
        git.run("config", f"branch.{name}.gh-merge-base", former)


def was_on_branch(git: Git, branch: str, commit: str) -> bool:
    """Whether the branch's reflog reaches this commit, as it does after the user has rebased or amended it away."""
    former = git.ask("rev-list", "--walk-reflogs", "--max-count=1000", f"refs/heads/{branch}", "--") or ""
    exclusions = "".join(f"^{old}\n" for old in former.split())
    return not git.run("rev-list", "--max-count=1", "--ignore-missing", "--stdin", commit, "--", stdin=exclusions)


def was_rewritten(git: Git, remote_branch: str, *, head: str | None) -> bool:
    """Whether a forced push has taken commits off a remote-tracking branch that `head` still has."""
    ref = f"refs/remotes/{remote_branch}"
    fork = git.ask("merge-base", "--fork-point", ref, head) if head else None
    return bool(fork) and not git.contains(git.resolve(ref), fork)
