"""`--branch` and `--pr`."""

import json

import anyio
import pytest

from tests.harness import is_running, script
from tests.helpers import GH
from vralphy.errors import Stop
from vralphy.repo import github
from vralphy.repo.git import Git

# tests/real/test_pull_requests.py has the real gh.


@pytest.mark.long
def test_a_new_branch_leaves_the_old_one_alone_and_can_be_continued(repo):
    repo.create(["one", "two"]).engine("work; tick; git add -A; git commit -qm mine")
    repo.run("build", "1", "--branch", "night/1", code=3)
    repo.run("build", "--branch", "night/1")
    assert (repo.git("branch", "--show-current"), repo.subjects) == ("night/1", ["one", "two"])
    repo.git("switch", "-q", "main")
    assert repo.subjects == []
    assert "exists already" in repo.run("build", "--branch", "night/1", code=1).stderr
    repo.run("build", "--branch=-f", code=2)


@pytest.mark.long
def test_a_refused_run_creates_no_branch(repo):
    repo.create().write({"IMPLEMENTATION_PLAN.md": "- [~] one\n"})
    repo.run("build", "--branch", "night", code=1)
    assert repo.git("branch") == "* main"


@pytest.mark.long
def test_a_pull_request_is_opened_then_updated(repo):
    remote = repo.create(["one", "two"]).add_remote()
    script(repo.bin / "gh", GH)
    assert "pull/7" in repo.run("build", "1", "--branch", "night", "--pr", code=3).stdout
    sent = json.loads(repo.logged("sent"))
    assert (sent["head"], sent["base"], sent["title"]) == ("acme:night", "main", "one")
    assert "Not built yet: two" in sent["body"]
    repo.run("build", "--pr")
    assert repo.logged("gh").count("POST") == 1
    assert all(text in json.loads(repo.logged("sent"))["body"] for text in ("**one**", "**two**"))
    assert repo.git("-C", str(remote), "rev-parse", "night") == repo.git("rev-parse", "HEAD")


@pytest.mark.long
def test_what_would_stop_a_pull_request_is_said_first_and_a_failure_loses_nothing(repo):
    assert "install gh" in repo.create().run("build", "--pr", code=1).stderr
    script(repo.bin / "gh", "echo 'not logged in' >&2; exit 4")
    repo.add_remote()
    assert "add --branch" in repo.run("build", "--pr", code=1).stderr
    assert "not logged in" in repo.run("build", "--pr", "--branch", "night", code=1).stderr
    assert repo.calls == []
    script(repo.bin / "gh", f'[ "$1" = repo ] || {{ echo "<html>"; exit; }}{GH}')
    assert "unexpected answer" in repo.run("build", "--pr", "--branch", "night", code=4).stdout
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_a_gh_that_hangs_is_ended(repo, monkeypatch):
    script(repo.bin / "gh", 'echo $$ > "$LOG/hanging"; exec sleep 600')
    git = Git(repo.create().root)
    git.user_env = repo.env
    monkeypatch.setattr(github, "TIMEOUT", 2.0)
    with pytest.raises(Stop, match="gh gave no answer"):
        anyio.run(github.gh, git, "repo", "view")
    assert not (pid := repo.logged("hanging")) or not is_running(pid)
