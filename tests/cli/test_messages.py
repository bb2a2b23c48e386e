"""Messages that must name the real state of things."""

import sqlite3
from contextlib import closing

import pytest

from tests.helpers import json_answer
from vralphy.cli import GROUPS


def test_help_opens_with_the_everyday_commands(repo):
    text = repo.run("--help").stdout
    assert text.partition("Every day:\n")[2].split()[0] == "do"
    assert sorted(GROUPS, key=lambda title: text.index(f"{title}:")) == list(GROUPS)


@pytest.mark.long
def test_a_review_in_the_sandbox_names_the_branch(repo):
    repo.with_sandbox().create().write({"src/x": "x"})
    repo.commit("More")
    repo.engine(default=json_answer(criteria=[{"criterion": "It works", "met": True}]))
    assert "on branch main" in repo.run("review", "HEAD^..HEAD", code=None).stdout


@pytest.mark.long
def test_the_fix_workflow_shows_its_command_and_ends_when_that_passes(repo):
    repo.create().engine("echo 2 > src/x")
    shown = repo.run("run", "fix", "--input", "command=grep 2 src/x").stdout
    assert ("{check}" in shown, "sh -c grep 2 src/x" in shown) == (False, True)
    assert ("pass 2 of 5" in shown, "pass 3 of 5" in shown) == (True, False)


@pytest.mark.long
def test_init_in_an_empty_project_makes_no_call(repo):
    repo.create([], commit=False)
    (repo.root / "src/base.txt").unlink()
    repo.write({"README.md": "# App\n", ".gitignore": "x\n", "LICENSE": "MIT\n"})
    repo.run("init")
    assert repo.calls == []


@pytest.mark.long
def test_a_refused_merge_speaks_to_the_user(repo):
    repo.create().run("build", "--worktree")
    repo.write({"src/one.txt": "mine"})
    said = repo.run("threads", "merge", code=4).text
    assert "your uncommitted changes to src/one.txt are in the way" in said


@pytest.mark.long
def test_a_locked_journal_is_no_full_disk(repo):
    repo.create().run("tell", "x")
    with closing(sqlite3.connect(repo.root / ".git/vralphy/journal.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        said = repo.run("tell", "y", code=1).stderr
    assert ("locked" in said, "disk" in said) == (True, False)
