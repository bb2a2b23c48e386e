"""The user's files: those that were there, outside git, before the run."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from vralphy.repo import private
from vralphy.repo.private import Copy

MAX_COPY_BYTES = 20_000_000
MAX_TOTAL_BYTES = 500_000_000
MAX_COPIES = 10_000

Signature = tuple[int, int, int]


def signature(file: Path | str) -> Signature | None:
    """A value that changes whenever the file does; None if the file is gone."""
    try:
        stat = os.lstat(file)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def is_own_output(file: Path) -> bool:
    """Whether vralphy itself prints to this file, as with `vralphy build > night.log`."""
    for stream in (1, 2):
        with suppress(OSError):
            if os.path.samestat(file.stat(), os.fstat(stream)):
                return True
    return False


def identity(file: Path) -> tuple[int, int] | None:
    """A value that a file or a folder keeps when it is moved."""
    try:
        stat = file.lstat()
    except OSError:
        return None
    return stat.st_ino, stat.st_mtime_ns


class UserFiles(Struct):
    paths: set[str] = set()  # never staged; a folder ends in "/"
    copies: dict[str, tuple[Copy, Signature | None]] = {}
    identities: set[tuple[int, int]] = set()
    leftovers: dict[str, Signature | None] = {}  # the paths among them that the gate wrote
    known_ignored: set[str] = field(default_factory=set, name="generated")  # made by earlier tasks

    def follow_move(self, top: Path, path: str) -> bool:
        """Whether a new path is one of the user's in another place, as after `git mv` of its folder."""
        for place in (Path(path), *Path(path).parents[:-1]) if self.identities else ():
            if identity(top / place) in self.identities:
                self.paths.add(path if place == Path(path) else f"{place}/")
                return True
        return False

    def add_leftovers(self, top: Path, paths: Iterable[str]) -> None:
        for path in paths:
            self.paths.add(path)
            self.leftovers[path] = signature(top / path)

    def rewritten_leftovers(self, top: Path) -> dict[str, Signature]:
        """The gate's leftovers that someone else has written to since."""
        now = {path: signature(top / path) for path in self.leftovers}
        return {path: found for path, found in now.items() if found and found != self.leftovers[path]}

    def includes(self, path: str, tracked: bool) -> bool:
        if path in self.paths:
            return True
        folder = path.rstrip("/")
        while not tracked and (folder := folder.rpartition("/")[0]):
            if f"{folder}/" in self.paths:
                return True
        return False

    def release(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.paths.discard(path)
            self.copies.pop(path, None)
            self.leftovers.pop(path, None)


class Backups:
    """Private copies of the user's files, held for the length of a run."""

    def __init__(self, top: Path, store: Path, user_files: UserFiles) -> None:
        self._top, self.store, self._copies = top, store, user_files.copies

    def keep(self, paths: Iterable[str]) -> list[str]:
        """Copy the files as they are now, small ones first. Gives the paths that exceed the limits."""
        signatures = {path: found for path in paths if (found := signature(self._top / path))}
        room, left_out = MAX_TOTAL_BYTES, []
        for path in sorted(signatures, key=signatures.__getitem__):
            size, file = signatures[path][0], self._top / path
            full = path not in self._copies and len(self._copies) >= MAX_COPIES
            if size > min(room, MAX_COPY_BYTES) or full or not (file.is_symlink() or _readable(file)):
                left_out.append(path)
            elif not is_own_output(file):
                self._copies[path] = private.add(self.store, file), signatures[path]
                room -= size
        return left_out

    def inspect(self) -> tuple[list[str], list[str], dict[str, Copy]]:
        """The files that are gone, those that were written, and the old copies of those whose content changed."""
        gone, written, changed = [], [], {}
        for path, (copy, known) in list(self._copies.items()):
            now = signature(f"{self._top}/{path}")  # making a Path costs more than the lstat
            if now is None:
                gone.append(path)
            elif now != known:
                written.append(path)
                if self.keep([path]):  # it can no longer be copied
                    self._copies[path] = copy, now
                elif self._copies[path][0] == copy:
                    continue
                changed[path] = copy
        return gone, written, changed

    def put_back(self, path: str, copy: Copy | None = None) -> None:
        copy = copy or self._copies[path][0]
        private.put(self.store, copy, self._top / path)
        self._copies[path] = copy, signature(self._top / path)

    def copy_of(self, path: str) -> Copy:
        return self._copies[path][0]

    def drop_unused(self, copies: Collection[Copy]) -> None:
        used = (copy.digest for copy, _ in self._copies.values())
        for digest in {copy.digest for copy in copies}.difference(used if copies else ()):
            (self.store / digest).unlink(missing_ok=True)


def _readable(file: Path) -> bool:
    return file.is_file() and os.access(file, os.R_OK)
