"""Telling when a task's check would only run tests again that have just passed in the gate."""

import shlex
from collections.abc import Callable, Iterable
from functools import partial
from os.path import normpath

from vralphy.gate.types import CommandResult, TestResult

_ONLY_CHANGE_OUTPUT = {"-q", "-qq", "-v", "-vv", "-x", "--quiet", "--verbose", "--"}
_TAKE_NO_VALUE = {"--test", "--run"}
Tests = dict[str, TestResult]


def is_covered(check: str, results: Iterable[CommandResult]) -> bool:
    """Whether a check is the gate's test command, at most narrowed to files or tests that have all passed.

    Any other difference, such as a marker or a variable, could make it run other tests or run them in another way.
    """
    suite = next((result for result in results if result.name == "test" and result.green), None)
    if not suite:
        return False
    if check == suite.command:
        return True
    try:
        runner, targets = _split(check, partial(_named_by, suite.tests))
        gates_runner, _ = _split(suite.command, partial(_holds_tests, suite.tests))
    except ValueError:  # an open quote, which the shell will report
        return False
    outcomes = {test.outcome for target in targets for test in _named_by(suite.tests, target).values()}
    return runner == gates_runner and outcomes == {"passed"}


def _split(command: str, is_target: Callable[[str], object]) -> tuple[list[str], list[str]]:
    """Split a command into the words that start the runner, and the words at its end that select tests."""
    words = [word for word in shlex.split(command) if word not in _ONLY_CHANGE_OUTPUT]
    start = len(words)
    while start > 1 and is_target(words[start - 1]) and not _may_take_value(words[start - 2]):
        start -= 1
    return words[:start], words[start:]


def _may_take_value(word: str) -> bool:
    return word.startswith("-") and "=" not in word and word not in _TAKE_NO_VALUE


def _named_by(tests: Tests, word: str) -> Tests:
    """The tests that a file name or pytest id selects. A folder selects none, as the gate may run only part of it."""
    word = word.removeprefix("./")
    inner = f"{word}::", f"{word}["
    return {name: test for name, test in tests.items() if word in (test.file, name) or name.startswith(inner)}


def _holds_tests(tests: Tests, word: str) -> bool:
    path = normpath(word)
    return any(test.file == path or test.file.startswith(f"{path}/") for test in tests.values())
