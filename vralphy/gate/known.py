"""The tests that failed before vralphy came, and whose failure leaves the gate green."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from vralphy.files import read_text
from vralphy.gate.types import CommandResult
from vralphy.paths import KNOWN_FAILURES
from vralphy.repo.git import Difference
from vralphy.text import count


def read(root: Path) -> frozenset[str]:
    return parse(read_text(root / KNOWN_FAILURES))


def parse(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(_id_in, text.split("\n"))))


def _id_in(line: str) -> str:
    line = line.lstrip("\ufeff").strip()
    if line.startswith("#"):
        return ""
    if line.startswith(("- ", "* ", "+ ")):
        return line[2:].strip()
    return line


def without(text: str, fixed: Collection[str], renamed: Mapping[str, str] | None = None) -> str:
    """The file's text with these ids taken out or renamed, and every other byte as it was."""
    renamed = renamed or {}
    lines = ((line, _id_in(line)) for line in text.splitlines(keepends=True))
    return "".join(line.replace(test, renamed.get(test, test)) for line, test in lines if test not in fixed)


def with_added(text: str, ids: Collection[str]) -> str:
    """The file's text with these ids appended. One that would be read as a comment or a list item gets a bullet."""
    lines = (test if _id_in(test) == test else f"- {test}" for test in sorted(ids))
    return "".join(f"{line}\n" for line in (text.rstrip("\r\n"), *lines) if line)


def moved(ids: Collection[str], changes: Mapping[str, Difference], prefix: str) -> dict[str, str]:
    """The new id of each known failure whose file has moved. A move is a new file with the same content or name."""
    gone = {path: change.old for path, change in changes.items() if not change.new}
    by_content = defaultdict(list)
    by_name = defaultdict(list)
    for path in (path for path, change in changes.items() if not change.old):
        by_content[changes[path].new].append(path)
        by_name[Path(path).name].append(path)
    found: dict[str, str] = {}
    for test in ids:
        file, separator, rest = test.partition("::")
        if item := gone.get(prefix + file):
            same = by_content[item] or by_name[Path(file).name]
            if len(same) == 1:
                found[test] = same[0].removeprefix(prefix) + separator + rest
    return found


def offer(red: CommandResult) -> str:
    """A sentence to add to a red gate's message, if tests are its cause."""
    failing = [test for test in red.tests.values() if test.outcome == "failed"]
    if not failing:
        return ""
    return f"To build on with {count(len(failing), 'old failure')} in place, run `vralphy baseline`"
