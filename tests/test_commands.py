"""`status`, `restore`, `cleanup`, `demo`, and the command line as a whole."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness import CONFIG, GUIDE, PLAN


def test_status_before_and_after_a_run(repo):
    repo.create("- [x] a\n- [ ] T2: b\n- [!] c\n  - blocked: ask Kim\n")
    status = repo.run("--json", "status").json
    assert (status["tasks"], status["next"], status["last_run"]) == ({"open": 1, "done": 1, "blocked": 1}, "b", None)
    repo.run("build", code=4)
    text = repo.run("status", "-C", str(repo.root / "src"), cwd=repo.home).stdout
    for expected in ("0 open, 2 done, 1 blocked", "c: ask Kim", "finished", "1 commit;", "exit 4"):
        assert expected in text


def test_an_error_is_json_too(repo):
    assert repo.run("status", "--json", code=1).json["code"] == 1


@pytest.mark.parametrize(("damage", "message"), [("version", "newer vralphy"), ("bytes", "move it away")])
def test_a_journal_that_cannot_be_read_is_named(repo, damage, message):
    repo.create().run("build")
    journal = repo.root / ".git/vralphy/journal.sqlite"
    if damage == "version":
        with closing(sqlite3.connect(journal)) as db:
            db.execute("PRAGMA user_version = 99")
    else:
        journal.write_text("not a database" * 100)
    assert message in repo.run("build", code=1).stderr


def parked(repo):
    repo.create(limits={"attempts": 1}, files={"src/list.txt": "1\n2\n3\n4\n5\n"})
    repo.engine("printf 'BUG\\n2\\n3\\n4\\n5\\n' > src/list.txt; tick")
    repo.run("build", code=4)
    return repo


def test_restore_lists_and_merges_with_later_commits(repo):
    assert "src/list.txt" in parked(repo).run("restore").stdout
    repo.write({"src/list.txt": "1\n2\n3\n4\nfive\n"})
    repo.commit("Later")
    repo.run("restore", "1")
    assert repo.read("src/list.txt") == "BUG\n2\n3\n4\nfive\n"
    assert "no saved work 9" in repo.run("restore", "9", code=1).stderr


def test_restore_shows_conflicts_and_saves_what_it_replaces(repo):
    parked(repo).write({"src/list.txt": "one\n2\n3\n4\n5\n"})
    repo.commit("Later")
    repo.write({"src/list.txt": "uncommitted\n"})
    restored = repo.run("restore", "1", "--json").json
    assert restored["conflicts"] == ["src/list.txt"]
    assert "<<<<<<< current\none\n=======\nBUG" in repo.read("src/list.txt")
    repo.run("restore", str(restored["backup"]))
    assert repo.read("src/list.txt") == "uncommitted\n"


def test_restore_does_not_clear_a_folder(repo):
    (parked(repo).root / "src/list.txt").unlink()
    repo.write({"src/list.txt/mine": "x"})
    assert "in the way" in repo.run("restore", "1", code=1).stderr
    assert repo.has("src/list.txt/mine")


@pytest.mark.long
def test_cleanup_lists_asks_and_keeps_what_matters(repo):
    parked(repo).write({GUIDE: "uncommitted"})
    assert GUIDE in repo.run("cleanup", "--dry-run").stdout
    repo.run("cleanup", stdin="n\n", code=1)
    assert repo.has(CONFIG)
    repo.run("cleanup", stdin="y\n")
    assert [repo.has(name) for name in (".vralphy", PLAN, "specs/app.md")] == [False, True, True]
    assert not list((repo.root / ".git/vralphy/transcripts").iterdir())
    assert "Nothing to remove" in repo.run("cleanup", "--yes").stdout
    repo.restore("src/list.txt")
    repo.restore(GUIDE)
    assert repo.read(GUIDE) == "uncommitted"


def test_cleanup_removes_more_when_told(repo):
    parked(repo).run("cleanup", "--yes", "--specs", "--plan", "--saved")
    assert not any(map(repo.has, (".vralphy", PLAN, "specs")))
    assert repo.git("for-each-ref", "refs/vralphy") == ""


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


def test_the_demo_with_a_named_engine(repo):
    repo.pose_as("codex")
    done = """echo '{"type": "turn.completed"}'"""
    repo.engine(f"echo '- [ ] one' > {PLAN}; {done}", done, default=f"work; tick; {done}")
    repo.run("demo", "--engine", "codex", ".")
    assert repo.calls[-1] == "build:one"
