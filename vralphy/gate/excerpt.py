"""Picking the part of a failure that matters out of any amount of output."""

import re
from collections import deque

from vralphy.text import plain

_FAILURE_MARKERS = ("FAIL", "Error", "ERROR", "error", "Traceback", "panic", "not ok", "ssert", "●", "✖", "\nE  ")
_STRONG_MARKER = re.compile(
    r"FAIL|Assertion|Traceback|panic|not ok|[●✖]|^E  |^\s*[\w.]*Error\b|error(\[\w+\]| TS\d+)?:", re.MULTILINE
)
_WIDTH = 400  # characters kept of each line
_BEFORE = 3  # lines of context around a failure line
_AFTER = 8
_HEAD = 1000  # characters for each of the excerpt's three parts
_FINDINGS = 6000
_TAIL = 5000
_MAX_INSPECTED = 20_000  # lines; beyond this only clear failures count, since noise can match every line


def _mask_numbers(line: str) -> str:
    return re.sub(r"\d+", "0", line[:_WIDTH])


class Excerpt:
    """Keeps the output's head, the first distinct failure lines with their context, and the tail."""

    def __init__(self) -> None:
        self._head = ""
        self._tail: deque[str] = deque(maxlen=200)
        self._findings: list[tuple[bool, str]] = []  # (whether it is a strong match, its lines)
        self._budget = {True: _FINDINGS, False: _FINDINGS}  # characters left for strong and for weak matches
        self._seen: set[str] = set()
        self._inspected = 0
        self._size = 0

    def add(self, text: str) -> None:
        """Add output, which must end at a line break."""
        self._size += len(text)
        room = max(0, _HEAD + _FINDINGS + _TAIL - len(self._head))  # output that fits in the excerpt is kept whole
        self._head += text[:room]
        if self._budget[True] > 0 and any(marker in text for marker in _FAILURE_MARKERS):
            self._search(text)
        self._tail.extend(line[:_WIDTH] for line in text.rsplit("\n", 201)[-201:-1])

    def _search(self, text: str) -> None:
        over_limit = self._inspected > _MAX_INSPECTED
        if over_limit and not any(s in text for s in ("FAIL", "Assertion", "Traceback", "panic")):
            return
        lines = [*list(self._tail)[-_BEFORE:], *text.split("\n")]
        shown = len(lines) - text.count("\n") - 1
        for index in range(shown, len(lines)):
            line = lines[index][:_WIDTH]
            if index < shown or not any(marker in f"\n{line}" for marker in _FAILURE_MARKERS):
                continue
            self._inspected += 1
            strong = bool(_STRONG_MARKER.search(line))
            if self._budget[strong] > 0 and _mask_numbers(line) not in self._seen:
                self._seen.add(_mask_numbers(line))
                context = lines[max(index - _BEFORE, 0) : index + _AFTER]
                finding = "\n".join(_collapse_repeats([line[:_WIDTH] for line in context]))
                self._findings.append((strong, finding))
                self._budget[strong] -= len(finding)
                if strong:
                    shown = index + _AFTER

    def text(self) -> str:
        if self._size == len(self._head):
            return plain(self._head).strip()
        tail = "\n".join(_collapse_repeats(list(self._tail)))[-_TAIL:]
        ranked = sorted(self._findings, key=lambda finding: not finding[0])
        findings = "\n[...]\n".join(text for _, text in ranked if text not in tail)[:_FINDINGS]
        cut = f"[... cut down from {self._size:,} characters ...]"
        return plain("\n".join(filter(None, (self._head[:_HEAD], cut, findings, "[...]", tail))))


def _collapse_repeats(lines: list[str]) -> list[str]:
    """Shorten runs of lines that differ only in their numbers to their first and last."""
    masked = ["", *map(_mask_numbers, lines), ""]
    return [line for i, line in enumerate(lines) if not masked[i] == masked[i + 1] == masked[i + 2]]
