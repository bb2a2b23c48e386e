"""Moving one of the user's branches, with the checkout that is on it. Nothing else in a run writes their files."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from vralphy.errors import Stop
from vralphy.files import read_raw, write_raw
from vralphy.repo.entry import ABSENT, Entry
from vralphy.repo.git import Difference, Git, GitError, in_the_way, is_file, remove
from vralphy.repo.history import Branch
from vralphy.repo.saves import Saves
from vralphy.repo.status import unfinished_command
from vralphy.text import listing

# Each of these reads HEAD first and moves it later, perhaps after an editor. It would fail if HEAD moved between.
_MOVING_HEAD = {
    "am",
    "checkout",
    "cherry-pick",
    "commit",
    "merge",
    "pull",
    "rebase",
    "reset",
    "revert",
    "stash",
    "switch",
}
_MAX_WAIT = 2  # seconds, for a git command that the user has started during a delivery


class InTheWay(Stop):
    """Something of the user's keeps a branch from moving for now. Nothing was changed."""


class Busy(InTheWay):
    """A git command of the user's is running, and may end at any moment."""


@dataclass(frozen=True, kw_only=True)
class OwnFiles:
    """The files of the user's that the caller has seen to, and which are thus not in the way."""

    kept: Collection[str] = ()  # paths that change only in the index
    texts: Mapping[str, str | None] = field(default_factory=dict)  # merged by the caller; None deletes one
    adopted: Mapping[str, Entry] = field(default_factory=dict)  # by path, the entry that was taken from the user's file


def move_branch(git: Git, branch: Branch, commit: str, own: OwnFiles | None = None) -> None:
    """Raises InTheWay, and changes nothing, if that would touch an edit or disturb a git command."""
    _refuse_during_rebase(git, branch.name)
    if not branch.checkout:
        return _update_ref(git, branch, commit)
    if branch.checkout != git.top:
        git = Git(branch.checkout)
        own = None
    own = own or OwnFiles()
    _refuse_while_busy(git)
    changes = git.diff(branch.commit or None, commit)
    staged = git.staged()
    written = _files_to_write(git, changes, staged, own)
    if hidden := git.filtered_out({path: changes[path].old for path in written.keys() - own.adopted.keys()}):
        reason = f"what a git filter keeps out of commits, before these were replaced: {listing(hidden)}"
        Saves(git).save_files(branch.commit, hidden, reason)
    texts_before = {path: read_raw(git.top / path) for path in own.texts}
    git.stage({path: change.new for path, change in changes.items()})
    try:
        git.write_files({path: changes[path].new for path in written})
        write_texts(git.top, own.texts)
        _update_ref(git, branch, commit)
    except (GitError, OSError):
        # A commit of the user's may have come between, and may hold these files already.
        committed = git.diff(branch.commit or None, git.resolve("HEAD"))
        git.stage({path: staged.get(path, ABSENT) for path in changes.keys() - committed.keys()})
        git.write_files({path: item for path, item in written.items() if path not in committed})
        write_texts(git.top, {path: text for path, text in texts_before.items() if path not in committed})
        raise
    _mend_overwritten_index(git, commit, changes, before=staged)
    _refresh_index(git, [path for path, change in changes.items() if change.new])
    return None


def write_texts(top: Path, texts: Mapping[str, str | None]) -> None:
    for path, text in texts.items():
        if text is None:
            remove(top, path)
        elif text != read_raw(top / path):
            write_raw(top / path, text)


def _update_ref(git: Git, branch: Branch, commit: str) -> None:
    """This fails if anyone has moved the branch in the meantime."""
    git.run("update-ref", "-m", "vralphy: deliver", f"refs/heads/{branch.name}", commit, branch.commit)


def _mend_overwritten_index(
    git: Git, commit: str, changes: Mapping[str, Difference], *, before: Mapping[str, Entry]
) -> None:
    """`git stash` reads the index before it locks it, so one that has just started may write the old entries back."""
    psutil.wait_procs(_running_commands(git), timeout=_MAX_WAIT)
    differing = changes.keys() & git.paths("diff-index", "--cached", "--name-only", "-z", commit, "--")
    if differing and git.resolve("HEAD") == commit:
        now = git.staged()
        git.stage({path: changes[path].new for path in differing if now.get(path) == before.get(path)})


def _refresh_index(git: Git, paths: list[str]) -> None:
    """Without the new file times, git's plumbing would call these files changed."""
    options = "--refresh", "--pathspec-from-file=-", "--pathspec-file-nul"
    if paths:
        git.raw("--literal-pathspecs", "add", *options, stdin=os.fsencode("\0".join(paths)), allow=(1, 128))


def _files_to_write(
    git: Git, changes: Mapping[str, Difference], staged: Mapping[str, Entry], own: OwnFiles
) -> dict[str, Entry]:
    """The paths whose files must change, each with the entry for what it holds now. Raises InTheWay."""
    settled = {
        p for p, change in changes.items() if p in own.kept and staged.get(p, ABSENT) in (change.old, change.new)
    }
    changes = {path: change for path, change in changes.items() if path not in settled}
    on_disk = _entries_on_disk(git, changes)
    deleted = {path for path, change in changes.items() if not change.new}
    written = {}
    edited = set()
    for path, change in changes.items():
        index = staged.get(path, ABSENT)
        file = on_disk.get(path, ABSENT)
        adopted = own.adopted.get(path, change.old)
        if change.old.is_submodule or change.new.is_submodule:  # as with `git pull`, its files stay as they are
            continue
        # The index may hold a version that is nowhere else. That of an adopted file has been saved.
        if index not in (change.old, change.new, file) and path not in own.adopted:
            edited.add(path)
        elif file == change.new or path in own.kept or adopted == change.new:
            continue
        elif file in (change.old, adopted):
            written[path] = file
            edited |= in_the_way(git.top, path) - deleted if change.new else set()
        else:
            edited.add(path)
    if edited:
        raise InTheWay(f"your uncommitted changes to {listing(edited)} are in the way")
    return written


def _entries_on_disk(git: Git, changes: Mapping[str, Difference]) -> dict[str, Entry]:
    """The entries that `git add` would make for these paths, ignored or not. No object is written."""
    present = [path for path in changes if is_file(git.top, path)]
    if not present:
        return {}
    with git.scratch_index(None) as index:
        # Where git does not trust modes or converts line ends, it goes by the entry that was there.
        git.stage({path: changes[path].old for path in present if changes[path].old}, env=index)
        options = "--add", "--replace", "--info-only", "-z", "--stdin"
        git.run("update-index", *options, stdin="".join(f"{path}\0" for path in present), env=index)
        return git.staged(index)


def _refuse_during_rebase(git: Git, name: str) -> None:
    """A rebase detaches HEAD, and at its end it expects the branch where it was."""
    for file in (*git.common.glob("rebase-*/head-name"), *git.common.glob("worktrees/*/rebase-*/head-name")):
        if (read_raw(file) or "").strip() == f"refs/heads/{name}":
            raise InTheWay(f"your rebase of {name} is in progress")


def _refuse_while_busy(git: Git) -> None:
    if command := unfinished_command(git.dir):
        raise InTheWay(f"your {command} is in progress")
    if running := _running_commands(git):
        raise Busy(f"your `git {min(running.values())}` is still running")


def _running_commands(git: Git) -> dict[psutil.Process, str]:
    running = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            commands = _MOVING_HEAD.intersection(process.cmdline()) if process.name() == "git" else None
            # One that has started vralphy, from a hook or an alias, ends only after it.
            if commands and Path(process.cwd()) == git.top and process not in psutil.Process().parents():
                running[process] = min(commands)
    return running
