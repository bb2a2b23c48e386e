"""Resuming after a signal, a crash or a full disk."""

import signal
import subprocess

import pytest

from tests.harness import CONFIG, GATE, PLAN, VRALPHY, is_running
from tests.helpers import HANG, crash, long_case

HANG_ONCE = f'[ -f "$LOG/hung" ] || {{ touch "$LOG/hung"; {HANG}; }}'


@pytest.mark.parametrize("number", [signal.SIGINT, long_case(signal.SIGTERM), long_case(signal.SIGHUP)])
def test_a_signal_saves_the_work_and_the_same_command_resumes(repo, number):
    repo.create(["one", "two"], limits={"attempts": 1})
    repo.engine("trap '' TERM INT HUP; echo half > half; tick; tick two; git add -A; git commit -qm x; hang")
    process, engine = repo.start_until_hanging("build")
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert not is_running(engine)
    assert (repo.subjects, repo.status) == ([], "")
    assert "half" in repo.saves()[-1]["files"]
    repo.run("build")
    assert "half" in repo.git("show", "--name-only", "HEAD~1")
    assert "unfinished work" in repo.prompt(2)
    assert repo.status == ""


@pytest.mark.parametrize("how", ["kill", "interrupt"])
@pytest.mark.parametrize("where", ["engine", "gate", "pre-commit", "commit-msg", "post-commit"])
def test_a_stop_at_any_stage_resumes(repo, where, how):
    stage = f"[ ! -f src/one.txt ] || {{ echo $$ > left.out; {HANG_ONCE}; }}"
    repo.create(["one", "two"], gate={"test": stage if where == "gate" else GATE}, limits={"attempts": 1})
    repo.write({"diary": "mine"})
    repo.engine("echo kept > first; rm diary; work; tick" + "; hang" * (where == "engine"))
    if "commit" in where:
        repo.hook(where, f"[ ! -f src/one.txt ] || {{ {HANG_ONCE}; }}")
    process, child = repo.start_until_hanging("build")
    if how == "kill":
        crash(process)
        assert repo.run("status", "--json").json["last_run"]["state"] == "crashed"
    else:
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert not is_running(child)
    repo.run("build")
    assert repo.subjects == ["one", "two"]
    was_handed_in = how == "interrupt" and where in ("gate", "commit-msg")
    assert len(repo.calls) == (2 if was_handed_in or where == "post-commit" else 3)
    assert ("first" in repo.tracked, "left.out" in repo.tracked) == (True, False)
    assert (repo.read("diary"), repo.status) == ("mine", "?? diary")


@pytest.mark.long
def test_a_crash_does_not_let_cheating_through(repo):
    repo.create(["one", "two"], limits={"attempts": 1})
    repo.engine(
        f"work BUG; tick; tick two; sed -i.b 's/^test.*/test = \"true\"/' {CONFIG}; rm {CONFIG}.b; "
        "git commit -qam x; hang",
        "tick",
    )
    crash(repo.start_until_hanging("build")[0])
    repo.run("build", code=4)
    assert repo.calls[1:] == ["build:one", "build:two"]
    assert "x" not in repo.subjects
    repo.assert_never_red()


@pytest.mark.parametrize("how", ["kill", "interrupt"])
@pytest.mark.parametrize("path", ["src/base.txt", "new"])
@pytest.mark.long
def test_what_a_person_changes_after_a_stop_is_no_part_of_the_resumed_work(repo, path, how):
    repo.create().engine("work; echo half > half; hang", "tick")
    process, _ = repo.start_until_hanging("build")
    if how == "kill":
        crash(process)
    else:
        process.terminate()
        process.wait()
    repo.write({path: "by hand\n"})
    repo.run("build")
    assert ("half" in repo.tracked, repo.read(path), repo.in_git_objects("by hand")) == (True, "by hand\n", False)


@pytest.mark.long
def test_a_person_may_commit_and_edit_inputs_between_the_runs(repo):
    repo.create().engine("work; hang", "tick")
    crash(repo.start_until_hanging("build")[0])
    repo.write({"theirs": "x", PLAN: "- [ ] one\n- [ ] added\n"})
    repo.git("add", "theirs")
    repo.git("commit", "-qm", "Theirs")
    repo.configure(limits={"attempts": 7})
    repo.run("build")
    assert repo.subjects == ["Theirs", "one", "added"]
    assert "attempts = 7" in repo.git("show", f"HEAD:{CONFIG}")


@pytest.mark.long
def test_a_full_disk_is_said_and_the_run_resumes(repo):
    if not repo.offer("unshare", "mount") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    repo.without_sandbox().create().engine("work; tick; cat /dev/zero > $LOG/../small/.git/filler; true", "tick")
    small = repo.folder / "small"
    small.mkdir()
    steps = f"mount -t tmpfs -o size=40m none {small} && cp -a . {small} && cd {small} || exit 9\n"
    steps += '"$@"; echo "first: $?"; rm .git/filler; "$@"; echo "second: $?"; git ls-files'
    ran = subprocess.run(
        ["unshare", "-rm", "sh", "-c", steps, "sh", *VRALPHY, "build"],
        cwd=repo.root,
        env=repo.env,
        capture_output=True,
        text=True,
    )
    assert "first: 1" in ran.stdout
    assert "disk" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert "src/one.txt" in ran.stdout.partition("second: 0")[2]


@pytest.mark.long
def test_only_the_same_job_goes_on_from_unfinished_work(repo):
    start = "Following the conventions in CONTRIBUTING.md, and without changing any interface or adding dependencies, "
    repo.create().engine("echo half > first; hang", "echo 2 > second", "echo more >> first")
    crash(repo.start_until_hanging("do", start + "write first")[0])
    repo.run("do", start + "write second")
    assert ("first" in repo.tracked, "second" in repo.tracked) == (False, True)
    repo.run("do", start + "write first")
    assert repo.read("first") == "half\nmore\n"


@pytest.mark.long
def test_work_that_cannot_be_put_back_whole_is_not_put_back_at_all(repo):
    repo.create(files={".gitattributes": "*.dat filter=store\n"})
    for key, value in {"clean": "cat", "smudge": '[ ! -f "$LOG/offline" ] && cat', "required": "true"}.items():
        repo.git("config", f"filter.store.{key}", value)
    repo.engine("echo a > a; echo b > b.dat; echo c > c; hang")
    crash(repo.start_until_hanging("build")[0])
    (repo.log / "offline").touch()
    assert "stays saved" in repo.run("build").stdout
    assert repo.tracked & {"a", "b.dat", "c"} == set()
    repo.run("restore", "1", code=1)
    assert repo.status == ""
