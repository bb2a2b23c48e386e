"""Telling an old test that fails now and then from one that the change has broken."""

from collections.abc import Awaitable, Callable, Container

from msgspec import structs

from vralphy.gate.types import GateReport, JudgeSpec

Judge = Callable[[JudgeSpec], Awaitable[GateReport]]


async def suspects(spec: JudgeSpec, report: GateReport, old: Container[str] | None, judge: Judge) -> list[str] | None:
    """The failures that may be flaky, so that the gate deserves one more run. None if it does not.

    Only `old` tests get a second chance; with None, every test is old. The list is empty if no test can be read.
    """
    if not (red := report.red) or red.name == "check" or red.is_unknown or red.start_error:
        return None
    if not red.tests:
        return [] if red.name == "test" and not spec.settings.gate.retries else None
    failures = {test: red.tests[test] for test in report.failed - spec.known_failures if test in red.tests}
    if not failures or not (old is None or all(test in old for test in failures)):
        return None
    if files := {test.file for test in failures.values() if test.can_run_alone}:
        again = await judge(selection(spec, files, red.name))
        if not again.failed.isdisjoint(failures):
            return None
    return sorted(failures)


def selection(spec: JudgeSpec, files: set[str], name: str = "test") -> JudgeSpec:
    """The spec for a run of only these files' tests. The build command stays, since tests may need its output."""
    commands = tuple(named for named in spec.commands if named[0] in ("build", name))
    return structs.replace(spec, commands=commands, only_files=tuple(sorted(files)))
