"""Signals, crashes, orphans, and a machine that does not cooperate."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.harness import CONFIG, GATE, PLAN, VRALPHY, is_running, script, wait_for

HANG = 'echo $$ > "$LOG/hanging"; sleep 600'
ONLY_ONCE = f'[ -f "$LOG/hung" ] || {{ touch "$LOG/hung"; {HANG}; }}'
# Another session, an empty environment, deaf to SIGTERM, holding the output pipe, and orphaned.
DAEMON = """(python -c "
import os, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN); os.setsid()
print(os.getpid(), file=open('$LOG/daemons', 'a'), flush=True); open('$LOG/up$$', 'w')
os.execve('$(command -v sleep)', ['sleep', '600'], {})" &); until [ -f "$LOG/up$$" ]; do sleep 0.02; done"""


def crash(process, *, keeper_too=False):
    helpers = psutil.Process(process.pid).children(recursive=True)
    keepers = [helper for helper in helpers if "keeper.py" in helper.cmdline()[-1]]
    for victim in (*(keepers if keeper_too else ()), process):
        victim.kill()
    process.wait()
    wait_for(lambda: not any(is_running(keeper.pid) for keeper in keepers))
    time.sleep(0.02)  # file times tick coarsely


@pytest.mark.skipif(sys.platform != "linux", reason="adopting orphans is Linux-only")
@pytest.mark.long
def test_nothing_outlives_a_call_and_nothing_else_is_touched(repo):
    script(repo.bin / "daemon", DAEMON)
    alive = 'for pid in $(cat "$LOG/daemons"); do kill -0 $pid && exit 1; done'
    repo.create(gate={"test": f"{alive}; daemon"}).engine(f"{alive}; daemon; work; tick")
    bystander = subprocess.Popen(["sleep", "600"], cwd=repo.root, env=repo.env)
    repo.started.append(bystander)
    repo.run("build")
    assert [is_running(pid) for pid in repo.logged("daemons").split()] == [False] * 3
    assert bystander.poll() is None


def test_a_hanging_gate_is_red(repo):
    repo.create(gate={"test": f"! grep -rqs BUG src || {{ echo started; {HANG}; }}", "timeout": "1s"})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert "timed out after 1s" in repo.prompt(2)
    assert not is_running(repo.logged("hanging"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_work_and_the_same_command_resumes(repo, number):
    repo.create(["one", "two"], limits={"attempts": 1})
    repo.engine("trap '' TERM INT HUP; echo half > half; tick; tick two; git add -A; git commit -qm x; hang")
    process, engine = repo.start_until_hanging("build")
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert not is_running(engine)
    assert (repo.subjects, repo.status) == ([], "?? half")
    assert "half" in repo.saves()[-1]["files"]
    repo.run("build")
    assert "half" in repo.git("show", "--name-only", "HEAD~1")
    assert "unfinished work" in repo.prompt(2)
    assert repo.status == ""


@pytest.mark.parametrize("how", ["kill", "interrupt"])
@pytest.mark.parametrize("where", ["engine", "gate", "pre-commit", "commit-msg", "post-commit"])
def test_a_stop_at_any_stage_resumes(repo, where, how):
    stage = f"[ ! -f src/one.txt ] || {{ echo $$ > left.out; {ONLY_ONCE}; }}"
    repo.create(["one", "two"], gate={"test": stage if where == "gate" else GATE}, limits={"attempts": 1})
    repo.write({"diary": "mine"})
    repo.engine("echo kept > first; rm diary; work; tick" + "; hang" * (where == "engine"))
    if "commit" in where:
        repo.hook(where, ONLY_ONCE)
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
    assert len(repo.calls) == (2 if where == "post-commit" else 3)
    assert ("first" in repo.tracked, "left.out" in repo.tracked) == (True, False)
    assert (repo.read("diary"), repo.status.replace("\n?? left.out", "")) == ("mine", "?? diary")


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


def test_an_engine_that_survived_even_the_keeper_is_ended_first(repo):
    repo.create().engine(
        "work; hang", 'kill -0 $(cat "$LOG/hanging") && grep -qv Z /proc/$(cat "$LOG/hanging")/stat && exit 1; tick'
    )
    process, engine = repo.start_until_hanging("build")
    crash(process, keeper_too=True)
    assert is_running(engine)
    repo.run("build")
    assert not is_running(engine)
    assert repo.subjects == ["one"]


@pytest.mark.parametrize("how", ["kill", "interrupt"])
@pytest.mark.parametrize("path", ["src/base.txt", "src/one.txt"])
@pytest.mark.long
def test_what_changed_after_the_last_heartbeat_is_a_persons(repo, path, how):
    repo.create().engine("work; echo half > half; hang")
    process, _ = repo.start_until_hanging("build")
    if how == "kill":
        crash(process)
    else:
        process.terminate()
        process.wait()
        time.sleep(0.02)
    repo.write({path: "by hand\n"})
    for _ in range(2):
        assert f"\n  {path}\nCommit" in repo.run("build", code=1).stderr
    assert (repo.read(path), len(repo.calls)) == ("by hand\n", 1)
    repo.engine("tick")
    repo.run("build", "--include-dirty")
    assert (repo.git("show", f"HEAD:{path}"), repo.status) == ("by hand", "")
    assert "half" in repo.tracked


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


def test_a_second_loop_is_refused_and_names_the_first(repo):
    repo.create().engine("hang")
    process, _ = repo.start_until_hanging("build")
    assert f"`vralphy build` (pid {process.pid})" in repo.run("plan", code=1).stderr
    assert repo.run("status", "--json").json["last_run"]["state"] == "alive"
    assert len(repo.calls) == 1


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_output_pipe_loses_nothing(repo, flags):
    process = repo.create(["one", "two"]).start("build", *flags)
    process.stdout.close()
    assert process.wait(60) == 0
    assert repo.subjects == ["one", "two"]


def test_output_sent_to_a_file_in_the_tree_is_left_alone(repo):
    with (repo.create().root / "night.log").open("w") as log:
        assert repo.start("build", "--include-dirty", stdout=log).wait(60) == 0
    assert (repo.status, repo.saves()) == ("?? night.log", [])


@pytest.mark.long
def test_a_stale_index_lock_is_named_and_left(repo):
    repo.create().engine("work; tick; touch .git/index.lock", "tick")
    assert "index.lock is in the way" in repo.run("build", code=1).stderr
    (repo.root / ".git/index.lock").unlink()
    repo.run("build")
    assert repo.subjects == ["one"]


def test_a_passing_index_lock_is_waited_for(repo):
    repo.create().engine("work; tick; touch .git/index.lock")
    process = repo.start("build")
    wait_for(lambda: repo.has(".git/index.lock"))
    time.sleep(0.5)
    (repo.root / ".git/index.lock").unlink()
    assert process.wait(60) == 0


@pytest.mark.parametrize("culprit", ["pre-commit", "commit-msg", "signer"])
def test_a_hanging_hook_or_signer_ends_the_run_with_the_work_kept(repo, culprit):
    repo.create(limits={"git": "1s"}).hook(culprit, HANG)
    repo.git("config", "gpg.program", str(repo.root / ".git/hooks/signer"))
    repo.git("config", "commit.gpgsign", str(culprit == "signer"))
    assert "gave no answer in 1s" in repo.run("build", code=1).stderr
    assert not is_running(repo.logged("hanging"))
    assert (repo.subjects, repo.status, repo.has(".git/index.lock")) == ([], "?? src/one.txt", False)


@pytest.mark.parametrize("trouble", ["rejected", "hanging", "no remote"])
def test_a_failed_push_never_stops_the_run(repo, trouble):
    repo.create(["one", "two"], push=True, limits={"git": "1s"})
    if trouble != "no remote":
        remote = repo.add_remote()
        repo.git("commit", "-q", "--amend", "-m", "Diverged")
        repo.hook("pre-push", HANG if trouble == "hanging" else "true")
    ran = repo.run("build")
    assert repo.subjects == ["one", "two"]
    assert {"rejected": "rejected", "hanging": "no answer in 1s", "no remote": "no remote"}[trouble] in ran.stdout
    assert trouble == "no remote" or repo.git("-C", str(remote), "log", "--format=%s") == "Start"


def test_a_full_disk_is_said_and_the_run_resumes(repo):
    if not repo.offer("unshare", "mount") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace for a small disk")
    repo.create().engine("work; tick; cat /dev/zero > .git/filler; true", "tick")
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


def test_transcripts_are_private_and_capped(repo):
    repo.create().engine("work; tick; echo first; head -c 30000000 /dev/zero | tr '\\0' x; echo; echo last")
    repo.run("build")
    state = repo.root / ".git/vralphy"
    [log] = state.glob("transcripts/*/*-build.log")
    assert log.stat().st_size < 4_100_000
    assert (log.read_text()[:5], log.read_text()[-5:]) == ("first", "last\n")
    assert [os.stat(path).st_mode & 0o077 for path in (state, log.parent, log)] == [0, 0, 0]


def test_old_transcripts_are_pruned(repo):
    old = repo.create().root / ".git/vralphy/transcripts/earlier/old.log"
    old.parent.mkdir(parents=True)
    with old.open("w") as file:
        file.truncate(300_000_000)
    repo.run("build")
    assert not old.parent.exists()


def test_a_deletion_after_a_crash_is_a_persons_too(repo):
    repo.create().engine("echo half > half; hang")
    crash(repo.start_until_hanging("build")[0])
    (repo.root / "src/base.txt").unlink()
    assert "src/base.txt" in repo.run("build", code=1).stderr
