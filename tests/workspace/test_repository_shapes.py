"""Odd paths, submodules, linked worktrees, subfolders and git settings."""

import os

import pytest

from tests.harness import CONFIG, PLAN, PLANNED, Scratch
from tests.helpers import long_case

ODD = r"""
for name in './-rf' 'a b.txt' 'é ü.txt' '*' ':(top)x' 'q"uote' "$(printf 'new\nline')"; do
  echo "$CONTENT" > "src/$name"; echo x > "$name"
done
rm src/base.txt; mkdir src/base.txt; printf '\0\1\r\n' > src/base.txt/bin; chmod +x src/base.txt/bin
rm -r folder; ln -s src folder; tick
"""


@pytest.mark.long
@pytest.mark.parametrize("green", [True, False])
def test_odd_paths_land_or_park_and_come_back(tmp_path, green):
    repo = Scratch(tmp_path.resolve(), "-my prøject [1]")
    repo.create(limits={"attempts": 1}, files={"folder/file": "f"})
    repo.engine(f"CONTENT={'ok' if green else 'BUG'}\n{ODD}\ngit add -A; git commit -qm mine")
    repo.run("-C", str(repo.root), "build", cwd=repo.home, code=0 if green else 4)
    assert repo.status == ""
    if not green:
        assert repo.read("folder/file") == "f"
        repo.assert_never_red()
        repo.run("restore", "last")
        repo.commit("Restored")
    assert {"-rf", "src/é ü.txt", "*", ":(top)x", "new\nline", "folder"} <= repo.tracked
    assert repo.read("src/base.txt/bin") == "\0\1\r\n"
    assert os.access(repo.root / "src/base.txt/bin", os.X_OK)


@pytest.mark.long
def test_parking_in_a_repository_with_no_commit(repo):
    repo.create(["one", "two"], commit=False, limits={"attempts": 1})
    repo.engine("work BUG; tick")
    repo.run("build", code=4)
    assert repo.tracked == {PLAN, PLANNED, CONFIG, "specs/app.md", "src/two.txt"}
    repo.restore("src/one.txt")
    assert repo.read("src/one.txt") == "BUG\n"


def test_a_linked_worktree(repo):
    main = repo.create().root
    repo.git("worktree", "add", "-q", "-b", "night", "../linked")
    repo.root = repo.folder / "linked"
    repo.engine("work; tick; git add -A; git commit -qm mine")
    repo.run("build")
    assert repo.subjects == ["one"]
    repo.root = main
    assert (repo.subjects, repo.status) == ([], "")
    assert repo.run("status", "--json").json["last_run"] is None


def with_submodule(repo):
    repo.create().git("clone", "-q", ".", "../library")
    repo.git("submodule", "-q", "add", "../library", "lib")
    repo.commit("Add lib")


@pytest.mark.long
def test_working_inside_a_submodule(repo):
    with_submodule(repo)
    repo.approve_settings().root /= "lib"
    repo.engine("work; tick; git add -A; git commit -qm mine")
    repo.run("build")
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_changes_in_a_submodule_are_saved_and_never_land(repo):
    with_submodule(repo)
    repo.write({PLAN: "- [ ] one\n- [ ] two\n"})
    repo.engine("work; tick; echo edited > lib/src/base.txt", "true", "true")
    repo.run("build", code=4)
    assert "lib is a submodule" in repo.prompt(2)
    assert (repo.status, repo.subjects[-1]) == ("", "two")
    repo.restore("lib/src/base.txt")
    assert repo.read("lib/src/base.txt") == "edited\n"


def test_a_subfolder_of_a_monorepo(repo):
    repo.git("init", "-q")
    repo.write({"other/file": "x"})
    top, repo.root = repo.root, repo.root / "apps/web"
    repo.write({PLAN: "- [ ] one\n", "src/locked": "1"})
    repo.configure(gate={"test": "test -d .vralphy && grep 1 src/locked", "protect": ["src/locked"]})
    repo.commit("Start")
    repo.engine("work; tick; echo 2 > src/locked")
    repo.run("build", cwd=repo.root / "src")
    repo.root = top
    assert repo.git("show", "--name-only", "--format=").split() == [f"apps/web/{PLAN}", "apps/web/src/one.txt"]


def test_a_detached_head_is_refused(repo):
    repo.create().git("switch", "-q", "--detach")
    assert "git switch -c" in repo.run("build", code=1).stderr
    assert repo.calls == []


@pytest.mark.parametrize("command", ["plan", long_case("build")])
def test_a_missing_identity_is_said_before_any_call(repo, command):
    repo.create()
    (repo.home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    assert "git config user.email" in repo.run(command, code=1).stderr
    assert repo.calls == []


def test_inherited_git_variables_and_settings_do_not_mislead(repo):
    repo.create()
    for key, value in {
        "color.ui": "always",
        "status.showUntrackedFiles": "no",
        "diff.renames": "copies",
        "core.logAllRefUpdates": "false",
        "commit.cleanup": "strip",
    }.items():
        repo.git("config", key, value)
    repo.engine("work; tick; git add -A; git commit -qm mine; echo 'Subject: #12 done'")
    repo.run("build", env={"GIT_DIR": "/nowhere", "GIT_INDEX_FILE": "/nowhere/index"})
    assert repo.subjects == ["#12 done"]


def test_a_linked_plan_is_refused(repo):
    repo.create().git("mv", PLAN, "TODO.md")
    (repo.root / PLAN).symlink_to("TODO.md")
    assert "symbolic link" in repo.run("build", code=1).stderr
