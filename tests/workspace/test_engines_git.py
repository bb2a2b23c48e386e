"""An engine that commits, pushes or rewrites history changes nothing in the user's repository."""

import re

import pytest

from tests.harness import PLAN, PLANNED, script
from tests.helpers import COMMIT_ALL, ONE_ATTEMPT, PARALLEL, WAIT_FOR_BOTH, long_case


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


def users_repository(repo):
    files = (
        path
        for name in ("config", "hooks", "info")
        for path in (repo.root / ".git" / name, *(repo.root / ".git" / name).glob("*"))
    )
    refs = [row for row in repo.git("for-each-ref").split("\n") if not re.search("refs/(heads/main|vralphy)", row)]
    return refs, {path: path.read_bytes() for path in files if path.is_file()}


VANDALISM = (
    "git stash clear; git tag -d v1; git tag v2; git branch -D other; git branch new; git config core.bare false; "
    "git config user.name Nobody; git config core.hooksPath /dev/null; "
    "git remote add x y; echo '*' > .git/info/exclude; "
    "mkdir -p .git/hooks; echo exit > .git/hooks/pre-push; git reflog expire --expire=now --all; git gc -q --prune=now"
)


@pytest.mark.parametrize("who", ["engine", long_case("gate"), long_case("setup"), long_case("hook")])
@pytest.mark.parametrize("deed", [VANDALISM, long_case("rm -rf .git"), long_case("rm -rf .git; git init -q")])
def test_nothing_done_with_git_reaches_the_users_repository(repo, who, deed):
    scripts = {who: f"({deed}) 2> /dev/null; true"}
    gate, threads = {"test": scripts.get("gate", "true")}, {"setup": scripts.get("setup", "true")}
    repo.create(["one", "two"], gate=gate, threads=threads)
    repo.sh("git tag v1; git branch other; echo stashed > src/base.txt; git stash -q")
    if who == "hook":
        repo.hook("pre-commit", scripts["hook"])
    repo.engine(default=f"work; tick; {scripts.get('engine', 'true')}")
    before = users_repository(repo)
    repo.run("build")
    assert (repo.subjects, repo.git("log", "-1", "--format=%an")) == (["one", "two"], "Person")
    assert {"src/one.txt", "src/two.txt"} <= repo.tracked
    assert users_repository(repo) == before


def test_the_commits_of_another_branch_do_not_land_as_the_engines_work(repo):
    repo.create().sh("git switch -qc draft; echo x > draft; git add draft; git commit -qm Draft; git switch -q main")
    repo.engine("git merge -q --no-edit draft; work; tick")
    repo.run("build")
    assert ("took the commits of another branch" in repo.prompt(2), "draft" in repo.tracked) == (True, False)


def test_work_that_the_engine_stashed_and_forgot_is_saved(repo):
    repo.create().engine("echo edited > src/base.txt; echo new > new; git stash -qu; work; tick")
    repo.run("build")
    repo.restore("new")
    assert (repo.read("new"), repo.read("src/base.txt")) == ("new\n", "edited\n")


@pytest.mark.long
def test_threads_have_stashes_and_indexes_of_their_own(repo):
    repo.create(["one", "two", "three", "four"], limits=ONE_ATTEMPT)
    both = f"work; git add -A; git stash -q; {WAIT_FOR_BOTH}; git stash pop -q; tick"
    repo.by_task(one=both, two=both, default="work; tick; git add -A")
    repo.run(*PARALLEL)
    for task in ("one", "two", "three", "four"):
        assert repo.git("log", "--format=%s", "--", f"src/{task}.txt") == task


@pytest.mark.long
def test_the_engine_cannot_switch_a_hook_off(repo):
    repo.create(limits={"attempts": 2}, files={".gitignore": ".husky/_\n"}).git("config", "core.hooksPath", ".husky/_")
    script(repo.root / ".husky/_/pre-commit", "! git diff --cached | grep TODO")
    repo.engine(default="work TODO; tick; git config core.hooksPath /dev/null; git clean -qfdx .husky")
    assert "the pre-commit hook refused" in repo.run("build", code=4).stdout


@pytest.mark.long
def test_a_private_checkout_has_the_users_branch_tags_and_identity(repo):
    repo.create().add_remote()
    repo.git("tag", "v1")
    repo.write({"../home/work.gitconfig": "[user]\nname = At Work\n"})
    repo.git("config", "--global", f"includeIf.gitdir:{repo.root}/.path", "work.gitconfig")
    look = "git branch --show-current; git describe --tags --abbrev=0; git config user.name; git rev-parse origin/main"
    repo.engine(f'({look}; git status --porcelain) > "$LOG/seen"; work; tick')
    repo.run("build")
    assert repo.logged("seen").splitlines() == ["main", "v1", "At Work", repo.git("rev-parse", "origin/main")]
    assert repo.git("log", "-1", "--format=%an") == "At Work"
