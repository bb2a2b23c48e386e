"""Reading how many tests ran, from a runner's output or from JUnit XML."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NUMBERED = re.compile(r"(\d{1,12}) (expected fail|[a-z]+)")
_RAN = {"passed", "failed", "xpassed"}
_SET_ASIDE = {"skipped", "xfailed", "deselected", "todo", "ignored", "filtered", "expected fail"}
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
    numbers = [(int(number), word) for number, word in _NUMBERED.findall(summary)]
    return Counts(*(sum(n for n, word in numbers if word in kind) for kind in (_RAN, _SET_ASIDE)))


def _unittest_result(details: str) -> Counts:
    aside = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d{1,12})", details)))
    return Counts(-aside, aside)  # "Ran N tests" has counted them


# Each form matches a whole line; its group goes to the function.
_FORMS: dict[str, Callable[[str], Counts]] = {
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
_SUMMARY = re.compile(r"\n(?:" + "|".join(_FORMS) + r")[ \r]*(?=\n)")
_READERS = list(_FORMS.values())


class CountReader:
    """Adds up every summary in a stream of whole lines."""

    def __init__(self, command: str = "") -> None:
        # Where the user's own command selects tests, leaving some out is no skip.
        self._selects = bool(re.search(r"pytest\b.* -[mk]|cargo test.* (--skip|[a-z])", command))
        self.counts: Counts | None = None

    def add(self, lines: str) -> None:
        for found in _SUMMARY.finditer("\n" + _COLOUR.sub("", lines)):
            group = found.lastindex or 1
            summary = re.sub("deselected|filtered", "", found[group]) if self._selects else found[group]
            self.counts = (self.counts or Counts()) + _READERS[group - 1](summary)


def read_junit(root: Path, globs: Iterable[str], since: float) -> Counts | None:
    """Count the cases in reports written since a moment. Gradle keeps its own up to date."""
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
        except (ElementTree.ParseError, ValueError, LookupError):  # or its encoding is exotic
            return None
    return total
