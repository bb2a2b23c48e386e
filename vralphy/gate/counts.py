"""Reading how many tests ran, from a runner's output."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COUNT_AND_WORD = re.compile(r"(\d{1,12}) (expected fail|[a-z]+)")
_RAN = {"passed", "failed", "xpassed"}
_SKIPPED = {"skipped", "xfailed", "todo", "ignored", "expected fail"}


@dataclass(frozen=True)
class Counts:
    ran: int = 0
    skipped: int = 0  # includes expected failures

    @classmethod
    def of(cls, outcomes: Iterable[str]) -> "Counts":
        numbers = Counter(outcomes)
        return cls(ran=numbers["passed"] + numbers["failed"], skipped=numbers["skipped"])

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(ran=self.ran + other.ran, skipped=self.skipped + other.skipped)


def _ran(number: str) -> Counts:
    return Counts(ran=int(number))


def _skipped(number: str) -> Counts:
    return Counts(skipped=int(number))


def _tally(summary: str) -> Counts:
    numbers = [(int(number), word) for number, word in _COUNT_AND_WORD.findall(summary)]
    ran = sum(number for number, word in numbers if word in _RAN)
    skipped = sum(number for number, word in numbers if word in _SKIPPED)
    return Counts(ran=ran, skipped=skipped)


def _unittest_result(details: str) -> Counts:
    skipped = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d{1,12})", details)))
    return Counts(ran=-skipped, skipped=skipped)  # "Ran N tests" includes the skipped tests


# Each pattern matches a whole line and has one group, which is passed to its parser.
# A runner's first pattern matches once in each of its runs.
_SUMMARY_PARSERS: dict[str, dict[str, Callable[[str], Counts]]] = {
    "pytest": {r"(?:=+ )?((?:\d+ [a-z ]+,? )+|no tests ran )in [\d.]+s(?: \([\d:]+\))?(?: =+)?": _tally},
    "unittest": {r"Ran (\d{1,12}) tests? in [\d.]+s": _ran, r"(?:OK|FAILED) \(([\w=, ]+)\)": _unittest_result},
    "jest": {r"Tests: +(\d.*), \d+ total": _tally},
    "vitest": {r" +Tests +(\d.*) \(\d+\)": _tally},
    "node:test": {
        r"[#ℹ] pass (\d{1,12})": _ran,
        r"[#ℹ] fail (\d{1,12})": _ran,
        r"[#ℹ] (?:skipped|todo) (\d{1,12})": _skipped,
    },
    "tape": {r"# (?:pass|fail)  +(\d{1,12})": _ran},
    "mocha": {r" +(\d{1,12}) passing \(\w+\)": _ran, r" +(\d{1,12}) failing": _ran, r" +(\d{1,12}) pending": _skipped},
    "go": {r" *--- (PASS|FAIL|SKIP): .*": lambda word: Counts(skipped=1) if word == "SKIP" else Counts(ran=1)},
    "cargo": {r"test result: \w+\. (\d.*)": _tally},
}
_PATTERNS = [(runner, pattern) for runner, parsers in _SUMMARY_PARSERS.items() for pattern in parsers]
# Starting at a newline lets the search skip quickly through megabytes of noise.
_SUMMARY = re.compile(r"\n(?:" + "|".join(pattern for _, pattern in _PATTERNS) + r")[ \r]*(?=\n)")


class CountReader:
    """Adds up every summary in a stream of whole lines."""

    def __init__(self, command: str = "") -> None:
        # Tests that the user's own command filters out do not count as skipped.
        self._filters_tests = bool(re.search(r"pytest\b.* -[mk]|cargo test.* (--skip|[a-z])", command))
        self._by_runner: dict[str, Counts] = {}
        self._summaries = Counter[str]()
        self._filtered = 0

    def add(self, lines: str) -> None:
        for found in _SUMMARY.finditer("\n" + without_colour(lines)):
            group = found.lastindex or 1
            runner, pattern = _PATTERNS[group - 1]
            parsers = _SUMMARY_PARSERS[runner]
            self._by_runner[runner] = self._by_runner.get(runner, Counts()) + parsers[pattern](found[group])
            is_first_pattern = pattern == next(iter(parsers))
            if is_first_pattern:
                self._summaries[runner] += 1
            if not self._filters_tests:
                self._filtered += sum(map(int, re.findall(r"(\d{1,12}) (?:deselected|filtered)", found[group])))

    @property
    def counts(self) -> Counts | None:
        return self.combined_with([])

    def combined_with(self, recorded: Sequence[tuple[str, Counts]]) -> Counts | None:
        """The total count, preferring what the hooks have `recorded` for a runner to its printed summaries.

        `recorded` has a (runner, counts) pair for each start of a runner.
        """
        totals = dict(self._by_runner)
        for runner in {runner for runner, _ in recorded}:
            runs = [counts for name, counts in recorded if name == runner]
            total = sum(runs, Counts())
            has_unrecorded_run = self._summaries[runner] > len(runs) and totals[runner].ran > total.ran
            if not has_unrecorded_run:
                totals[runner] = total
        return sum(totals.values(), Counts(skipped=self._filtered)) if totals else None


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)
