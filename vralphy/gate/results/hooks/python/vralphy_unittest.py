"""Patches unittest's text runner to record outcomes, select files and tolerate known failures."""

import os
import sys
import unittest
from contextlib import contextmanager

from vralphy_records import open_run

OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


def install(module):
    if not hasattr(module, "TextTestRunner"):  # the project has its own module named unittest
        return
    real_load = module.TestProgram.createTests
    real_run = module.TextTestRunner.run

    def load(*args, **options):
        with recording():  # importing a test file can end the process too
            return real_load(*args, **options)

    def run_tests(runner, test, *args, **options):
        with recording() as run:
            if not run:
                return real_run(runner, test, *args, **options)
            make_result = runner._makeResult
            runner._makeResult = lambda: observe(run, make_result())
            runner.failfast = runner.failfast and not run.keeps_going
            try:
                result = real_run(runner, select(run, test), *args, **options)
            finally:
                del runner._makeResult
            if run.only and run.status_of_selection():
                result.errors.append((test, "vralphy has run only some of the tests"))
            elif run.only or (run.has_only_known_failures() and not result.shouldStop):
                result.failures = []
                result.errors = []
                result.unexpectedSuccesses = []
                result.testsRun = result.testsRun or 1  # since Python 3.12, a run without tests exits with 5
            return result

    module.TestProgram.createTests = load
    module.TextTestRunner.run = run_tests


@contextmanager
def recording():
    run = open_run("unittest")
    left_early = False
    if not run:
        yield None
        return
    run.write("begin")
    run.hide()
    try:
        yield run
    except SystemExit:
        left_early = True
        raise
    finally:
        run.unhide()
        if not left_early:
            run.write("end")


def locate(run, test):
    """A test's file, and its names within that file."""
    module = type(test).__module__
    if module == "unittest.loader":  # stands for a module that failed to import, or skipped itself
        stem = test._testMethodName.replace(".", "/")
        paths = (os.path.join(folder, stem + end) for folder in sys.path for end in (".py", "/__init__.py"))
        file = run.relative(next(filter(os.path.isfile, paths), ""))
        return file, [] if file else [test._testMethodName]
    file = run.relative(getattr(sys.modules.get(module), "__file__", ""))
    if not file:
        return file, [test.id()]
    return file, test.id().replace(module + ".", "", 1).split(".", 1)


def select(run, suite):
    if run.only and type(suite) is unittest.TestSuite:
        kept = (t for t in suite if not isinstance(t, unittest.TestCase) or run.selects(locate(run, t)[0]))
        return unittest.TestSuite(select(run, test) for test in kept)
    return suite


def observe(run, result):
    """Wrap the `add...` methods of a TestResult, so that each outcome is recorded too."""

    def wrap(method, outcome, real):
        def add(test, *args, **options):
            if method != "addSubTest" or args[-1]:  # addSubTest's last argument is the error, or None for a pass
                case = test.test_case if type(test).__name__ == "_SubTest" else test
                file, names = locate(run, case)
                run.record("unloadable" if type(case).__name__ == "_FailedTest" else outcome, file, *names)
            return real(test, *args, **options)

        return add

    for method, outcome in OUTCOMES.items():
        if hasattr(result, method):
            setattr(result, method, wrap(method, outcome, getattr(result, method)))
    return result
