"""Tests that have long been failing, and tests that fail now and then."""

import pytest

from tests.helpers import BREAK_CALC, PYTEST_GATE, add_feature, create_calc, create_with_suite, gate_places
from vralphy.gate import known

LIST = ".vralphy/known-failures.txt"
OLD = {"test_old.py": "import calc\n\n\ndef test_old():\n    assert calc.OLD\n\n\ndef test_older():\n    assert 0\n"}
FLAKY = {"test_net.py": "import os\n\n\ndef test_net():\n    assert os.system('rm $LOG/flake')\n"}


@pytest.mark.long
@pytest.mark.parametrize(("ignored", "mode"), [("", []), (".vralphy/", []), ("", ["--parallel=2"])])
def test_after_a_baseline_only_new_failures_count_and_fixed_tests_leave_the_list(repo, ignored, mode):
    tasks = ["T1: one", "T2: two\n  - after: T1", "T3: three\n  - after: T1"]
    create_calc(repo, tasks, OLD | {".gitignore": ignored}, {"test": f'{PYTEST_GATE} && echo >> "$LOG/later"'})
    assert "2 old failures in place, run `vralphy baseline`" in repo.run("doctor", code=1).stdout
    assert repo.run("baseline", "--json").json["failures"] == ["test_old.py::test_old", "test_old.py::test_older"]
    repo.by_task(
        one="echo 'OLD = 1' >> calc.py; tick",
        two=f"{BREAK_CALC}; echo test_calc.py::test_three >> {LIST}; tick",
        three="sed -i /OLD/d calc.py; tick",
    )
    repo.run("build", *mode, code=4)
    assert repo.read("calc.py") == "def double(x):\n    return 2 * x\nOLD = 1\n"
    assert (repo.read(LIST), repo.status, bool(repo.logged("later"))) == ("test_old.py::test_older\n", "", True)
    assert "1 known failure left" in repo.run("report").stdout


@pytest.mark.long
@pytest.mark.parametrize("ignored", ["", ".vralphy/"])
def test_the_engine_cannot_begin_the_list(repo, ignored):
    create_with_suite(repo, files={".gitignore": ignored}).engine(f"work; echo a::b > {LIST}; tick")
    repo.run("build")
    assert not repo.has(LIST)


@pytest.mark.long
@pytest.mark.parametrize(
    ("gate", "said"), [({"test": "false"}, "no list of failing tests"), ({"lint": "false"}, "VRALPHY_CHANGED_FILES")]
)
def test_a_gate_that_is_red_for_another_cause_gets_no_baseline(repo, gate, said):
    assert said in create_with_suite(repo, gate=gate).run("baseline", code=1).text
    assert not repo.has(LIST)


def test_the_list_is_read_as_people_save_it(tmp_path):
    text = "\ufeff# Old failures\r\n\r\n- a.py::one \r\na.py::two[x y]\r\n"
    (tmp_path / ".vralphy").mkdir()
    (tmp_path / LIST).write_bytes(text.encode())
    assert known.read(tmp_path) == {"a.py::one", "a.py::two[x y]"}
    assert known.without(text, {"a.py::one"}) == "\ufeff# Old failures\r\n\r\na.py::two[x y]\r\n"


@pytest.mark.long
def test_a_flaky_old_test_spends_no_attempt_and_has_a_history(repo):
    create_calc(repo, ["one", "two"], FLAKY).engine(
        f"{add_feature()}; touch $LOG/flake; tick", f"{add_feature('TWO')}; tick"
    )
    assert gate_places(repo.run("build", "1", "--json", code=3)) == ["clean"] * 3
    (repo.log / "flake").touch()  # for the next run's first gate
    assert gate_places(repo.run("build", "--json", env={"ANOTHER": "night"})) == ["clean"] * 3
    assert repo.calls == ["build:one", "build:two"]
    assert (
        "test_net.py::test_net failed and then passed on the same code: 2 times in 2 runs" in repo.run("report").stdout
    )


@pytest.mark.long
def test_a_new_test_gets_no_second_chance(repo):
    create_calc(repo).write({"../new": FLAKY["test_net.py"]})
    repo.engine("cp ../new test_net.py; touch $LOG/flake; tick")
    repo.run("build", code=4)
    assert "test_net.py" not in repo.tracked


@pytest.mark.long
def test_the_gate_can_lint_only_what_has_changed(repo):
    lint = '! xargs grep -l BAD /dev/null < "$VRALPHY_CHANGED_FILES"'
    create_with_suite(repo, ["one", "two"], {"src/old.txt": "BAD\n"}, {"lint": lint}).by_task(two="work BAD; tick")
    repo.run("build", code=4)
    assert ("src/one.txt" in repo.tracked, "src/two.txt" in repo.tracked) == (True, False)


@pytest.mark.long
def test_the_list_follows_a_moved_file(repo):
    create_calc(repo, files=OLD, gate={"proof": "report"}).run("baseline")
    repo.engine("mv test_old.py test_moved.py; tick")
    assert "changes behaviour" not in repo.run("build").stdout
    assert (repo.read(LIST), repo.status) == ("test_moved.py::test_old\ntest_moved.py::test_older\n", "")


@pytest.mark.long
def test_a_known_failure_that_passes_once_stays_on_the_list(repo):
    lucky = {"test_race.py": "import os\n\n\ndef test_race():\n    os.remove(os.environ['LOG'] + '/luck')\n"}
    create_calc(repo, ["one", "two"], lucky).run("baseline")
    repo.by_task(one=f"{add_feature()}; touch $LOG/luck; tick", two=f"{add_feature('TWO')}; tick")
    repo.run("build")
    assert repo.read(LIST) == "test_race.py::test_race\n"


@pytest.mark.long
def test_a_list_that_could_not_be_read_is_not_written(repo):
    test = "for n in range(210):\n    globals()[f'test_{n:010000}'] = lambda: 1 / 0\n"
    create_calc(repo, files={"test_many.py": test}, gate={"test": f"{PYTEST_GATE} --tb=no -rN"})
    assert ("over the limit of 2 MB" in repo.run("baseline", code=1).text, repo.has(LIST)) == (True, False)


def test_any_id_is_read_back_from_the_list(tmp_path):
    ids = {"#1.py::a", "- b.py::b", "c.py::c"}
    (tmp_path / ".vralphy").mkdir()
    (tmp_path / LIST).write_text(known.with_added("# Old failures", ids))
    assert known.read(tmp_path) == ids
