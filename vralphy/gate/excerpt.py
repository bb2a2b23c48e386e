"""Picking the part of a failure that matters out of any amount of output."""

import re
from collections import deque

from vralphy.text import plain

_SIGNS = ("FAIL", "Error", "ERROR", "error", "Traceback", "panic", "not ok", "ssert", "●", "✖", "\nE  ")
_STRONG = re.compile(
    r"FAIL|Assertion|Traceback|panic|not ok|[●✖]|^E  |^\s*[\w.]*Error\b|error(\[\w+\]| TS\d+)?:", re.MULTILINE
)
_WIDTH, _BEFORE, _AFTER = 400, 3, 8
_HEAD, _FINDINGS, _TAIL = 1000, 6000, 5000  # characters
_MOST_LOOKS = 20_000  # lines searched closely for weak signs; noise can match every line


def _shape(line: str) -> str:
    return re.sub(r"\d+", "0", line[:_WIDTH])


class Excerpt:
    """Keeps the start, the first distinct signs of failure with their context, and the end."""

    def __init__(self) -> None:
        self._head = ""
        self._tail: deque[str] = deque(maxlen=200)
        self._findings: list[tuple[bool, str]] = []
        self._room = {True: _FINDINGS, False: _FINDINGS}
        self._seen: set[str] = set()
        self._looks = 0
        self._size = 0

    def add(self, text: str) -> None:
        """Take whole lines."""
        self._size += len(text)
        self._head += text[: max(0, _HEAD + _FINDINGS + _TAIL - len(self._head))]
        if self._room[True] > 0 and any(sign in text for sign in _SIGNS):
            self._search(text)
        self._tail.extend(line[:_WIDTH] for line in text.rsplit("\n", 201)[-201:-1])

    def _search(self, text: str) -> None:
        weary = self._looks > _MOST_LOOKS
        if weary and not any(s in text for s in ("FAIL", "Assertion", "Traceback", "panic")):
            return
        lines = [*list(self._tail)[-_BEFORE:], *text.split("\n")]
        shown = len(lines) - text.count("\n") - 1
        for index in range(shown, len(lines)):
            line = lines[index][:_WIDTH]
            if index < shown or not any(sign in f"\n{line}" for sign in _SIGNS):
                continue
            self._looks += 1
            strong = bool(_STRONG.search(line))
            if self._room[strong] > 0 and _shape(line) not in self._seen:
                self._seen.add(_shape(line))
                context = lines[max(index - _BEFORE, 0) : index + _AFTER]
                finding = "\n".join(_fold([line[:_WIDTH] for line in context]))
                self._findings.append((strong, finding))
                self._room[strong] -= len(finding)
                shown = index + _AFTER if strong else shown

    def text(self) -> str:
        if self._size == len(self._head):
            return plain(self._head).strip()
        tail = "\n".join(_fold(list(self._tail)))[-_TAIL:]
        ranked = sorted(self._findings, key=lambda finding: not finding[0])
        findings = "\n[...]\n".join(text for _, text in ranked if text not in tail)[:_FINDINGS]
        cut = f"[... cut down from {self._size:,} characters ...]"
        return plain("\n".join(filter(None, (self._head[:_HEAD], cut, findings, "[...]", tail))))


def _fold(lines: list[str]) -> list[str]:
    """Shorten runs of lines that differ only in their numbers to their first and last."""
    shapes = ["", *map(_shape, lines), ""]
    return [line for i, line in enumerate(lines) if not shapes[i] == shapes[i + 1] == shapes[i + 2]]
