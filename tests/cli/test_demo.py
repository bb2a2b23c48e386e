"""`demo`."""

import subprocess
import sys

import pytest

from tests.harness import PLAN
from tests.helpers import PLAYBOOK


@pytest.mark.long
def test_the_demo_needs_nothing_and_every_commit_is_green(repo):
    (repo.home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n[commit]\ngpgsign = true\n")
    ran = repo.run("demo", ".")
    assert "a script, not a model" in ran.stdout
    assert ran.stdout.count("red (exit 1)") == 1
    commits = repo.git("rev-list", "HEAD").split()
    assert len(commits) == 4
    for commit in commits:
        repo.git("checkout", "-q", commit)
        subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=repo.root, env=repo.env, check=True)
    assert "not empty" in repo.run("demo", ".", code=1).stderr


@pytest.mark.long
def test_the_demo_with_a_named_engine(repo):
    repo.pose_as("codex")
    done = """echo '{"type": "turn.completed"}'"""
    repo.engine(f"echo '- [ ] one' > {PLAN}; {done}", done, default=f"work; tick; {done}")
    repo.run("demo", "--engine", "codex", ".")
    assert repo.calls[-1] == "build:one"


@pytest.mark.long
def test_the_demo_shows_a_lesson_and_the_final_check(repo):
    text = repo.with_side_calls().run("demo", ".").stdout
    assert "scenario 4-command-otter fails" in text
    assert "5 of 5 criteria met" in text
    assert "ties follow the alphabet" in repo.git("show", f"HEAD:{PLAYBOOK}")
