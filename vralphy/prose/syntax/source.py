"""A program's text, and the problems found in it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Literal, NamedTuple

from vralphy.text import one_line, plain

MAX_PROBLEMS = 50  # a file reports at most this many errors, and as many warnings
_WIDTH = 100


class Place(NamedTuple):
    line: int
    column: int


@dataclass(frozen=True)
class Problem:
    level: Literal["error", "warning"]
    file: str
    line: int
    column: int
    message: str
    hint: str
    source: str  # the text of the line

    @property
    def summary(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.level}: {self.message}"

    def __str__(self) -> str:
        line = self.source.replace("\t", " ")
        start = self.column - _WIDTH // 2 if self.column > _WIDTH else 0  # a long line is shown around the column
        pointer = " " * len(plain(line[start : self.column - 1])) + "^"
        return f"{self.summary}\n  {line[start : start + _WIDTH]}\n  {pointer}\n  hint: {self.hint}"


class ParseError(Exception):
    """A syntax error after which parsing cannot continue."""

    def __init__(self, at: Place, message: str, hint: str) -> None:
        self.at = at
        self.message = message
        self.hint = hint


@dataclass
class Source:
    name: str
    text: str
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.lines = self.text.split("\n")

    def line(self, number: int) -> str:
        return self.lines[min(number, len(self.lines)) - 1]

    def error(self, at: Place, message: str, hint: str) -> None:
        self._add(self.errors, "error", at, message, hint)

    def warn(self, at: Place, message: str, hint: str) -> None:
        self._add(self.warnings, "warning", at, message, hint)

    def _add(
        self, found: list[Problem], level: Literal["error", "warning"], at: Place, message: str, hint: str
    ) -> None:
        if len(found) < MAX_PROBLEMS:
            problem = Problem(
                level=level,
                file=self.name,
                line=at.line,
                column=at.column,
                message=one_line(message),
                hint=one_line(hint, 300),
                source=self.line(at.line),
            )
            found.append(problem)

    def suggest(self, word: str, known: Iterable[str], default: str) -> str:
        """A "did you mean" hint for a misspelt `word`, or `default` if no known name is close."""
        if MAX_PROBLEMS in (len(self.errors), len(self.warnings)):
            return default
        close = get_close_matches(word[:50].lower(), (name[:50] for name in known), n=1, cutoff=0.75)
        return f"did you mean {close[0]}?" if close else default
