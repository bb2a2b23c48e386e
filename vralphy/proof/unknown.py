"""Tests that the gate skipped because a task runner such as Nx had them cached. They must not count as removed."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from msgspec import structs

from vralphy.gate.types import GateReport
from vralphy.project.layout import Project
from vralphy.proof import support
from vralphy.repo import kinds
from vralphy.repo.git import Difference

# A change to a file at the root, or in a folder of tooling, may affect every package.
_FOR_ALL_PACKAGES = re.compile(r"[^/]*$|(scripts?|bin|tools|ci|\.[^/]+)/")
_PICKS_TESTS = re.compile(r"(?i)(^|/)(makefile|justfile|(turbo|project)\.json|conftest\.py|tox\.ini)$|\.sh$")


def with_unknown(project: Project, report: GateReport, *, base: str, tip: GateReport | None) -> GateReport:
    """The report, with the tip's results for each folder in which nothing has changed and no test has run."""
    now = report.tests
    before = tip.tests if tip else {}
    gone = {name: test for name, test in before.items() if test.file and name not in now}
    if not gone:
        return report
    changes = project.diff_without_inputs(base, report.tree)
    changed = {path.removeprefix(project.prefix): c for path, c in changes.items() if not kinds.is_document(path)}
    if any(map(_FOR_ALL_PACKAGES.match, changed)):
        return report
    active = _folders([*changed, *{test.file for test in now.values()}])
    # Settings can leave out the tests in their folder, and in those below it.
    reconfigured = {PurePath(path).parent for path, change in changed.items() if _may_pick_tests(project, path, change)}
    files = {test.file for test in gone.values()}
    idle = {file for file in files if _folders([file]) - active and reconfigured.isdisjoint(_folders([file]))}
    return structs.replace(report, unknown={name: test for name, test in gone.items() if test.file in idle})


def _folders(paths: Iterable[str]) -> set[PurePath]:
    return {folder for path in paths for folder in PurePath(path).parents}


def _may_pick_tests(project: Project, path: str, change: Difference) -> bool:
    if _PICKS_TESTS.search(path) or support.is_harness(path):
        return True
    if not path.endswith(("pyproject.toml", "package.json", "setup.cfg")):
        return False
    old, new = (support.runner_settings(path, data) for data in project.git.read([change.old, change.new]))
    return old != new
