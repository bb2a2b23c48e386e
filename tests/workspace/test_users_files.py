"""What the user has outside their commits: a run does not see it, and never changes it."""

import os

import pytest

from tests.harness import CONFIG, GUIDE, PLAN, PLANNED
from tests.helpers import SECRET, as_person, long_case


def test_uncommitted_inputs_ride_with_the_next_commit(repo):
    repo.create().write({"specs/new.md": "# New\n", GUIDE: "tip\n", PLAN: "- [ ] one\n- [ ] mine\n"})
    repo.engine("git stash -qu; work; tick")
    repo.run("build")
    assert repo.read("specs/new.md") == "# New\n"
    assert {"specs/new.md", GUIDE} <= repo.tracked
    assert (repo.read(PLAN), repo.status) == ("- [x] one\n- [x] mine\n", "")


@pytest.mark.parametrize("staged", [False, long_case(True)])
def test_a_run_starts_from_head_and_names_the_changes_that_it_does_not_see(repo, staged):
    repo.create().write({"src/base.txt": "BUG\n", "new": ""})
    repo.git("add", "-A") if staged else None
    before = repo.status
    assert "does not see your uncommitted changes to new, src/base.txt" in repo.run("build").stdout
    assert (repo.subjects, repo.status, repo.read("src/base.txt")) == (["one"], before, "BUG\n")


@pytest.mark.long
def test_adopted_changes_get_a_commit_of_their_own_and_may_be_edited_further(repo):
    repo.create().write({"src/base.txt": "mine\n"})
    repo.configure(gate={"test": as_person(repo, "echo later > src/base.txt")})
    repo.run("build", "--include-dirty")
    assert repo.subjects == ["Commit the adopted changes", "one"]
    assert (repo.git("show", "HEAD~1:src/base.txt"), repo.read("src/base.txt")) == ("mine", "later\n")


@pytest.mark.long
def test_adopted_changes_that_are_red_land_with_their_repair(repo):
    repo.create().write({"src/base.txt": "BUG\n", "new": "mine"})
    repo.engine("echo mended > src/base.txt")
    repo.run("build", "--include-dirty")
    assert (repo.subjects, repo.status, repo.read("src/base.txt")) == (["Make the gate pass", "one"], "", "mended\n")
    assert "new" in repo.tracked


def test_include_dirty_adopts_all_but_secrets_and_survives_parking(repo):
    repo.create(limits={"attempts": 1}).write({"src/base.txt": "staged\n"})
    repo.git("add", "-u")
    repo.write({"src/base.txt": "mine\n", "new.txt": "n", ".env": "K=hush", "t.py": SECRET})
    repo.engine("echo BUG >> src/base.txt; tick")
    repo.run("build", "--include-dirty", code=4)
    assert repo.git("show", "HEAD:src/base.txt") == "mine"
    assert repo.status == "?? .env\n?? t.py"
    assert not repo.in_git_objects("hush")
    assert not repo.in_git_objects(SECRET)
    assert repo.reachable("+staged")


def test_include_dirty_with_a_finished_plan_commits(repo):
    repo.create("- [x] one\n").write({"src/base.txt": "mine\n"})
    repo.run("build", "--include-dirty")
    assert (repo.status, repo.calls) == ("", [])


def test_the_users_files_are_never_committed_or_removed(repo):
    repo.create(["one", "two"], files={".gitignore": ".env\nout/\n"})
    repo.write({"notes/a b.txt": "private", ".env": "K=hush", "out/big": "built"})
    (repo.root / "notes/a b.txt").chmod(0o751)
    (repo.root / "link").symlink_to("nowhere")
    repo.engine("work; tick; rm -rf notes link .env; git clean -qfdx; : > .gitignore")
    repo.run("build")
    assert (repo.read("notes/a b.txt"), repo.read(".env")) == ("private", "K=hush")
    assert (repo.root / "notes/a b.txt").stat().st_mode & 0o777 == 0o751
    assert os.readlink(repo.root / "link") == "nowhere"
    assert not any(map(repo.in_git_objects, ("private", "hush", "built")))


def test_the_users_files_stay_out_of_refs_when_the_engine_commits_them(repo):
    repo.create().write({"diary.txt": "private\n"})
    repo.engine("work; tick; git add -A; git commit -qm all")
    repo.run("build")
    assert not repo.reachable("private")
    assert repo.status == "?? diary.txt"


@pytest.mark.long
def test_an_untracked_file_is_not_overwritten_by_work_of_the_same_name(repo):
    repo.create().write({"diary.txt": "private\n"})
    repo.engine("work; tick; echo oops > diary.txt")
    assert "your uncommitted changes to diary.txt are in the way" in repo.run("build", code=4).text
    assert repo.read("diary.txt") == "private\n"
    assert not repo.in_git_objects("private")


def test_an_ignored_vralphy_folder_survives_git_clean(repo):
    repo.create(["one", "two"], files={".gitignore": ".vralphy\n", GUIDE: "the tip\n"})
    repo.engine("git clean -qfdx; work; tick")
    repo.run("build")
    assert "the tip" in repo.prompt(2)
    assert repo.has(CONFIG)
    assert not any(path.startswith(".vralphy") for path in repo.tracked)


def test_by_products_and_nested_repositories_are_never_staged(repo):
    repo.create(["one", "two"], gate={"test": "echo $$ > report.out; echo $$ >> src/base.txt"})
    folders = "mkdir -p node_modules/a a/__pycache__ py/lib target"
    files = "touch node_modules/a/i.js a/__pycache__/x.pyc py/pyvenv.cfg py/lib/m.py target/CACHEDIR.TAG"
    nested = "git init -q inner; git -C inner commit -q --allow-empty -m x"
    repo.engine(f"work; tick; {folders}; {files}; {nested}; git add -A")
    repo.run("build")
    assert repo.git("diff", "--name-only", "HEAD~2", "HEAD").split() == [PLANNED, PLAN, "src/one.txt", "src/two.txt"]
    assert repo.read("src/base.txt") == "base\n"


def test_the_engine_may_stop_tracking_a_file(repo):
    repo.create()
    repo.engine("git rm -q --cached src/base.txt; echo base.txt > .gitignore; tick")
    repo.run("build")
    assert "src/base.txt" not in repo.tracked
    assert repo.has("src/base.txt")


@pytest.mark.parametrize("content", ["fine", long_case("BUG")])
def test_the_users_files_stay_where_they_are_when_their_folder_moves(repo, content):
    repo.create(limits={"attempts": 1}, files={"old/a": "", ".gitignore": "/old/local\n/old/data/\n"})
    repo.write(dict.fromkeys(("old/notes", "old/local", "old/data/x"), "private"))
    repo.engine(f"git mv old new; work {content}; tick")
    repo.run("build", code=0 if content == "fine" else 4)
    assert not repo.in_git_objects("private")
    assert all(map(repo.has, ("old/local", "old/data/x", "old/notes")))


@pytest.mark.long
def test_a_folder_in_a_files_place_is_saved_whole(repo):
    repo.create(limits={"attempts": 1}, files={"lib": "", ".gitignore": "*.db\n"})
    repo.engine("rm lib; mkdir lib; printf data > lib/my.db; work BUG; tick")
    repo.run("build", code=4)
    repo.restore("lib/my.db")
    assert repo.read("lib/my.db") == "data"


def test_a_leftover_that_the_engine_then_writes_is_its_work(repo):
    gate = "[ ! -f src/one.txt ] || grep -s right expected || { touch expected; false; }"
    repo.create(gate={"test": gate}).engine("work; tick", "echo right > expected")
    repo.run("build")
    assert repo.git("show", "HEAD:expected") == "right"


def test_what_a_formatter_in_the_gate_fixed_is_what_lands(repo):
    repo.create(gate={"lint": "for f in $(grep -rl BUG src); do echo neat > $f; done"})
    repo.engine("work BUG; tick")
    repo.run("build")
    assert repo.git("show", "HEAD:src/one.txt") == "neat"


@pytest.mark.parametrize("path", ["src/untracked", long_case("src/base.txt")])
def test_a_change_that_the_users_git_does_not_see_is_not_overwritten(repo, path):
    repo.create().git("update-index", "--assume-unchanged", "src/base.txt")
    repo.write({path: "mine\n"})
    repo.engine(f"echo engines > {path}; tick")
    assert f"{path} are in the way" in repo.run("build", code=4).text
    assert repo.read(path) == "mine\n"


def test_a_task_reopened_by_hand_can_be_ticked_again(repo):
    repo.create("- [x] one\n").write({PLAN: "- [ ] one\n"})
    repo.run("build")
    assert (repo.calls, repo.subjects) == (["build:one"], ["one"])


@pytest.mark.long
def test_the_engine_has_the_users_local_settings_and_commits_none(repo):
    local = dict.fromkeys(
        ("CLAUDE.local.md", ".mcp.json", ".claude/settings.local.json", ".agents/skills/a/x"), "mine\n"
    )
    repo.create(["one", "two"], files={".gitignore": "*.local.*\n"}).write(local)
    repo.engine(default=f'cat {" ".join(local)} >> "$LOG/seen"; echo x >> .mcp.json; git add -fA; work; tick')
    repo.run("build")
    assert repo.logged("seen") == "mine\n" * 8
    assert (repo.tracked & local.keys(), repo.read(".mcp.json")) == (set(), "mine\n")
