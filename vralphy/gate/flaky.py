"""Telling an old test that fails now and then from one that the change has broken."""

from collections.abc import Awaitable, Callable, Container

from msgspec import structs

from vralphy.gate.types import GateReport, JudgeSpec

Judge = Callable[[JudgeSpec], Awaitable[GateReport]]


async def passing_alone(spec: JudgeSpec, report: GateReport, old: Container[str] | None, judge: Judge) -> list[str]:
    """The report's failures, if all are `old` tests that pass when run again. With None, every test is old."""
    if not (red := report.red) or red.name == "check" or red.timed_out:
        return []
    failures = {test: red.tests[test] for test in failed(report) - spec.known_failures if test in red.tests}
    if not failures or not all(t.can_run_alone and (old is None or name in old) for name, t in failures.items()):
        return []
    again = (await judge(selection(spec, {test.file for test in failures.values()}, red.name))).tests
    return sorted(failures) if all(test in again and again[test].outcome == "passed" for test in failures) else []


def failed(report: GateReport) -> set[str]:
    return {name for name, test in report.tests.items() if test.outcome in ("failed", "unloadable")}


def selection(spec: JudgeSpec, files: set[str], name: str = "test") -> JudgeSpec:
    """The spec for a run of only these files' tests. The build command stays, since tests may need its output."""
    commands = tuple(named for named in spec.commands if named[0] in ("build", name))
    return structs.replace(spec, commands=commands, only_files=tuple(sorted(files)))
