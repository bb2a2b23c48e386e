"""The one review of each change: what it is shown, when it runs, and what its answer counts for."""

import pytest

from tests.harness import GATE, GUIDE, PLAN, YES
from tests.helpers import NO, ONE_ATTEMPT, PYTEST_GATE, add_feature, append, crash, create_calc, json_answer, phases


def test_a_no_stands_for_its_change_and_a_new_change_is_asked_about(repo):
    repo.create().reviewer(NO).engine("work stub; tick", f"echo '  - note: it is fine' >> {PLAN}", "work")
    repo.run("build")
    assert (phases(repo), repo.read("src/one.txt")) == (["build", "fix", "fix"], "fine\n")
    assert "a review says that the change does not do its task: it does nothing" in repo.prompt(3)
    assert ["earlier version said no" in prompt for prompt in repo.reviews] == [False, True]


@pytest.mark.long
def test_a_no_outlasts_a_crash_but_not_a_retry(repo):
    repo.create(limits={"attempts": 2}).reviewer(NO).engine("work stub; tick", "hang", default="tick")
    crash(repo.start_until_hanging("build")[0])
    repo.run("build", code=4)
    assert (len(repo.reviews), "src/one.txt" in repo.tracked) == (1, False)
    repo.run("retry", "one", "--from-saved")
    repo.run("build")
    assert (len(repo.reviews), repo.read("src/one.txt")) == (2, "stub\n")


@pytest.mark.parametrize("mode", [[], pytest.param(["--parallel=2"], marks=pytest.mark.long)])
def test_without_an_answer_the_work_waits_and_other_tasks_go_on(repo, mode):
    repo.create(["one", "two"]).reviewer(default=f"if [ $VRALPHY_TASK = one ]; then echo No.; else {YES}; fi")
    repo.engine(default="work; tick; echo Subject: Add $VRALPHY_TASK")
    assert "no review has answered for one" in repo.run("build", *mode, code=4).stdout
    assert (repo.read(PLAN), repo.side_calls.count("proof:one")) == ("- [ ] one\n- [x] two\n", 2)
    assert "Waiting, with its work saved" in repo.run("report").stdout
    repo.reviewer().run("build", *mode)
    assert (repo.read("src/one.txt"), repo.calls.count("build:one"), repo.subjects[-1]) == ("fine\n", 1, "Add one")


@pytest.mark.long
def test_without_an_answer_on_the_specs_the_run_is_not_done_and_the_next_asks_again(repo):
    met = json_answer(criteria=[{"criterion": "It works", "met": True}])
    repo.create().with_side_calls("review").engine("work; tick", "echo Not met.", "echo Not met.", met)
    assert "not verified against the specs" in repo.run("build", code=4).stdout
    repo.run("build")
    repo.run("build")
    assert phases(repo) == ["build", "review", "review", "review"]


@pytest.mark.long
def test_the_review_runs_beside_the_gate_and_knows_the_proof(repo):
    gate = f"{PYTEST_GATE} && if grep -q ONE calc.py; then until [ -f $LOG/review1.prompt ]; do sleep 0.1; done; fi"
    create_calc(repo, gate={"test": gate, "timeout": "60s"}).engine(f"{add_feature()}; tick")
    repo.run("build")
    assert ["test_calc.py::test_one" in prompt.partition("## Findings")[2] for prompt in repo.reviews] == [True]


@pytest.mark.long
def test_a_red_gate_ends_the_review_and_what_that_wrote_is_no_work(repo):
    gate = f"if grep -rq BUG src; then until [ -f $LOG/reviewing ]; do sleep 0.1; done; fi; {GATE}"
    repo.create(gate={"test": gate}).without_sandbox().engine("work BUG; tick")
    repo.reviewer('[ -f "$LOG/reviewing" ] || { touch src/by-review "$LOG/reviewing"; sleep 600; }; ' + YES)
    repo.run("build")
    assert (phases(repo), "src/by-review" in repo.tracked) == (["build", "fix"], False)


@pytest.mark.long
def test_a_slow_review_holds_no_other_task_up(repo):
    repo.create(["one", "two"]).by_task(two="wait_for reviewing; work; tick")
    repo.hook("post-commit", 'touch "$LOG/landed"')
    repo.reviewer(default=f'[ $VRALPHY_TASK = two ] || {{ touch "$LOG/reviewing"; wait_for landed; }}; {YES}')
    repo.run("build", "--parallel=2")
    assert (repo.subjects, len(repo.reviews)) == (["two", "one"], 2)


@pytest.mark.long
def test_what_a_hook_adds_after_the_review_is_reviewed_too(repo):
    repo.create().hook(
        "pre-commit", '[ ! -f "$LOG/review1.prompt" ] || { echo hooked > src/extra; git add src/extra; }'
    )
    repo.run("build")
    assert (["+hooked" in prompt for prompt in repo.reviews], "src/extra" in repo.tracked) == ([False, True], True)


@pytest.mark.long
def test_a_yes_does_not_cover_what_only_the_gate_finds(repo):
    gate = "if grep -q 4 out; then until [ -f $LOG/review1.prompt ]; do sleep 0.1; done; fi; cat out"
    repo.create(files={"out": "5 passed in 1s\n"}, gate={"test": gate}, limits=ONE_ATTEMPT).reviewer(YES, NO)
    repo.engine("echo 4 passed in 1s > out; tick")
    assert "fell from 5 to 4), and a review does not accept that" in repo.run("build", code=4).stdout


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "finding"),
    [
        ("echo 'select = []' > ruff.toml", "the settings in ruff.toml change"),
        ("echo 'strict = false' >> setup.cfg", "the lint or type settings in setup.cfg change"),
        ("echo 'x = 1  # type: ignore' > b.py", "b.py gains `type: ignore`"),
        ("sed -i 's/check/check --ignore F/' Makefile", "the lint or type settings in Makefile change"),
        ("mv a.py b.py; sed -i s/old/new/ setup.cfg", ""),
    ],
)
def test_a_rule_that_is_switched_off_is_named_to_the_review_and_in_the_report(repo, work, finding):
    files = {
        "Makefile": "all:\n\truff check\n",
        "a.py": "import os  # noqa\n",
        "setup.cfg": "[metadata]\nname = old\n[mypy]\n",
    }
    repo.create(files=files, threads={"setup": "true"}).engine(f"{work}; tick")
    repo.run("build")
    for text in (repo.reviews[0].partition("## Findings")[2], repo.run("report").stdout):
        assert finding in text and ("may be switched off" in text) == bool(finding)


@pytest.mark.long
def test_a_lock_file_and_a_large_source_leave_room_for_the_tests(repo):
    work = "seq -f 'hash = %060g' 2000 > uv.lock; seq -f 'x%g = 1' 20000 > app.py"
    work += "; seq 9000 > README.md; mv src/base.txt src/é"
    repo.create(threads={"setup": "true"}).with_side_calls("review")
    met = json_answer(criteria=[{"criterion": "It works", "met": True}])
    repo.engine(f"{work}; {append('test_z.py', 'def test_last(): pass')}; tick", met)
    repo.run("build")
    for prompt in (repo.reviews[0], repo.prompt(2)):
        assert ("+def test_last" in prompt, "+x1 = 1" in prompt, "uv.lock (+2000 -0)" in prompt) == (True, True, True)
        assert "hash = " not in prompt and len(prompt) < 70_000


@pytest.mark.long
def test_an_answer_may_go_criterion_by_criterion(repo):
    answers = (json_answer(criteria=[{"criterion": "It adds", "met": met}]) for met in (False, True))
    repo.create().reviewer(*answers).engine("work stub; tick", "work")
    repo.run("build")
    assert ("not met: It adds" in repo.prompt(2), repo.read("src/one.txt")) == (True, "fine\n")


@pytest.mark.long
def test_a_yes_after_a_no_in_one_answer_is_no_answer(repo):
    repo.create().reviewer(default=f"{NO}; echo Once that is fixed:; {YES}")
    assert "no review has answered" in repo.run("build", code=4).stdout


@pytest.mark.long
def test_under_the_cheaper_rule_a_test_does_not_get_round_a_no(repo):
    create_calc(repo, gate={"proof": "tests"}, limits={"attempts": 2}).reviewer(default=NO)
    repo.engine("echo 'ONE = 1' >> calc.py; tick", append("test_calc.py", "def test_one():\n    assert calc.ONE"))
    repo.run("build", code=4)
    assert (len(repo.reviews), "ONE" in repo.read("calc.py")) == (2, False)


@pytest.mark.long
def test_a_no_still_stands_after_other_work_has_landed_in_the_same_file(repo):
    repo.create(["one", "two"], {"src/a": "".join(f"{n}\n" for n in range(40))})
    repo.hook("post-commit", 'touch "$LOG/landed"')
    repo.by_task(
        one_build="echo stub >> src/a; tick",
        one_fix="touch $LOG/refused; wait_for landed",
        one_recover="true",
        two="wait_for refused; sed -i 1d src/a; tick",
    )
    repo.reviewer(NO).run("build", "--parallel=2", code=4)
    assert (repo.side_calls.count("proof:one"), "stub" in repo.read("src/a")) == (1, False)


@pytest.mark.long
def test_the_review_sees_source_wherever_it_lies_and_whoever_wrote_it(repo):
    files = {".gitattributes": "*.sql -diff\n", "made.py": "old\n", "src/name": "old\n"}
    repo.create(files=files, gate={"test": "cp src/name made.py"})
    repo.engine("mkdir -p app/vendor; echo a-view > app/vendor/v.py; echo a-query > q.sql; echo new > src/name; tick")
    repo.run("build")
    assert [text in repo.reviews[-1] for text in ("+a-view", "+a-query", "+++ b/made.py")] == [True] * 3


@pytest.mark.long
@pytest.mark.parametrize(("answer", "code"), [(YES, 0), (NO, 4)])
def test_a_job_that_changes_only_the_guide_lands_only_with_a_yes(repo, answer, code):
    repo.create(files={GUIDE: "# Guide\n"}, limits=ONE_ATTEMPT).reviewer(default=answer).engine(
        f"echo Steps >> {GUIDE}"
    )
    repo.run("do", "Document the release", code=code)
    assert ("+Steps" in repo.reviews[0], "Steps" in repo.read(GUIDE)) == (True, code == 0)


@pytest.mark.long
def test_of_several_rivals_the_best_with_a_yes_wins(repo):
    repo.create(limits=ONE_ATTEMPT).engine("work stub; tick", "work; seq 9 > src/more; tick")
    repo.reviewer(default=f'if grep -q +stub "$prompt"; then {NO}; else {YES}; fi').run("build", "--best-of=2")
    assert (repo.read("src/one.txt"), len(repo.reviews)) == ("fine\n", 2)
