"""Telling an old test that fails now and then from one that the change has broken."""

from collections.abc import Awaitable, Callable, Container

from msgspec import structs

from vralphy.gate.types import GateReport, JudgeSpec

Judge = Callable[[JudgeSpec], Awaitable[GateReport]]


async def suspects(spec: JudgeSpec, report: GateReport, old: Container[str] | None, judge: Judge) -> list[str] | None:
    """The failed tests that may be flaky, so that the gate deserves one more run. None if it does not.

    Only tests in `old` get a second chance; with None, all do. An empty list means that the gate deserves another run,
    but its runner reports no single tests.
    """
    red = report.red
    if not red or red.name == "check" or red.is_unknown or red.start_error:
        return None
    if not red.tests:
        deserves_retry = red.name == "test" and not spec.settings.gate.retries
        return [] if deserves_retry else None
    failures = {test: red.tests[test] for test in report.failed - spec.known_failures if test in red.tests}
    are_all_old = old is None or all(test in old for test in failures)
    if not failures or not are_all_old:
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
