"""Results from JUnit XML, for the runners that have no hook."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from vralphy.gate.results.records import Run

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
MAX_BYTES = 100_000_000  # of all reports together
_NOT_RUN = ("disabled", "notrun", "skipped")  # GoogleTest and CTest say so in an attribute


class TooLarge(Exception):
    pass


class _Case(NamedTuple):
    group: str
    name: str
    file: str
    outcome: Literal["passed", "failed", "skipped"]


def _case(element: ElementTree.Element) -> _Case:
    tags = {child.tag for child in element}
    outcome: Literal["passed", "failed", "skipped"] = "passed"
    if tags & {"failure", "error"}:
        outcome = "failed"
    elif "skipped" in tags or element.get("status", "").lower() in _NOT_RUN:
        outcome = "skipped"
    return _Case(
        group=element.get("classname", ""), name=element.get("name", ""), file=element.get("file", ""), outcome=outcome
    )


def _cases(root: Path, globs: Iterable[str], since: float) -> list[_Case]:
    """The cases in reports newer than `since`, or of any age for Gradle, which skips unchanged tests."""
    cases = []
    files = sorted({file for glob in globs for file in root.glob(glob.lstrip("/")) if file.is_file()})
    files = [file for file in files if file.stat().st_mtime >= since or "build/test-results/" in str(file)]
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise TooLarge(f"the JUnit reports are over the limit of {MAX_BYTES // 10**6} MB, so they are not read")
    for file in files:
        try:
            for _, element in ElementTree.iterparse(file):
                if element.tag == "testcase":
                    cases.append(_case(element))
                    element.clear()
        except (ElementTree.ParseError, ValueError, LookupError):  # malformed, or in an unsupported encoding
            return []
    return cases


def read_reports(root: Path, globs: Iterable[str], since: float, recorded: Iterable[str]) -> Run | None:
    """Read the cases in the reports written after `since`. Raises TooLarge.

    A case whose name ends in the same word as a test that a hook has `recorded` is taken for that test, and left out.
    """
    if not (cases := _cases(root, globs, since)):
        return None
    run = Run("junit", ended=True)
    seen = Counter[str]()
    endings = set(map(_last_word, recorded))
    for case in cases:
        full_name = "::".join(filter(None, (case.group, case.name)))
        test = " ".join(full_name.replace(f"{root}/", "").split())
        if _last_word(test) not in endings:
            seen[test] += 1
            file = case.file.removeprefix(f"{root}/")
            is_inside = file and not file.startswith(("/", "..")) and (root / file).is_file()
            test_id = test if seen[test] == 1 else f"{test} #{seen[test]}"
            run.add(test_id, case.outcome, file if is_inside else "")
    return run


def _last_word(test: str) -> str:
    return "".join(re.findall(r"\w+", re.sub(r" #\d+$", "", test))[-1:])
