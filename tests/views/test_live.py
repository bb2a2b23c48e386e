"""Watching a run: the live view, plain lines and `log --follow`."""

import json
import os
import pty
import re
from contextlib import suppress

import pytest

from tests.harness import wait_for
from tests.helpers import (
    WORK_WHEN_RELEASED,
    create_with_claude,
    limited_until,
    recorded_stream,
    release_held_run,
    start_held_run,
)


def test_log_follows_until_the_run_ends(repo):
    start_held_run(repo)
    follower = repo.start("log", "-f", "--json")
    assert json.loads(follower.stdout.readline())["event"] == "run_started"
    release_held_run(repo)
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
    slow = f'work; tick; {recorded_stream("success")}; cat "$LOG/noise"; sleep 0.8'
    create_with_claude(repo, f"work; tick; {recorded_stream('success')}", limit, slow, tasks=["one", "two"])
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


@pytest.mark.long
def test_the_live_view_has_a_row_for_each_thread(repo):
    repo.create(["one", "two"]).engine(default="sleep 0.6; work; tick")
    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", read_all(on_a_terminal(repo, "build", "--parallel", "2")[1]))
    assert re.search(r"-1  one +build 1/3 .*\n\w+-2  two +build 1/3", text)
    assert "0 gates passed" not in text


@pytest.mark.long
def test_in_ci_a_terminal_gets_plain_lines(repo):
    raw = read_all(on_a_terminal(repo.create(), "build", CI="true", NO_COLOR="1")[1])
    assert "\x1b" not in raw
    assert re.search(r"\d\d:\d\d:\d\d   committed", raw)


@pytest.mark.long
def test_a_terminal_that_goes_away_loses_nothing(repo):
    repo.create(["one", "two"]).engine(WORK_WHEN_RELEASED)
    process, terminal = on_a_terminal(repo, "build")
    wait_for(lambda: repo.logged("hanging"))
    os.close(terminal)
    release_held_run(repo)
    assert (process.wait(30), repo.subjects) == (0, ["one", "two"])
