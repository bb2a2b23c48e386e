"""Pushing green commits."""

import pytest

from tests.helpers import HANG


@pytest.mark.long
def test_push_sends_each_green_commit(repo):
    remote = repo.create(["one", "two"]).add_remote()
    assert len(repo.run("build", "--push", "--json").events("pushed")) == 2
    assert repo.git("-C", str(remote), "rev-parse", "main") == repo.git("rev-parse", "HEAD")


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["rejected", "hanging", "no remote"])
def test_a_failed_push_never_stops_the_run(repo, trouble):
    repo.create(["one", "two"], push=True, limits={"git": "1s"})
    if trouble != "no remote":
        remote = repo.add_remote()
        repo.git("commit", "-q", "--amend", "-m", "Diverged")
        repo.hook("pre-push", HANG if trouble == "hanging" else "true")
    ran = repo.run("build")
    assert repo.subjects == ["one", "two"]
    assert {"rejected": "rejected", "hanging": "no answer in 1s", "no remote": "no remote"}[trouble] in ran.stdout
    assert trouble == "no remote" or repo.git("-C", str(remote), "log", "--format=%s") == "Start"
