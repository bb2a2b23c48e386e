"""A person works in their checkout during a run, and the run's commits reach their branch around that."""

import re
import shutil

import pytest

from tests.harness import GUIDE, PLAN, script, wait_for
from tests.helpers import COMMIT_ALL, as_person, crash, long_case

WAITING = "vralphy/waiting/main"
THEIRS = "echo hi > theirs; git add theirs; git commit -qm Theirs theirs"
LINES = "".join(f"{number}\n" for number in range(20))


def test_a_persons_commit_becomes_the_base(repo):
    repo.create(["one", "two"])
    person = as_person(
        repo, f"echo hi > theirs; echo '- [ ] one' > {PLAN}; git add theirs {PLAN}; git commit -qm Theirs"
    )
    repo.engine(f"work; {person}; tick; {COMMIT_ALL}")
    repo.run("build")
    assert (repo.subjects, repo.status) == (["Theirs", "one"], "")


@pytest.mark.long
def test_a_persons_red_commit_during_the_gate_is_repaired_at_no_cost_to_the_task(repo):
    person = as_person(repo, "echo BUG > src/p; git add src/p; git commit -qm Theirs src/p")
    once = f"if [ -f src/one.txt ] && [ ! -f src/p ]; then {person}; fi"
    repo.create(gate={"test": f"{once}; ! grep -rs BUG src"}, limits={"attempts": 1})
    repo.engine("work; tick", "echo fixed > src/p")
    repo.run("build")
    assert repo.subjects == ["Theirs", "Make the gate pass", "one"]


def test_edits_staged_versions_and_stashes_stay_as_the_person_left_them(repo):
    repo.create(["one", "two"], files={"a": "a\n", "b": "b\n"})
    person = "echo stashed > a; git stash -q; echo staged > b; git add b; echo typed > b; echo private > notes"
    repo.engine(f"{as_person(repo, person)}; git stash pop; git clean -qfdx; git add -A; work; tick")
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one", "two"], "MM b\n?? notes")
    assert (repo.read("b"), repo.git("show", ":b"), repo.git("show", "stash:a")) == ("typed\n", "staged", "stashed")
    assert not repo.in_git_objects("private")


def test_after_a_switch_the_runs_branch_moves_and_the_persons_does_not(repo):
    repo.create(["one", "two"])
    repo.engine(f"work; tick; {as_person(repo, 'git switch -qc theirs')}")
    repo.run("build")
    assert (repo.subjects, repo.status, repo.has("src/one.txt")) == ([], "", False)
    repo.git("switch", "-q", "main")
    assert (repo.subjects, repo.status, repo.read(PLAN)) == (["one", "two"], "", "- [x] one\n- [x] two\n")
    assert repo.run("status", "--json").json["unmerged"] == []


@pytest.mark.long
def test_a_branch_that_another_worktree_has_is_delivered_there(repo):
    repo.create()
    repo.engine(f"work; tick; {as_person(repo, 'git switch -qc theirs; git worktree add -q ../other main')}")
    repo.run("build")
    repo.root = repo.folder / "other"
    assert (repo.subjects, repo.status, repo.read("src/one.txt")) == (["one"], "", "fine\n")


def test_a_person_may_withdraw_the_task_in_hand(repo):
    person = as_person(repo.create(["one", "two"]), f"echo '- [ ] new' > {PLAN}; git commit -qam Theirs")
    repo.engine(f"work; {person}")
    repo.run("build")
    assert (repo.subjects, repo.calls) == (["Theirs", "new"], ["build:one", "build:new"])
    assert "src/one.txt" in repo.saves()[0]["files"]


def test_tasks_and_answers_are_taken_between_tasks_and_spec_edits_are_not(repo):
    repo.create()
    edits = f"echo '- [ ] mine' >> {PLAN}; echo Later >> specs/app.md; echo '- Use tabs' > .vralphy/decisions.md"
    repo.engine(f"work; tick; {as_person(repo, edits)}")
    repo.run("build")
    assert (repo.subjects, repo.read(PLAN)) == (["one", "mine"], "- [x] one\n- [x] mine\n")
    assert ("Use tabs" in repo.prompt(2), "Later" in repo.prompt(2), repo.status) == (True, False, " M specs/app.md")


@pytest.mark.long
def test_both_sides_edits_to_the_guide_are_kept(repo):
    repo.create(files={GUIDE: LINES})
    repo.engine(f"work; tick; echo engines >> {GUIDE}; {as_person(repo, f'sed -i 1s/.*/mine/ {GUIDE}')}")
    repo.run("build")
    assert repo.read(GUIDE) == "mine\n" + LINES[2:] + "engines\n"
    assert repo.git("show", f"HEAD:{GUIDE}") == LINES + "engines"


@pytest.mark.parametrize(
    ("obstacle", "cure"),
    [
        ("echo mine > src/base.txt", "git stash -q"),
        long_case("echo mine > src/base.txt; git add src; git show HEAD:src/base.txt > src/base.txt", "git reset -q"),
        long_case("echo mine > src/one.txt", "rm src/one.txt"),
        long_case("echo mine > src/one.txt; echo one.txt >> .git/info/exclude", "rm src/one.txt"),
        long_case("mkdir src/one.txt; echo mine > src/one.txt/x", "rm -r src/one.txt"),
        long_case("rm src/base.txt", "git checkout -q src"),
        long_case("chmod +x src/base.txt", "chmod -x src/base.txt"),
        long_case("git rev-parse HEAD > .git/MERGE_HEAD", "rm .git/MERGE_HEAD"),
    ],
)
def test_work_waits_while_something_is_in_the_way_and_one_command_delivers_it(repo, obstacle, cure):
    repo.create(["one", "two"])
    record = 'git status --porcelain > "$LOG/status"; git diff HEAD > "$LOG/diff"'
    repo.engine(f"work; echo more >> src/base.txt; git add -f src; tick; {as_person(repo, f'{obstacle}; {record}')}")
    ran = repo.run("build", code=4)
    assert f"`vralphy threads merge {WAITING}` delivers it" in ran.text
    assert (repo.subjects, repo.status) == ([], repo.logged("status").rstrip("\n"))
    assert repo.git("diff", "HEAD") == repo.logged("diff").rstrip("\n")
    assert "Waiting to be merged" in repo.run("report").stdout
    assert repo.run("threads", "merge", code=None).code in (1, 4)
    repo.sh(cure)
    repo.run("threads", "merge", WAITING)
    assert (repo.subjects, repo.status, len(repo.calls)) == (["one", "two"], "", 2)
    repo.assert_no_threads_left()


@pytest.mark.long
def test_a_file_that_holds_the_delivered_bytes_is_not_in_the_way(repo):
    repo.create().engine(f"work; tick; {as_person(repo, 'echo fine > src/one.txt')}")
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one"], "")


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--parallel=2"]])
def test_waiting_commits_are_replayed_once_the_person_commits(repo, flags):
    repo.create(["T1: one", "T2: two\n  - after: T1"], files={"src/list": LINES})
    repo.by_task(
        one=f"echo end >> src/list; tick; {as_person(repo, 'sed -i 1s/.*/mine/ src/list')}",
        two=f"work; tick; {as_person(repo, 'git commit -qam Theirs')}",
    )
    repo.run("build", *flags)
    assert (repo.subjects, repo.status) == (["Theirs", "one", "two"], "")
    assert repo.read("src/list") == "mine\n" + LINES[2:] + "end\n"
    commits = [commit["id"] for row in repo.run("report", "--json").json["tasks"] for commit in row["commits"]]
    assert commits == repo.git("rev-parse", "HEAD~1", "HEAD").split()
    repo.assert_no_threads_left()


@pytest.mark.long
def test_waiting_commits_that_conflict_stay_on_their_branch_until_merged_by_hand(repo):
    repo.create(["one", "two"])
    repo.engine(
        f"echo engines > src/base.txt; tick; {as_person(repo, 'echo mine > src/base.txt')}",
        f"work; tick; {as_person(repo, 'git commit -qam Theirs')}",
    )
    assert f"`git merge {WAITING}` takes it by hand" in repo.run("build", code=4).text
    assert "could not be delivered" in repo.run("build", code=4).text
    assert (repo.subjects, repo.read("src/base.txt"), len(repo.calls)) == (["Theirs"], "mine\n", 2)
    repo.git("merge", "-q", "-Xours", WAITING)
    repo.run("build")
    assert (len(repo.calls), repo.git("branch", "--format=%(refname:short)")) == (2, "main")


@pytest.mark.long
def test_commits_that_the_person_takes_back_do_not_return_with_waiting_ones(repo):
    repo.create(["one", "two"]).sh(THEIRS)
    repo.engine(
        f"work; tick; {as_person(repo, 'echo mine > src/one.txt')}",
        f"work; tick; {as_person(repo, 'rm src/one.txt; git reset -q --hard HEAD~1')}",
    )
    repo.run("build")
    assert (repo.subjects, repo.has("theirs")) == (["one", "two"], False)


@pytest.mark.long
@pytest.mark.parametrize("is_journal_lost", [False, True])
def test_waiting_commits_outlive_a_crash_and_a_gc(repo, is_journal_lost):
    repo.create(["one", "two"]).engine(f"work; tick; {as_person(repo, 'echo mine > src/one.txt')}", "hang")
    crash(repo.start_until_hanging("build")[0])
    repo.sh("rm src/one.txt; git reflog expire --expire=now --all; git gc -q --prune=now")
    for file in repo.root.glob(".git/vralphy/journal.sqlite*") if is_journal_lost else ():
        file.unlink()
    repo.run("build")
    assert (repo.subjects, repo.calls, repo.status) == (["one", "two"], ["build:one", "build:two", "build:two"], "")


@pytest.mark.long
def test_a_commit_whose_message_is_being_typed_is_not_refused(repo):
    repo.create().write({"theirs": "hi\n"})
    script(
        repo.bin / "editor", 'touch "$LOG/typing"; until [ -f "$LOG/typed" ]; do sleep 0.02; done; echo Theirs > "$1"'
    )
    repo.git("add", "theirs")
    person = repo.start_sh("GIT_EDITOR=editor git commit -q")
    repo.engine("wait_for typing; work; tick")
    process = repo.start("build")
    wait_for(lambda: repo.git("branch", "--list", WAITING))
    (repo.log / "typed").touch()
    assert (person.wait(), process.wait()) == (0, 0)
    assert (repo.subjects, repo.status) == (["Theirs", "one"], "")


@pytest.mark.long
def test_a_rebase_in_progress_keeps_its_branch_still(repo):
    repo.create().sh(THEIRS)
    rebase = "GIT_SEQUENCE_EDITOR='sed -i s/pick/edit/' git rebase -qi HEAD~1"
    repo.engine(f"work; tick; {as_person(repo, rebase)}")
    assert "your rebase of main is in progress" in repo.run("build", code=4).text
    repo.sh("git commit -q --amend -m Reworded; git rebase --continue")
    repo.run("threads", "merge")
    assert repo.subjects == ["Reworded", "one"]


@pytest.mark.long
def test_a_filter_that_fails_at_delivery_changes_nothing(repo):
    repo.create(files={".gitattributes": "*.dat filter=store\n"})
    for key, value in {"clean": "cat", "smudge": '[ "$PWD" != "$USERS" ] && cat', "required": "true"}.items():
        repo.git("config", f"filter.store.{key}", value)
    repo.engine("work; echo b > b.dat; echo more >> src/base.txt; tick")
    repo.run("build", code=4, env={"USERS": str(repo.root)})
    assert (repo.subjects, repo.status) == ([], "")
    repo.run("threads", "merge")
    assert (repo.subjects, repo.read("b.dat"), repo.status) == (["one"], "b\n", "")


@pytest.mark.long
def test_what_waits_is_not_pushed(repo):
    start = repo.create().git("rev-parse", "HEAD")
    repo.add_remote()
    repo.engine(f"work; tick; {as_person(repo, 'echo mine > src/one.txt')}")
    repo.run("build", "--push", code=4)
    assert repo.git("ls-remote", "--heads", "origin") == f"{start}\trefs/heads/main"


@pytest.mark.long
def test_an_index_that_a_racing_stash_writes_back_is_mended(repo):
    repo.create()
    shutil.copy(repo.root / ".git/index", repo.log)
    (repo.bin / "git").unlink()
    write_back = 'case "$*" in *"vralphy: deliver"*) cp "$LOG/index" .git/index;; esac'
    script(repo.bin / "git", f'{write_back}; exec {shutil.which("git")} "$@"')
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one"], "")


@pytest.mark.parametrize("options", ["", long_case("--include-untracked")])
def test_a_stash_withdraws_no_edit_that_the_run_has_read(repo, options):
    repo.create(["one", "two"]).write({PLAN: "- [ ] one\n- [ ] two\n- [ ] three\n", "specs/app.md": "# App\nMore.\n"})
    repo.by_task(one=f"{as_person(repo, f'git stash -q {options}')}; work; tick")
    repo.run("build")
    assert (repo.subjects, repo.status, repo.read("specs/app.md")) == (["one", "two", "three"], "", "# App\nMore.\n")


@pytest.mark.long
@pytest.mark.parametrize("flags", [(), ("--worktree",)])
def test_a_clean_tree_stays_clean_when_waiting_work_is_delivered(repo, flags):
    repo.create().write({PLAN: "- [ ] one\n- [ ] two\n", "specs/app.md": "# App\nMore.\n", "src/one.txt": "mine"})
    repo.run("build", *flags, code=0 if flags else 4)
    repo.git("stash", "-qu")
    repo.run("threads", "merge", "vralphy/main" if flags else WAITING)
    assert (repo.status, repo.read(PLAN), "More" in repo.read("specs/app.md")) == ("", "- [x] one\n- [x] two\n", True)


@pytest.mark.long
def test_a_person_who_has_taken_their_inputs_to_another_branch_hears_how_to_come_back(repo):
    repo.create().write({"specs/new.md": "# New\n"})
    repo.engine(f"{as_person(repo, 'git switch -qc other')}; work; tick")
    assert "specs/new.md, which you have uncommitted too; `git stash -u`" in repo.run("build").stdout
    repo.sh("git stash -qu; git switch -q main")
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_where_git_cannot_make_the_waiting_branch_the_commit_is_named(repo):
    repo.create().write({"src/one.txt": "mine"})
    repo.git("branch", "vralphy")
    [commit] = re.findall(r"The work is on (\w+)\.", repo.run("build", code=4).stdout)
    assert repo.git("log", "-1", "--format=%s", commit) == "one"


@pytest.mark.long
def test_checkouts_that_are_deleted_during_a_run_are_named_and_made_again(repo):
    repo.create().engine("work; tick; rm -rf $HOME/vralphy-checkouts")
    assert "was deleted during the run" in repo.run("build", code=1).stderr
    repo.run("build")
    assert repo.subjects == ["one"]


@pytest.mark.long
@pytest.mark.parametrize(("before", "flags"), [("true", ["--worktree"]), ("git branch -m trunk; rm src/one.txt", [])])
def test_a_run_names_waiting_commits_that_it_does_not_build_on(repo, before, flags):
    repo.create().write({"src/one.txt": "mine", "CLAUDE.local.md": "Be brief.\n"})
    assert "your uncommitted changes to src/one.txt\n" in repo.run("build", code=4).stdout
    repo.sh(before)
    assert f"the run does not see the commits on {WAITING}" in repo.run("build", *flags).stdout
