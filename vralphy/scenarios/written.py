"""Reading the folder in which an `accept` call has written its scenarios."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MAX_BYTES = 5_000_000
MAX_FILES = 1000
_NUMBERED = re.compile(r"\d{1,4}(?:[-_. ].*)?")
_TOOL_FOLDERS = {"__pycache__", "node_modules", ".git"}


class Unusable(Exception):
    """The scenarios in the folder cannot be stored. The message says why, and is shown to the engine."""


@dataclass(frozen=True, kw_only=True)
class File:
    content: bytes
    is_executable: bool


@dataclass(frozen=True, kw_only=True)
class Written:
    files: dict[str, File]  # the scenarios and their helpers, by path in the folder

    def scenarios_for(self, number: int) -> list[str]:
        """The names of the executable files that start with this criterion's number."""
        return sorted(name for name in self.files if self._is_scenario(name) and re.match(rf"0*{number}(?!\d)", name))

    def needed_by(self, names: list[str]) -> dict[str, File]:
        """Return these scenarios, every helper file, and any other scenario whose name one of them mentions."""
        own = {name: file for name, file in self.files.items() if name in names or not self._is_scenario(name)}
        text = b"\n".join(file.content for file in own.values())
        return {name: file for name, file in self.files.items() if name in own or os.fsencode(name) in text}

    def _is_scenario(self, name: str) -> bool:
        return self.files[name].is_executable and "/" not in name and bool(_NUMBERED.fullmatch(name))


def plain_files(folder: Path) -> Iterator[Path]:
    """Yield a folder's readable files. Symlinks are skipped, since one may point to a file that the sandbox hides."""
    if folder.is_symlink():
        return
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _TOOL_FOLDERS)
        paths = (Path(parent, name) for name in sorted(names))
        yield from (path for path in paths if not path.is_symlink() and path.is_file() and os.access(path, os.R_OK))


def read(folder: Path, *, checkout: Path) -> Written:
    """Read the scenarios and their helpers. `checkout` is where the engine ran. Raises Unusable."""
    files: dict[str, File] = {}
    room = MAX_BYTES
    for path in plain_files(folder):
        room -= path.stat().st_size
        if room < 0 or len(files) == MAX_FILES:
            raise Unusable(f"the folder may hold at most {MAX_FILES} files and {MAX_BYTES // 10**6} MB")
        name = str(path.relative_to(folder))
        content = path.read_bytes()
        # Such a scenario would test whatever that checkout holds later, and not the commit that it is run for.
        if os.fsencode(checkout) in content:
            raise Unusable(f"{name} names the path of this checkout, but scenarios run in another; use relative paths")
        # An engine's tool for writing files does not set the executable bit, so a `#!` line counts too.
        is_executable = content.startswith(b"#!") or os.access(path, os.X_OK)
        files[name] = File(content=content, is_executable=is_executable)
    return Written(files=files)
