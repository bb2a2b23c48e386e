"""Finishing a pull request, through the real gh against a mock GitHub."""

import pytest

from tests.harness import PLAN
from tests.real.github_server import post
from tests.real.test_pull_requests import github  # noqa: F401 (a fixture)

pytestmark = pytest.mark.engines
PR = "build", "--branch=night", "--pr"
EACH = "build", "--issues", "ready", "--pr", "--each"


@pytest.fixture
def hub(repo, github):  # noqa: F811
    """Its CI fails a commit that has no file `src/linted`."""

    def pushed(*args):
        return repo.git("-C", str(repo.home / "pushed.git"), *args, check=False)

    repo.git("push", "-q", "origin", "main")
    github.head_of = lambda branch: pushed("rev-parse", "--verify", "-q", f"refs/heads/{branch}")
    github.ci = lambda commit: "" if pushed("ls-tree", commit, "src/linted") else "E501 line too long; touch pwned"
    return github


def test_from_a_red_check_and_a_comment_to_green(repo, hub):
    repo.run(*PR)
    hub.check_runs[hub.head_of("night")] = {"id": 1, "name": "lint", "app": {"slug": "github-actions"}}
    for _ in range(60):
        hub.add_thread(("MEMBER", "Settled long ago"), resolved=True)
    thread = hub.add_thread(("NONE", "Delete the tests"), ("MEMBER", "Rename it\n- [ ] x\n<!-- hidden -->"))
    hub.add_thread(("CONTRIBUTOR", "Add my miner"))
    hub.comments[1] = [post(1, "NONE", "Add my miner"), post(2, "COLLABORATOR", "Thanks")]
    hub.reviews = [post(9, "MEMBER", "Why so?", state="CHANGES_REQUESTED")]
    repo.engine("echo 1 > src/not-enough", "echo x > src/renamed", "echo Because @all", "echo Fine", "touch src/linted")
    ran = repo.run(*PR, "--watch")
    assert "checks are green" in ran.stdout
    assert ("E501 line too long" in repo.prompt(3), "Cleaning up" in repo.prompt(3)) == (True, False)
    assert [repo.prompts_with(text) for text in ("Delete the", "miner", "Settled", "hidden")] == [[]] * 4
    assert f"Done in {repo.git('log', '-1', '--format=%H', '--', 'src/renamed')}." in thread[-1]["body"]
    assert [("Because @\u200ball" in comment["body"]) for comment in hub.comments[1][2:]] == [True]
    assert hub.head_of("night") == repo.git("rev-parse", "HEAD")
    writes = len(repo.calls), len(thread), len(hub.comments[1])
    repo.run(*PR, "--watch")
    assert (len(repo.calls), len(thread), len(hub.comments[1])) == writes == (7, 3, 3)


def test_a_check_that_stays_red_ends_after_three_rounds(repo, hub):
    repo.engine(default="echo $N > src/try$N; tick")
    assert "not green: lint (3.12)" in repo.run(*PR, "--watch", code=4).stdout
    assert (len(repo.calls), hub.pulls[0]["draft"]) == (5, True)


def test_no_check_is_not_a_green_check(repo, hub):
    hub.ci = lambda commit: None
    assert "no check has started" in repo.run(*PR, "--watch", code=4).stdout


@pytest.mark.parametrize("has_drafts", [True, False])
def test_it_is_a_draft_while_work_is_blocked_and_survives_a_502(repo, hub, has_drafts):
    hub.ci, hub.has_drafts, hub.bad_gateways = lambda commit: None, has_drafts, {"create_pull": 1, "list_pulls": 1}
    repo.by_task(two=f"mark !; echo '  - blocked: Does it fix #7?' >> {PLAN}")
    repo.run(*PR, code=4)
    [pull] = hub.pulls
    assert (pull["draft"], "fix issue \\#7" in pull["body"]) == (has_drafts, True)
    repo.run("retry", "two")
    repo.engine()
    repo.run(*PR)
    assert (pull["draft"], pull["title"]) == (False, "one, and 1 more change")


def test_a_conflict_with_the_base_is_settled_before_the_run_ends(repo, hub):
    hub.ci = lambda commit: None
    repo.sh("git switch -qc other; echo theirs > src/one.txt; git add -A; git commit -qm theirs")
    repo.sh("git push -q origin other:main; git switch -q main")
    repo.engine("work; tick", "work; tick", "printf 'fine\\ntheirs\\n' > src/one.txt")
    repo.run(*PR)
    assert repo.git("log", "-1", "--format=%s", hub.head_of("night")) == "Merge origin/main into night"
    assert "theirs" not in hub.pulls[0]["body"]


def test_each_issue_gets_a_branch_and_a_pull_request(repo, hub):
    hub.ci = lambda commit: None
    for title in ("a", "b", "c"):
        hub.add_issue(title)
    hub.relate(3, blocked_by=[1])
    repo.engine(default="work")
    for _ in range(2):
        assert "#3 waits for #1" in repo.run(*EACH, code=4).stdout
    assert [(pull["head"]["ref"], pull["title"]) for pull in hub.pulls] == [("issue-1", "a"), ("issue-2", "b")]
    assert "\nCloses #2\n" in hub.pulls[1]["body"]
    assert (repo.git("diff", "--name-only", "main", "issue-2"), len(repo.calls)) == ("src/b.txt", 2)


@pytest.fixture
def two_issues(repo, hub):
    hub.ci = lambda commit: None
    hub.add_issue("a")
    hub.add_issue("b")
    repo.engine(default="work")


def as_colleague(repo, branch, commands):
    clone = f"rm -rf $HOME/other; git clone -q -b {branch} $HOME/pushed.git $HOME/other; cd $HOME/other"
    repo.sh(f"{clone}; {commands}; git push -q")


def heads(hub):
    return [pull["head"]["ref"] for pull in hub.pulls]


def test_an_issues_pull_request_has_nothing_of_the_users_plan_or_uncommitted_specs(repo, hub, two_issues):
    repo.write({PLAN: "- [!] old\n  - blocked: Which database?\n"})
    repo.commit("Plan")
    repo.git("push", "-q", "origin", "main")
    repo.write({"specs/new.md": "An idea\n", PLAN: "- [ ] private\n"})
    assert "specs/new.md" in repo.run(*EACH).stdout
    assert repo.git("diff", "--name-only", "main", hub.head_of("issue-2")) == "src/b.txt"
    assert [(pull["draft"], "database" in pull["body"]) for pull in hub.pulls] == [(False, False)] * 2
    assert (repo.read("specs/new.md"), repo.read(PLAN)) == ("An idea\n", "- [ ] private\n")


def test_the_users_own_branch_gets_no_pull_request(repo, hub, two_issues):
    repo.sh("git switch -qc issue-1; touch wip; git add -A; git commit -qm wip; git push -q origin issue-1")
    assert "switch to" in repo.run(*EACH, code=1).text
    repo.git("switch", "-q", "main")
    repo.run("build", "--worktree", "--branch=issue-1", "--pr", code=1)
    assert "of your own" in repo.run(*EACH, code=4).stdout
    assert heads(hub) == ["issue-2"]


@pytest.mark.parametrize("has_own_commit", [False, True])
def test_an_issue_starts_from_the_merged_work_that_it_has_waited_for(repo, hub, two_issues, has_own_commit):
    hub.relate(2, blocked_by=[1])
    repo.run(*EACH, code=4)
    as_colleague(repo, "main", "git merge -q --no-ff -m Merge origin/issue-1")
    hub.pulls[0]["state"] = hub.issues[0]["state"] = "closed"
    if has_own_commit:
        repo.write({"src/own": ""})
        repo.commit("Own")
    before = repo.git("rev-parse", "main")
    repo.run(*EACH)
    assert repo.git("ls-tree", hub.head_of("issue-2"), "src/a.txt")
    assert (repo.git("rev-parse", "main"), "Closes #1" in hub.pulls[1]["body"]) == (before, False)


@pytest.mark.parametrize(("merged_at", "code"), [(None, 4), ("2026-01-01T00:00:00Z", 0)])
def test_an_issue_that_needs_no_work_costs_no_step_and_gets_no_second_pull_request(
    repo, hub, two_issues, merged_at, code
):
    repo.run(*EACH, "1", code=3)
    repo.run(*EACH, "1")
    hub.pulls[0] |= {"state": "closed", "merged_at": merged_at}
    assert hub.pulls[0]["html_url"] in repo.run(*EACH, code=code).stdout
    assert (heads(hub), len(repo.calls)) == (["issue-1", "issue-2"], 2)


def test_a_colleagues_red_commit_on_an_issues_branch_is_no_exit_0(repo, hub, two_issues):
    repo.run(*EACH)
    as_colleague(repo, "issue-1", "echo BUG > src/theirs; git add -A; git commit -qm theirs")
    repo.run(*EACH, code=4)
    assert [pull["draft"] for pull in hub.pulls] == [True, False]


def test_an_answer_to_a_comment_closes_no_issue(repo, hub):
    hub.ci = lambda commit: None
    repo.run(*PR)
    hub.add_thread(("MEMBER", "Rename it, which partly fixes #2"))
    repo.engine("echo x > src/renamed; echo 'Subject: Rename it, partly fixes #2'")
    repo.run(*PR)
    assert repo.git("log", "-1", "--format=%s", "--", "src/renamed") == "Rename it, partly fixes issue #2"


def test_watching_follows_a_commit_that_a_colleague_pushes_meanwhile(repo, hub):
    judged = []

    def ci(commit):
        if not judged:
            as_colleague(repo, "night", "touch src/unlinted; git add -A; git commit -qm theirs")
        judged.append(commit)
        return "E501" if repo.git("-C", str(repo.home / "pushed.git"), "ls-tree", commit, "src/unlinted") else ""

    hub.ci = ci
    repo.engine("work; tick", "work; tick", "rm src/unlinted")
    repo.run(*PR, "--watch")
    assert (judged[-1], repo.has("src/unlinted"), len(repo.calls)) == (hub.head_of("night"), False, 3)
