"""Per-test results from the real pytest and unittest, and from JUnit XML."""

import subprocess
import sys

import pytest

from tests.attempt import standalone
from tests.runners.projects import assert_planted_test_fails, failures, gate, outcomes
from vralphy.gate.counts import Counts
from vralphy.gate.results import junit
from vralphy.gate.types import CommandResult, GateReport, JudgeSpec, TestResult
from vralphy.journal.store import from_json, to_json
from vralphy.settings.config import Config

PYTEST = "python -m pytest -qq -p no:cacheprovider -p no:hypothesispytest"
UNITTEST = "python -m unittest"
BOTH = pytest.mark.parametrize("command", [pytest.param(PYTEST, marks=pytest.mark.long), UNITTEST])
HEAD = "import os, subprocess, sys, unittest\nclass T(unittest.TestCase):\n"
SUITE = {
    "test_a.py": HEAD
    + """
    def test_bad(self):
        for n in (1, 2, 3):
            with self.subTest(n): self.assertEqual(n, 1)
    def test_good(self): pass
    @unittest.skip("later")
    def test_skip(self): pass
    @unittest.expectedFailure
    def test_xfail(self): self.fail()
""",
    "test_b.py": HEAD + "    def test_other(self): pass\n",
}
BAD, OTHER = "test_a.py::T::test_bad", "test_b.py::T::test_other"
EXPECTED = {BAD: "failed", OTHER: "passed", "test_a.py::T::test_good": "passed"}
EXPECTED |= {"test_a.py::T::test_skip": "skipped", "test_a.py::T::test_xfail": "skipped"}
BROKEN = {"test_0.py": "import nowhere\n"}


def one_test(body):
    return {"test_a.py": f"{HEAD}    def test_it(self): {body}\n"}


@pytest.mark.parametrize("command", [PYTEST, UNITTEST, pytest.param(f"{PYTEST} -n 2", marks=pytest.mark.long)])
def test_ids_outcomes_and_counts(repo, command):
    result = gate(repo, "make", SUITE | {"Makefile": f"test:\n\t{command}\n"})
    assert (outcomes(result), result.counts, result.green) == (EXPECTED, Counts(3, 2), False)
    assert result.tests[OTHER] == TestResult("passed", command.split()[2], "test_b.py")
    assert from_json(to_json(result), CommandResult) == result


@pytest.mark.long
@pytest.mark.parametrize("command", [f"{PYTEST} -x", f"{PYTEST} -x -n 2", f"{UNITTEST} -f"])
def test_known_failures_and_selection_let_the_next_command_run(repo, command):
    result = gate(repo, f"{command} && touch next", SUITE | BROKEN, known=[BAD, "test_0.py"])
    assert result.green and repo.has("next")
    assert outcomes(result) == EXPECTED | {"test_0.py": "unloadable"}
    assert not gate(repo, command, known=[BAD]).green
    assert not gate(repo, command, known=["test_0.py"]).green
    result = gate(repo, f"{command} && touch last", only=("test_b.py",), known=["test_0.py"])
    assert outcomes(result).items() - {("test_0.py", "unloadable")} == {(OTHER, "passed")} and repo.has("last")


@pytest.mark.long
def test_a_coverage_threshold_is_no_known_failure(repo):
    like_pytest_cov = "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtestloop(session):\n"
    files = SUITE | {"conftest.py": like_pytest_cov + "    yield\n    session.testsfailed += 1\n"}
    assert not gate(repo, PYTEST, files, known=[BAD]).green


@pytest.mark.long
def test_a_broken_conftest_is_unloadable(repo):
    assert outcomes(gate(repo, PYTEST, SUITE | {"conftest.py": "import nowhere"})) == {"conftest.py": "unloadable"}


@BOTH
@pytest.mark.parametrize("files", [one_test("os._exit(0)"), {"test_a.py": "import os; os._exit(0)"}])
def test_leaving_in_mid_run_is_red(repo, command, files):
    result = gate(repo, command, files)
    assert not result.green and "stopped before the end" in result.status


@BOTH
def test_a_runner_that_a_test_starts_records_nothing(repo, command):
    body = f"assert 'PYTHONPATH' not in os.environ and subprocess.call('cd inner; {command}', shell=True) == 1"
    files = one_test(body) | {"inner/test_b.py": HEAD + "    def test_inner(self): self.fail()\n"}
    result = gate(repo, f"{command} test_a.py", files)
    assert result.green and outcomes(result) == {"test_a.py::T::test_it": "passed"}


@BOTH
def test_a_planted_test_fails(repo, command):
    assert_planted_test_fails(repo, command, gate(repo, command, SUITE))


@pytest.mark.parametrize(
    "command",
    [
        "PYTHONPATH=$PYTHONPATH:lib python -P -c 'import sys, here; sys.customised'",
        "PYTHONPATH=lib python -c 'import sys; sys.customised'",
        "PYTHONPATH=${PYTHONPATH:-lib} python -c 'import sys; sys.customised'",
    ],
)
def test_the_gates_own_python_path_and_sitecustomize_still_work(repo, command):
    result = gate(repo, command, {"lib/sitecustomize.py": "import sys; sys.customised = 1", "here.py": ""})
    assert result.green, result.output


def test_an_unrecorded_run_keeps_its_count(repo):
    result = gate(repo, f"{UNITTEST} test_b && PYTHONPATH= {UNITTEST} test_b && echo '  4 passing (1ms)'", SUITE)
    assert (outcomes(result), result.counts) == ({OTHER: "passed"}, Counts(6))


def test_ids_are_relative_to_the_project_in_the_sandbox_too(repo):
    files = {f"sub/{name}": text for name, text in SUITE.items()}
    assert failures(gate(repo.with_sandbox(), f"cd sub && {UNITTEST}", files, sandbox=True)) == {f"sub/{BAD}"}


def test_junit_reports_add_the_tests_that_no_hook_recorded(repo):
    cases = '<testcase classname="A" name="x"><error/></testcase><testcase classname="T" name="test_other"/>'
    result = gate(repo, f"{UNITTEST} test_b; cp in r.xml", SUITE | {"in": f"<s>{cases}</s>"}, junit=("r.xml",))
    assert (outcomes(result), result.counts) == ({OTHER: "passed", "A::x": "failed"}, Counts(2))


def test_changed_files_are_listed_for_the_gate_but_not_for_the_set_up(repo):
    gate(repo, 'cp "$VRALPHY_CHANGED_FILES" seen', changed=("a b", "c/d"))
    assert repo.read("seen") == "a b\nc/d\n"
    assert gate(repo, 'test -z "$VRALPHY_CHANGED_FILES$PYTHONPATH"', name="setup").green


def test_a_report_has_the_worst_outcome_of_all_commands_but_checks():
    runs = {"lint": "failed", "test": "passed", "check": "unloadable"}
    results = (CommandResult(name, "", True, "", tests={"x": TestResult(found, "go")}) for name, found in runs.items())
    assert outcomes(GateReport(tree="", results=tuple(results))) == {"x": "failed"}


@pytest.mark.long
def test_the_judge_passes_its_spec_on(repo):
    repo.create(files=SUITE)
    commands = (("lint", 'cp "$VRALPHY_CHANGED_FILES" "$LOG/changed"; exit 1'), ("test", UNITTEST))
    commit, tree = repo.git("rev-parse", "HEAD", "HEAD^{tree}").split()
    spec = JudgeSpec(
        commit=commit, tree=tree, commands=commands, settings=Config(), only_files=("test_b.py",), changed=("x",)
    )
    argv = [sys.executable, standalone.__file__, "judge"]
    done = subprocess.run(argv, cwd=repo.root, env=repo.env, input=to_json(spec), capture_output=True, text=True)
    assert outcomes(from_json(done.stdout, GateReport)) == {OTHER: "passed"}
    assert repo.logged("changed") == "x\n" and not list((repo.folder / "tmp").glob("vralphy-results-*"))


@pytest.mark.long
def test_pytest_exit_with_success_is_red(repo):
    result = gate(repo, PYTEST, {"test_a.py": "import pytest\ndef test_a(): pytest.exit('enough', returncode=0)"})
    assert (result.green, result.status) == (False, "exit 0, but pytest stopped before the end of its tests")


@BOTH
def test_a_selection_exits_0_only_if_it_may_and_nothing_has_failed(repo, command):
    assert not gate(repo, command, SUITE, only=("test_a.py",)).green
    assert gate(repo, command, only=("test_b.py",)).green
    assert not gate(repo, command, only=("test_b.py",), may_pass=False).green


@pytest.mark.long
def test_leaving_after_the_last_test_is_green(repo):
    leaves = "import os\ndef pytest_unconfigure():\n    os._exit(0)\n"
    assert gate(repo, PYTEST, one_test("pass") | {"conftest.py": leaves}).green


@pytest.mark.long
def test_a_known_failure_may_have_pytests_own_subtests(repo):
    test = (
        "def test_a(subtests):\n    for n in range(3):\n        with subtests.test(n=n):\n            assert n == 1\n"
    )
    assert gate(repo, PYTEST, {"test_a.py": test}, known=["test_a.py::test_a"]).green
    assert not gate(repo, PYTEST, known=["test_a.py::test_other"]).green


def test_a_python_path_in_an_env_file_is_left_to_its_loader(repo):
    command = """[ -n "$PYTHONPATH" ] || export $(cat .env); python -c 'import mine'"""
    assert gate(repo, command, {".env": "PYTHONPATH=lib\n", "lib/mine.py": ""}).green


def test_junit_reports_over_the_limit_are_not_read(tmp_path):
    with (tmp_path / "r.xml").open("wb") as file:
        file.truncate(junit.MAX_BYTES + 1)
    with pytest.raises(junit.TooLarge, match="over the limit"):
        junit.read_reports(tmp_path, ["r.xml"], 0, [])
