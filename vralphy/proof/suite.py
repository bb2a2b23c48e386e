"""Finding the ways in which a change shrinks the test suite."""

import re
import sys
from collections import Counter
from collections.abc import Mapping

from vralphy.gate.cases import Case, cases_in, is_helper, is_test_file, may_hold_tests, skips_in
from vralphy.gate.counts import Counts
from vralphy.gate.types import GateReport
from vralphy.repo.git import Difference, Git
from vralphy.text import listing
from vralphy.utf8 import to_text

ASK_TO_ALLOW = "If the task cannot be done without this, mark it [!] and ask for `allow: test-changes`."
MOVING_IS_FINE = f"Put them back. Moving or renaming a test is fine if its body stays the same. {ASK_TO_ALLOW}"
_PARAMETRISED = re.compile(r"parametrize|parameterized|subTest|\.each\b|\.for\b|\.Run\(|#\[(test_)?case\b")
_LITERAL = re.compile(r"""(?<![\w.])\d[\d.]*|(?<=")[^"]+(?=")|(?<=')[^']+(?=')""")
_MAX_COMPARISONS = 50_000
Texts = dict[str, str]


def _texts(git: Git, changes: Mapping[str, Difference]) -> tuple[Texts, Texts]:
    """The old and the new text of each changed file that may hold tests."""
    paths = [path for path in changes if may_hold_tests(path)]
    entries = [item for path in paths for item in (changes[path].old, changes[path].new)]
    texts = [to_text(data) for data in git.read(entries)]
    return dict(zip(paths, texts[::2], strict=True)), dict(zip(paths, texts[1::2], strict=True))


def _lost_and_merged(old: Texts, new: Texts) -> tuple[list[tuple[str, Case]], int]:
    """The cases that are gone, and how many others live on as the values of a parametrised test."""
    before = [(path, case) for path in old for case in cases_in(path, old[path])]
    gone = _removed_cases(before, [case for path in new for case in cases_in(path, new[path])])
    tables = {
        p: "".join(new[p].split())
        for p in new
        if len(_PARAMETRISED.findall(new[p])) > len(_PARAMETRISED.findall(old[p]))
    }

    def is_merged(path: str, case: Case) -> bool:
        values = _LITERAL.findall(case.body.partition("(")[2])
        return path in tables and bool(values) and all(value in tables[path] for value in values)

    lost = [item for item in gone if not is_merged(*item)]
    return lost, len(gone) - len(lost)


def inspect_changes(git: Git, changes: Mapping[str, Difference], *, has_results: bool = False) -> list[str]:
    """List the ways in which the changes remove or skip tests. Moves and renames are allowed.

    If the gate `has_results` for single tests, conditional skips are left to `compare`, which sees if they apply.
    """
    old, new = _texts(git, changes)
    paths = list(old)
    lost = _lost_and_merged(old, new)[0]
    with_cases = {path for path in paths if not changes[path].new and cases_in(path, old[path])}
    added_lines = [_lines(new[path]) for path in paths if not changes[path].old]
    removed = [
        path
        for path in paths
        if not changes[path].new and is_test_file(path) and not is_helper(path) and old[path].strip()
        if path not in with_cases and not _has_moved(_lines(old[path]), added_lines)
    ]
    problems = []
    if removed:
        problems.append(f"test files were removed: {listing(removed)}")
    if lost:
        problems.append(f"tests were removed: {listing(f'{c.name} in {p}' for p, c in lost)}")
    skips = {path: skips_in(path, new[path], has_results) - skips_in(path, old[path], has_results) for path in paths}
    if sum(skips.values()) > 0:
        where = listing(path for path, added in skips.items() if added > 0)
        problems.append(f"a skip or an expected failure was added in {where}")
    return problems


def _removed_cases(before: list[tuple[str, Case]], after: list[Case]) -> list[tuple[str, Case]]:
    """The cases in `before` that match no case in `after` by name or by body."""
    for fields in (("name", "body"), ("name",), ("body",)):
        keys = [tuple(getattr(case, f) for f in fields) for case in (*(c for _, c in before), *after)]
        old_keys = keys[: len(before)]
        new_keys = keys[len(before) :]
        common = Counter(old_keys) & Counter(new_keys)
        before = [item for item, keep in zip(before, _surplus_flags(old_keys, common), strict=True) if keep]
        after = [item for item, keep in zip(after, _surplus_flags(new_keys, common), strict=True) if keep]
    # What is left may have been renamed along with the code that it tests: test_add(add) to test_plus(plus).
    bodies = {_plain(case.body) for case in after}
    lost = []
    comparisons = 0
    renames: dict[str, set[str]] = {}  # replacements found so far; one that explains a case may explain the next
    lengths: set[int] = set()  # the lengths of the keys of `renames`
    for index, (path, old) in enumerate(before):
        name = _plain(old.name)
        body = _plain(old.body)
        parts = {name[start : start + length] for length in lengths for start in range(len(name))}
        if any(body.replace(part, word) in bodies for part in parts for word in renames.get(part, ())):
            continue
        start = index if index < len(after) else 0
        steps = len(after) if comparisons < _MAX_COMPARISONS else 0
        for step in range(steps):
            new = after[(start + step) % len(after)]
            comparisons += 1
            old_word, new_word = _replaced_words(old.name, new.name)
            if old_word and new_word and body.replace(old_word, new_word) == _plain(new.body):
                if body != _plain(new.body):
                    renames.setdefault(old_word, set()).add(new_word)
                    lengths.add(len(old_word))
                break
        else:
            lost.append((path, old))
    return lost


def _plain(text: str) -> str:
    return re.sub(r"[_\s]", "", text.lower())


def _replaced_words(old: str, new: str) -> tuple[str, str]:
    """The search and replace, such as add to plus, that explains a new name."""
    old_words, new_words = (re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name) for name in (old, new))
    return (
        "".join(word for word in old_words if word not in new_words).lower(),
        "".join(word for word in new_words if word not in old_words).lower(),
    )


def _surplus_flags(keys: list[tuple[str, ...]], common: Counter[tuple[str, ...]]) -> list[bool]:
    """For each key, whether it is left over once the number in `common` has been matched."""
    seen: Counter[tuple[str, ...]] = Counter()
    surplus = []
    for key in keys:
        seen[key] += 1
        surplus.append(seen[key] > common[key])
    return surplus


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines()} - {""}


def _has_moved(lines: set[str], added: list[set[str]]) -> bool:
    """Whether most of a file's lines turn up in one of the added files."""
    return any(len(lines & other) * 2 > len(lines) for other in added)


def shrinking(git: Git, base: str, tip: GateReport | None, report: GateReport) -> list[str]:
    """List the ways in which the report's tree has fewer tests than `base`. `tip` is the report on `base`."""
    changes = git.diff(base, report.tree)
    problems = inspect_changes(git, changes, has_results=bool(tip and tip.tests))
    problem = compare(git, changes, tip, report) if tip else None
    return [*problems, problem] if problem else problems


def compare(git: Git, changes: Mapping[str, Difference], tip: GateReport, report: GateReport) -> str | None:
    """Say how a green report has run fewer tests than `tip`, the report from before the changes, or None."""
    before = tip.counts
    after = report.counts
    old = tip.tests
    new = report.tests
    skipped = {name for name, test in new.items() if test.outcome == "skipped"}
    if hit := {name for name in skipped & old.keys() if old[name].outcome != "skipped"}:
        return f"these tests are now skipped: {listing(hit)}"
    if not before or (tip.red and not before.ran) or tip.unknown or report.unknown:
        return None
    if tip.red:  # a red gate may have stopped before it met every skip
        allowed = sys.maxsize
    elif old:  # a new test may be skipped from the start
        allowed = before.skipped + len(skipped - old.keys())
    else:
        allowed = before.skipped
    if not compare_counts(Counts(ran=before.ran, skipped=allowed), after):
        return None
    merged = _lost_and_merged(*_texts(git, changes))[1]  # some runners count a table of cases as one test
    if after and before.ran - merged <= after.ran and after.skipped <= allowed:
        return None
    problem = compare_counts(Counts(ran=before.ran, skipped=allowed if tip.red else before.skipped), after)
    gone = old.keys() - new.keys()
    return f"{problem}; these no longer run: {listing(gone)}" if problem and gone else problem


def compare_counts(before: Counts | None, after: Counts | None) -> str | None:
    if before is None:
        return None
    if after is None:
        return f"the number of tests can no longer be read from the gate; it was {before.ran}"
    if after.ran < before.ran:
        return f"the number of tests that run fell from {before.ran} to {after.ran}"
    if after.skipped > before.skipped:
        return f"skipped tests and expected failures rose from {before.skipped} to {after.skipped}"
    return None
