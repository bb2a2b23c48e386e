"""The screenshots and other files that scenarios leave, kept for the reports of the latest runs."""

import itertools
import shutil
from pathlib import Path

from vralphy.files import delete
from vralphy.scenarios.written import plain_files

FOLDER = "evidence"  # in vralphy's folder inside `.git`
_KEPT_RUNS = 20
_MAX_FILES = 12  # per scenario
_MAX_FILE_BYTES = 5_000_000


class Evidence:
    def __init__(self, state: Path, run: str) -> None:
        self._folder = state / FOLDER / run
        self._numbers = itertools.count(1)

    def keep(self, source: Path) -> list[str]:
        """Copy the files that one scenario has left in `source`, and return the paths of the copies."""
        small = (file for file in plain_files(source) if file.stat().st_size <= _MAX_FILE_BYTES)
        files = list(itertools.islice(small, _MAX_FILES))
        if files and not self._folder.exists():
            oldest_first = sorted(self._folder.parent.glob("*"))  # a run's id starts with its time
            for old in oldest_first[: -(_KEPT_RUNS - 1)]:  # this run is one of those that are kept
                delete(old)
        folder = self._folder / str(next(self._numbers))
        copies = [folder / file.relative_to(source) for file in files]
        for file, copy in zip(files, copies, strict=True):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return [str(copy) for copy in copies]
