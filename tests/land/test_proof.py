"""What shows that a task is done: tests, its check, or a review."""

import pytest

from tests.harness import PLAN
from tests.helpers import add_feature, append, create_calc, create_with_suite, gate_places, json_answer

YES, NO = json_answer(verdict=True, reason="fine"), json_answer(verdict=False, reason="it does nothing")
REFACTOR = "sed -i 's/2 \\* x/x + x/' calc.py; tick"


def proofs(ran):
    return [(event["proof"], event["tests"], event["only_loading"]) for event in ran.events("committed")]


def test_work_with_a_test_needs_no_review_and_no_second_run_of_the_suite(repo):
    create_calc(repo, files={"test_slow.py": "import os\n\n\ndef test_slow():\n    os.system('echo >> $LOG/slow')\n"})
    repo.engine(f"{add_feature()}; tick")
    ran = repo.run("build", "--json")
    assert proofs(ran) == [("tests", ["test_calc.py::test_one"], False)]
    assert (repo.calls, gate_places(ran), repo.logged("slow")) == (["build:one"], ["clean"] * 2, "\n\n")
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
    "work",
    [
        append("calc.py", "# TODO"),
        append("calc.py", "# TODO") + "; " + append("test_calc.py", "\ndef test_new():\n    assert calc"),
    ],
)
def test_work_that_no_test_shows_does_not_land_against_a_review(repo, work):
    repo.without_side_calls("recover")  # a round would ask the review again
    create_calc(repo, ["one\n  - check: true"]).engine(f"{work}; tick", NO)
    assert "a review says that it is not: it does nothing" in repo.run("build", code=4).stdout
    assert "+# TODO" in repo.prompt(2)
    assert "TODO" not in repo.read("calc.py")


@pytest.mark.long
@pytest.mark.parametrize(
    ("setting", "answer", "proof", "calls"),
    [("review", YES, "review", 2), ("review", "echo dunno", "none", 2), ("report", NO, "none", 1)],
)
def test_a_refactoring_lands_and_without_a_yes_is_listed(repo, setting, answer, proof, calls):
    create_calc(repo, gate={"proof": setting}).engine(REFACTOR, answer)
    assert (proofs(repo.run("build", "--json")), len(repo.calls)) == ([(proof, [], False)], calls)
    assert ("Landed without proof" in repo.run("report").stdout) == (proof == "none")


@pytest.mark.long
@pytest.mark.parametrize("reviews", ["true", "false"])
def test_where_proof_is_required_no_code_lands_without(repo, reviews):
    create_calc(repo, gate={"proof": "require"}).engine(REFACTOR, "echo dunno")
    repo.run("build", code=4, env={"VRALPHY_SIDE_REVIEW": reviews})
    assert "2 * x" in repo.read("calc.py")


@pytest.mark.long
def test_documents_alone_need_no_proof(repo):
    create_calc(repo, gate={"proof": "require"}).engine("echo words > README.md; tick")
    assert (proofs(repo.run("build", "--json")), len(repo.calls)) == ([("none", [], False)], 1)
    assert "Nothing needs you" in repo.run("report").stdout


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
