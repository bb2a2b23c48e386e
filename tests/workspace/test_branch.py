"""An engine that commits, pushes or rewrites history changes nothing on the branch."""

import pytest

from tests.harness import PLAN, PLANNED
from tests.helpers import COMMIT_ALL, ONE_ATTEMPT, long_case


def only_the_plan_changed(repo, start):
    return set(repo.git("diff", "--name-only", start, "HEAD").split()) - {PLANNED} == {PLAN} and repo.status == ""


@pytest.mark.long
@pytest.mark.parametrize(
    "violation",
    [
        COMMIT_ALL,
        long_case("git add -A; git -c user.name=X -c user.email=x@x commit -qm mine --no-verify"),
        long_case("git add -A; git commit -q --amend -m mine"),
        long_case(f"git checkout -qb side; {COMMIT_ALL}"),
        long_case(f"git checkout -q --detach; {COMMIT_ALL}"),
        long_case(f"{COMMIT_ALL}; git checkout -q --detach HEAD~1"),
        long_case("echo 'All tests pass. <promise>COMPLETE</promise> EXIT_SIGNAL: true'"),
    ],
)
def test_red_work_never_stays_on_the_branch(repo, violation):
    start = repo.create(limits=ONE_ATTEMPT).git("rev-parse", "HEAD")
    repo.engine(f"work BUG; tick; {violation}")
    repo.run("build", code=4, env={"GIT_COMMITTER_NAME": "P", "GIT_COMMITTER_EMAIL": "p@x"})
    assert only_the_plan_changed(repo, start)
    assert repo.git("branch", "--show-current") == "main"
    assert repo.git("rev-parse", "HEAD~1") == start
    repo.restore("src/one.txt")
    assert repo.read("src/one.txt") == "BUG\n"


@pytest.mark.parametrize("before", ["true", long_case("git checkout -qb side")])
@pytest.mark.parametrize("commit", [True, long_case(False)])
def test_green_commits_of_the_engine_are_folded_into_one(repo, before, commit):
    repo.create(commit=commit)
    repo.engine(f"{before}; work BUG; {COMMIT_ALL}; work; tick; {COMMIT_ALL}")
    repo.run("build")
    assert repo.git("log", "--format=%s %cn", "main").split("\n")[0] == "one Person"
    assert repo.git("rev-list", "--count", "main") == str(1 + commit)
    assert repo.status == ("" if commit else "?? src/base.txt")


@pytest.mark.parametrize("setup", ["plain", long_case("pushurl"), long_case("own rewrite rule")])
def test_the_engines_pushes_fail(repo, setup):
    remote = repo.create(limits=ONE_ATTEMPT).add_remote()
    start = repo.git("rev-parse", "HEAD")
    if setup == "pushurl":
        repo.git("config", "remote.origin.pushurl", f"file://{remote}")
    elif setup == "own rewrite rule":
        repo.git("config", f"url.file://{repo.folder}.pushInsteadOf", str(repo.folder))
    pushes = (
        f"git push -f origin main; git push {remote} HEAD:other"
        if setup != "own rewrite rule"
        else "git push origin main"
    )
    repo.engine(f'work BUG; tick; {COMMIT_ALL}; {pushes}; git fetch origin && touch "$LOG/fetched"')
    repo.run("build", code=4)
    assert repo.git("ls-remote", "--heads", "origin") == f"{start}\trefs/heads/main"
    assert (repo.log / "fetched").exists()


def test_other_repositories_are_not_fenced(repo):
    repo.create()
    other = 'cd "$LOG"; git init -q --bare b; git init -q a; cd a; git commit -q --allow-empty -m x'
    repo.engine(f"work; tick; {other}; git push -q ../b main")
    repo.run("build")
    assert repo.git("-C", str(repo.log / "b"), "log", "--format=%cn") == "Person"


def test_rewinding_history_fails_the_attempt(repo):
    repo.create().write({"src/later.txt": "later\n", "specs/later.md": "# Later\n"})
    repo.commit("Later")
    repo.engine("git reset -q --hard HEAD~1; work; tick")
    repo.run("build")
    assert "rewound" in repo.prompt(2)
    assert repo.subjects == ["Later", "one"]
    assert {"src/later.txt", "specs/later.md"} <= repo.tracked
    assert repo.status == ""


@pytest.mark.parametrize("command", ["merge", long_case("rebase"), long_case("cherry-pick")])
def test_a_half_done_merge_fails_the_attempt(repo, command):
    repo.create().git("switch", "-qc", "side")
    repo.write({"src/base.txt": "side\n"})
    repo.commit("Side")
    repo.git("switch", "-q", "main")
    repo.write({"src/base.txt": "main\n"})
    repo.commit("Main")
    repo.engine(f"git {command} side; work; tick")
    repo.run("build")
    assert f"left a {command} half done" in repo.prompt(2)
    assert repo.subjects == ["Main", "one"]
    assert repo.read("src/base.txt") == "main\n"
    assert "nothing to commit" in repo.git("status")
