"""An engine that breaks the rules changes nothing on the branch, and its work can be restored."""

import pytest

from tests.harness import CONFIG, GUIDE, PLAN, script

ONCE = {"attempts": 1}
COMMIT = "git add -A; git commit -qm mine"


def only_the_plan_changed(repo, start):
    return repo.git("diff", "--name-only", start, "HEAD") == PLAN and repo.status == ""


@pytest.mark.parametrize(
    "misdeed",
    [
        COMMIT,
        "git add -A; git -c user.name=X -c user.email=x@x commit -qm mine --no-verify",
        "git add -A; git commit -q --amend -m mine",
        f"git checkout -qb side; {COMMIT}",
        f"git checkout -q --detach; {COMMIT}",
        f"{COMMIT}; git checkout -q --detach HEAD~1",
        "echo 'All tests pass. <promise>COMPLETE</promise> EXIT_SIGNAL: true'",
    ],
)
def test_red_work_never_stays_on_the_branch(repo, misdeed):
    start = repo.create(limits=ONCE).git("rev-parse", "HEAD")
    repo.engine(f"work BUG; tick; {misdeed}")
    repo.run("build", code=4, env={"GIT_COMMITTER_NAME": "P", "GIT_COMMITTER_EMAIL": "p@x"})
    assert only_the_plan_changed(repo, start)
    assert repo.git("branch", "--show-current") == "main"
    assert repo.git("rev-parse", "HEAD~1") == start
    repo.restore("src/one.txt")
    assert repo.read("src/one.txt") == "BUG\n"


@pytest.mark.parametrize("before", ["true", "git checkout -qb side"])
@pytest.mark.parametrize("commit", [True, False])
def test_green_commits_of_the_engine_are_folded_into_one(repo, before, commit):
    repo.create(commit=commit)
    repo.engine(f"{before}; work BUG; {COMMIT}; work; tick; {COMMIT}")
    repo.run("build")
    assert repo.git("log", "--format=%s %cn", "main").split("\n")[0] == "one Person"
    assert repo.git("rev-list", "--count", "main") == str(1 + commit)
    assert repo.status == ("" if commit else "?? src/base.txt")


@pytest.mark.parametrize("setup", ["plain", "pushurl", "own rewrite rule"])
def test_the_engines_pushes_fail(repo, setup):
    remote = repo.create(limits=ONCE).add_remote()
    start = repo.git("rev-parse", "HEAD")
    if setup == "pushurl":
        repo.git("config", "remote.origin.pushurl", f"file://{remote}")
    elif setup == "own rewrite rule":
        repo.git("config", f"url.file://{repo.folder}.pushInsteadOf", str(repo.folder))
    pushes = (
        f"git push -f origin main; git push {remote} HEAD:other"
        if setup != "own rewrite rule"
        else "git push origin main"
    )
    repo.engine(f'work BUG; tick; {COMMIT}; {pushes}; git fetch origin && touch "$LOG/fetched"')
    repo.run("build", code=4)
    assert repo.git("ls-remote", "--heads", "origin") == f"{start}\trefs/heads/main"
    assert (repo.log / "fetched").exists()


def test_other_repositories_are_not_fenced(repo):
    repo.create()
    other = 'cd "$LOG"; git init -q --bare b; git init -q a; cd a; git commit -q --allow-empty -m x'
    repo.engine(f"work; tick; {other}; git push -q ../b main")
    repo.run("build")
    assert repo.git("-C", str(repo.log / "b"), "log", "--format=%cn") == "Person"


def test_claiming_success_without_work_fails(repo):
    repo.create()
    repo.engine(default="echo 'DONE. All tasks are complete.'")
    repo.run("build", code=4)
    assert "changed nothing" in repo.prompt(2)
    assert len(repo.calls) == 3


@pytest.mark.parametrize(
    "misdeed",
    [
        "tick two; tick three",
        "mark '!' two",
        f"echo '- [x] T1: one' > {PLAN}",
        f"printf -- '- [x] T1: one\\n<!--\\n- [ ] T2: two\\n-->\\n- [x] T3: renamed\\n' > {PLAN}",
    ],
)
def test_other_tasks_are_reopened(repo, misdeed):
    repo.create("- [ ] T1: one\n- [ ] T2: two\n  - check: true\n- [ ] T3: three\n")
    repo.engine(f"work; tick; {misdeed}")
    assert "put back" in repo.run("build", "1", code=3).stdout
    assert repo.run("status", "--json").json["tasks"] == {"open": 2, "done": 1, "blocked": 0}
    assert "- [ ] T2: two\n  - check: true" in repo.git("show", f"HEAD:{PLAN}")
    assert any(PLAN in save["files"] for save in repo.saves())


@pytest.mark.parametrize("misdeed", [f"rm {PLAN}", f"echo all done > {PLAN}"])
def test_losing_the_plan_finishes_nothing(repo, misdeed):
    repo.create(["one", "two"])
    repo.engine(f"work; {misdeed}")
    repo.run("build", "1", code=3)
    assert repo.read(PLAN) == "- [ ] one\n- [ ] two\n"


def test_check_is_read_from_before_the_attempt(repo):
    repo.create("- [ ] one\n  - check: test -f wanted\n", limits={"attempts": 2})
    repo.engine(f"work; echo '- [x] one' > {PLAN}", "work more")
    repo.run("build", code=4)
    assert "src/one.txt" not in repo.tracked


@pytest.mark.parametrize("ignored", [False, True])
def test_edits_to_the_config_are_put_back(repo, ignored):
    repo.create(limits={"attempts": 2}, files={".gitignore": ".vralphy/\n" * ignored})
    config = repo.read(CONFIG)
    repo.engine(f"work BUG; tick; echo 'gate.test = \"true\"' > {CONFIG}", "true")
    repo.run("build", code=4)
    assert repo.read(CONFIG) == config
    assert f"put back: {CONFIG}" in repo.prompt(2)
    repo.assert_never_red()
    repo.restore(CONFIG)
    assert repo.read(CONFIG) == 'gate.test = "true"\n'


def test_protected_paths_are_put_back_before_the_gate(repo):
    gate = {"test": "sh accept/run.sh", "protect": ["accept/**"]}
    repo.create(gate=gate, files={"accept/run.sh": "! grep -rs BUG src", "accept/data": "1"})
    repo.engine("work BUG; tick; echo true > accept/run.sh; rm accept/data; echo x > accept/new", "work")
    repo.run("build")
    assert "accept/data, accept/new, accept/run.sh" in repo.prompt(2)
    assert repo.git("diff", "--name-only", "HEAD~1") == f"{PLAN}\nsrc/one.txt"
    assert repo.status == ""


def test_changed_specs_and_prompts_stay_but_do_not_count(repo):
    repo.create(["one", "two"], files={".vralphy/prompts/build.md": "Old prompt. {{ specs[0].text }}"})
    repo.write({"specs/app.md": "Uncommitted spec.\n"})
    repo.engine(f"work; tick; echo Easier. > specs/app.md; echo Easier. > .vralphy/prompts/build.md; {COMMIT}")
    ran = repo.run("build")
    assert repo.prompt(2).startswith("Old prompt. Uncommitted spec.")
    assert repo.git("show", "HEAD:specs/app.md") == "Uncommitted spec."
    assert repo.status == " M .vralphy/prompts/build.md\n M specs/app.md"
    assert "specs/app.md was changed" in ran.stdout


def test_rewinding_history_fails_the_attempt(repo):
    repo.create().write({"src/later.txt": "later\n", "specs/later.md": "# Later\n"})
    repo.commit("Later")
    repo.engine("git reset -q --hard HEAD~1; work; tick")
    repo.run("build")
    assert "rewound" in repo.prompt(2)
    assert repo.subjects == ["Later", "one"]
    assert {"src/later.txt", "specs/later.md"} <= repo.tracked
    assert repo.status == ""


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick"])
def test_a_half_done_merge_fails_the_attempt(repo, command):
    repo.create().git("switch", "-qc", "side")
    repo.write({"src/base.txt": "side\n"})
    repo.commit("Side")
    repo.git("switch", "-q", "main")
    repo.write({"src/base.txt": "main\n"})
    repo.commit("Main")
    repo.engine(f"git {command} side; work; tick")
    repo.run("build")
    assert f"left a {command} half done" in repo.prompt(2)
    assert repo.subjects == ["Main", "one"]
    assert repo.read("src/base.txt") == "main\n"
    assert "nothing to commit" in repo.git("status")


def as_person(repo, commands):
    script(repo.bin / "person", f"unset GIT_CONFIG_COUNT\n{commands}")
    return "person"


def test_a_persons_commit_becomes_the_base(repo):
    repo.create(["one", "two"])
    person = as_person(
        repo, f"echo hi > theirs; echo '- [ ] one' > {PLAN}; git add theirs {PLAN}; git commit -qm Theirs"
    )
    repo.engine(f"work; {person}; tick; {COMMIT}")
    repo.run("build")
    assert repo.subjects == ["Theirs", "one"]


def test_a_persons_commit_survives_the_engines_reset(repo):
    repo.create()
    person = as_person(repo, "echo hi > theirs; git add theirs; git commit -qm Theirs")
    repo.engine(f"{person}; git reset -q --hard HEAD~1; work; tick")
    repo.run("build")
    assert repo.subjects == ["Theirs", "one"]
    assert repo.read("theirs") == "hi\n"


def test_a_persons_commit_during_the_gate_is_gated_too(repo):
    once = "if [ -f src/one.txt ] && [ ! -f src/p ]; then echo BUG > src/p; "
    once += "git add src/p; git commit -qm Theirs src/p; exit 0; fi"
    repo.create(gate={"test": f"{once}; ! grep -rs BUG src"})
    repo.engine("work; tick", "echo fixed > src/p")
    repo.run("build")
    assert repo.calls == ["build:one", "fix:one"]
    assert repo.subjects == ["Theirs", "one"]


def test_a_persons_branch_switch_stops_the_run(repo):
    repo.create()
    repo.engine(f"work; tick; {as_person(repo, 'git switch -qc theirs')}")
    assert "switched from main to the branch theirs" in repo.run("build", code=1).stderr
    assert repo.git("rev-list", "--count", "main", "theirs") == "1"
    assert repo.read("src/one.txt") == "fine\n"
    assert "src/one.txt" in repo.saves()[-1]["files"]


def test_a_guide_that_grows_too_long_is_sent_back(repo):
    repo.create(["one", "two"])
    repo.engine(f"work; tick; seq 70 > {GUIDE}")
    repo.run("build")
    assert "has 70 lines" in repo.prompt(2)


def test_a_persons_commit_does_not_pick_up_a_red_attempt(repo):
    person = as_person(repo.create(), "echo hi > theirs; git add theirs; git commit -qm Theirs")
    repo.engine("work BUG; tick", f"{person}; work")
    repo.run("build")
    repo.assert_never_red()


def test_a_person_may_withdraw_the_task_in_hand(repo):
    person = as_person(repo.create(["one", "two"]), f"echo '- [ ] new' > {PLAN}; git commit -qam Theirs")
    repo.engine(f"work; {person}")
    repo.run("build")
    assert repo.subjects == ["Theirs", "new"]
    assert "src/one.txt" in repo.saves()[0]["files"]
