"""No task counts as done while its code is outside the commit."""

import pytest

from tests.harness import PLAN
from tests.helpers import crash, create_with_suite, json_answer, long_case

YES = json_answer(verdict=True, reason="it is there")
NO = json_answer(verdict=False, reason="it is missing")


@pytest.mark.long
def test_restored_work_is_not_taken_for_the_users_files(repo):
    create_with_suite(repo).engine(default="work; echo 'test -e $LOG/database' > t_1.sh; tick")
    repo.run("build", code=4)
    (repo.log / "database").touch()
    repo.run("restore", "1")
    repo.run("retry", "one")
    repo.engine("tick", json_answer(verdict=False, reason="there is no code"))
    assert "does not see your uncommitted changes to src/one.txt, t_1.sh" in repo.run("build", code=4).stdout
    repo.run("retry", "one")
    repo.engine("tick", YES)
    repo.run("build", "--include-dirty")
    assert {"src/one.txt", "t_1.sh"} <= repo.tracked


@pytest.mark.long
@pytest.mark.parametrize("commit", ["true", "git add -A; git commit -qm sneaked"])
def test_a_crash_with_a_lost_journal_still_resumes(repo, commit):
    repo.create().write({"diary": "older"})
    repo.engine(f"work; tick; {commit.replace('-A', 'src')}; hang")
    crash(repo.start_until_hanging("build")[0])
    for file in repo.root.glob(".git/vralphy/journal.sqlite*"):
        file.unlink()
    assert (repo.read(PLAN), repo.subjects) == ("- [ ] one\n", [])
    repo.engine("tick")
    repo.run("build")
    assert (repo.subjects, "src/one.txt" in repo.tracked, repo.status) == (["one"], True, "?? diary")


@pytest.mark.parametrize(
    ("work", "named"),
    [
        ("echo x > gen.py", "gen.py"),
        long_case("echo other > mine.py", "mine.py"),
        long_case("git init -q pkg; touch pkg/a.py", "pkg/a.py"),
    ],
)
def test_a_tick_whose_work_git_will_not_hold_is_red_whatever_a_review_says(repo, work, named):
    repo.create(files={".gitignore": "gen.py\n"}, limits={"attempts": 2}, threads={"copy": ["mine.py"]}).write(
        {"mine.py": "same\n"}
    )
    repo.by_task(one_build=f"{work}; tick", one_fix="true", one_review=YES)
    assert f"its code is in no commit: {named}" in repo.run("build", code=4).stdout


@pytest.mark.long
def test_the_review_of_a_tick_hears_which_files_do_not_count(repo):
    repo.create(threads={"copy": ["feature.py"]}).write({"feature.py": "x"})
    repo.engine("tick", YES)
    repo.run("build")
    assert "not in the repository, and count for nothing: feature.py" in repo.prompt(2)


@pytest.mark.long
@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_two_projects_never_share_unfinished_work(repo, how):
    top = repo.root
    repo.git("init", "-q")
    for repo.root in (top / "a", top / "b"):
        repo.write({PLAN: "- [ ] one\n", "src/base.txt": ""})
        repo.configure()
    repo.commit("Start")
    repo.root = top
    repo.engine("echo half > half; hang", "work; tick", "tick")
    process, _ = repo.start_until_hanging("-C", "a", "build")
    crash(process) if how == "kill" else (process.terminate(), process.wait())
    repo.run("-C", "b", "build")
    assert ("a/half" in repo.tracked, "b/src/one.txt" in repo.tracked) == (False, True)
    repo.run("-C", "a", "build")
    assert ("a/half" in repo.tracked, repo.status) == (True, "")


@pytest.mark.long
def test_retry_from_saved_takes_the_projects_own_work(repo):
    top = repo.root
    repo.git("init", "-q")
    for repo.root in (top / "a", top / "b"):
        repo.write({PLAN: "- [ ] one\n", "src/base.txt": ""})
        repo.configure(limits={"attempts": 1})
    repo.commit("Start")
    repo.root = top
    repo.engine(default="work BUG; tick")
    for name in "ab":
        repo.run("-C", name, "build", code=4)
    assert repo.run("-C", "a", "retry", "one", "--from-saved", "--json").json["reopened"][0]["saved"] == 1


@pytest.mark.long
@pytest.mark.parametrize("work", ["mkdir lib; echo x > lib/mod.py", "git init -q pkg; echo x > pkg/mod.py"])
def test_code_that_a_parked_task_left_outside_git_does_not_count_after_a_retry(repo, work):
    create_with_suite(repo, files={".gitignore": "lib/\n"}).engine(f"{work}; tick")
    repo.run("build", code=4)
    repo.run("retry", "one")
    repo.by_task(one_build="tick", one_review=f"if [ -f */mod.py ]; then {YES}; else {NO}; fi")
    repo.run("build", code=4)
    assert not repo.read(PLAN).startswith("- [x]")
