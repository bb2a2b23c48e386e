"""No child process outlives its purpose."""

import subprocess

import pytest

from tests.harness import HAS_LINUX_EXTRAS, PORTABLE_VRALPHY, is_running, script, wait_for
from tests.helpers import HANG, crash, release_held_run, start_held_run

# Another session, an empty environment, deaf to SIGTERM, holding the output pipe, and orphaned.
DAEMON = """(python -c "
import os, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN); os.setsid()
print(os.getpid(), file=open('$LOG/daemons', 'a'), flush=True); open('$LOG/up$$', 'w')
os.execve('$(command -v sleep)', ['sleep', '600'], {})" &); until [ -f "$LOG/up$$" ]; do sleep 0.02; done"""


@pytest.mark.skipif(not HAS_LINUX_EXTRAS, reason="adopting orphans is Linux-only")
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


@pytest.mark.long
def test_without_adoption_or_a_readable_environment_background_jobs_still_end(repo):
    note = 'sleep 600 & echo $! >> "$LOG/jobs"'
    repo.vralphy = PORTABLE_VRALPHY
    repo.create(gate={"test": f"({note}); bash -mc '{note}'"})
    repo.engine(f"({note}); setsid sh -c '({note}); {HANG}' & wait")
    bystander = subprocess.Popen(["sleep", "600"], cwd=repo.root, env=repo.env)
    repo.started.append(bystander)
    process, _ = repo.start_until_hanging("build")
    process.terminate()
    process.wait()
    assert [is_running(pid) for pid in repo.logged("jobs").split()] == [False] * 4
    assert (is_running(repo.logged("hanging")), bystander.poll()) == (False, None)


@pytest.mark.long
def test_a_hanging_gate_is_red(repo):
    repo.create(gate={"test": f"! grep -rqs BUG src || {{ echo started; {HANG}; }}", "timeout": "1s"})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert "timed out after 1s" in repo.prompt(2)
    assert not is_running(repo.logged("hanging"))


@pytest.mark.long
def test_an_engine_that_survived_even_the_keeper_is_ended_first(repo):
    # The marker is read from Python, since macOS hides the environment of its shell.
    script(repo.bin / "tool", HANG)
    is_gone = "python -c 'import psutil, sys; sys.exit(psutil.Process(int(input())).status() == \"sleeping\")'"
    repo.create().engine(
        """work; exec python -c 'import os; os.system("tool")'""",
        f'kill -0 $(cat "$LOG/hanging") && ! {is_gone} < "$LOG/hanging" && exit 1; tick',
    )
    process, engine = repo.start_until_hanging("build")
    crash(process, keeper_too=True)
    assert is_running(engine)
    repo.run("build")
    assert not is_running(engine)
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_the_machine_is_kept_awake_for_the_run_only(repo):
    script(repo.bin / "systemd-inhibit", 'echo $$ > "$LOG/awake"; exec sleep 600')
    process = start_held_run(repo)
    assert is_running(wait_for(lambda: repo.logged("awake")))
    release_held_run(repo)
    assert process.wait(30) == 0
    assert not is_running(repo.logged("awake"))
