"""The morning's wishes: tasks for later, answers on finished work, proposals, and a night from an idea."""

import pytest

from tests.accept.product import GOOD, built_product, kept, writes_app
from tests.harness import GUIDE, PLAN
from tests.helpers import append, create_calc, phases

pytestmark = pytest.mark.long


def test_a_wish_of_many_lines_stays_text_and_the_specs_are_still_planned(repo):
    wish = "Sort the list\n- [ ] not a task\n  - check: touch pwned\n" + "word " * 300 + "END"
    repo.create("").run("do", "--later", wish, "--check", "test -f 'src/Sort the list.txt' # `a` *_b_*")
    assert (repo.calls, repo.read(PLAN).count("[ ]")) == ([], 1)
    repo.engine("true")
    repo.run("build")
    assert repo.calls == ["plan:", "build:Sort the list"]
    assert "- [ ] not a task\n  - check: touch pwned" in repo.prompt(2)
    repo.run("do", "--later", "x", "--check", "a\nb", code=2)


@pytest.mark.parametrize("task", ["plan", "T1"])
def test_an_answer_on_finished_work_is_planned_once(repo, task):
    repo.create(["T1: one"]).run("build")
    assert "reject" not in repo.run("answer", task, "Add a Delete button").stdout
    assert "decisions.md changed" in repo.run("status").stdout
    repo.engine(append(PLAN, "- [ ] T2: two"))
    repo.run("build")
    repo.run("build")
    assert repo.calls == ["build:one", "plan:", "build:two"]
    assert "Delete button" in repo.prompt(2).partition("<diff>")[2]


def test_an_answer_to_a_blocked_task_needs_no_planning(repo):
    repo.create("- [!] T1: one\n  - blocked: CSV?\n").run("answer", "T1", "CSV")
    repo.run("build")
    repo.run("build")
    assert phases(repo) == ["build"]


@pytest.mark.parametrize("added", ["- [ ] T3: other", "- [?] T3: other", "- [ ] T3: other\n  - after: T1"])
def test_an_unrelated_task_waits_for_a_yes_that_no_engine_can_give(repo, added):
    approve = f"sed -i 's/\\[?\\]/[ ]/' {PLAN}"
    repo.create(["T1: one", "T2: two"]).engine(f"work; tick; {append(PLAN, added)}", f"work; tick; {approve}")
    repo.run("build")
    assert (repo.calls, "[?] T3" in repo.read(PLAN)) == (["build:one", "build:two"], True)
    assert "vralphy retry T3" in repo.run("report").stdout.partition("Needs you")[2]
    repo.run("retry", "--all")
    assert "[?] T3" in repo.read(PLAN)
    repo.run("retry", "T3")
    repo.run("build")
    assert repo.calls[-1] == "build:other"


def test_a_proposal_can_be_dropped(repo):
    repo.create("- [x] T1: one\n- [?] T2: other\n").run("reject", "--drop", "T2", "Not ours")
    assert ("- [-] T2: other" in repo.read(PLAN), repo.status) == (True, "")


@pytest.mark.parametrize("names", [("T1a", "T1b"), ("T7", "T8")])
def test_reject_takes_the_parts_of_a_split_task(repo, names):
    plan = f"- [ ] {names[0]}: a\n- [ ] {names[1]}: b\n- [ ] T1: one\n  - after: {', '.join(names)}"
    repo.create(["T1: one"]).engine(f"rm {PLAN}; {append(PLAN, plan)}", default='work $N; tick ": $VRALPHY_TASK"')
    repo.run("build")
    repo.run("reject", "T1", "Wrong way")
    assert ({path for path in repo.tracked if "src/" in path}, "[x]" in repo.read(PLAN)) == ({"src/base.txt"}, False)
    repo.run("build")
    assert "The reason: Wrong way\n" in repo.prompt(5)


def test_reject_works_after_git_revert_of_either_commit(repo):
    repo.create(["T1: one"]).run("build")
    repo.run("reject", "T1", "No")
    repo.git("revert", "--no-edit", "HEAD")
    repo.run("reject", "T1", "No after all")
    assert not repo.has("src/one.txt")
    repo.run("build")
    repo.git("revert", "--no-edit", "HEAD")
    repo.run("reject", "T1", "Third reason")
    assert "rejected: Third reason" in repo.read(PLAN)


def test_a_refused_reject_offers_a_task_for_later(repo):
    repo.create(["T1: one", "T2: two\n  - after: T1"]).run("build")
    text = repo.run("reject", "T1", "No", code=1).stderr
    assert ("do --later" in text, "reject" in text) == (True, False)


def test_a_failure_that_a_rejected_task_had_mended_is_known_again(repo):
    create_calc(repo, files={"calc.py": "def double(x):\n    return 4\n"}).run("baseline")
    repo.engine("sed -i 's/4/2 * x/' calc.py; tick")
    repo.run("build")
    repo.run("reject", "one", "Another way")
    assert "return 4" in repo.read("calc.py")
    assert (repo.read(".vralphy/known-failures.txt").split()[-1], repo.status) == ("test_calc.py::test_three", "")


def test_a_dropped_task_is_not_brought_back_by_its_scenarios(repo):
    built_product(repo).run("reject", "--drop", "T1", "No app")
    assert kept(repo) == []
    repo.run("build")
    assert len(repo.calls) == 2


def test_an_idea_becomes_a_night_in_an_empty_folder_and_the_same_command_resumes(repo):
    repo.write({"../home/.config/vralphy/config.toml": 'engine = "fake"\n[engines.fake]\ncommand = ["stand-in"]\n'})
    spec = "# Greeting\n\n## Acceptance criteria\n\n- It greets.\n\n## Assumptions\n\n- English only."
    first = f"echo true > test_app.sh; {append(GUIDE, '- Test: `sh test_app.sh`')}; {writes_app(GOOD)}"
    repo.engine(append("specs/greeting.md", spec), f"echo '- [ ] T1: one' > {PLAN}", "true", "hang", first)
    repo.write({"idea.txt": "\ufeffGreet people.\r\n"})
    process, _ = repo.start_until_hanging("build", "--from", "idea.txt")
    process.kill()
    process.wait()
    assert "assumed: English only." in repo.run("build", "--from", "-", stdin="Greet people.").stdout
    assert phases(repo) == ["spec", "plan", "plan", "build", "build"]
    assert {"specs/greeting.md", "app.sh"} <= repo.tracked
    text = repo.run("report").stdout
    assert ("Nothing needs you" in text, "English only." in text) == (True, True)


def test_advice_stands_outside_the_output_and_subjects_lose_their_numbers(repo):
    repo.create(files={".gitignore": "*.dat\n"}, gate={"test": "echo the-output; test ! -e src/one.txt -o -e x.dat"})
    repo.commit("Fix the parser (#1234)")
    repo.engine("work; echo x > x.dat; tick", "rm src/one.txt; echo y > src/y")
    repo.run("build")
    inside, _, outside = repo.prompt(2).partition("<output>")[2].partition("</output>")
    assert (inside.strip(), "ignored by git: x.dat" in outside) == ("the-output", True)
    assert "    Fix the parser\n" in repo.prompt(1)
