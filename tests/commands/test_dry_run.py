"""`build --dry-run`."""

from tests.harness import GATE


def test_dry_run_shows_and_runs_nothing(repo):
    repo.create("- [ ] one\n  - check: make check\n").pose_as("codex")
    ran = repo.run("--engine", "codex", "build", "--dry-run", "--model", "m1")
    for expected in ("Task:    one", "codex exec --json -m m1", GATE, "make check", "It works."):
        assert expected in ran.stdout
    assert (repo.calls, repo.gate_runs, repo.has(".git/vralphy")) == ([], 0, False)
