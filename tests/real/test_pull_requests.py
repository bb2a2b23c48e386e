"""`--pr` through the real gh, against a mock GitHub. A missing gh is a failure."""

import pytest

from tests.harness import script, wait_for
from tests.real.github_server import ACTIONS, ENTERPRISE, HOST, GitHub

pytestmark = pytest.mark.engines
APP, FORK = "acme/app", "me/app"
MARKED = "<!-- vralphy report -->\nstale\n<!-- end of vralphy report -->"
UNMARKED = """# app: 1 task done, 0 blocked, 1 open

- Ended with exit 3: stale
- From 2026-01-05 01:00, 2m on branch night with claude
- 1 commit; 900 tokens
- 0 failed attempts

Nothing needs you.

## Tasks

| Task | Result | Commit | Lines | Tries | Time | Tokens | Cost |
| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |
| stale | done | 1234567 | +1 -0 | 1 | 2m | 900 |  |"""
# It resolves an alias for gh, and takes every push into one bare repository.
SSH = f"""
case $* in
  *receive-pack*) exec git receive-pack "$HOME/pushed.git" ;;
  *upload-pack*) exec git upload-pack "$HOME/pushed.git" ;;
  *work) echo hostname {HOST} ;;
  -G*) echo hostname "$2" ;;
esac
"""


@pytest.fixture
def github(repo):
    assert repo.offer("gh"), "gh must be installed"
    server = GitHub()
    server.repositories = {APP: "main", FORK: "main"}
    repo.env |= server.point(repo.home)
    script(repo.bin / "ssh", SSH)
    repo.create(["one", "two"]).git("init", "-q", "--bare", str(repo.home / "pushed.git"))
    repo.git("remote", "add", "origin", f"git@{HOST}:{APP}.git")
    yield server
    server.close()


def build(repo, branch="night"):
    """Do one task, and give the event about its pull request."""
    ran = repo.run("build", "1", f"--branch={branch}", "--pr", "--json", code=None)
    assert ran.code in (0, 3), ran.text
    return ran.events("pull_request")[0]


def route(pull):
    return tuple(f"{pull[end]['repo']['full_name']}:{pull[end]['ref']}" for end in ("head", "base"))


def open_then_update(repo, github, branch="night"):
    before = len(github.pulls)
    for task in ("one", "two"):
        event = build(repo, branch)
        assert event["problem"] is None
        (pull,) = github.pulls[before:]
        assert event["url"] == pull["html_url"]
        assert "**one**" in pull["body"]
        assert f"**{task}**" in pull["body"]
        assert pull["body"].count("## What changed") == 1
    assert [method for method, _ in github.writes] == ["POST", "PATCH"]
    return pull


@pytest.mark.parametrize("filters", [True, False])
def test_pull_requests_from_other_forks_are_left_alone(repo, github, filters):
    github.filters_by_head = filters
    for source, login in (("stranger/app", "stranger"), (None, "me"), (FORK, "me"), ("acme/other", "me")):
        github.add_pull(APP, source, "night", login, MARKED)
    github.add_pull(APP, APP, "night", "me", MARKED, state="closed")
    pull = open_then_update(repo, github)
    assert route(pull) == (f"{APP}:night", f"{APP}:main")
    assert [other["body"] for other in github.pulls[:-1]] == [MARKED] * 5


@pytest.mark.parametrize(
    ("login", "body"),
    [("me", "My words"), ("me", None), ("me", f"As of Monday:\n{UNMARKED}"), ("colleague", MARKED)],
    ids=["written", "empty", "quoting", "colleague"],
)
def test_a_persons_pull_request_on_our_branch_is_left_alone(repo, github, login, body):
    pull = github.add_pull(APP, APP, "night", login, body)
    event = build(repo)
    assert (event["url"], github.writes) == (None, [])
    assert pull["html_url"] in event["problem"]
    assert repo.git("-C", str(repo.home / "pushed.git"), "rev-parse", "night") == repo.git("rev-parse", "HEAD")


@pytest.mark.parametrize(
    ("before", "report"),
    [("Fixes the login.\r\n\r\n", MARKED), ("", MARKED.replace("stale", MARKED + "stale"))],
    ids=["marked", "marks inside"],
)
def test_only_the_report_is_replaced(repo, github, before, report):
    after = "\n\nChecked \\1 by hand ✓\u2028"
    pull = github.add_pull(APP, APP, "night", "me", before + report + after)
    assert build(repo)["url"] == pull["html_url"]
    start, _, end = MARKED.partition("stale")
    assert pull["body"].startswith(f"{before}{start}## What changed")
    assert (pull["body"].endswith(end + after), "stale" in pull["body"], pull["title"]) == (True, False, "A title")


def test_ours_is_found_on_a_later_page_among_long_ones(repo, github):
    github.filters_by_head = False
    pull = github.add_pull(APP, APP, "night", "me", MARKED)
    for number in range(210):
        github.add_pull(APP, f"stranger{number}/app", "night", f"stranger{number}", "é" * 5000)
    assert build(repo)["url"] == pull["html_url"]
    assert github.writes == [("PATCH", f"/repos/{APP}/pulls/1")]


@pytest.mark.parametrize("way", ["upstream", "pushDefault", "pushurl", "set-default", "GH_REPO", "same owner"])
def test_from_a_fork(repo, github, way):
    fork = "acme/app-fork" if way == "same owner" else FORK
    github.repositories[fork] = "main"
    address = f"git@{HOST}:{fork}.git"
    if way == "pushDefault":
        repo.git("remote", "add", "mine", address)
        repo.git("config", "remote.pushDefault", "mine")
    elif way == "pushurl":
        repo.git("config", "remote.origin.pushurl", address)
    elif way == "GH_REPO":
        repo.git("remote", "set-url", "origin", address)
        repo.env["GH_REPO"] = APP
    else:
        repo.git("remote", "rename", "origin", "theirs" if way == "set-default" else "upstream")
        repo.git("remote", "add", "origin", address)
        if way == "set-default":
            repo.git("config", "remote.theirs.gh-resolved", "base")
    github.add_pull(APP, APP, "night", "me", MARKED)
    assert route(open_then_update(repo, github)) == (f"{fork}:night", f"{APP}:main")


@pytest.mark.parametrize(
    "address",
    [f"https://x:secret@{HOST}/{APP}", f"ssh://git@{HOST}:22/ACME/App.git/", "git@work:acme/old.git", "short:app"],
)
def test_remote_addresses(repo, github, address):
    github.renamed["acme/old"] = APP
    repo.git("config", f"url.git@{HOST}:acme/.insteadOf", "short:")
    repo.git("config", f"url.{repo.home}/pushed.git.pushInsteadOf", f"https://x:secret@{HOST}/{APP}")
    repo.git("remote", "set-url", "origin", address)
    assert build(repo)["problem"] is None
    assert route(github.pulls[0]) == (f"{APP}:night", f"{APP}:main")


def test_an_enterprise_host_that_is_not_ghs_default(repo, github):
    github.host = ENTERPRISE
    logins = "".join(f"{host}:\n  user: me\n  oauth_token: my-token\n" for host in (HOST, ENTERPRISE))
    (repo.home / ".config/gh/hosts.yml").write_text(logins)
    repo.env = {name: value for name, value in repo.env.items() if not name.startswith("GH_")}
    repo.git("remote", "set-url", "origin", f"git@{ENTERPRISE}:{APP}.git")
    assert ENTERPRISE in open_then_update(repo, github)["html_url"]


def test_the_token_of_github_actions(repo, github):
    repo.env |= github.point(repo.home, "actions-token")
    assert open_then_update(repo, github)["user"]["login"] == ACTIONS


def test_a_repository_that_forbids_actions_to_open_pull_requests(repo, github):
    repo.env |= github.point(repo.home, "actions-token")
    github.actions_may_open_pulls = False
    ran = repo.run("build", "--branch=night", "--pr", code=4)
    assert "not permitted to create" in ran.stdout


@pytest.mark.parametrize("branch", ["@x/--web&state=all#{owner}+é%41", "repo"])
def test_names_stay_text_whatever_gh_is_set_to_show(repo, github, branch):
    repo.env |= {"GH_FORCE_TTY": "1", "CLICOLOR_FORCE": "1", "GH_DEBUG": "api", "GH_PAGER": "false"}
    repo.git("switch", "-qc", branch)
    repo.git("config", "--", f"branch.{branch}.gh-merge-base", "--draft")
    pull = open_then_update(repo, github, branch)
    assert route(pull) == (f"{APP}:{branch}", f"{APP}:--draft")
    assert pull["title"] == "one, and 1 more change"


def test_a_branch_made_by_hand_goes_to_the_default_branch_which_is_itself_refused(repo, github):
    github.repositories[APP] = "trunk"
    repo.git("switch", "-qc", "trunk")
    assert "add --branch" in repo.run("build", "--pr", code=1).stderr
    repo.git("switch", "-qc", "night")
    build(repo)
    assert route(github.pulls[0]) == (f"{APP}:night", f"{APP}:trunk")


def test_a_detached_run(repo, github):
    repo.run("build", "--branch", "night", "--pr", "--detach")
    assert "one, and 1 more change" in wait_for(lambda: github.pulls)[0]["title"]


@pytest.mark.parametrize(
    ("token", "pushed", "said"),
    [("", APP, "gh auth login"), ("expired", APP, "401"), ("my-token", "me/gone", "Could not resolve")],
)
def test_the_login_is_checked_before_the_run(repo, github, token, pushed, said):
    repo.env |= github.point(repo.home, token)
    if not token:
        del repo.env["GH_HOST"]
    repo.git("config", "remote.origin.pushurl", f"git@{HOST}:{pushed}.git")
    assert said in repo.run("build", "--branch", "night", "--pr", code=1).stderr
    assert (repo.calls, repo.git("branch")) == ([], "* main")
