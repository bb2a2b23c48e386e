"""Engine failures and fallbacks. The stand-in poses as a real CLI and plays its recorded streams."""

import json
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import PLAN
from tests.helpers import (
    ONE_ATTEMPT,
    STREAMS,
    call_failures,
    create_with_claude,
    limited_until,
    long_case,
    recorded_stream,
)
from vralphy.calls.policy import MAX_BACKOFF, Move, Situation, decide
from vralphy.context.run import Invocation
from vralphy.engines import Failure, FailureKind
from vralphy.journal.events import Waiting
from vralphy.learning.hooks import LearningHooks
from vralphy.process.clock import Clock
from vralphy.project.layout import Project
from vralphy.run.build import build
from vralphy.run.lifecycle import execute
from vralphy.tip.side import Destination


@pytest.mark.parametrize("case", ["rate_limit_429_long", long_case("server_500"), long_case("connection_refused")])
def test_trouble_spends_no_attempt_and_keeps_the_work(repo, case):
    create_with_claude(
        repo,
        f"echo half > half.txt; {recorded_stream(case)}; exit 1",
        f"{recorded_stream(case)}; exit 1",
        limits=ONE_ATTEMPT,
    )
    first, second = repo.run("build", "--json", env={"VRALPHY_LIMITS_BACKOFF": "400ms"}).events("waiting")
    assert "half.txt" in repo.tracked
    assert "unfinished work is in the work tree" in repo.prompt(3)
    assert (repo.gate_runs, first["reason"]) == (2, second["reason"])


@pytest.mark.long
def test_a_stated_reset_is_waited_for_and_shown(repo):
    reset = int(time.time()) + 4
    ran = create_with_claude(repo, limited_until(reset)).run("build", "--json")
    assert ran.events("call_started")[1]["time"] >= reset


def test_a_reset_after_the_end_of_the_run_stops_it(repo):
    ran = create_with_claude(repo, limited_until(int(time.time()) + 86400)).run("build", code=3)
    assert "after this run's end" in ran.stdout


@pytest.mark.long
def test_text_in_a_tool_result_is_no_trouble(repo):
    quoted = json.dumps((STREAMS / "claude/usage_limit.jsonl").read_text())
    (repo.log / "event").write_text(f'{{"type": "user", "message": {{"content": {quoted}}}}}\n')
    create_with_claude(
        repo, f'work; tick; cat "$LOG/event"; echo "429 Not logged in" >&2; {recorded_stream("success")}'
    )
    assert call_failures(repo.run("build", "--json")) == [None]


class NightClock(Clock):
    """Time passes only while asleep, and the laptop's lid closes during the first nap."""

    def __init__(self):
        self.time, self.lid, self.slept = time.time(), 4 * 3600, 0

    def now(self):
        return self.time

    async def sleep(self, seconds):
        self.time, self.lid, self.slept = self.time + seconds + self.lid, 0, self.slept + seconds


@pytest.fixture
def in_process(repo, monkeypatch):
    for name in list(os.environ):
        monkeypatch.delenv(name)

    def run(clock):
        for name, value in repo.env.items():
            monkeypatch.setenv(name, value)
        events = []
        ended = execute(
            Invocation(
                project=Project.find(repo.root),
                command="build",
                flags={},
                listener=events.append,
                destination=Destination.of("main"),
                clock=clock,
            ),
            lambda run: build(run, LearningHooks(run)),
        )
        return ended, events

    return run


def test_a_sleeping_laptop_does_not_stretch_the_wait(repo, in_process):
    clock = NightClock()
    create_with_claude(repo, limited_until(int(clock.time) + 5 * 3600))
    ended, events = in_process(clock)
    assert (ended.code, sum(isinstance(event, Waiting) for event in events)) == (0, 1)
    assert clock.slept == pytest.approx(3600, abs=10)


@pytest.mark.long
def test_fallback_works_through_a_limit_and_hands_back(repo):
    reset = int(time.time()) + 5
    wait = f"work; tick; python -c 'import time; time.sleep(max(0, {reset + 0.2} - time.time()))'"
    create_with_claude(repo, limited_until(reset), wait, tasks=["one", "two"], fallback=["fake:big"])
    calls = repo.run("build", "--json").events("call_started")
    assert [(c["engine"], c["model"]) for c in calls] == [("claude", "opus"), ("fake", "big"), ("claude", "opus")]


@pytest.mark.parametrize(("case", "calls"), [("server_500", 3), long_case("not_logged_in", 1)])
def test_fallback_steps_in(repo, case, calls):
    create_with_claude(repo, *[f"{recorded_stream(case)}; exit 1"] * calls, fallback=["opencode", "fake"])
    ran = repo.run("build")
    assert "opencode is not installed" in ran.stdout
    assert "going on with fake" in ran.stdout
    assert len(repo.calls) == calls + 1


@pytest.mark.parametrize(
    ("behaviour", "calls", "words"),
    [
        (recorded_stream("not_logged_in"), 1, "claude auth login"),
        long_case(f"{recorded_stream('auth_401')} | head -n 4; hang", 1, "is not logged in"),
        long_case(recorded_stream("credit_400"), 1, "add credit"),
        long_case(recorded_stream("unknown_model"), 1, "--model"),
        long_case("echo 'unknown option --x' >&2", 3, "cannot start: exit 1: unknown option --x"),
        long_case(recorded_stream("server_500"), 10, "check the network"),
    ],
)
def test_an_unusable_engine_exits_5_with_cause_and_cure(repo, behaviour, calls, words):
    create_with_claude(repo, default=f"{behaviour}; exit 1")
    assert words in repo.run("build", code=5, env={"VRALPHY_LIMITS_BACKOFF": "0.01ms"}).stderr
    assert (len(repo.calls), repo.read(PLAN)) == (calls, "- [ ] one\n")


@pytest.mark.long
def test_finished_work_lands_even_if_the_login_expires_at_the_end(repo):
    create_with_claude(repo, f"work; tick; {recorded_stream('oauth_401')}; exit 1", tasks=["one", "two"])
    repo.run("build", code=5)
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_an_overflow_asks_for_a_split(repo):
    create_with_claude(repo, f"{recorded_stream('prompt_too_long')}; exit 1", limits=ONE_ATTEMPT).run("build")
    assert ("Split it" in repo.prompt(1), "Split it" in repo.prompt(2)) == (False, True)


@given(st.sampled_from(FailureKind), st.integers(1, 10**4), st.booleans(), st.booleans(), st.floats(0, 1))
def test_the_policy_bounds_its_waits_and_its_patience(kind, streak, changed, fallback, jitter):
    action = decide(Situation(Failure(kind, ""), streak, changed, fallback, 1000, 2, jitter))
    assert action.until <= 1000 + 1.25 * MAX_BACKOFF
    assert not action.spends_attempt or action.move is Move.GATE
    assert fallback or action.move is not Move.SWITCH
    if streak > 10 and kind is not FailureKind.RATE_LIMIT:
        assert action.spends_attempt or action.move in (Move.DROP, Move.HALT)
