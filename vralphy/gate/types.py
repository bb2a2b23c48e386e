"""What a gate run takes and returns. All of it is plain data that survives a round trip through JSON."""

import re
from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct

from vralphy.gate.counts import Counts
from vralphy.repo.entry import Entry
from vralphy.settings.config import Config
from vralphy.text import listing, one_line

_MISSING = re.compile(
    r"No module named '?([\w.]+)|Cannot find (?:module|package) '([^'./][^']*)'"
    r"|Failed to (?:resolve import|load url) \"?(@?\w[\w/-]*)"
)
_NEVER_STARTS = re.compile(
    r"(?m)^/bin/sh: (?:-c: )?(?:line )?(?:\d+: )?(?:([^\s/:]+): (?:command )?not found|[Ss]yntax error)"
)
NOT_RUN = "not run"
Outcome = Literal["passed", "skipped", "failed", "unloadable"]  # from best to worst


class Red(Struct, frozen=True, tag=True):
    """Why work cannot land. It goes into the next attempt's prompt."""

    reason: str
    output: str = ""
    is_from_gate: bool = False  # if true, the cause may be a file that the engine had and the commit lacks
    advice: str = ""  # vralphy's own words to the engine, apart from the `output` of other programs

    @property
    def details(self) -> str:
        return f"{self.output}\n\n{self.advice}".strip() if self.advice else self.output

    @property
    def for_user(self) -> str:
        """The reason, without what only an engine could do about it."""
        return re.sub(r"; (undo that|use another name)$", "", self.reason)


class JudgeSpec(Struct, frozen=True, kw_only=True):
    """Which commands to run on which commit, and how."""

    commit: str
    tree: str
    commands: tuple[tuple[str, str], ...]  # (name, command), where the name is build, lint, test or check
    settings: Config
    keep_going: bool = False  # run the remaining commands after a red one
    only_files: tuple[str, ...] = ()  # run at least these files' tests; only the report's `tests` mean anything then
    may_pass: bool = False  # let a run of `only_files` exit 0 if nothing fails, so that `a && b` goes on to `b`
    timeout: float | None = None  # replaces `gate.timeout` for the commands after the build
    is_uncached: bool = False  # a task runner such as Nx must not answer from its cache
    has_hooks: bool = True  # inject the hooks that record each test's result into the test runners
    known_failures: frozenset[str] = frozenset()  # ids of tests whose failure leaves a command green
    changed: tuple[str, ...] = ()  # the paths to list in $VRALPHY_CHANGED_FILES
    user_files: tuple[str, ...] = ()  # what is copied from the user's checkout, beyond `[threads] copy`


class TestResult(Struct, frozen=True, array_like=True):
    __test__ = False  # keeps pytest from collecting this class

    outcome: Outcome  # "unloadable" is for a file, package or target that could not be imported or compiled
    runner: str
    file: str = ""  # from the project's root, if known

    @property
    def can_run_alone(self) -> bool:
        return bool(self.file) and self.runner != "junit"


class CommandResult(Struct, frozen=True):
    name: str
    command: str
    green: bool
    status: str
    output: str = ""  # an excerpt of the output, if the command is red
    counts: Counts | None = None
    start_error: str | None = None  # why it could not start at all
    timed_out: bool = False
    tests: dict[str, TestResult] = {}  # by id; a test that is missing here is unknown
    refusal: str = ""  # what the sandbox has denied the command, and how to allow it
    advice: str = ""  # what else may explain a failure
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory: int = 0  # in bytes, of its largest process
    cut_off: frozenset[str] = frozenset()  # the test files of the runners that stopped before their end

    @property
    def summary(self) -> str:
        return f"`{one_line(self.command)}` failed ({self.status})"

    @property
    def is_unknown(self) -> bool:
        """Whether the command says nothing about the code, because it did not run or it timed out."""
        return self.status == NOT_RUN or self.timed_out

    @property
    def can_never_start(self) -> bool:
        """Whether no commit could fix the command: it has a shell syntax error, or names a program not on PATH."""
        found = None if self.green else _NEVER_STARTS.search(self.output)
        if not found:
            return False
        missing_program = found[1]  # None for a syntax error
        return not missing_program or missing_program in self.command.split()

    @property
    def missing(self) -> set[str]:
        return missing_packages(self.output)

    @property
    def why_not(self) -> str:
        """Why the command failed, in words for a user who has to install or configure something."""
        if self.start_error:
            problem = f"cannot start: {self.start_error}"
        elif self.timed_out:
            problem = self.status
        elif self.missing:
            problem = f"lacks {listing(self.missing)}"
        else:
            problem = f"fails ({self.status})"
        return f"the {self.name} command `{self.command}` {problem}"


class GateReport(Struct, frozen=True, kw_only=True):
    tree: str
    results: tuple[CommandResult, ...] = ()
    rewritten: dict[str, Entry] = {}  # by path, the files that the gate wrote and that could be committed
    created: tuple[str, ...] = ()  # the new files that it wrote, and that git does not ignore
    failed_setup: CommandResult | None = None
    unknown: dict[str, TestResult] = {}  # earlier results for the tests that a task runner's cache has skipped
    ended: float = 0.0  # seconds since the epoch

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.results)

    @property
    def timed_out(self) -> bool:
        return any(result.timed_out for result in self.results)

    @property
    def red(self) -> CommandResult | None:
        return next((result for result in self.results if not result.green), None)

    @property
    def counts(self) -> Counts | None:
        found = [result.counts for result in self.results if result.counts and result.name != "check"]
        return sum(found, Counts()) if found else None

    @property
    def tests(self) -> dict[str, TestResult]:
        recorded = (item for result in self.results if result.name != "check" for item in result.tests.items())
        return self.unknown | worst_results(recorded)

    def having(self, *outcomes: Outcome) -> set[str]:
        return {name for name, test in self.tests.items() if test.outcome in outcomes}

    @property
    def failed(self) -> set[str]:
        return self.having("failed", "unloadable")


def worst_results(results: Iterable[tuple[str, TestResult]]) -> dict[str, TestResult]:
    worst: dict[str, TestResult] = {}
    rank = get_args(Outcome).index
    for test, result in results:
        if test not in worst or rank(result.outcome) > rank(worst[test].outcome):
            worst[test] = result
    return worst


def missing_packages(output: str) -> set[str]:
    """The packages that a failure's output says are not installed."""
    return {name for match in _MISSING.findall(output) for name in match if name}
