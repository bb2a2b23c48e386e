"""`build --worktree`: a run on a side branch, and merging it."""

import pytest

from tests.harness import GUIDE, PLAN
from tests.helpers import SIDE_BRANCH


@pytest.mark.long
def test_a_worktree_run_leaves_the_checkout_alone_until_it_is_merged(repo):
    repo.create(["old"], gate={"test": None}, files={GUIDE: "- Test: `true`\n"})
    repo.write({PLAN: "- [ ] one\n- [ ] two\n", "specs/new.md": "New", "src/base.txt": "mine"})
    before = repo.status
    ran = repo.run("build", "1", "--worktree", code=3)
    assert "are not in it: src/base.txt" in ran.stdout
    assert "going on with vralphy/main" in repo.run("build", "--worktree", "--parallel", "2").stdout
    assert (repo.status, repo.subjects, repo.calls) == (before, [], ["build:one", "build:two"])
    repo.assert_no_threads_left(["main", SIDE_BRANCH])
    thread, tip = ran.stdout.split()[-1], repo.git("rev-parse", SIDE_BRANCH)
    assert "Waiting to be merged" in repo.run("report").stdout
    assert "uncommitted changes" in repo.run("threads", "merge", thread, code=1).stderr
    repo.git("checkout", "src/base.txt")
    repo.run("threads", "merge", thread)
    assert (repo.git("rev-parse", "HEAD"), repo.status, repo.read(PLAN)) == (tip, "", "- [x] one\n- [x] two\n")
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
