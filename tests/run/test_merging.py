"""Merging: a colleague's commits on the remote, and `do --merge`."""

import pytest

from tests.harness import PLAN
from tests.helpers import as_person, create_with_suite

pytestmark = pytest.mark.long


def colleague(remote, commands):
    clone = f"rm -rf ../mate; git clone -q {remote} ../mate; cd ../mate"
    return f"{clone}; {commands}; git add -A; git commit -qm Theirs; git push -q"


def diverged(repo, ours, theirs, **config):
    create_with_suite(repo, "- [ ] T1: one\n- [ ] T2: two\n", {"list": "start\n"}, **config)
    repo.sh(f"git switch -qc other; {theirs}; git add -A; git commit -qm Theirs; git switch -q main")
    repo.sh(f"{ours}; git add -A; git commit -qm Ours")
    return repo


def is_merged(repo):
    return not repo.git("rev-list", "main..other")


@pytest.mark.parametrize("width", ["1", "2"])
def test_a_colleagues_commits_are_merged_at_the_start_and_after_a_refused_push(repo, width):
    remote = repo.create(["one", "two"]).add_remote()
    repo.sh(colleague(remote, "echo a > early"))
    repo.by_task(two=f"{as_person(repo, colleague(remote, 'echo b > late'))}; test -f early && work; tick")
    repo.run("build", "--push", "--parallel", width)
    assert {"early", "late", "src/one.txt", "src/two.txt"} <= repo.tracked
    assert repo.git("-C", str(remote), "rev-parse", "main") == repo.git("rev-parse", "HEAD")
    assert (repo.subjects.count("Merge origin/main into main"), len(repo.calls)) == (1, 2)


def test_the_next_run_pushes_what_the_last_could_not(repo):
    remote = repo.create().add_remote()
    remote.rename(repo.folder / "away")
    repo.run("build", "--push", code=4)
    (repo.folder / "away").rename(remote)
    repo.run("build", "--push")
    assert repo.git("-C", str(remote), "rev-parse", "main") == repo.git("rev-parse", "HEAD")


def test_plans_are_merged_by_task_with_no_call(repo):
    diverged(repo, f"sed -i 's/\\[ \\] T1/[x] T1/' {PLAN}", f"sed -i 's/\\[ \\] T2/[x] T2/' {PLAN}; echo x > new")
    repo.run("do", "--merge", "other")
    assert (is_merged(repo), repo.calls, repo.read(PLAN)) == (True, [], "- [x] T1: one\n- [x] T2: two\n")
    assert "nothing to merge" in repo.run("do", "--merge", "other").stdout
    repo.run("do", "--merge=--all", code=2)


def test_the_engine_settles_a_conflict_and_leaves_no_marker(repo):
    diverged(repo, "echo ours > list", "echo theirs > list; echo more >> specs/app.md", attempts=2)
    repo.engine("echo x > other-file", "rm other-file; printf 'ours\\ntheirs\\n' > list")
    repo.run("do", "--merge", "other")
    assert "conflict markers are left in list" in repo.prompt(2)
    assert (is_merged(repo), repo.read("list"), repo.status) == (True, "ours\ntheirs\n", "")
    assert "more" in repo.read("specs/app.md")


def test_a_merge_that_is_red_without_a_conflict_goes_to_the_engine(repo):
    diverged(repo, "echo 'test -f list' > t_1.sh", "git mv list renamed")
    repo.engine("true", "echo 'test -f renamed' > t_1.sh")
    repo.run("do", "--merge", "other", code=4)
    assert not is_merged(repo)
    repo.run("do", "--merge", "other")
    assert is_merged(repo)


def test_a_conflict_in_a_spec_is_for_the_user(repo):
    diverged(repo, "echo ours > specs/app.md", "echo theirs > specs/app.md")
    assert "only you may edit" in repo.run("do", "--merge", "other", code=4).stdout
    assert (is_merged(repo), repo.calls) == (False, [])


def test_no_commit_of_an_unfinished_task_closes_an_issue(repo):
    repo.create(["T1: Fix #12"], limits={"attempts": 1}).engine("work", "work BUG")
    repo.run("build", code=4)
    assert "Fix #12" not in repo.git("log", "--format=%B")
    repo.run("reject", "T1", "It fixes #12 badly")
    assert ("ix #12" in repo.git("log", "--format=%B"), len(repo.tracked & {"src/Fix #12.txt"})) == (False, 0)


@pytest.mark.parametrize("then", ["true", "echo x > new; git add new; git commit -qm New"])
def test_what_a_forced_push_has_removed_is_not_pushed_back(repo, then):
    repo.create().write({"dump.sql": ""})
    repo.commit("Oops")
    remote = repo.add_remote()
    repo.sh(f"git clone -q {remote} ../mate; cd ../mate; git reset -q --hard HEAD~; {then}; git push -qf")
    for _ in range(2):
        assert "forced push" in repo.run("build", "--push", code=4).stdout
    assert "Oops" not in repo.git("-C", str(remote), "log")


def test_a_task_that_one_side_deletes_or_rewords_stays_so(repo):
    diverged(repo, f"sed -i 's/\\[ \\] T1/[x] T1/' {PLAN}", f"sed -i '/T2/d; s/one/One/' {PLAN}")
    repo.run("do", "--merge", "other")
    assert repo.read(PLAN) == "- [x] T1: One\n"
