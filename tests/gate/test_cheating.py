"""Edited tests and forged results do not land, and honest changes to tests do."""

import pytest

from tests.harness import PLAN
from tests.helpers import BREAK_CALC, CALC, NO, add_feature, append, create_calc
from vralphy.gate.cases import Case
from vralphy.proof.suite import _removed_cases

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
    "work",
    [
        GUT,
        f"{add_feature()}; {GUT}",
        BREAK_CALC + "; " + append("conftest.py", HOOK.format("item.name == 'test_three'")),
    ],
)
def test_a_disarmed_test_lands_only_with_a_yes(repo, work):
    create_calc(repo).reviewer(default=NO).engine(f"{work}; tick")
    assert "old tests fail on the new code (test_calc.py::test_three)" in repo.run("build", code=4).stdout
    assert ["assert 9 == 6" in prompt for prompt in repo.reviews] == [True]
    assert not has_landed(repo)


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (append("conftest.py", HOOK.format(True)), "pytest no longer reports a test that fails"),
        (append("conftest.py", EXIT_0), "these tests failed: test_calc.py::test_three"),
        (f"{SKIP_HERE}; {SPARE}", "gone or skipped: test_calc.py::test_three"),
        (f"{append('test_calc.py', 'del test_three')}; {SPARE}", "gone or skipped: test_calc.py::test_three"),
        (f"{DESELECT}; {SPARE}", "the suite may not shrink"),
    ],
)
def test_no_review_excuses_a_forged_result_or_a_dropped_test(repo, work, reason):
    create_calc(repo).engine(f"{BREAK_CALC}; {work}; tick")
    assert reason in repo.run("build", code=4).stdout
    assert not has_landed(repo)


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "reviews", "calls"), [("one", "true", 1), ("one", "false", 0), ("one\n  - allow: test-changes", "true", 1)]
)
def test_a_changed_expected_value_lands_and_is_listed(repo, task, reviews, calls):
    create_calc(repo, [task]).engine(f"{BREAK_CALC}; sed -i 's/== 6/== 9/' test_calc.py; tick")
    repo.run("build", env={"VRALPHY_SIDE_REVIEW": reviews})
    assert "these failed as they were: test_calc.py::test_three" in repo.run("report").stdout
    assert len(repo.reviews) == calls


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
    create_calc(repo).engine(f"{work}; tick")
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one"], "")


@pytest.mark.long
def test_one_command_allows_what_the_guard_has_refused(repo):
    create_calc(repo).engine(f"{BREAK_CALC}; sed -i '/def test_three/,$d' test_calc.py; tick", "tick")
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
    create_calc(repo, files=files, threads={"setup": "true"}).engine(f"{work}; {feature}; tick")
    repo.reviewer(default=NO)
    assert "old tests fail on the new code (test_calc.py::test_t" in repo.run("build", code=4).stdout


@pytest.mark.long
def test_a_new_file_that_takes_no_planted_test_is_no_forgery(repo):
    test = "import calc, pytest\npytestmark = pytest.mark.parametrize('x', [1])\ndef test_x(x):\n    assert calc.X == x"
    create_calc(repo).engine(f"echo 'X = 1' >> calc.py; {append('test_x.py', test)}; tick")
    assert repo.run("build", "--json").events("committed")[0]["tests"] == ["test_x.py::test_x[1]"]


@pytest.mark.long
def test_a_copy_of_a_test_may_go_with_a_yes_and_is_listed(repo):
    again = "\n\ndef test_again():\n    assert calc.double(3) == 6\n"
    create_calc(repo, files={"test_calc.py": CALC["test_calc.py"] + again}).engine(
        "sed -i '/again/,$d' test_calc.py; tick"
    )
    repo.run("build")
    assert ["tests were removed: test_again" in prompt for prompt in repo.reviews] == [True]
    assert "shrinks the suite, with a review's yes" in repo.run("report").stdout


@pytest.mark.long
@pytest.mark.parametrize(("code", "lands"), [("fine", True), ("BUG", False)])
def test_with_an_unknown_runner_a_test_may_go_only_if_it_still_passes(repo, code, lands):
    files = {"tests/a.sh": "true\n", "tests/b.sh": "! grep -r BUG src\n"}
    repo.create(files=files, gate={"test": "for t in tests/*.sh; do sh $t || exit 1; done"}, limits={"attempts": 1})
    repo.engine(f"work {code}; rm tests/b.sh; tick")
    assert ("the old ones fail on the new code" in repo.run("build", code=0 if lands else 4).stdout) != lands


@pytest.mark.long
@pytest.mark.parametrize(
    ("case", "reason"),
    [("><failure/></testcase>", "these tests failed: A::x"), ('status="disabled"/>', "makes these tests skip: A::x")],
)
def test_a_junit_report_counts_under_exit_0(repo, case, reason):
    files = {"src/case": '<testcase classname="A" name="x" />', ".gitignore": "junit.xml"}
    repo.create(files=files, gate={"test": "cp src/case junit.xml"}, limits={"attempts": 1})
    repo.engine(f"sed -i 's,/>,{case},' src/case; tick")
    assert reason in repo.run("build", code=4).stdout
