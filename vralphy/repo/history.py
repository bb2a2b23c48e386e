"""Who moved the branch or HEAD, read from the reflog, and moving them back."""

from dataclasses import dataclass

from vralphy.errors import Exit, Stop
from vralphy.repo.fence import ENGINE_EMAIL
from vralphy.repo.git import Git
from vralphy.repo.status import Status

RUN_TRAILER, TASK_TRAILER = "Vralphy-Run", "Vralphy-Task"


@dataclass(frozen=True)
class NewCommit:
    id: str
    tree: str
    subject: str
    is_tip: bool


def commit_after(git: Git, branch: str, base: str | None) -> NewCommit | None:
    """The commit that follows `base` on the branch."""
    span = f"{base}..refs/heads/{branch}" if base else f"refs/heads/{branch}"
    log = git.ask("rev-list", "--first-parent", "--no-commit-header", "--format=%H%x00%T%x00%s", span, "--")
    if not log:
        return None
    commit, tree, subject = (rows := log.split("\n"))[-1].split("\0")
    return NewCommit(commit, tree, subject, len(rows) == 1)


def is_from_run(git: Git, branch: str, commit: str, run: str) -> bool:
    """Trailers may be switched off, and so may the reflog."""
    moves = _reflog(git, f"refs/heads/{branch}")
    in_reflog = any(moved == commit and action.startswith(reflog_action(run)) for moved, _, action in moves)
    return in_reflog or f"{RUN_TRAILER}: {run}" in git.run("cat-file", "commit", commit)


def reflog_action(run: str) -> str:
    return f"commit (vralphy {run})"


def _reflog(git: Git, ref: str) -> list[tuple[str, bool, str]]:
    """Newest first: where the ref went, whether the engine moved it, and how."""
    options = "--walk-reflogs", "--no-show-signature", "-n1000", "--format=%H%x00%ge%x00%gs"
    rows = [line.split("\0") for line in (git.ask("log", *options, ref, "--") or "").split("\n")]
    return [(row[0], row[1] == ENGINE_EMAIL, row[2]) for row in rows if len(row) == 3]


def reflog_size(git: Git, branch: str) -> int:
    """A cheap sign that the branch has moved, even if it has moved back since."""
    log = git.common / "logs/refs/heads" / branch
    return log.stat().st_size if log.is_file() else 0


def engine_left_branch(git: Git) -> bool:
    """Whether it was the engine that last took HEAD elsewhere."""
    for _, by_engine, action in _reflog(git, "HEAD"):
        if not by_engine or action.startswith(("checkout:", "rebase", "pull", "Branch:")):
            return by_engine
    return (git.dir / "logs/HEAD").exists()  # a log without the move has been expired


def rightful_tip(git: Git, branch: str, tip: str | None, base: str | None) -> str | None:
    """Where the branch would be without the engine's moves."""
    ref = f"refs/heads/{branch}"
    moves = _reflog(git, ref)
    by_person = [commit for commit, by_engine, _ in moves if not by_engine]
    if moves and moves[0][0] == tip:
        if by_person:
            return by_person[0]
        tip = git.resolve(f"{ref}@{{{len(moves)}}}")
    # The reflog is off or has been expired, so only the committers tell.
    kept = without_engine_commits(git, tip)
    is_expired = not by_person and (git.common / "logs" / ref).exists()
    return base if not kept or (git.contains(base, kept) and (kept != tip or is_expired)) else kept


def without_engine_commits(git: Git, tip: str | None) -> str | None:
    """The newest commit at or below `tip` that the engine did not make."""
    options = "--first-parent", "--no-commit-header", "-n1000", "--format=%H %ce"
    rows = (row.partition(" ") for row in git.run("rev-list", *options, tip, "--").split("\n")) if tip else ()
    return next((commit for commit, _, email in rows if email != ENGINE_EMAIL), None)


def engine_commits(git: Git, base: str | None, tip: str) -> list[str]:
    span = f"{base}..{tip}" if base else tip
    return git.run("rev-list", "--fixed-strings", f"--committer={ENGINE_EMAIL}", span, "--").split()


def move_branch(git: Git, branch: str, new: str | None, old: str | None, why: str) -> None:
    """Compare and swap: this fails if anyone has moved the branch in the meantime."""
    ref = f"refs/heads/{branch}"
    if new:
        git.run("update-ref", "-m", f"vralphy: {why}", ref, new, old or "")
    elif old:
        git.run("update-ref", "-d", ref, old)


def start_branch(git: Git, name: str, status: Status) -> None:
    """Create a branch at HEAD and go onto it. No file changes."""
    ref = f"refs/heads/{name}"
    if name.startswith("-") or name == "HEAD" or git.ask("check-ref-format", ref) is None:
        raise Stop(f"{name} is not a valid branch name", Exit.USAGE)
    if git.resolve(ref):
        raise Stop(f"the branch {name} exists already; `git switch` to it to go on with it")
    move_branch(git, name, status.head, None, "create the branch")
    git.run("symbolic-ref", "-m", f"checkout: moving from {status.branch} to {name}", "HEAD", ref)
    if status.branch:  # gh reads this as the base for a pull request
        git.run("config", f"branch.{name}.gh-merge-base", status.branch)
