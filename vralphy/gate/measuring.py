"""Choosing the gate among its candidates, by running them in a clean checkout and comparing their tests."""

from dataclasses import dataclass, replace
from pathlib import PurePath

from vralphy.discovery.candidates import Candidates, Option, SetUp
from vralphy.discovery.guide import TEST_CURE, either
from vralphy.discovery.manifests import is_under
from vralphy.discovery.stacks import Stack
from vralphy.gate.gate import Gate
from vralphy.gate.types import CommandResult
from vralphy.journal.events import ProofRun
from vralphy.paths import GUIDE
from vralphy.settings.config import GATE_ORDER, Threads
from vralphy.text import count, one_line
from vralphy.tip.state import Tip

_SUFFIXES = {"Python": ".py", "Node": ".js .jsx .ts .tsx .mjs .cjs .mts .cts", "Go": ".go", "Rust": ".rs"}


@dataclass(frozen=True, kw_only=True)
class Tried:
    option: Option
    result: CommandResult

    @property
    def number(self) -> int:
        """How many different tests the command ran. A test that it runs on three Pythons counts once."""
        ran = sum(test.outcome in ("passed", "failed") for test in self.result.tests.values())
        return ran or (self.result.counts.ran if self.result.counts else 0)

    @property
    def has_run(self) -> bool:
        return not (self.result.start_error or self.result.timed_out)

    @property
    def lacks_something(self) -> bool:
        return bool(self.result.start_error or self.result.missing)


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The commands that were tried, and those that were chosen, with one set-up command."""

    setup: SetUp
    tried: list[Tried]
    chosen: list[Option]
    problem: str = ""  # why no test command is chosen
    has_failed_setup: bool = False

    @property
    def commands(self) -> dict[str, str]:
        by_role = {role: [each.command for each in self.chosen if each.role == role] for role in GATE_ORDER}
        return {role: self.setup.joined(commands) for role, commands in by_role.items() if commands}

    @property
    def score(self) -> tuple[bool, bool, bool, int, int]:
        """Ranks the choices of different set-ups. The highest wins."""
        tests = [each for each in self.tried if each.option in self.chosen and each.option.role == "test"]
        green_steps = [each for each in self.tried if each.option.source == "ci" and each.result.green]
        is_green = all(each.result.green for each in tests)
        has_lint = any(option.role == "lint" for option in self.chosen)
        return not self.problem, is_green, not self.has_failed_setup, len(green_steps), has_lint

    @property
    def lacks_nothing(self) -> bool:
        """Whether another set-up could do no better."""
        needed = (each for each in self.tried if each.option in self.chosen or each.option.source == "ci")
        lacks_linter = any(each.option.role == "lint" and each.lacks_something for each in self.tried)
        are_green = all(each.result.green for each in needed)
        return are_green and not (self.problem or self.has_failed_setup or lacks_linter)


def threads_with(gate: Gate, setup: SetUp, candidates: Candidates) -> Threads:
    """The [threads] settings with this set-up. Naming a set-up turns the default copies off, so they are named too."""
    threads = gate.config.threads
    if not setup.command:
        return threads
    return replace(threads, setup=setup.command, copy=threads.copy or candidates.facts.files_to_copy)


async def try_options(
    gate: Gate, tip: Tip, options: list[Option], *, setup: SetUp, threads: Threads
) -> tuple[list[Tried], bool]:
    """Run the options in turn in one checkout. Returns their results, and whether the set-up has failed."""
    commands = tuple((option.role, setup.joined([option.command])) for option in options)
    report = await gate.try_commands(tip.commit, tip.tree, commands, threads=threads)
    tried = [Tried(option=option, result=result) for option, result in zip(options, report.results, strict=True)]
    return tried, bool(report.failed_setup)


def announce(gate: Gate, tried: Tried) -> None:
    result = tried.result
    if result.green:
        outcome = "green"
    elif result.start_error:
        outcome = "cannot start"
    else:
        outcome = f"red ({result.status})"
    if tried.option.role == "test" and tried.number:
        outcome += f", {count(tried.number, 'test')}"
    gate.runner.emit(ProofRun(what=f"tried `{one_line(result.command)}`", result=outcome, seconds=result.seconds))


async def choose(gate: Gate, tip: Tip, candidates: Candidates) -> Choice:
    """Try the candidate commands with each candidate set-up, and return the best choice.

    If the settings name a set-up, no other is tried.
    """
    given = gate.config.threads
    setups = [SetUp(venv=candidates.facts.venv)] if given.setup else candidates.setups
    choices = []
    if not candidates.of("test"):
        setups = []
    for setup in setups:
        is_only_choice = len(setups) == len(candidates.of("test")) == 1 and not candidates.ci_steps
        choices.append(await _choose_with_setup(gate, tip, candidates, setup, is_only_choice=is_only_choice))
        if choices[-1].lacks_nothing:
            break
    nothing = Choice(setup=SetUp(), tried=[], chosen=[], problem=f"there is no gate, and {GUIDE} names no test command")
    best = max(choices, key=lambda choice: choice.score, default=nothing)
    return replace(best, problem=f"{best.problem}; {TEST_CURE}") if best.problem else best


async def _choose_with_setup(
    gate: Gate, tip: Tip, candidates: Candidates, setup: SetUp, *, is_only_choice: bool
) -> Choice:
    threads = threads_with(gate, setup, candidates)
    tried: list[Tried] = []
    has_failed_setup = False

    async def try_after(builds: list[Option], options: list[Option]) -> list[Tried]:
        nonlocal has_failed_setup
        if not options:
            return []
        results, has_failed_setup = await try_options(gate, tip, [*builds, *options], setup=setup, threads=threads)
        for each in results[len(builds) :]:
            announce(gate, each)
        tried.extend(results[len(builds) :])
        return results[len(builds) :]

    chosen: list[Option] = []
    for role in ("build", "lint"):
        builds = [option for option in chosen if option.role == "build"]
        for options in _in_order_of_trust(candidates, role):
            green = [each.option for each in await try_after(builds, options) if each.result.green]
            chosen += green
            steps = {step.command for step in candidates.ci_steps if step.role == role}
            lacks_ci_steps = options[0].source == "ci" and len(green) != len(steps)
            if green and not lacks_ci_steps:
                break
    if is_only_choice:
        return Choice(setup=setup, tried=tried, chosen=chosen + candidates.of("test"))
    builds = [option for option in chosen if option.role == "build"]
    tests: list[Tried] = []
    for option in candidates.of("test"):
        tests += await try_after(builds, [option])
    picked = _pick_tests(tests)
    return Choice(
        setup=setup,
        tried=tried,
        chosen=chosen + [each.option for each in picked],
        problem=_doubt(candidates, tests, picked),
        has_failed_setup=has_failed_setup,
    )


def _in_order_of_trust(candidates: Candidates, role: str) -> list[list[Option]]:
    """The options for a role, grouped by where they were found, with the most trusted source first.

    A later group is tried only if an earlier one has nothing green, or if some of the CI's steps are left out.
    """
    groups = ("ci",), ("guide",), ("engine",), ("notes", "files")
    found = ([option for option in candidates.of(role) if option.source in sources] for sources in groups)
    return [options for options in found if options]


def _pick_tests(tests: list[Tried]) -> list[Tried]:
    """Pick the command that runs the most tests, and then each one that adds tests to those picked so far."""
    has_green_ci = any(each.option.source == "ci" and each.result.green for each in tests)
    usable = [each for each in tests if each.has_run and (each.result.green or not has_green_ci)]
    usable.sort(key=lambda each: (-each.number, not each.result.green))
    picked = usable[:1]
    for each in usable[1:]:
        option = each.option
        if not (each.result.green or option.stack):
            continue
        if each.result.tests and all(other.result.tests for other in picked):
            is_needed = has_new_tests(each.result, [other.result for other in picked])
        else:
            # Without the tests' names, only what the CI runs and each language's own suite are known to count.
            is_own_suite = option.stack and not has_green_ci and not _is_covered(option.stack, picked, tests)
            is_same = each.number and any(each.number == other.number for other in picked)
            is_needed = bool(option.source == "ci" or is_own_suite) and not is_same
        if is_needed:
            picked.append(each)
    return picked


def has_new_tests(result: CommandResult, others: list[CommandResult]) -> bool:
    """Whether `result` ran a test that none of the `others` did.

    Two runners name the same test in different ways, so between them only the files can be compared.
    """
    names = {name for other in others for name, test in other.tests.items() if test.outcome != "skipped"}
    known = [test for other in others for test in other.tests.values()]
    runners = {test.runner for test in known}
    files = {test.file for test in known}
    for name, test in result.tests.items():
        is_new = name not in names if test.runner in runners else test.file not in files
        if is_new and test.outcome != "skipped":
            return True
    return False


def _is_covered(stack: Stack, picked: list[Tried], tests: list[Tried]) -> bool:
    """Whether the picked commands run a language's tests. With only one language, any tests that ran are its own."""
    language_suites = [each for each in tests if each.option.stack]
    if len(language_suites) == 1:
        return any(each.number or each.option.stack or each.option.source in ("guide", "engine") for each in picked)
    suffixes = _SUFFIXES.get(stack.name.partition(",")[0], "").split()
    files = (test.file for each in picked for test in each.result.tests.values())
    return any(PurePath(file).suffix in suffixes and is_under(file, [stack.folder]) for file in files)


def _doubt(candidates: Candidates, tests: list[Tried], picked: list[Tried]) -> str:
    """Why the picked commands may not be the whole suite, so that only the user can choose."""
    if not picked:
        first = next((each for each in tests if each.option.stack), tests[0])
        return first.result.why_not
    if any(each.option.source in ("user", "ci") for each in picked):
        return ""
    if any(each.option.source == "ci" and each.result.green for each in tests):
        return ""
    for each in tests:
        if not each.has_run and each.option.stack and not _is_covered(each.option.stack, picked, tests):
            return f"{each.result.why_not}, and the tests of {each.option.stack.name} would be left out"
    first = picked[0]
    if first.number or first.option.source in ("guide", "engine"):
        return ""
    from_ci = [step.command for step in candidates.ci_steps if step.role == "test"]
    if from_ci or (len(tests) > 1 and not first.option.stack):
        commands = [*from_ci, *(each.option.command for each in tests)]
        return f"the tests could be {either(commands)}, and no count of tests tells them apart"
    return ""


def left_out(candidates: Candidates, choice: Choice) -> list[str]:
    """Each of the CI's checks that the gate does not run, with the reason."""
    tried = {each.option.command: each for each in choice.tried}
    chosen = {option.command for option in choice.chosen}
    reasons = {}
    for step in candidates.ci_steps:
        each = tried.get(step.command)
        if step.command in chosen or step.role == "setup" or (step.role == "build" and not each):
            continue
        if not each:
            reasons[step.command] = step.obstacle or "it was not tried"
        elif each.result.green:
            reasons[step.command] = "the gate runs the same tests"
        elif each.lacks_something:
            reasons[step.command] = "it lacks a program or a package here"
        else:
            reasons[step.command] = "it is red here on the untouched project"
    return [f"`{one_line(command, 100)}` ({reason})" for command, reason in reasons.items()]
