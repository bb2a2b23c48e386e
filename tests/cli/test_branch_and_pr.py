"""`--branch` and `--pr`."""

import pytest

from tests.harness import script

GH = """
echo "$*" >> "$LOG/gh"
case $2 in
  list) [ -f "$LOG/body" ] && echo '[{"url": "https://example.com/pull/7"}]' || echo '[]' ;;
  *) cat > "$LOG/body"; echo https://example.com/pull/7 ;;
esac
"""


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
    repo.create().write({"src/base.txt": "dirty"})
    repo.run("build", "--branch", "night", code=1)
    assert repo.git("branch") == "* main"


@pytest.mark.long
def test_a_pull_request_is_opened_then_updated(repo):
    remote = repo.create(["one", "two"]).add_remote()
    script(repo.bin / "gh", GH)
    assert "pull/7" in repo.run("build", "1", "--branch", "night", "--pr", code=3).stdout
    assert "pr create --head night --base main --title night: 1 task done" in repo.logged("gh")
    repo.run("build", "--pr")
    assert repo.logged("gh").count("pr create") == 1
    assert repo.logged("body") + "\n" == repo.run("report", "--markdown").stdout
    assert repo.git("-C", str(remote), "rev-parse", "night") == repo.git("rev-parse", "HEAD")


@pytest.mark.long
def test_what_would_stop_a_pull_request_is_said_first_and_a_failure_loses_nothing(repo):
    assert "install gh" in repo.create().run("build", "--pr", code=1).stderr
    script(repo.bin / "gh", "echo 'not logged in' >&2; exit 4")
    repo.add_remote()
    assert "add --branch" in repo.run("build", "--pr", code=1).stderr
    assert repo.calls == []
    assert "not logged in" in repo.run("build", "--pr", "--branch", "night").stdout
