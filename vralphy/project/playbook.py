"""The playbook: lessons for the engine, in a file that people may edit.

Each entry is one line with its votes. Other lines are left as they are.
"""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from vralphy.errors import BadFile, Stop
from vralphy.files import BOM, read_exact, write_file
from vralphy.text import one_line

MAX_ENTRY_LENGTH = 300
_MAX_FILE_SIZE = 4_000_000
_TITLE = """# Playbook

<!-- Lessons for the engine, one a line. A plain bullet is an entry too. -->
<!-- markdownlint-disable -->

<!-- prettier-ignore -->
"""
_BULLET = r"(?:(?:[-*+]|\d+[.)])\s+|[•◦▪·–—]\s*|-(?=[\w\[]))"
_HORIZONTAL_RULE = re.compile(r"([-*_])(?:\s*\1){2,}")
# An entry such as `- [a1b2c3] helpful=2 harmful=0 review :: text`.
_ENTRY = re.compile(
    rf"(?:{_BULLET})?\[([\w-]+)\]\s*helpful\s*=\s*(\d{{1,9}})\s+harmful\s*=\s*(\d{{1,9}})"
    r"((?:\s+(?:review|retired))*)\s*::\s*(\S.*)",
    re.IGNORECASE,
)
_NEGATIONS = {"not", "no", "never", "don", "avoid", "without"}
_FILLERS = {"a", "an", "the", "always", "please", "to", "of", "is", "are"}


@dataclass
class Entry:
    id: str
    text: str
    helpful: int = 0
    harmful: int = 0
    review: bool = False  # flagged for a person to look at
    retired: bool = False

    @property
    def weight(self) -> float:
        """The estimated chance that the entry helps, from its votes; 0.5 without any."""
        return (self.helpful + 1) / (self.helpful + self.harmful + 2)

    def line(self) -> str:
        flags = ""
        if self.review:
            flags += " review"
        if self.retired:
            flags += " retired"
        return f"- [{self.id}] helpful={self.helpful} harmful={self.harmful}{flags} :: {self.text}"


def global_file() -> Path:
    return platformdirs.user_data_path("vralphy") / "playbook.md"


def _significant_words(text: str) -> list[str]:
    return [word.removesuffix("s") or word for word in re.findall(r"\w[\w+#]*", text.lower()) if word not in _FILLERS]


def are_alike(one: str, other: str) -> bool:
    """Whether two entries are near-duplicates: one only adds a few words, and no number or negation."""
    short, long = sorted((_significant_words(one), _significant_words(other)), key=len)
    rest = iter(long)  # `in` consumes the iterator, so the words must come in the same order
    if len(short) < 0.8 * len(long) or not all(word in rest for word in short):
        return False
    extra_words = Counter(long) - Counter(short)
    return not any(word in _NEGATIONS or word[0].isdigit() for word in extra_words)


class Playbook:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_exact(path, _MAX_FILE_SIZE)
        self.entries: dict[str, Entry] = {}
        self._lines = re.split(r"\r\n|\r|\n", (self.text.removeprefix(BOM) or _TITLE).rstrip())
        self._loaded: dict[str, tuple[range, str]] = {}  # by id: the entry's line range, and its text on load
        for lines, text in self._items():
            if entry := self._parse(text, lines.start):
                if entry.id in self.entries:
                    raise BadFile(path, lines.start + 1, f"the id {entry.id} is used twice; change or drop one")
                self.entries[entry.id] = entry
                self._loaded[entry.id] = (lines, entry.line())

    def _items(self) -> list[tuple[range, str]]:
        """The text outside comments and code fences. An indented line that is no bullet continues the one above."""
        items: list[tuple[range, str]] = []
        closer = ""
        opened = 0
        for index, raw in enumerate(self._lines):
            line = raw.strip()
            if closer:
                if closer in line:
                    closer = ""
            elif line.startswith("<!--"):
                closer = "" if "-->" in line else "-->"
                opened = index
            elif fence := re.match(r"```(?!.*[^`]`)|~~~", line):
                closer = fence[0]
                opened = index
            elif not line or _HORIZONTAL_RULE.fullmatch(line):
                continue
            elif items and items[-1][0].stop == index and raw[0].isspace() and not re.match(rf"{_BULLET}|\[", line):
                lines, text = items.pop()
                items.append((range(lines.start, index + 1), f"{text} {line}"))
            else:
                items.append((range(index, index + 1), line))
        if closer:
            what = "comment" if closer == "-->" else "code fence"
            raise BadFile(self.path, opened + 1, f"this {what} is never closed")
        return items

    def _parse(self, line: str, index: int) -> Entry | None:
        if found := _ENTRY.fullmatch(line):
            flags = found[4].lower()
            return Entry(
                id=found[1].lower(),
                text=found[5],
                helpful=int(found[2]),
                harmful=int(found[3]),
                review="review" in flags,
                retired="retired" in flags,
            )
        if re.search(r"(?i)(?:helpful|harmful)\s*=", line):
            raise BadFile(self.path, index + 1, "expected `- [id] helpful=0 harmful=0 :: text`")
        bullet = re.match(_BULLET + r"(\S.*)", line)
        return Entry(id=self._new_id(bullet[1]), text=bullet[1]) if bullet else None

    def _new_id(self, text: str) -> str:
        """Hash the text, so that a plain bullet has the same id on every load."""
        while (name := hashlib.sha256(text.encode()).hexdigest()[:6]) in self.entries:
            text += " "
        return name

    def add(self, text: str) -> tuple[Entry, bool]:
        """Add an entry unless a near-duplicate exists. Returns the entry, and whether it is new."""
        line = one_line(text, MAX_ENTRY_LENGTH + 1)
        if not 0 < len(line) <= MAX_ENTRY_LENGTH:
            raise Stop(f"an entry has 1 to {MAX_ENTRY_LENGTH} characters")
        if duplicate := self._find_duplicate(line):
            return duplicate, False
        entry = Entry(id=self._new_id(line), text=line)
        self.entries[entry.id] = entry
        return entry, True

    def _find_duplicate(self, text: str, exclude: Entry | None = None) -> Entry | None:
        return next((e for e in self.entries.values() if e is not exclude and are_alike(e.text, text)), None)

    def vote(self, entry: Entry, helpful: bool) -> None:
        if helpful:
            entry.helpful += 1
            return
        entry.harmful += 1
        # A single harmful vote may be chance, so it never retires an entry.
        if entry.harmful > max(entry.helpful, 1):
            entry.retired = True

    def reword(self, entry: Entry, text: str) -> None:
        entry.text = one_line(text, MAX_ENTRY_LENGTH)
        if duplicate := self._find_duplicate(entry.text, entry):
            entry.helpful += duplicate.helpful
            entry.harmful += duplicate.harmful
            del self.entries[duplicate.id]

    def save(self) -> None:
        lines: list[str | None] = list(self._lines)  # a deleted line becomes None, so the others keep their indexes
        for name, (span, original) in self._loaded.items():
            entry = self.entries.get(name)
            if not entry or entry.line() != original:
                lines[span.start : span.stop] = [entry.line() if entry else None] + [None] * (len(span) - 1)
        lines += [entry.line() for name, entry in self.entries.items() if name not in self._loaded]
        if lines != self._lines:
            newline = "\r\n" if "\r\n" in self.text else "\n"
            write_file(self.path, "".join(line + newline for line in lines if line is not None))
