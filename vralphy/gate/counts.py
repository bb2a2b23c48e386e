"""Reading how many tests ran, from a runner's output or from JUnit XML."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COUNT_AND_WORD = re.compile(r"(\d{1,12}) (expected fail|[a-z]+)")
_RAN = {"passed", "failed", "xpassed"}
_SKIPPED = {"skipped", "xfailed", "deselected", "todo", "ignored", "filtered", "expected fail"}
JUNIT_PLACES = (
    "*junit*.xml",
    "report*.xml",
    "test-results/**/*.xml",
    "reports/**/*.xml",
    "target/surefire-reports/TEST-*.xml",
    "*/target/surefire-reports/TEST-*.xml",
    "build/test-results/**/TEST-*.xml",
    "*/build/test-results/**/TEST-*.xml",
)


@dataclass(frozen=True)
class Counts:
    ran: int = 0
    skipped: int = 0  # expected failures too

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.ran + other.ran, self.skipped + other.skipped)


def _tally(summary: str) -> Counts:
    numbers = [(int(number), word) for number, word in _COUNT_AND_WORD.findall(summary)]
    return Counts(*(sum(n for n, word in numbers if word in kind) for kind in (_RAN, _SKIPPED)))


def _unittest_result(details: str) -> Counts:
    skipped = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d{1,12})", details)))
    return Counts(-skipped, skipped)  # "Ran N tests" includes the skipped tests


# Each pattern matches a whole line and has one group, which is passed to its parser.
_SUMMARY_PARSERS: dict[str, Callable[[str], Counts]] = {
    # pytest
    r"(?:=+ )?((?:\d+ [a-z ]+,? )+|no tests ran )in [\d.]+s(?: \([\d:]+\))?(?: =+)?": _tally,
    r"Ran (\d{1,12}) tests? in [\d.]+s": lambda n: Counts(int(n)),  # unittest
    r"(?:OK|FAILED) \(([\w=, ]+)\)": _unittest_result,
    r"Tests: +(\d.*), \d+ total": _tally,  # jest
    r" +Tests +(\d.*) \(\d+\)": _tally,  # vitest
    r"[#ℹ] (?:pass|fail) +(\d{1,12})": lambda n: Counts(int(n)),  # node:test, tape
    r"[#ℹ] (?:skipped|todo) (\d{1,12})": lambda n: Counts(0, int(n)),
    r" +(\d{1,12}) (?:passing \(\w+\)|failing)": lambda n: Counts(int(n)),  # mocha
    r" +(\d{1,12}) pending": lambda n: Counts(0, int(n)),
    r" *--- (PASS|FAIL|SKIP): .*": lambda w: Counts(0, 1) if w == "SKIP" else Counts(1),  # go -v
    r"test result: \w+\. (\d.*)": _tally,  # cargo
}
# Starting at a newline lets the search skip quickly through megabytes of noise.
_SUMMARY = re.compile(r"\n(?:" + "|".join(_SUMMARY_PARSERS) + r")[ \r]*(?=\n)")
_PARSERS_BY_GROUP = list(_SUMMARY_PARSERS.values())


class CountReader:
    """Adds up every summary in a stream of whole lines."""

    def __init__(self, command: str = "") -> None:
        # Tests that the user's own command filters out do not count as skipped.
        self._filters_tests = bool(re.search(r"pytest\b.* -[mk]|cargo test.* (--skip|[a-z])", command))
        self.counts: Counts | None = None

    def add(self, lines: str) -> None:
        for found in _SUMMARY.finditer("\n" + _COLOUR.sub("", lines)):
            group = found.lastindex or 1
            summary = re.sub("deselected|filtered", "", found[group]) if self._filters_tests else found[group]
            self.counts = (self.counts or Counts()) + _PARSERS_BY_GROUP[group - 1](summary)


def read_junit(root: Path, globs: Iterable[str], since: float) -> Counts | None:
    """Count the cases in reports newer than `since`, or of any age for Gradle, which skips unchanged tests."""
    total = None
    for file in {file for glob in globs for file in root.glob(glob.lstrip("/")) if file.is_file()}:
        if file.stat().st_mtime < since and "build/test-results/" not in str(file):
            continue
        try:
            for _, element in ElementTree.iterparse(file):
                if element.tag == "testcase":
                    skipped = element.find("skipped") is not None
                    total = (total or Counts()) + (Counts(0, 1) if skipped else Counts(1))
                    element.clear()
        except (ElementTree.ParseError, ValueError, LookupError):  # malformed, or in an unsupported encoding
            return None
    return total
