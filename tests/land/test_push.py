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
def test_a_failed_push_lets_the_run_go_on_and_is_no_exit_0(repo, trouble):
    repo.create(["one", "two"], push=True, limits={"git": "1s"})
    if trouble != "no remote":
        remote = repo.add_remote()
        repo.git("commit", "-q", "--amend", "-m", "Diverged")
        repo.hook("pre-push", HANG if trouble == "hanging" else "true")
    ran = repo.run("build", code=4)
    assert repo.subjects == ["one", "two"]
    assert {"rejected": "rejected", "hanging": "no answer in 1s", "no remote": "no remote"}[trouble] in ran.stdout
    assert trouble == "no remote" or repo.git("-C", str(remote), "log", "--format=%s") == "Start"


@pytest.mark.long
def test_the_pre_push_hook_runs_confined_on_the_commit_and_can_refuse_it(confined):
    remote = confined.create(["one", "two"], push=True, sandbox_writable=[str(confined.log)]).add_remote()
    start = confined.git("rev-parse", "HEAD")
    hook = 'echo "$1 $(cat) ${DATABASE_URL:-}" >> "$LOG/pushes"; rm -f ~/thesis; test ! -e src/two.txt'
    confined.hook("pre-push", hook)
    (confined.home / "thesis").touch()
    ran = confined.run("build", "--json", code=4, env={"DATABASE_URL": "postgres://localhost/shop"})
    first = ran.events("committed")[0]["commit"]
    assert [event["ok"] for event in ran.events("pushed")] == [True, False, False]
    assert confined.logged("pushes").split("\n")[0] == f"origin refs/heads/main {first} refs/heads/main {start} "
    assert confined.git("-C", str(remote), "rev-parse", "main") == first
    assert (confined.home / "thesis").exists()


@pytest.mark.long
def test_large_files_are_pushed_with_their_commit(repo):
    if not repo.offer("git-lfs"):
        pytest.skip("git-lfs is missing")
    remote = repo.create(push=True, files={".gitattributes": "*.bin filter=lfs -text\n"}).add_remote()
    repo.git("lfs", "install", "--local")
    repo.engine("echo large > src/a.bin; tick")
    assert repo.run("build", "--json").events("pushed")[0]["ok"]
    assert [file.read_text() for file in (remote / "lfs/objects").rglob("*") if file.is_file()] == ["large\n"]
