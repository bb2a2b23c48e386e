"""The tests that failed before vralphy came, and whose failure leaves the gate green."""

from collections.abc import Collection
from pathlib import Path

from vralphy.files import read_text
from vralphy.gate.types import CommandResult
from vralphy.project.layout import KNOWN_FAILURES
from vralphy.text import count


def read(root: Path) -> frozenset[str]:
    return frozenset(filter(None, map(_id_in, read_text(root / KNOWN_FAILURES).split("\n"))))


def _id_in(line: str) -> str:
    line = line.lstrip("\ufeff").strip()
    return "" if line.startswith("#") else line[2:].strip() if line.startswith(("- ", "* ", "+ ")) else line


def without(text: str, fixed: Collection[str]) -> str:
    """The file's text with these ids taken out, and every other byte as it was."""
    return "".join(line for line in text.splitlines(keepends=True) if _id_in(line) not in fixed)


def offer(red: CommandResult) -> str:
    """A sentence to add to a red gate's message, if tests are its cause."""
    failing = sum(test.outcome == "failed" for test in red.tests.values())
    return f"To build on with {count(failing, 'old failure')} in place, run `vralphy baseline`" if failing else ""
