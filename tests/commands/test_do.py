"""`vralphy do`: one job, with no spec, plan or `init`."""

import pytest

from tests.harness import CONFIG, PLAN
from tests.helpers import BREAK_CALC, CALC, add_feature, crash, create_calc, json_answer, phases

USER_CONFIG = 'engine = "fake"\n[engines.fake]\ncommand = ["stand-in"]\n'


def test_it_needs_no_set_up_and_leaves_no_plan(repo):
    repo.git("init", "-q")
    repo.write(CALC | {".gitignore": "__pycache__\n", "../home/.config/vralphy/config.toml": USER_CONFIG})
    repo.commit("Start")
    repo.engine(f"{add_feature()}; echo 'Summary: ONE was missing.'; echo 'Subject: Add ONE'")
    [commit] = repo.run("do", "Add ONE; $(touch pwned) {{ 1 / 0 }}", "--json").events("committed")
    assert (commit["subject"], commit["proof"], repo.status) == ("Add ONE", "tests", "")
    assert repo.tracked == {*CALC, ".gitignore", CONFIG}
    assert repo.prompt(1).endswith("Add ONE; $(touch pwned) {{ 1 / 0 }}\n")
    assert not repo.has(PLAN)
    assert "ONE was missing." in repo.run("report").stdout


@pytest.mark.long
def test_the_check_joins_the_gate_and_is_the_proof(repo):
    repo.create().engine("echo 1 > src/x", "echo 2 > src/x")
    [commit] = repo.run("do", "Write two", "--check", "grep 2 src/x", "--json").events("committed")
    assert (commit["proof"], phases(repo), repo.read(PLAN)) == ("check", ["build", "fix"], "- [ ] one\n")
    assert "    grep 2 src/x\n" in repo.prompt(1)
    assert "correct --check" in repo.run("do", "More", "--check", "no-such-program", code=2).text
    assert len(repo.calls) == 2


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo Done", "changed nothing"),
        (f"{BREAK_CALC}; sed -i '/test_three/,$d' test_calc.py", "suite may not shrink"),
    ],
)
def test_what_does_not_land_exits_4(repo, script, reason):
    create_calc(repo).engine(script)
    assert reason in repo.run("do", "Tidy up", code=4).stdout
    assert (repo.subjects, repo.status) == ([], "")


@pytest.mark.long
def test_the_work_is_reviewed_against_its_text(repo):
    create_calc(repo).reviewer(json_answer(verdict=False, reason="a stub")).engine(add_feature())
    assert "a stub" in repo.run("do", "Add X", code=4).stdout
    assert "Add X" in repo.reviews[0]


@pytest.mark.long
def test_a_red_gate_is_shown_to_the_engine(repo):
    repo.create(files={"src/old.txt": "BUG"}).engine("echo fine > src/old.txt")
    repo.run("do", "Fix the tests")
    assert "src/old.txt:BUG" in repo.prompt(1)


@pytest.mark.long
def test_the_same_command_resumes(repo):
    repo.create().engine("echo half > src/half; hang", "echo rest > src/rest")
    crash(repo.start_until_hanging("do", "Both halves")[0])
    repo.run("do", "Both halves")
    assert {"src/half", "src/rest"} <= repo.tracked


def test_build_with_text_points_to_do(repo):
    assert "vralphy do 'add a login'" in repo.create().run("build", "add a login", code=2).stderr
