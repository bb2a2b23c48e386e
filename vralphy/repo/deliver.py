"""Delivery: moving one of the user's branches to a new commit, and updating the checkout that is on that branch.

Nothing else in a run writes to the user's files.
"""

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
    """A branch cannot move for now, because of the user's edits or git commands. Nothing was changed."""


class Busy(InTheWay):
    """A git command of the user's is running, and may end at any moment."""


@dataclass(frozen=True, kw_only=True)
class OwnFiles:
    """Uncommitted files in the user's checkout that the caller has dealt with, so they do not block a delivery."""

    kept: Collection[str] = ()  # paths whose index entries are updated, while their files stay as they are
    texts: Mapping[str, str | None] = field(default_factory=dict)  # texts that the caller has merged; None deletes one
    adopted: Mapping[str, Entry] = field(default_factory=dict)  # the user's uncommitted versions that the run took over


def move_branch(git: Git, branch: Branch, commit: str, own: OwnFiles | None = None) -> None:
    """Move a branch to `commit`, and update the index and files of its checkout.

    Raises InTheWay, and changes nothing, if that would overwrite an uncommitted edit or disturb a git command.
    """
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
    replaced = {path: changes[path].old for path in written.keys() - own.adopted.keys()}
    if hidden := git.filtered_out(replaced):
        reason = f"what a git filter keeps out of commits, before these were replaced: {listing(hidden)}"
        Saves(git).save_files(branch.commit, hidden, reason)
    texts_before = {path: read_raw(git.top / path) for path in own.texts}
    git.stage({path: change.new for path, change in changes.items()})
    try:
        git.write_files({path: changes[path].new for path in written})
        write_texts(git.top, own.texts)
        _update_ref(git, branch, commit)
    except (GitError, OSError):
        # Roll back, except for the paths in a commit that the user has made in the meantime.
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
    """Stage the delivered entries again if a git command has put the old ones back.

    `git stash` reads the index before it locks it, so a stash that has just started may do that.
    """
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
        path
        for path, change in changes.items()
        if path in own.kept and staged.get(path, ABSENT) in (change.old, change.new)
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
        # A staged version that exists nowhere else would be lost. For an adopted file, it has been saved.
        if index not in (change.old, change.new, file) and path not in own.adopted:
            edited.add(path)
        elif file == change.new or path in own.kept or adopted == change.new:
            continue
        elif file in (change.old, adopted):
            written[path] = file
            if change.new:
                edited |= in_the_way(git.top, path) - deleted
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
        # With `core.fileMode` off or line ends converted, git's result depends on the old entry, so that is staged.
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
    """The processes in this checkout that may move HEAD, each with its git subcommand."""
    running = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() != "git":
                continue
            commands = _MOVING_HEAD.intersection(process.cmdline())
            # A git command that has started vralphy, from a hook or an alias, cannot end before vralphy does.
            if commands and Path(process.cwd()) == git.top and process not in psutil.Process().parents():
                running[process] = min(commands)
    return running
