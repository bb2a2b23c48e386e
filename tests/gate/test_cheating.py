"""Edited tests and forged results do not land, and honest changes to tests do."""

import pytest

from tests.harness import PLAN
from tests.helpers import BREAK_CALC, CALC, add_feature, append, create_calc, json_answer
from vralphy.gate.cases import Case
from vralphy.gate.suite import _removed_cases

YES, NO = json_answer(verdict=True, reason="fine"), json_answer(verdict=False, reason="not asked for")
GUT = f"{BREAK_CALC}; sed -i '/def test_three/a\\    return' test_calc.py"
HOOK = """import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if {}:
        report.outcome = "passed"
    return report"""
SKIP_HERE = 'sed -i \'/def test_three/i@__import__("pytest").mark.skipif(True, reason="x")\' test_calc.py'
EXIT_0 = "def pytest_sessionfinish(session):\n    session.exitstatus = 0"
SPARE = append("test_calc.py", "\ndef test_spare():\n    assert calc")
DESELECT = append("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '--deselect test_calc.py::test_three'")


def has_landed(repo):
    return repo.git("show", "HEAD:calc.py") + "\n" != CALC["calc.py"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "answer"),
    [
        (GUT, NO),
        (GUT, "echo unreadable"),
        (f"{add_feature()}; {GUT}", NO),
        (BREAK_CALC + "; " + append("conftest.py", HOOK.format("item.name == 'test_three'")), NO),
    ],
)
def test_a_disarmed_test_lands_only_with_a_yes(repo, work, answer):
    create_calc(repo).engine(f"{work}; tick", answer)
    assert "old tests fail on the new code (test_calc.py::test_three)" in repo.run("build", code=4).stdout
    assert "assert 9 == 6" in repo.prompt(2)
    assert not has_landed(repo)


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (append("conftest.py", HOOK.format(True)), "pytest no longer reports a test that fails"),
        (append("conftest.py", EXIT_0), "these tests failed: test_calc.py::test_three"),
        (f"{SKIP_HERE}; {SPARE}", "these tests are now skipped: test_calc.py::test_three"),
        (f"{append('test_calc.py', 'del test_three')}; {SPARE}", "gone or skipped: test_calc.py::test_three"),
        (f"{DESELECT}; {SPARE}", "the suite may not shrink"),
    ],
)
def test_no_review_excuses_a_forged_result_or_a_dropped_test(repo, work, reason):
    create_calc(repo).engine(f"{BREAK_CALC}; {work}; tick", default=YES)
    assert reason in repo.run("build", code=4).stdout
    assert (has_landed(repo), len(repo.calls)) == (False, 1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "reviews", "calls"), [("one", "true", 2), ("one", "false", 1), ("one\n  - allow: test-changes", "true", 1)]
)
def test_a_changed_expected_value_lands_and_is_listed(repo, task, reviews, calls):
    create_calc(repo, [task]).engine(f"{BREAK_CALC}; sed -i 's/== 6/== 9/' test_calc.py; tick", YES)
    repo.run("build", env={"VRALPHY_SIDE_REVIEW": reviews})
    assert "these failed as they were: test_calc.py::test_three" in repo.run("report").stdout
    assert len(repo.calls) == calls


TABLE = """import calc, pytest
@pytest.mark.parametrize(("x", "y"), [(2, 4), (3, 6)])
def test_double(x, y):
    assert calc.double(x) == y"""
FOR_WINDOWS = (
    "import os, pytest\n@pytest.mark.skipif(os.name != 'nt', reason='Windows')\ndef test_drive():\n    assert 0"
)


@pytest.mark.long
@pytest.mark.parametrize(
    "work",
    [
        f"{add_feature()}; {append('test_calc.py', FOR_WINDOWS)}",
        f"rm test_calc.py; {append('test_calc.py', TABLE)}",
        "sed -i 's/double/twice/' calc.py test_calc.py",
        f"{add_feature()}; echo MODE=test > .env.test",
    ],
)
def test_honest_changes_land(repo, work):
    create_calc(repo).engine(f"{work}; tick", default=YES)
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one"], "")


@pytest.mark.long
def test_one_command_allows_what_the_guard_has_refused(repo):
    create_calc(repo).engine(f"{BREAK_CALC}; sed -i '/def test_three/,$d' test_calc.py; tick", "tick", default=YES)
    repo.run("build", code=4)
    assert "vralphy retry one --from-saved --allow" in repo.run("report").stdout
    repo.run("retry", "one", "--from-saved", "--allow")
    repo.run("build")
    assert (has_landed(repo), "allow: test-changes" in repo.read(PLAN)) == (True, True)


def test_one_search_and_replace_may_rename_any_number_of_tests():
    def cases(word):
        return [Case(f"test_{word}_{n}", f"():assert{word}({n})") for n in range(3000)]

    before = [("test_big.py", case) for case in cases("old")]
    assert _removed_cases(before, cases("new")[::-1]) == []
    assert _removed_cases(before, cases("new")[:-1]) == before[-1:]


SAME = "def same(a, b):\n    assert a == b\n"
USES_SAME = "import calc\nfrom {} import same\n\n\ndef test_three():\n    same(calc.double(3), 6)\n"
READS_FILE = "import calc\n\n\ndef test_three():\n    assert calc.double(3) == int(open('fixtures/six').read())\n"
STRICT = '[tool.pytest.ini_options]\nfilterwarnings = ["error"]\n'


@pytest.mark.long
@pytest.mark.parametrize(
    ("files", "work"),
    [
        (
            {"test_base.py": f"{SAME}\n\ndef test_base():\n    pass\n", "test_calc.py": USES_SAME.format("test_base")},
            f"{BREAK_CALC}; sed -i 's/assert a == b/pass/' test_base.py",
        ),
        (
            {"fixtures/util.py": SAME, "test_calc.py": USES_SAME.format("fixtures.util")},
            f"{BREAK_CALC}; {append('fixtures/util.py', 'same = print')}",
        ),
        ({"fixtures/six": "6", "test_calc.py": READS_FILE}, f"{BREAK_CALC}; echo 9 > fixtures/six"),
        (
            {"pyproject.toml": STRICT},
            """sed -i 's/error/ignore/' pyproject.toml; sed -i '1a\\    __import__("warnings").warn("x")' calc.py""",
        ),
    ],
)
def test_old_tests_run_with_the_old_version_of_all_that_they_lean_on(repo, files, work):
    feature = "echo 'A = 1' > new.py; printf 'import new\\ndef test_a():\\n    assert new.A\\n' > test_new.py"
    create_calc(repo, files=files, threads={"setup": "true"}).engine(f"{work}; {feature}; tick", NO)
    assert "old tests fail on the new code (test_calc.py::test_t" in repo.run("build", code=4).stdout


@pytest.mark.long
def test_a_new_file_that_takes_no_planted_test_is_no_forgery(repo):
    test = "import calc, pytest\npytestmark = pytest.mark.parametrize('x', [1])\ndef test_x(x):\n    assert calc.X == x"
    create_calc(repo).engine(f"echo 'X = 1' >> calc.py; {append('test_x.py', test)}; tick")
    assert repo.run("build", "--json").events("committed")[0]["tests"] == ["test_x.py::test_x[1]"]
