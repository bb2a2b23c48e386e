"""Gates run side by side where they can, and no test run is made twice."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.harness import GATE, PLAN
from tests.helpers import long_case
from vralphy.gate.covered import is_covered
from vralphy.gate.types import CommandResult, TestResult

PASSED, SKIPPED = (TestResult(outcome, "pytest", f"tests/test_{outcome}.py") for outcome in ("passed", "skipped"))
TESTS = {"tests/test_passed.py::test_a[1]": PASSED, "tests/test_skipped.py::test_b": SKIPPED}
SLOW_TEST = """import os, time, unittest
class Slow(unittest.TestCase):
    def test_slow(self):
        with open(os.environ["LOG"] + "/gate", "a") as log:
            print(file=log)
        time.sleep(3)
"""
NEW_TEST = (
    "printf 'import unittest, one\\nclass T(unittest.TestCase):\\n    def test_a(self): assert one.V\\n' > test_one.py"
)


@pytest.mark.parametrize(
    ("gate", "check", "expected"),
    [
        ("pytest", "pytest -q tests/test_passed.py", True),
        ("pytest -q tests", "pytest ./tests/test_passed.py::test_a", True),
        ("make test", "make test", True),
        ("pytest", "pytest tests/test_skipped.py", False),
        ("pytest", "pytest tests/test_passed.py tests/test_other.py", False),
        ("pytest", "pytest tests", False),
        ("pytest -m 'not slow'", "pytest tests/test_passed.py", False),
        ("pytest tests/test_passed.py::test_a", "pytest tests/test_passed.py", False),
        ("pytest", "STRICT=1 pytest tests/test_passed.py", False),
        ("pytest", "! pytest tests/test_passed.py", False),
        ("pytest", "pytest tests/test_passed.py && ./smoke", False),
        ("pytest --ignore tests", "pytest --ignore tests/test_passed.py", False),
        ("pytest", "pytest 'tests/test_passed.py", False),
    ],
)
def test_which_checks_the_gate_covers(gate, check, expected):
    suite = CommandResult(name="test", command=gate, green=True, status="", tests=TESTS)
    assert is_covered(check, [suite]) is expected


@pytest.mark.long
def test_failing_new_tests_end_the_attempt_early_and_a_covered_check_runs_once(repo):
    plan = "- [ ] one\n  - check: python -m unittest test_one.py\n- [ ] two\n"
    files = {"test_slow.py": SLOW_TEST, ".gitignore": "__pycache__\n"}
    repo.create(plan, files, gate={"test": "python -m unittest"})
    repo.engine(f"{NEW_TEST}; echo V = 0 > one.py; tick", "echo V = 10 > one.py")
    ran = repo.run("build", "--json")
    [failure] = ran.events("attempt_failed")
    assert "the whole suite was not run" in failure["reason"]
    assert "AssertionError" in repo.prompt(2)
    assert [event["name"] for event in ran.events("gate_started")] == ["test", "test", "check", "test"]
    before_the_task = [event for event in ran.events("proof_run") if "check" in event["what"]]
    assert (repo.gate_runs, len(before_the_task)) == (3, 1)


def make_verdict_older(repo):
    with closing(sqlite3.connect(repo.root / ".git/vralphy/journal.sqlite")) as db, db:
        [(key, value)] = db.execute("SELECT key, data FROM state WHERE key LIKE 'verdict:%'")
        digest, text = json.loads(value)
        verdict = json.loads(text)
        verdict["report"]["ended"] -= 3601
        db.execute("UPDATE state SET data = ? WHERE key = ?", (json.dumps([digest, json.dumps(verdict)]), key))


CHANGES = {
    "nothing": lambda repo: None,
    "time": make_verdict_older,
    "variable": lambda repo: repo.env.update(MODE="strict"),
    "program": lambda repo: repo.offer("date"),
    "tree": lambda repo: (repo.write({"src/mine": "x"}), repo.commit("Mine")),
}


@pytest.mark.parametrize("change", ["nothing", *map(long_case, list(CHANGES)[1:])])
def test_a_green_verdict_stands_in_for_the_next_first_gate_until_something_changes(repo, change):
    repo.create(["one", "two"]).run("build", "1", code=3)
    CHANGES[change](repo)
    repo.run("build")
    assert repo.gate_runs == (3 if change == "nothing" else 4)


@pytest.mark.long
def test_a_tip_that_has_turned_red_since_its_verdict_costs_the_task_no_attempt(repo):
    repo.create(["one", "two"], gate={"test": f'[ ! -f "$LOG/expired" ] || [ -f src/renewed ] || exit 1; {GATE}'})
    repo.run("build", "1", code=3)
    (repo.log / "expired").touch()
    repo.engine("work; tick", "touch src/renewed")
    repo.run("build")
    assert repo.calls[1:] == ["build:two", "fix:Make the gate pass"]


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--drop"]])
def test_reject_gates_once(repo, flags):
    repo.create(["one"]).run("build")
    before = repo.gate_runs
    repo.run("reject", "one", "It is wrong.", *flags, env={"OTHER": "terminal"})
    assert (repo.gate_runs - before, repo.status) == (1, "")


@pytest.mark.long
def test_gates_that_clash_go_back_to_one_at_a_time_and_cost_no_attempt(repo):
    shares_a_file = 'mkdir "$LOG/lock" || exit 1; trap \'rmdir "$LOG/lock"\' EXIT TERM; sleep 1.5'
    repo.with_sandbox().create(["a", "b", "c"], gate={"test": shares_a_file})
    ran = repo.run("build", "--parallel=3", "--json")
    assert (ran.events("attempt_failed"), repo.read(PLAN).count("[x]")) == ([], 3)
    assert any("from now on one runs at a time" in event["text"] for event in ran.events("notice"))


@pytest.mark.long
def test_a_check_that_passes_only_within_the_suite_is_red(repo):
    first = "import logging.handlers, unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
    plan = "- [ ] one\n  - check: python -m unittest test_one.py\n"
    repo.create(plan, {"test_a.py": first, ".gitignore": "__pycache__\n"}, gate={"test": "python -m unittest"})
    code = "printf 'import %s\\nV = logging.handlers\\n' {} > one.py"
    repo.engine(f"{NEW_TEST}; {code.format('logging')}; tick", code.format("logging.handlers"))
    repo.run("build")
    assert repo.calls == ["build:one", "fix:one"]


@pytest.mark.long
def test_a_build_with_nothing_to_do_gates_before_it_says_green(repo):
    repo.create().run("build")
    repo.run("build")
    assert repo.gate_runs == 3
