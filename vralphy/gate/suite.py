"""The guard that keeps the test suite from shrinking."""

import re
from collections import Counter
from collections.abc import Mapping

from vralphy.gate.cases import Case, cases_in, is_helper, is_test_file, may_hold_tests, skips_in
from vralphy.gate.counts import Counts
from vralphy.repo.git import Difference, Git
from vralphy.text import listing


def inspect_changes(git: Git, changes: Mapping[str, Difference]) -> list[str]:
    """List the ways in which the changes remove or skip tests. Moves and renames are allowed."""
    paths = [path for path in changes if may_hold_tests(path)]
    entries = [item for path in paths for item in (changes[path].old, changes[path].new)]
    texts = [data.decode(errors="replace") for data in git.read(entries)]
    old, new = (dict(zip(paths, texts[side::2], strict=True)) for side in (0, 1))
    before = [(path, case) for path in paths for case in cases_in(path, old[path])]
    lost = _removed_cases(before, [case for path in paths for case in cases_in(path, new[path])])
    with_cases = {path for path, _ in before}
    added_texts = [new[path] for path in paths if not changes[path].old]
    removed = [
        path
        for path in paths
        if not changes[path].new and is_test_file(path) and not is_helper(path) and old[path].strip()
        if path not in with_cases and not any(_is_moved_copy(old[path], text) for text in added_texts)
    ]
    problems = []
    if removed:
        problems.append(f"test files were removed: {listing(removed)}")
    if lost:
        problems.append(f"tests were removed: {listing(f'{c.name} in {p}' for p, c in lost)}")
    skips = {path: skips_in(path, new[path]) - skips_in(path, old[path]) for path in paths}
    if sum(skips.values()) > 0:
        where = listing(path for path, added in skips.items() if added > 0)
        problems.append(f"a skip or an expected failure was added in {where}")
    return problems


def _removed_cases(before: list[tuple[str, Case]], after: list[Case]) -> list[tuple[str, Case]]:
    """The cases in `before` that match no case in `after` by name or by body."""
    for fields in (("name", "body"), ("name",), ("body",)):
        keys = [tuple(getattr(case, f) for f in fields) for case in (*(c for _, c in before), *after)]
        old_keys, new_keys = keys[: len(before)], keys[len(before) :]
        common = Counter(old_keys) & Counter(new_keys)
        before = [item for item, keep in zip(before, _surplus_flags(old_keys, common), strict=True) if keep]
        after = [item for item, keep in zip(after, _surplus_flags(new_keys, common), strict=True) if keep]
    return [item for item in before if not any(_is_rename(item[1], case) for case in after[:1000])]


def _is_rename(old: Case, new: Case) -> bool:
    """Whether one search and replace, such as add to plus, explains both name and body."""
    old_name, new_name = (re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", case.name) for case in (old, new))
    old_words = "".join(word for word in old_name if word not in new_name).lower()
    new_words = "".join(word for word in new_name if word not in old_name).lower()
    old_body, new_body = (case.body.lower().replace("_", "") for case in (old, new))
    return bool(old_words and new_words) and old_body.replace(old_words, new_words) == new_body


def _surplus_flags(keys: list[tuple[str, ...]], common: Counter[tuple[str, ...]]) -> list[bool]:
    seen: Counter[tuple[str, ...]] = Counter()
    surplus = []
    for key in keys:
        seen[key] += 1
        surplus.append(seen[key] > common[key])
    return surplus


def _is_moved_copy(old: str, new: str) -> bool:
    """Whether most of a file's lines turn up in another, as after a move."""
    lines = {line.strip() for line in old.splitlines()} - {""}
    return len(lines & {line.strip() for line in new.splitlines()}) * 2 > len(lines)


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
