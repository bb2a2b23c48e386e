"""Whose files are whose, hooks, and the shapes that repositories come in."""

import os

import pytest

from tests.harness import CONFIG, GUIDE, PLAN, Scratch

TOKEN = "ghp_" + "a1B2" * 9


def test_uncommitted_inputs_ride_with_the_next_commit(repo):
    repo.create().write({"specs/new.md": "# New\n", GUIDE: "tip\n", PLAN: "- [ ] one\n- [ ] mine\n"})
    repo.engine("git stash -qu; work; tick")
    repo.run("build")
    assert repo.read("specs/new.md") == "# New\n"
    assert {"specs/new.md", GUIDE} <= repo.tracked
    assert (repo.read(PLAN), repo.status) == ("- [x] one\n- [x] mine\n", "")


@pytest.mark.parametrize("staged", [False, True])
def test_modified_files_are_refused_by_name(repo, staged):
    repo.create().write({"src/base.txt": "mine\n"})
    repo.git("add", "-u") if staged else None
    before = repo.status
    ran = repo.run("build", code=1)
    assert "src/base.txt" in ran.stderr
    assert "--include-dirty" in ran.stderr
    assert (repo.calls, repo.status) == ([], before)


def test_include_dirty_adopts_all_but_secrets_and_survives_parking(repo):
    repo.create(limits={"attempts": 1}).write({"src/base.txt": "staged\n"})
    repo.git("add", "-u")
    repo.write({"src/base.txt": "mine\n", "new.txt": "n", ".env": "K=hush", "t.py": TOKEN})
    repo.engine("echo BUG >> src/base.txt; tick")
    repo.run("build", "--include-dirty", code=4)
    assert repo.git("show", "HEAD:src/base.txt") == "mine"
    assert repo.status == "?? .env\n?? t.py"
    assert not repo.in_git_objects("hush")
    assert not repo.in_git_objects(TOKEN)
    assert repo.reachable("+staged")


def test_include_dirty_with_a_finished_plan_commits(repo):
    repo.create("- [x] one\n").write({"src/base.txt": "mine\n"})
    repo.run("build", "--include-dirty")
    assert (repo.status, repo.calls) == ("", [])


def test_the_users_files_are_never_committed_and_come_back(repo):
    repo.create(["one", "two"], files={".gitignore": ".env\nout/\n"})
    repo.write({"notes/a b.txt": "private", ".env": "K=hush", "out/big": "built"})
    (repo.root / "notes/a b.txt").chmod(0o751)
    (repo.root / "link").symlink_to("nowhere")
    repo.engine("work; tick; rm -r notes link .env; : > .gitignore")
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


def test_an_overwritten_untracked_file_can_be_restored(repo):
    repo.create().write({"diary.txt": "private\n"})
    repo.engine("work; tick; echo oops > diary.txt")
    assert "never committed: diary.txt" in repo.run("build").stdout
    repo.restore("diary.txt")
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
    assert repo.git("diff", "--name-only", "HEAD~2", "HEAD").split() == [PLAN, "src/one.txt", "src/two.txt"]
    assert repo.read("src/base.txt") == "base\n"


def test_the_engine_may_stop_tracking_a_file(repo):
    repo.create()
    repo.engine("git rm -q --cached src/base.txt; echo base.txt > .gitignore; tick")
    repo.run("build")
    assert "src/base.txt" not in repo.tracked
    assert repo.has("src/base.txt")


ODD = r"""
for name in './-rf' 'a b.txt' 'é ü.txt' '*' ':(top)x' 'q"uote' "$(printf 'new\nline')"; do
  echo "$CONTENT" > "src/$name"; echo x > "$name"
done
rm src/base.txt; mkdir src/base.txt; printf '\0\1\r\n' > src/base.txt/bin; chmod +x src/base.txt/bin
rm -r folder; ln -s src folder; tick
"""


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


def test_parking_in_a_repository_with_no_commit(repo):
    repo.create(["one", "two"], commit=False, limits={"attempts": 1})
    repo.engine("work BUG; tick")
    repo.run("build", code=4)
    assert repo.tracked == {PLAN, CONFIG, "specs/app.md", "src/two.txt"}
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


def test_working_inside_a_submodule(repo):
    with_submodule(repo)
    repo.root /= "lib"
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


@pytest.mark.parametrize("command", ["plan", "build"])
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


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_formatting_hook_is_obeyed_before_the_gate(repo, exit_code):
    repo.create(gate={"test": "! grep -rs ugly src"})
    repo.hook("pre-commit", f"grep -q ugly src/one.txt || exit 0; echo neat > src/one.txt; exit {exit_code}")
    repo.engine("work ugly; tick")
    repo.run("build")
    assert (repo.git("show", "HEAD:src/one.txt"), len(repo.calls)) == ("neat", 1)


@pytest.mark.parametrize(
    ("name", "hook"), [("pre-commit", "grep -q neat src/one.txt"), ("commit-msg", 'grep -q ^feat: "$1"')]
)
def test_a_refusing_hook_is_a_red_attempt(repo, name, hook):
    repo.create().hook(name, f"{hook} || {{ echo house rules; exit 1; }}")
    repo.engine("work; tick", "work neat; echo 'Subject: feat: one'")
    repo.run("build")
    assert "house rules" in repo.prompt(2)
    assert repo.subjects == ["feat: one"]


def test_what_a_hook_slips_into_the_commit_is_gated(repo):
    repo.create(limits={"attempts": 1})
    second_run = 'echo >> "$LOG/hook"; [ "$(grep -c "" "$LOG/hook")" = 2 ] || exit 0'
    repo.hook("pre-commit", f"{second_run}; echo BUG > src/one.txt; git add src")
    repo.run("build", code=4)
    repo.assert_never_red()


def test_a_hook_that_never_settles_lands_nothing(repo):
    repo.create(limits={"attempts": 1})
    repo.hook("pre-commit", "[ -f src/one.txt ] || exit 0; echo $$ >> src/one.txt; git add src")
    assert "keeps differing" in repo.run("build", code=4).stdout
    assert "src/one.txt" not in repo.tracked


def test_commits_are_signed_as_the_user_has_set(repo):
    repo.create()
    signer = 'cat >/dev/null; printf "\\n[GNUPG:] SIG_CREATED \\n" >&2; '
    signer += 'printf -- "-----BEGIN PGP SIGNATURE-----\\nsigned\\n-----END PGP SIGNATURE-----\\n"'
    repo.hook("signer", signer)
    repo.git("config", "gpg.program", str(repo.root / ".git/hooks/signer"))
    repo.git("config", "commit.gpgsign", "true")
    repo.run("build")
    assert "gpgsig" in repo.git("cat-file", "commit", "HEAD")


@pytest.mark.parametrize("content", ["fine", "BUG"])
def test_the_users_files_stay_theirs_when_their_folder_moves(repo, content):
    repo.create(limits={"attempts": 1}, files={"old/a": "", ".gitignore": "/old/local\n/old/data/\n"})
    repo.write(dict.fromkeys(("old/notes", "old/local", "old/data/x"), "private"))
    repo.engine(f"git mv old new; work {content}; tick")
    repo.run("build", code=0 if content == "fine" else 4)
    assert not repo.in_git_objects("private")
    assert all(map(repo.has, ("new/local", "new/data/x", "old/notes")))


def test_a_folder_in_a_files_place_is_saved_whole(repo):
    repo.create(limits={"attempts": 1}, files={"lib": "", ".gitignore": "*.db\n"}).write({"my.db": "data"})
    repo.engine("rm lib; mkdir lib; mv my.db lib; work BUG; tick")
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


@pytest.mark.parametrize("path", ["src/untracked", "src/base.txt"])
def test_a_change_that_git_does_not_see_voids_the_verdict(repo, path):
    repo.create("- [ ] one\n  - check: true\n", limits={"attempts": 1}).write({"src/untracked": ""})
    repo.git("update-index", "--assume-unchanged", "src/base.txt")
    repo.engine(f"echo BUG > {path}; tick", default="true")
    assert f"never committed: {path}" in repo.run("build", code=4).stdout


def test_a_hook_that_adds_everything_leaves_the_users_files_out(repo):
    repo.create().hook("pre-commit", "git add -A")
    repo.write({"my [1].txt": "private"})
    repo.run("build")
    assert not repo.in_git_objects("private")


def test_a_task_reopened_by_hand_can_be_ticked_again(repo):
    repo.create("- [x] one\n").write({PLAN: "- [ ] one\n"})
    repo.run("build")
    assert (repo.calls, repo.subjects) == (["build:one"], ["one"])


def test_a_linked_plan_is_refused(repo):
    repo.create().git("mv", PLAN, "TODO.md")
    (repo.root / PLAN).symlink_to("TODO.md")
    assert "symbolic link" in repo.run("build", code=1).stderr
