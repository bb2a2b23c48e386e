"""Prompts and raw output on disk: private, capped and pruned."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from vralphy.process.capture import Capture

KEEP_BYTES = 2_000_000  # a transcript keeps this much of the start of the output, and as much of its end
TOTAL_BYTES = 200_000_000
TOTAL_FILES = 5000


class Log(Protocol):
    """Where commands' output goes."""

    def name(self, label: str) -> str: ...

    def open(self, name: str) -> AbstractContextManager[Callable[[bytes], None]]: ...


class Transcripts:
    def __init__(self, state: Path, run: str) -> None:
        self.folder = state / "transcripts"
        self._run = run
        self._serial = 0
        found = []
        for path in self.folder.glob("*/*"):
            with suppress(OSError):  # a run in another work tree may be pruning
                found.append((path.stat().st_mtime, path, path.stat().st_size))
        self._files = deque((path, size) for _, path, size in sorted(found))
        self._total = sum(size for _, size in self._files)

    def name(self, label: str) -> str:
        self._serial += 1
        return f"{self._run}/{self._serial:05}-{label}"

    @contextmanager
    def open(self, name: str) -> Iterator[Callable[[bytes], None]]:
        """Yield a function that appends output. Write errors are ignored, so they cannot fail the command."""
        path = self.folder / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        capture = Capture(KEEP_BYTES)

        def write(data: bytes) -> None:
            if data:
                with suppress(OSError):
                    os.write(fd, data)

        try:
            yield lambda block: write(capture.add(block))
        finally:
            write(capture.rest())
            self._track_and_prune(path, os.fstat(fd).st_size)
            os.close(fd)

    def _track_and_prune(self, path: Path, size: int) -> None:
        self._files.append((path, size))
        self._total += size
        while self._total > TOTAL_BYTES or len(self._files) > TOTAL_FILES:
            oldest, freed = self._files.popleft()
            self._total -= freed
            with suppress(OSError):
                oldest.unlink()
                oldest.parent.rmdir()
