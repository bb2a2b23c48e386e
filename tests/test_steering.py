"""Watching and steering a run from another terminal, and being notified."""

import json
import os
import pty
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.harness import PLAN, is_running, script, wait_for
from tests.test_trouble import claude, limited_until, play

HOLD = 'echo $$ > "$LOG/hanging"; until [ -f "$LOG/go" ]; do sleep 0.02; done; work; tick'


def state(repo):
    return repo.run("status", "--json").json["last_run"]["state"]


def held(repo, *flags, **config):
    """A run that is in its first task until `release`."""
    repo.create(["one", "two"], **config).engine(HOLD)
    return repo.start_until_hanging("build", *flags)[0]


def release(repo):
    (repo.log / "go").touch()


def test_stop_finishes_the_current_task(repo):
    process = held(repo)
    assert "one\n          build: calling fake" in repo.run("status").stdout
    repo.run("stop")
    release(repo)
    assert (process.wait(30), repo.subjects) == (3, ["one"])
    assert "no run is working" in repo.run("stop", code=1).stderr
    repo.run("build")


def test_stop_now_ends_the_call(repo):
    process = held(repo)
    repo.run("stop", "--now")
    assert (process.wait(30), repo.subjects) == (3, [])
    assert not is_running(repo.logged("hanging"))


def test_a_long_wait_shows_notifies_and_can_be_stopped(repo):
    claude(repo, limited_until(int(time.time()) + 3600), notify='cat >> "$LOG/notified"')
    process = repo.start("build")
    assert json.loads(wait_for(lambda: repo.logged("notified")))["event"] == "waiting"
    assert state(repo) == "waiting"
    repo.run("stop")
    assert process.wait(30) == 3


@pytest.mark.long
def test_while_paused_the_tree_is_the_users(repo):
    process = held(repo)
    repo.run("pause")
    release(repo)
    wait_for(lambda: state(repo) == "paused")
    repo.write({PLAN: "- [x] one\n- [!] other\n", "src/base.txt": "mine\n", "diary": "private"})
    assert "stays paused: these files have uncommitted" in repo.run("resume", code=1).stderr
    assert "To go on: vralphy resume" in repo.run("report").stdout
    repo.run("retry", "other")
    repo.git("commit", "-qm", "Mine", "src")
    assert repo.calls == ["build:one"]
    repo.run("resume")
    assert process.wait(30) == 0
    assert (repo.subjects, repo.status) == (["one", "Mine", "other"], "?? diary")


def test_tell_reaches_the_next_task_and_no_later_one(repo):
    repo.create(["one", "two", "three"]).run("tell", "use the {{ existing }} client")
    repo.engine(HOLD.replace("work", "work BUG"), "work")
    process, _ = repo.start_until_hanging("build")
    repo.run("tell", "and", "be", "brief")
    release(repo)
    assert process.wait(30) == 0
    found = [("{{ existing }}" in repo.prompt(n), "and be brief" in repo.prompt(n)) for n in (1, 2, 3)]
    assert found == [(True, False), (True, True), (False, False)]


def test_an_answer_waits_for_its_task_and_brings_the_question(repo):
    repo.create("- [ ] T1: one\n- [!] T2: two\n  - blocked: Which format?\n").run("tell", "--task", "T2", "use CSV")
    repo.run("retry", "T2")
    repo.run("build")
    assert repo.prompts_with("use CSV") == repo.prompts_with("Which format?") == [repo.prompt(2)]


def test_a_tick_that_has_not_been_gated_is_not_done(repo):
    repo.create().engine("work; tick; hang")
    repo.start_until_hanging("build")[0].kill()
    assert repo.run("status", "--json").json["tasks"] == {"open": 1, "done": 0, "blocked": 0}


def test_a_message_outlives_a_call_that_failed(repo):
    claude(repo, f"{play('not_logged_in')}; exit 1").run("tell", "remember me")
    repo.run("build", code=5)
    repo.run("build")
    assert "remember me" in repo.prompt(2)


def test_log_follows_until_the_run_ends(repo):
    held(repo)
    follower = repo.start("log", "-f", "--json")
    assert json.loads(follower.stdout.readline())["event"] == "run_started"
    release(repo)
    events = [json.loads(line)["event"] for line in follower.stdout]
    assert (events.count("committed"), events[-1], follower.wait(30)) == (2, "run_ended", 0)


@pytest.mark.long
def test_verbose_shows_all_and_quiet_only_the_end(repo):
    repo.create(["one", "two", "three"]).engine(default="work; tick; seq 1000 1099")
    assert "1099" not in repo.run("build", "1", code=3).stdout
    assert len(re.findall(r" 10\d\d\n", repo.run("build", "1", "-v", code=3).stdout)) == 100
    assert [line[:11] for line in repo.run("build", "-q").stdout.split("\n") if line] == ["1 task done", "Done: every"]


def on_a_terminal(repo, *args, **env):
    ours, theirs = pty.openpty()
    repo.env |= {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"} | env
    process = repo.start(*args, stdout=theirs, stderr=theirs)
    os.close(theirs)
    return process, ours


def read_all(terminal):
    data = b""
    with suppress(OSError):
        while block := os.read(terminal, 65536):
            data += block
    return data.decode()


@pytest.mark.parametrize("no_colour", ["", "1"])
@pytest.mark.long
def test_the_live_view(repo, no_colour):
    noise = json.dumps(
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "\x1b]0;own\x07[red]hi"}]}}
    )
    (repo.log / "noise").write_text(noise + "\n")
    limit = limited_until("$(python -c 'import time; print(time.time() + 1)')")
    slow = f'work; tick; {play("success")}; cat "$LOG/noise"; sleep 0.8'
    claude(repo, f"work; tick; {play('success')}", limit, slow, tasks=["one", "two"])
    process, terminal = on_a_terminal(repo, "build", "--max-cost", "5", **{"NO_COLOR": "1"} if no_colour else {})
    raw = read_all(terminal)
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", raw)
    for expected in ("1 of 2 done", "attempt 1 of 3, build", "Bash: echo", "[red]hi", "green (test)", " of $5.00"):
        assert expected in text
    assert "to wait, until" in text
    assert "\x1b" not in text
    assert bool(re.search(r"\x1b\[[0-9;]*3[1-8][;m]", raw)) != bool(no_colour)
    assert raw.rindex("\x1b[?25h") > raw.rindex("\x1b[?25l")  # the cursor is back
    assert process.wait() == 0


def test_the_live_view_has_a_row_for_each_thread(repo):
    repo.create(["one", "two"]).engine(default="sleep 0.6; work; tick")
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", read_all(on_a_terminal(repo, "build", "--parallel", "2")[1]))
    assert re.search(r"-1  one +build 1/3 .*\n\w+-2  two +build 1/3", text)
    assert "0 gates passed" not in text


def test_in_ci_a_terminal_gets_plain_lines(repo):
    raw = read_all(on_a_terminal(repo.create(), "build", CI="true", NO_COLOR="1")[1])
    assert "\x1b" not in raw
    assert re.search(r"\d\d:\d\d:\d\d   committed", raw)


def test_a_terminal_that_goes_away_loses_nothing(repo):
    repo.create(["one", "two"]).engine(HOLD)
    process, terminal = on_a_terminal(repo, "build")
    wait_for(lambda: repo.logged("hanging"))
    os.close(terminal)
    release(repo)
    assert (process.wait(30), repo.subjects) == (0, ["one", "two"])


def test_the_machine_is_kept_awake_for_the_run_only(repo):
    script(repo.bin / "systemd-inhibit", 'echo $$ > "$LOG/awake"; exec sleep 600')
    process = held(repo)
    assert is_running(wait_for(lambda: repo.logged("awake")))
    release(repo)
    assert process.wait(30) == 0
    assert not is_running(repo.logged("awake"))


def test_the_notify_command_gets_events_as_json(repo):
    notify = 'cat >> "$LOG/notified"; echo "$VRALPHY_MESSAGE" >> "$LOG/said"'
    repo.create(["one", "two"], notify=notify, limits={"attempts": 1}).engine("work BUG; tick")
    repo.run("build", code=4)
    events = [json.loads(line) for line in repo.logged("notified").splitlines()]
    assert [(e["event"], e["task"]) for e in events] == [("task_ended", "one"), ("run_ended", "")]
    assert "1 task done, 0 open, 1 blocked" in repo.logged("said")


def test_a_failing_notifier_changes_nothing(repo):
    assert "notify failed (exit 127)" in repo.create(notify="no-such-notifier").run("build").stdout


def test_a_hanging_notifier_holds_up_no_task(repo):
    repo.create(["one", "two"], notify='echo $$ > "$LOG/hanging"; sleep 600', limits={"attempts": 1})
    repo.engine("work BUG; tick")
    process, notifier = repo.start_until_hanging("build")
    wait_for(lambda: state(repo) == "finished")
    assert is_running(notifier)
    process.terminate()
    assert (process.wait(30), repo.subjects[-1], is_running(notifier)) == (4, "two", False)


def test_apprise_urls(repo):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        repo.create(notify_urls=[f"json://127.0.0.1:{server.server_port}/hook"]).run("build")
        server.shutdown()
    [message] = received
    assert message["title"] == "vralphy: project"
    assert "every task is done" in message["message"]
