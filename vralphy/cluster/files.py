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
    """The files, and the paths that do not travel: invalid and unreadable ones, and the largest past the limit."""
    files: Files = dict.fromkeys(paths)
    room = MAX_BYTES
    left_out = [path for path in files if not _is_path(path)]
    for path in left_out:
        del files[path]
    found = {path: (top / path).lstat() for path in files if is_file(top, path)}
    for path in sorted(found, key=lambda path: found[path].st_size):
        file = top / path
        mode = found[path].st_mode
        room = room - found[path].st_size
        if stat.S_ISLNK(mode):
            files[path] = _LINK, os.fsencode(os.readlink(file))
        elif room >= 0 and os.access(file, os.R_OK):
            files[path] = _PROGRAM if mode & stat.S_IXUSR else _PLAIN, file.read_bytes()
        else:
            left_out.append(path)
            del files[path]
    return files, left_out


def check(files: Files) -> None:
    """Raises ValueError for what no work tree can hold."""
    for path, file in files.items():
        check_path(path)
        if file and (file[0] not in (_PLAIN, _PROGRAM, _LINK) or (file[0] == _LINK and not _is_name(file[1]))):
            raise ValueError(f"{path!r} is neither a file nor a link")


def check_path(path: str) -> None:
    if not _is_path(path):
        raise ValueError(f"{path!r} is no path in a work tree")


def _is_path(path: str) -> bool:
    # macOS ignores letter case, and characters that have no width.
    parts = "".join(letter for letter in path if unicodedata.category(letter) != "Cf").casefold().split("/")
    return {"", ".", "..", ".git"}.isdisjoint(parts) and _is_name(os.fsencode(path))


def _is_name(name: bytes) -> bool:
    return 0 < len(name) < 4096 and b"\0" not in name


def write(top: Path, files: Files) -> list[str]:
    """Gives the paths that could not be written, as where a folder or a link is in the way."""
    refused = []
    for path, content in sorted(files.items(), key=lambda item: item[1] is not None):  # deletions make room
        file = top / path
        try:
            if not content:
                remove(top, path)
            elif file.parent.resolve() != file.parent:
                refused.append(path)
            else:
                _replace(file, *content)
        except (OSError, RuntimeError):  # the second is for a loop of links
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
