"""`restore`."""

import pytest

from tests.helpers import park_a_task


@pytest.mark.long
def test_restore_lists_and_merges_with_later_commits(repo):
    assert "src/list.txt" in park_a_task(repo).run("restore").stdout
    repo.write({"src/list.txt": "1\n2\n3\n4\nfive\n"})
    repo.commit("Later")
    repo.run("restore", "1")
    assert repo.read("src/list.txt") == "BUG\n2\n3\n4\nfive\n"
    assert "no saved work 9" in repo.run("restore", "9", code=1).stderr


@pytest.mark.long
def test_restore_shows_conflicts_and_saves_what_it_replaces(repo):
    park_a_task(repo).write({"src/list.txt": "one\n2\n3\n4\n5\n"})
    repo.commit("Later")
    repo.write({"src/list.txt": "uncommitted\n"})
    restored = repo.run("restore", "1", "--json").json
    assert restored["conflicts"] == ["src/list.txt"]
    assert "<<<<<<< current\none\n=======\nBUG" in repo.read("src/list.txt")
    repo.run("restore", str(restored["backup"]))
    assert repo.read("src/list.txt") == "uncommitted\n"


@pytest.mark.long
def test_restore_does_not_clear_a_folder(repo):
    (park_a_task(repo).root / "src/list.txt").unlink()
    repo.write({"src/list.txt/mine": "x"})
    assert "in the way" in repo.run("restore", "1", code=1).stderr
    assert repo.has("src/list.txt/mine")


@pytest.mark.long
def test_work_in_a_submodule_comes_back_whole_and_merged(repo):
    repo.create(limits={"attempts": 1}).write({"../lib/list": "1\n2\n3\n4\n5\n", "../lib/old": ""})
    repo.sh("cd ../lib; git init -q; git add .; git commit -qm Lib")
    repo.sh("git submodule add -q ../lib lib; git commit -qm Submodule")
    repo.engine(default="cd lib; sed -i s/1/one/ list; rm -f old; echo > new")
    repo.run("build", code=4)
    repo.sh("cd lib; sed -i s/5/five/ list; git commit -qam Later; cd ..; git commit -qam Bump")
    assert repo.run("restore", "1", "--json").json["conflicts"] == []
    assert (repo.read("lib/list"), repo.has("lib/old"), repo.has("lib/new")) == ("one\n2\n3\n4\nfive\n", False, True)
