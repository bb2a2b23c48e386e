"""Whether one test command runs all that another does, judged from their text."""

import re
from dataclasses import dataclass

from vralphy.project.manifests import Manifests, is_under, join
from vralphy.project.scripts import Scripts, Step

PYTHON_TESTS = r"(^|/)(test(?!ing|_?utils?\.py)\w*|\w+_test)\.py$"
_JS_TESTS = r"[._](test|spec)\.[cm]?[jt]sx?$"
_JS_FILTERS = (
    "-t|-c|--config|--project|--selectProjects|--testPath\\w+|--testNamePattern"
    "|--test-(name|skip)-pattern|--test-only|--grep|--exclude|--changed"
)
# How a runner is called, its test files, and the options that leave tests out.
_RUNNERS = {
    r"py\.?test|unittest(?: discover)?|[tn]ox(?: run)?|hatch (?:test|run \S*test\S*)|manage\.py test": (
        PYTHON_TESTS,
        "-k|-m|--ignore|--deselect|--lf|--pattern",
    ),
    r"go test|gotestsum": (r"_test\.go$", "-run|-skip|-short"),
    r"cargo(?: \+\S+)? (?:test|nextest run)": (r"\.rs$", "-p|--package|--exclude|--lib|--bins?|--test|--doc|--skip"),
    r"mvnw?(?= .*\b(?:test|verify|install|package)\b)": (r"/test/", "-pl|-Dtest|-DskipTests"),
    r"gradlew?(?= .*\b(?:test|check|build)\b)": (r"/test/", "--tests|-x"),
    r"rspec|rake test|rails test": (r"_(spec|test)\.rb$", "--tag|-e"),
    r"mix test": (r"_test\.exs$", "--only|--exclude"),
    r"phpunit|composer test": (r"Test\.php$", "--filter|--testsuite|--group"),
    r"dotnet test": (r"Tests?\.cs$", "--filter"),
    **dict.fromkeys(("vitest", "jest", "mocha", "bun test", "node(?= .*--test)"), (_JS_TESTS, _JS_FILTERS)),
}
_TAKES_VALUE = re.compile(r"(?!--(failfast|verbose|quiet|buffer|exitfirst|bail|run|coverage)$)--?[\w-]{2,}|-[^qvxfb-]")
_NO_FILTER = re.compile(r"run|test|check|build|clean|verify|install|package|.*\$.*")


@dataclass(frozen=True)
class _Run:
    step: Step
    runner: str
    paths: list[str]  # where it looks for tests
    filters: set[str]


def runs_tests(scripts: Scripts, command: str) -> bool:
    """Whether a command can be followed to a script or a test runner. Of any other, nothing can be said."""
    trace = scripts.trace(command)
    return bool(trace.scripts) or any(_read(scripts.manifests, step) for step in trace.steps)


def missed(scripts: Scripts, command: str, whole: str, folder: str = ".") -> list[Step]:
    """The test runs of `whole` that `command` is not seen to make."""
    manifests, steps = scripts.manifests, scripts.trace(command, folder).steps
    runs = [run for step in steps if (run := _read(manifests, step))]
    wanted = {step: _read(manifests, step) for step in scripts.trace(whole, folder).steps}
    with_runner = {step.folder for step, run in wanted.items() if run}
    return [
        step
        for step, run in wanted.items()
        if step not in steps and (not _covers(manifests, runs, run) if run else _may_test(step, with_runner))
    ]


def _may_test(step: Step, with_runner: set[str]) -> bool:
    """Beside a known runner, a step that does not speak of tests only prepares them."""
    return step.folder not in with_runner or bool(re.search("test|spec", step.text))


def _covers(manifests: Manifests, runs: list[_Run], wanted: _Run) -> bool:
    folder, paths = wanted.step.folder, list[str]()
    for run in runs:
        # Only Jest and Vitest go down into other packages by themselves.
        reaches = run.step.folder == folder or run.runner in ("vitest", "jest") or run.paths != [run.step.folder]
        if run.runner == wanted.runner and run.filters <= wanted.filters and reaches:
            paths += run.paths
    tests = [test for test in manifests.matching(_RUNNERS[wanted.runner][0]) if is_under(test, wanted.paths)]
    return all(is_under(path, paths) for path in tests or wanted.paths)


def _read(manifests: Manifests, step: Step) -> _Run | None:
    calls = ((runner, re.search(rf"(?:^|[ /])(?:{runner})(?= |$)", step.text)) for runner in _RUNNERS)
    runner, call = next((pair for pair in calls if pair[1]), ("", None))
    if not call or re.search(r"\b(install|add|which) ", step.text[: call.start() + 1]):
        return None
    (test_files, options), words = _RUNNERS[runner], step.text[call.end() :].split()
    paths, filters = list[str](), set[str]()
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        path = join(step.folder, re.split(r"\.\.\.$|\*", word)[0])
        if re.fullmatch(rf"({options})(=.*)?", word) or (word == "-p" and "unittest" in call[0]):
            filters.add(word if "=" in word or after.startswith("-") else f"{word} {after}")
        elif word.startswith("-") or re.fullmatch(f"{options}|--cov", before):
            continue
        elif path == step.folder or manifests.matching(test_files, path):
            paths.append(path)
        elif not _NO_FILTER.fullmatch(word) and not _TAKES_VALUE.fullmatch(before):
            filters.add(word)
    if runner.startswith("go ") and not re.search(r"\.\.\.|\$|^gotestsum", step.text):
        filters.add("one package")
    if runner.startswith("cargo") and not {"--workspace", "--all"}.intersection(words):
        cargo = manifests.data(step.folder, "Cargo.toml")
        if "workspace" in cargo and ("package" in cargo or "default-members" in str(cargo["workspace"])):
            filters.add("the default members")
    return _Run(step, runner, paths or [step.folder], filters)
