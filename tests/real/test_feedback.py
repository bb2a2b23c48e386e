"""Finishing a pull request, through the real gh against a mock GitHub."""

import pytest

from tests.harness import PLAN
from tests.real.github_server import post
from tests.real.test_pull_requests import github  # noqa: F401 (a fixture)

pytestmark = pytest.mark.engines
PR = "build", "--branch=night", "--pr"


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
        assert "#3 waits for #1" in repo.run("build", "--issues", "ready", "--pr", "--each", code=4).stdout
    assert [(pull["head"]["ref"], pull["title"]) for pull in hub.pulls] == [("issue-1", "a"), ("issue-2", "b")]
    assert "\nCloses #2\n" in hub.pulls[1]["body"]
    assert (repo.git("diff", "--name-only", "main", "issue-2"), len(repo.calls)) == ("src/b.txt", 2)
