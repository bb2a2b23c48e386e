"""Results from JUnit XML, for the runners that have no hook."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from vralphy.gate.counts import junit_cases
from vralphy.gate.results.records import Run


def read_reports(root: Path, globs: Iterable[str], since: float, recorded: Iterable[str]) -> Run | None:
    """The cases in fresh reports, without those that end in the same word as a test that is `recorded` already."""
    if not (cases := junit_cases(root, globs, since)):
        return None
    run, seen, endings = Run("junit", ended=True), Counter[str](), set(map(_last_word, recorded))
    for case in cases:
        test = " ".join("::".join(filter(None, (case.group, case.name))).replace(f"{root}/", "").split())
        if _last_word(test) not in endings:
            seen[test] += 1
            file = case.file.removeprefix(f"{root}/")
            is_inside = file and not file.startswith(("/", "..")) and (root / file).is_file()
            run.add(test if seen[test] == 1 else f"{test} #{seen[test]}", case.outcome, file if is_inside else "")
    return run


def _last_word(test: str) -> str:
    return "".join(re.findall(r"\w+", re.sub(r" #\d+$", "", test))[-1:])
