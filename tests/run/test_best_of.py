"""Several candidates for one task."""

import pytest

from tests.harness import PLAN, is_running
from tests.helpers import add_feature, create_calc

GATE = {"test": 'for t in tests/test_*.sh; do sh "$t" || exit 1; done; ! grep -rs BUG src'}
FILES = {"tests/test_base.sh": "true"}


def candidates(repo, *scripts, default="true"):
    cases = " ".join(f"*-{number}) {script};;" for number, script in enumerate(scripts, 1))
    repo.engine(default=f'case "$VRALPHY_THREAD" in {cases} *) {default};; esac')


@pytest.mark.long
def test_the_rivals_tests_rank_before_the_diff(repo):
    repo.create(files=FILES, gate=GATE, limits={"attempts": 1})
    candidates(
        repo,
        "echo a > src/x; echo 'grep -q a src/x' > tests/test_x.sh; tick",
        "seq 9 > src/x; echo a b >> src/x; echo 'grep -q b src/x' > tests/test_x.sh; tick",
        "work BUG; tick",
    )
    ran = repo.run("build", "--best-of", "3", "--json")
    scores = [(s["thread"][-1], s["green"], s["passes"], s["of"], s["won"]) for s in ran.events("scored")[0]["scores"]]
    assert scores == [("2", True, 1, 1, True), ("1", True, 0, 1, False), ("3", False, 0, 0, False)]
    assert (repo.subjects, repo.read("tests/test_x.sh"), repo.status) == (["one"], "grep -q b src/x\n", "")
    assert [event["outcome"] for event in ran.events("task_ended")] == ["done"]
    assert "1 of 1 " in repo.run("log").stdout
    repo.assert_no_threads_left()
    repo.run("restore", str(ran.events("scored")[0]["scores"][1]["saved"]))
    assert "\na\n>>>>>>>" in repo.read("src/x")


def test_then_fewer_attempts_and_then_the_smaller_diff(repo):
    repo.create()
    second_try = "[ $VRALPHY_PHASE = fix ] && work 1 || work BUG"
    candidates(repo, second_try, 'work "$(seq 3)"', 'work "$(seq 2)"')
    repo.env["VRALPHY_TASK"] = "inherited"
    assert "Rivals' tests" in repo.run("fuse", "x").stdout
    assert (repo.read("src/x.txt"), repo.subjects, repo.read(PLAN)) == ("1\n2\n", ["x"], "- [ ] one\n")


def test_first_ends_the_rest_on_any_engine(repo):
    repo.create().pose_as("codex")
    candidates(repo, "wait_for hanging; work quick", "work slow; hang")
    ran = repo.run("fuse", "x", "--count", "2", "--strategy", "first", "--engines", "fake,codex", "--json")
    assert [event["engine"] for event in ran.events("thread_started")] == ["fake", "codex"]
    assert sorted(event["state"] for event in ran.events("thread_ended")) == ["completed", "killed"]
    assert (repo.read("src/x.txt"), repo.reachable("slow")) == ("quick\n", True)
    assert not is_running(repo.logged("hanging"))
    repo.assert_no_threads_left()


@pytest.mark.long
@pytest.mark.parametrize(("answer", "winner"), [('{"choice": "Candidate 2"}', "long\ner\n"), ("The second", "short\n")])
def test_a_judge_picks_or_the_facts_do(repo, answer, winner):
    repo.create()
    candidates(repo, "work short; tick", "work 'long\ner'; tick", default=f"echo '{answer}'")
    repo.run("build", "--best-of", "2", "--strategy", "judge")
    assert (repo.calls[-1], "+short" in repo.prompt(3), repo.read("src/one.txt")) == ("judge:one", True, winner)


@pytest.mark.long
def test_with_no_green_candidate_the_task_is_set_aside_once(repo):
    repo.create(limits={"attempts": 1}).engine(default="work BUG; tick")
    assert len(repo.run("build", "--best-of", "2", "--json", code=4).events("task_ended")) == 1
    assert (repo.subjects, sum("src/one.txt" in save["files"] for save in repo.saves())) == (["Set aside task: one"], 2)
    assert "no candidate landed" in repo.run("fuse", "x", "--count", "2", code=4).stdout
    repo.assert_never_red()


@pytest.mark.long
def test_writing_a_test_is_no_handicap(repo):
    repo.create(files=FILES, gate=GATE)
    candidates(repo, "work; tick", "work; echo true > tests/test_one.sh; tick")
    repo.run("build", "--best-of", "2")
    assert "tests/test_one.sh" in repo.tracked


@pytest.mark.long
def test_only_the_rivals_new_tests_run_and_the_winner_is_not_gated_again(repo):
    whole = 'import os\n\n\ndef test_whole():\n    open(os.environ["LOG"] + "/whole", "a").write(".")\n'
    create_calc(repo, files={"test_whole.py": whole})
    candidates(repo, f"{add_feature('A')}; tick", f"{add_feature('B')}; echo 'A = 1' >> calc.py; tick")
    scores = repo.run("build", "--best-of", "2", "--json").events("scored")[0]["scores"]
    assert [(score["thread"][-1], score["passes"], score["of"]) for score in scores] == [("2", 1, 1), ("1", 0, 1)]
    assert repo.logged("whole") == "..."
