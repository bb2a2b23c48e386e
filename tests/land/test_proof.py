"""What shows that a task is done: tests, its check, or a review."""

import pytest

from tests.harness import PLAN
from tests.helpers import NO, add_feature, append, crash, create_calc, create_with_suite, gate_places

REFACTOR = "sed -i 's/2 \\* x/x + x/' calc.py; tick"
DOCUMENT = "echo words > README.md; tick"


def proofs(ran):
    return [(event["proof"], event["tests"], event["only_loading"]) for event in ran.events("committed")]


def test_work_with_a_test_needs_one_review_and_no_second_run_of_the_suite(repo):
    create_calc(repo, files={"test_slow.py": "import os\n\n\ndef test_slow():\n    os.system('echo >> $LOG/slow')\n"})
    repo.engine(f"{add_feature()}; tick")
    ran = repo.run("build", "--json")
    assert proofs(ran) == [("tests", ["test_calc.py::test_one"], False)]
    assert (repo.calls, gate_places(ran), repo.logged("slow")) == (["build:one"], ["clean"] * 2, "\n\n")
    assert ["fail on the old code: test_calc.py::test_one" in prompt for prompt in repo.reviews] == [True]
    assert len(ran.events("proof_run")) == 3
    report = repo.run("report").stdout
    assert "proof: tests that failed before: test_calc.py::test_one" in report
    assert "Nothing needs you" in report


@pytest.mark.long
@pytest.mark.parametrize(("mode", "clean"), [([], "auto"), (["--parallel=2"], "auto"), ([], False)])
def test_a_test_that_only_failed_to_load_is_marked(repo, mode, clean):
    create_calc(repo, gate={"clean": clean})
    repo.engine("echo 'A = 1' > new.py; printf 'import new\\ndef test_a():\\n    assert new.A\\n' > test_new.py; tick")
    assert proofs(repo.run("build", "--json", *mode)) == [("tests", ["test_new.py::test_a"], True)]
    assert ("did not load before" in repo.run("report").stdout, repo.status) == (True, "")


@pytest.mark.long
@pytest.mark.parametrize(
    ("setting", "work", "proof", "reviews"),
    [
        ("review", REFACTOR, "review", 1),
        ("review", DOCUMENT, "review", 1),
        ("tests", REFACTOR, "review", 1),
        ("tests", DOCUMENT, "none", 0),
        ("tests", f"{add_feature()}; tick", "tests", 0),
        ("report", REFACTOR, "none", 0),
    ],
)
def test_what_each_setting_has_reviewed(repo, setting, work, proof, reviews):
    create_calc(repo, gate={"proof": setting}).engine(work)
    assert (proofs(repo.run("build", "--json"))[0][0], len(repo.reviews)) == (proof, reviews)
    assert ("Landed without proof" in repo.run("report").stdout) == (setting == "report")


@pytest.mark.long
def test_where_proof_is_required_no_code_lands_without(repo):
    create_calc(repo, gate={"proof": "require"}).reviewer(default=NO).engine(REFACTOR)
    repo.run("build", code=4, env={"VRALPHY_SIDE_REVIEW": "false"})
    assert "2 * x" in repo.read("calc.py")


@pytest.mark.long
def test_a_new_test_that_hangs_on_the_old_code_has_failed_there(repo):
    loop = "import time\ndef count_down(n):\n    while n != 0:\n        n -= 2\n        time.sleep(0.1)\n"
    create_calc(repo, files={"wait.py": loop})
    test = append("test_wait.py", "import wait\ndef test_odd():\n    wait.count_down(3)")
    repo.engine(f"sed -i 's/!=/>/' wait.py; {test}; tick")
    assert proofs(repo.run("build", "--json")) == [("tests", ["test_wait.py::test_odd"], False)]


@pytest.mark.long
def test_a_check_that_failed_before_is_proof(repo):
    create_with_suite(repo, ["one\n  - check: test -e src/one.txt"])
    assert proofs(repo.run("build", "--json")) == [("check", [], False)]


@pytest.mark.long
@pytest.mark.parametrize("check", ["pyton -m unittest", "if true"])
def test_a_check_that_cannot_start_blocks_its_task_before_any_call(repo, check):
    create_with_suite(repo, [f"one\n  - check: {check}", "two"])
    assert check in repo.run("doctor", code=1).stdout
    repo.run("build", code=4)
    assert repo.calls == ["build:two"]
    assert f"blocked: the check command `{check}`" in repo.read(PLAN)


@pytest.mark.long
def test_a_check_may_name_a_script_that_its_task_writes(repo):
    create_with_suite(repo, ["one\n  - check: ./new.sh"]).engine("echo true > new.sh; chmod +x new.sh; tick")
    assert proofs(repo.run("build", "--json")) == [("check", [], False)]


@pytest.mark.long
@pytest.mark.parametrize("edit", ["/check:/d", "s/check: .*/check: true/", "$a\\  - allow: test-changes"])
def test_another_tasks_check_and_allow_are_put_back_and_the_engine_is_told(repo, edit):
    create_with_suite(repo, ["one", "two\n  - check: test -e never"]).engine(f"work; tick; sed -i '{edit}' {PLAN}")
    repo.run("build", code=4)
    assert ("test -e never" in repo.read(PLAN), "allow" in repo.read(PLAN)) == (True, False)
    assert "they were put back: two" in repo.prompt(2)


@pytest.mark.long
def test_planning_keeps_the_checks(repo):
    create_with_suite(repo, ["one\n  - check: test -e never"]).engine(default=f"sed -i /check:/d {PLAN}")
    repo.run("plan")
    assert "test -e never" in repo.read(PLAN)


@pytest.mark.long
def test_a_task_whose_check_a_later_one_breaks_is_reopened(repo):
    create_with_suite(repo, ["one\n  - check: test -e src/one.txt", "two"]).by_task(two="work; rm src/one.txt; tick")
    repo.run("build")
    assert (repo.subjects, "src/one.txt" in repo.tracked) == (["one", "two", "one"], True)


@pytest.mark.long
def test_a_check_is_still_run_again_after_a_crash(repo):
    create_with_suite(repo, ["one\n  - check: test -e src/one.txt", "two"])
    repo.engine("work; tick", "hang", "work; rm src/one.txt; tick")
    crash(repo.start_until_hanging("build")[0])
    repo.run("build")
    assert (repo.subjects, "src/one.txt" in repo.tracked) == (["one", "two", "one"], True)
