"""Uncommitted files, as they travel to a worker and back.

They travel as bytes and not as commits, so that the user's guards and filters see each before it enters git.
"""

import os
import stat
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from vralphy.cluster.messages import Files
from vralphy.repo.git import drop_bytecode, is_file, remove

MAX_BYTES = 100_000_000
_PLAIN = 0o100644
_PROGRAM = 0o100755
_LINK = 0o120000


def read(top: Path, paths: Iterable[str]) -> tuple[Files, list[str]]:
    """Read files for sending. A path with no file maps to None, which means that it was deleted.

    Also returns the paths that are left out: invalid ones, unreadable ones, and the largest once MAX_BYTES is used up.
    """
    files: Files = dict.fromkeys(paths)
    room = MAX_BYTES
    left_out = [path for path in files if not _is_path(path)]
    for path in left_out:
        del files[path]
    found = {path: (top / path).lstat() for path in files if is_file(top, path)}
    for path in sorted(found, key=lambda path: found[path].st_size):
        file = top / path
        mode = found[path].st_mode
        room -= found[path].st_size
        if stat.S_ISLNK(mode):
            files[path] = _LINK, os.fsencode(os.readlink(file))
        elif room >= 0 and os.access(file, os.R_OK):
            git_mode = _PROGRAM if mode & stat.S_IXUSR else _PLAIN
            files[path] = git_mode, file.read_bytes()
        else:
            left_out.append(path)
            del files[path]
    return files, left_out


def check(files: Files) -> None:
    """Raise ValueError for a path or a kind of file that a work tree cannot hold."""
    for path, file in files.items():
        check_path(path)
        if not file:
            continue
        mode, data = file
        is_valid_link = mode == _LINK and _is_name(data)
        if mode not in (_PLAIN, _PROGRAM) and not is_valid_link:
            raise ValueError(f"{path!r} is neither a file nor a link")


def check_path(path: str) -> None:
    if not _is_path(path):
        raise ValueError(f"{path!r} is not a valid path in a work tree")


def _is_path(path: str) -> bool:
    # macOS ignores letter case and zero-width characters, so ".git" could be disguised with either.
    visible = "".join(letter for letter in path if unicodedata.category(letter) != "Cf")
    parts = visible.casefold().split("/")
    return {"", ".", "..", ".git"}.isdisjoint(parts) and _is_name(os.fsencode(path))


def _is_name(name: bytes) -> bool:
    return 0 < len(name) < 4096 and b"\0" not in name


def write(top: Path, files: Files) -> list[str]:
    """Write or delete the files. Return the paths where that failed, as when a folder or a symlink is in the way."""
    refused = []
    deletions_first = sorted(files.items(), key=lambda item: item[1] is not None)  # they may free a path
    for path, content in deletions_first:
        file = top / path
        try:
            if not content:
                remove(top, path)
            elif file.parent.resolve() != file.parent:
                refused.append(path)
            else:
                _replace(file, *content)
        except (OSError, RuntimeError):  # `resolve` raises RuntimeError for a loop of symlinks
            refused.append(path)
    drop_bytecode(top, files.keys() - refused)
    return refused


def _replace(file: Path, mode: int, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    if mode == _LINK:
        file.symlink_to(os.fsdecode(data))
    else:
        file.touch(0o777 if mode == _PROGRAM else 0o666)
        file.write_bytes(data)
