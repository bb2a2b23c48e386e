"""`build --worktree`: a run on a side branch, and merging it."""

import pytest

from tests.harness import GUIDE, PLAN
from tests.helpers import SIDE_BRANCH, long_case

SQUASH = f"git merge -q --squash {SIDE_BRANCH}"


@pytest.mark.long
def test_a_worktree_run_leaves_the_checkout_alone_until_it_is_merged(repo):
    repo.create(["old"], gate={"test": None}, files={GUIDE: "- Test: `true`\n"})
    repo.write({PLAN: "- [ ] one\n- [ ] two\n", "specs/new.md": "New", "src/base.txt": "mine"})
    before = repo.status
    ran = repo.run("build", "1", "--worktree", code=3)
    assert "does not see your uncommitted changes to src/base.txt" in ran.stdout
    assert "going on with vralphy/main" in repo.run("build", "--worktree", "--parallel", "2").stdout
    assert (repo.status, repo.subjects, repo.calls) == (before, [], ["build:one", "build:two"])
    repo.assert_no_threads_left(["main", SIDE_BRANCH])
    thread, tip = ran.stdout.split()[-1], repo.git("rev-parse", SIDE_BRANCH)
    assert "Waiting to be merged" in repo.run("report").stdout
    repo.run("threads", "merge", thread)
    assert (repo.git("rev-parse", "HEAD"), repo.status, repo.read(PLAN)) == (
        tip,
        " M src/base.txt",
        "- [x] one\n- [x] two\n",
    )
    repo.assert_no_threads_left()
    assert "nothing to merge" in repo.run("threads", "merge", thread, code=1).stderr


@pytest.mark.long
def test_a_merge_onto_a_branch_that_moved_is_gated_and_linear(repo):
    repo.create(["one", "two"], gate={"test": "! [ -f src/two.txt -a -f clash ]"}).run("build", "--worktree")
    repo.write({"clash": "", PLAN: "- [ ] one\n- [ ] mine\n- [ ] two\n"})
    repo.commit("Mine")
    assert "does not fit main" in repo.run("threads", "merge", code=1).stderr
    assert (repo.subjects, repo.status) == (["Mine"], "")
    repo.git("rm", "-q", "clash")
    repo.commit("Mend")
    repo.run("threads", "merge")
    assert (repo.subjects, repo.read(PLAN)) == (["Mine", "Mend", "one", "two"], "- [x] one\n- [ ] mine\n- [x] two\n")
    repo.assert_no_threads_left()


@pytest.mark.parametrize("how", ["kill", "terminate"])
@pytest.mark.long
def test_a_worktree_run_resumes_with_an_ignored_plan(repo, how):
    repo.create(["one", "two"], files={".gitignore": f"{PLAN}\n.vralphy\n"}).engine(
        "work; tick", "work half; hang", "tick"
    )
    process, _ = repo.start_until_hanging("build", "--worktree")
    assert "already working on vralphy/main" in repo.run("build", "--worktree", code=1).stderr
    getattr(process, how)()
    process.wait()
    repo.run("build", "--worktree")
    repo.run("threads", "merge")
    assert (repo.read("src/two.txt"), repo.read(PLAN), len(repo.calls)) == ("half\n", "- [x] one\n- [x] two\n", 3)
    repo.assert_no_threads_left()


@pytest.mark.long
def test_auto_merge_needs_earned_trust(repo):
    repo.create([f"t{n}." for n in range(19)]).run("build")
    repo.write({PLAN: "- [ ] one\n- [ ] two\n- [ ] three\n"})
    assert "19 of the last 19 tasks" in repo.run("build", "--auto-merge", code=1).stderr
    repo.run("build", "1", code=3)
    assert repo.run("trust", "--json").json == {"tasks": 20, "first_try": 20, "rate": 1, "earned": True}
    repo.by_task(two_build="work BUG", three_build="work BUG")
    repo.run("build", "--worktree", "--auto-merge")
    assert repo.subjects[-2:] == ["two", "three"]
    assert repo.run("trust").stdout.startswith("Not earned: 20 of the last 22")
    repo.assert_no_threads_left()


@pytest.mark.long
def test_a_dropped_branch_is_forgotten_with_its_ticks(repo):
    repo.create(files={".gitignore": f"{PLAN}\n"}).run("build", "--worktree")
    repo.git("branch", "-D", SIDE_BRANCH)
    assert "nothing to merge" in repo.run("threads", "merge", code=1).stderr
    assert (repo.read(PLAN), repo.run("status", "--json").json["unmerged"]) == ("- [ ] one\n", [])


@pytest.mark.long
def test_a_commit_that_a_person_amended_is_not_replayed(repo):
    repo.create().run("build", "--worktree")
    repo.git("switch", "-q", SIDE_BRANCH)
    repo.write({"specs/app.md": "# Reworded\n"})
    repo.git("commit", "-qa", "--amend", "--no-edit")
    repo.git("switch", "-q", "main")
    repo.commit("Mine")
    assert "holds a person's commit" in repo.run("threads", "merge", code=1).stderr
    assert repo.status == ""


@pytest.mark.long
@pytest.mark.parametrize(
    "move", ["commit --amend -qam Reworded", f"commit -qam Mine;rebase -q main {SIDE_BRANCH};switch main"]
)
def test_a_merge_after_history_was_rearranged(repo, move):
    repo.create("Intro\n\n\n- [ ] one\n").run("build", "--worktree")
    repo.write({PLAN: "A note\nIntro\n\n\n- [ ] one\n"})
    for command in move.split(";"):
        repo.git(*command.split())
    repo.run("threads", "merge")
    assert (repo.read(PLAN), repo.subjects[-1], repo.status) == ("A note\nIntro\n\n\n- [x] one\n", "one", "")


@pytest.mark.parametrize(
    "merge",
    [
        f"{SQUASH}; git commit -qm Night",
        long_case(f"{SQUASH}; git commit -qm Night; echo x > src/one.txt; git commit -qam Later"),
        long_case(f"{SQUASH}; echo reviewed > src/one.txt; git commit -qam Night"),
        long_case(f"{SQUASH}; git commit -qm Night; git branch -qD {SIDE_BRANCH}"),
        long_case(f"git commit -q --allow-empty -m Mine; git cherry-pick ..{SIDE_BRANCH}"),
        long_case(f"git merge -q --no-ff -m Night {SIDE_BRANCH}"),
    ],
)
def test_the_branch_starts_afresh_once_it_is_merged_in_any_way(repo, merge):
    repo.create(["one", "two"]).run("build", "--worktree")
    repo.sh(f"{merge}; echo '- [ ] three' >> {PLAN}; git commit -qam Three")
    assert repo.run("status", "--json").json["unmerged"] == []
    repo.run("build", "--worktree")
    assert (repo.calls[2:], repo.git("log", "--format=%s", f"main..{SIDE_BRANCH}")) == (["build:three"], "three")
    assert repo.git("rev-parse", f"{SIDE_BRANCH}~1") == repo.git("rev-parse", "main")


@pytest.mark.long
def test_the_ticks_of_an_ignored_plan_follow_a_merge_by_hand(repo):
    repo.create(files={".gitignore": f"{PLAN}\n"}).run("build", "--worktree")
    repo.sh(f"{SQUASH}; git commit -qm Night")
    repo.run("build")
    assert (repo.read(PLAN), repo.calls) == ("- [x] one\n", ["build:one"])


@pytest.mark.long
@pytest.mark.parametrize("is_committed", [False, True])
def test_a_second_night_sees_newer_specs_and_tasks(repo, is_committed):
    repo.create().run("build", "--worktree")
    repo.write({PLAN: "- [ ] one\n- [ ] two\n", "specs/app.md": "# App\nIt is fast.\n"})
    repo.commit("Mine") if is_committed else None
    repo.engine("true")
    repo.run("build", "--worktree")
    assert (repo.calls, "It is fast." in repo.prompt(3)) == (["build:one", "plan:", "build:two"], True)
    repo.run("threads", "merge")
    assert (repo.read(PLAN), repo.status, repo.subjects[-2:]) == ("- [x] one\n- [x] two\n", "", ["one", "two"])


@pytest.mark.long
@pytest.mark.parametrize("ignored", ["", f"{PLAN}\n"])
def test_answer_retry_and_reject_work_before_the_merge(repo, ignored):
    repo.create(["T1: one", "T2: two", "T3: three"], files={".gitignore": ignored}, limits={"attempts": 1})
    repo.by_task(two=f"sed -i 's/ ] T2.*/!] T2: two\\n  - blocked: CSV or JSON?/' {PLAN}", three="work BUG; tick")
    repo.run("build", "--worktree", code=4)
    assert "CSV or JSON?" in repo.run("answer").stdout
    assert "T3: three" in repo.run("blocked").stdout
    assert "Reopened: T2" in repo.run("answer", "T2", "As CSV").stdout
    repo.run("retry", "T3")
    repo.run("reject", "T1", "Too slow")
    assert (repo.subjects, "src/one.txt" in repo.git("ls-tree", "-r", SIDE_BRANCH)) == ([], False)
    repo.engine()
    repo.run("build", "--worktree")
    assert ("Too slow" in repo.prompt(4), "As CSV" in repo.prompt(5), len(repo.calls)) == (True, True, 6)
    repo.run("threads", "merge")
    assert ({"src/one.txt", "src/two.txt", "src/three.txt"} <= repo.tracked, repo.status) == (True, "")
    assert repo.read(PLAN).count("[x]") == 3


@pytest.mark.long
def test_do_takes_worktree(repo):
    repo.create()
    assert f"The work is on the branch {SIDE_BRANCH}" in repo.run("do", "one", "--worktree").stdout
    assert repo.subjects == []
    repo.run("threads", "merge")
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_a_task_hook_commits_on_the_side_branch(repo):
    repo.create()
    hook = 'echo "$VRALPHY_TASK" >> log; git add log; git commit -qm Logged'
    repo.run("build", "--worktree", env={"VRALPHY_HOOKS_AFTER_TASK": hook})
    assert (repo.subjects, repo.status, repo.git("show", f"{SIDE_BRANCH}:log")) == ([], "", "one")


@pytest.mark.long
@pytest.mark.parametrize("is_squash", [True, False])
def test_a_squash_with_a_touch_up_counts_as_merged_and_a_cherry_pick_does_not(repo, is_squash):
    repo.create().engine("echo 1 > src/base.txt; echo 1 > src/new", "echo 2 > src/base.txt", "echo 3 > src/third")
    repo.run("do", "First", "--worktree")
    repo.run("do", "Second", "--worktree")
    squash = "git merge -q --squash vralphy/main; echo better > src/base.txt; git commit -qam Squash"
    repo.sh(squash if is_squash else "git cherry-pick -x vralphy/main^")
    assert ("starts afresh" in repo.run("do", "Third", "--worktree").stdout) == is_squash
