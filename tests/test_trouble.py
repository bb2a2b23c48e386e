"""Engine trouble and budgets. The stand-in poses as a real CLI and plays its recorded streams."""

import json
import os
import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import PLAN, is_running
from vralphy.engines import Failure, FailureKind
from vralphy.journal.events import Waiting
from vralphy.loop.build import build
from vralphy.loop.clock import Clock
from vralphy.loop.conductor import conduct
from vralphy.loop.policy import LONGEST_BACKOFF, Move, Situation, decide
from vralphy.loop.run import Job
from vralphy.project.layout import Project

STREAMS = Path(__file__).parent / "streams"
ONCE = {"attempts": 1}


def play(case, engine="claude"):
    return f"cat {STREAMS}/{engine}/{case}.jsonl"


SUCCEED = f"work; tick; {play('success')}"


def limited_until(moment):
    return f"{play('usage_limit')} | sed s/1798221600/{moment}/g; exit 1"


def claude(repo, *calls, tasks=("one",), default=SUCCEED, **config):
    repo.create(tasks, engine="claude", **config).pose_as("claude", "codex")
    repo.engine(*calls, default=default)
    return repo


def failures(ran):
    return [event["failure"] for event in ran.events("call_ended")]


@pytest.mark.parametrize(
    ("flag", "behaviour"), [("--idle-timeout", "hang"), ("--call-timeout", "while :; do echo busy; sleep 0.05; done")]
)
@pytest.mark.long
def test_a_hung_call_is_ended_and_its_work_is_gated(repo, flag, behaviour):
    repo.create().engine(f"trap '' TERM INT; work; tick; {behaviour}")
    assert failures(repo.run("build", "--json", flag, "1s")) == ["stalled"]
    assert repo.subjects == ["one"]


@pytest.mark.long
def test_output_keeps_a_slow_call_alive(repo):
    repo.create().engine("for n in $(seq 25); do echo . >&2; sleep 0.1; done; work; tick")
    assert failures(repo.run("build", "--json", "--idle-timeout", "2s")) == [None]


def test_no_exit_after_the_result_is_no_failure(repo):
    claude(repo, f"work; tick; {play('success')}; hang")
    assert failures(repo.run("build", "--json", "--idle-timeout", "1s")) == [None]
    assert not is_running(repo.logged("hanging"))


@pytest.mark.long
def test_a_stall_spends_no_attempt_but_cannot_go_on_for_ever(repo):
    repo.create(["one", "two"], limits=ONCE).engine("hang", "hang", "hang")
    repo.run("build", "--idle-timeout", "0.7s", code=4)
    assert [call.partition(":")[2] for call in repo.calls] == ["one", "one", "one", "two"]


@pytest.mark.parametrize(("engine", "case"), [("opencode", "stream_cut_loop"), ("codex", "connection_refused")])
def test_an_endless_internal_retry_is_ended(repo, engine, case):
    repo.create(engine=engine).pose_as(engine)
    repo.engine(f"work; tick; {play(case, engine)}; hang")
    repo.run("build")
    assert repo.subjects == ["one"]


@pytest.mark.parametrize("case", ["rate_limit_429_long", "server_500", "connection_refused"])
def test_trouble_spends_no_attempt_and_keeps_the_work(repo, case):
    claude(repo, f"echo half > half.txt; {play(case)}; exit 1", f"{play(case)}; exit 1", limits=ONCE)
    first, second = repo.run("build", "--json").events("waiting")
    assert "half.txt" in repo.tracked
    assert "unfinished work is in the work tree" in repo.prompt(3)
    assert (repo.gate_runs, first["reason"]) == (2, second["reason"])


@pytest.mark.long
def test_a_stated_reset_is_waited_for_and_shown(repo):
    reset = int(time.time()) + 4
    ran = claude(repo, limited_until(reset)).run("build", "--json")
    assert ran.events("call_started")[1]["time"] >= reset


def test_a_reset_after_the_end_of_the_run_stops_it(repo):
    ran = claude(repo, limited_until(int(time.time()) + 86400)).run("build", code=3)
    assert "after this run's end" in ran.stdout


def test_text_in_a_tool_result_is_no_trouble(repo):
    quoted = json.dumps((STREAMS / "claude/usage_limit.jsonl").read_text())
    (repo.log / "event").write_text(f'{{"type": "user", "message": {{"content": {quoted}}}}}\n')
    claude(repo, f'work; tick; cat "$LOG/event"; echo "429 Not logged in" >&2; {play("success")}')
    assert failures(repo.run("build", "--json")) == [None]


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
    for name, value in repo.env.items():
        monkeypatch.setenv(name, value)

    def run(clock):
        events = []
        ended = conduct(Job(Project.find(repo.root), "build", {}, events.append, clock=clock), build)
        return ended, events

    return run


def test_a_sleeping_laptop_does_not_stretch_the_wait(repo, in_process):
    clock = NightClock()
    claude(repo, limited_until(int(clock.time) + 5 * 3600))
    ended, events = in_process(clock)
    assert (ended.code, sum(isinstance(event, Waiting) for event in events)) == (0, 1)
    assert clock.slept == pytest.approx(3600, abs=10)


@pytest.mark.long
def test_fallback_works_through_a_limit_and_hands_back(repo):
    reset = int(time.time()) + 5
    wait = f"work; tick; python -c 'import time; time.sleep(max(0, {reset + 0.2} - time.time()))'"
    claude(repo, limited_until(reset), wait, tasks=["one", "two"], fallback=["fake:big"])
    calls = repo.run("build", "--json").events("call_started")
    assert [(c["engine"], c["model"]) for c in calls] == [("claude", "opus"), ("fake", "big"), ("claude", "opus")]


@pytest.mark.parametrize(("case", "calls"), [("server_500", 3), ("not_logged_in", 1)])
def test_fallback_steps_in(repo, case, calls):
    claude(repo, *[f"{play(case)}; exit 1"] * calls, fallback=["opencode", "fake"])
    ran = repo.run("build")
    assert "opencode is not installed" in ran.stdout
    assert "going on with fake" in ran.stdout
    assert len(repo.calls) == calls + 1


@pytest.mark.parametrize(
    ("behaviour", "calls", "words"),
    [
        (play("not_logged_in"), 1, "claude auth login"),
        (f"{play('auth_401')} | head -n 4; hang", 1, "is not logged in"),
        (play("credit_400"), 1, "add credit"),
        (play("unknown_model"), 1, "--model"),
        ("echo 'unknown option --x' >&2", 3, "cannot start: exit 1: unknown option --x"),
        (play("server_500"), 10, "check the network"),
    ],
)
def test_an_unusable_engine_exits_5_with_cause_and_cure(repo, behaviour, calls, words):
    claude(repo, default=f"{behaviour}; exit 1")
    assert words in repo.run("build", code=5, env={"VRALPHY_LIMITS_BACKOFF": "0.01ms"}).stderr
    assert (len(repo.calls), repo.read(PLAN)) == (calls, "- [ ] one\n")


def test_finished_work_lands_even_if_the_login_expires_at_the_end(repo):
    claude(repo, f"work; tick; {play('oauth_401')}; exit 1", tasks=["one", "two"])
    repo.run("build", code=5)
    assert repo.subjects == ["one"]


def test_an_overflow_asks_for_a_split(repo):
    claude(repo, f"{play('prompt_too_long')}; exit 1", limits=ONCE).run("build")
    assert ("Split it" in repo.prompt(1), "Split it" in repo.prompt(2)) == (False, True)


@pytest.mark.parametrize(
    ("flags", "limits", "words"),
    [
        (["--max-cost", "0.007"], {}, "cost limit of $0.0070"),
        ([], {"cost": 0.007}, "cost limit"),
        (["--max-tokens", "3.9k"], {}, "3,900 tokens"),
        ([], {"tokens": 3900}, "3,900 tokens"),
    ],
)
def test_budgets_stop_the_run_and_finished_work_lands(repo, flags, limits, words):
    claude(repo, tasks=["one", "two", "three"], limits=limits)
    assert words in repo.run("build", *flags, code=3).stdout
    assert repo.subjects == ["one", "two"]
    assert ("--max-budget-usd\n0.0033" in repo.logged("2.argv")) == ("cost" in words)


def test_budgets_count_planning_too(repo):
    claude(repo, f"echo '- [ ] one' > {PLAN}; {play('success')}", play("success"), tasks="")
    repo.run("build", "--max-cost", "0.007", code=3)
    assert repo.calls == ["plan:", "plan:"]
    assert repo.read(PLAN) == "- [ ] one\n"


def test_a_call_is_ended_when_it_crosses_the_budget(repo):
    repo.create(engine="opencode").pose_as("opencode")
    repo.engine(f"work; while :; do {play('success', 'opencode')}; sleep 0.05; done")
    [end] = repo.run("build", "--json", "--max-cost", "0.01", code=3).events("run_ended")
    assert 0.01 <= end["cost"] < 0.012
    assert repo.has("src/one.txt")


@pytest.mark.parametrize("where", ["engine", "gate"])
@pytest.mark.long
def test_the_time_limit_holds_in_mid_step(repo, where):
    repo.create(gate={"test": "[ ! -f src/one.txt ] || sleep 600"})
    repo.engine("work; tick" + "; hang" * (where == "engine"))
    assert "time limit" in repo.run("build", "--max-time", "2s", code=3).stdout
    assert repo.read(PLAN) == "- [ ] one\n"
    assert "src/one.txt" in repo.saves()[-1]["files"]


def test_until_is_the_next_such_time(repo):
    moment = (datetime.now().astimezone() - timedelta(minutes=2)).replace(second=0, microsecond=0)
    env = {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
    ran = repo.create().run("build", "--json", "--until", f"{moment:%H:%M}", "--max-time", "2d", env=env)
    assert ran.events("ready")[0]["deadline"] == pytest.approx(moment.timestamp() + 86400, abs=3600)


@pytest.mark.parametrize(("used", "code"), [(0.79, 0), (0.8, 3)])
def test_the_reserve(repo, used, code):
    stream = f"{play('usage_allowed')} | sed 's/:0.2,/:{used},/; s/1798221600/9999999999/g'"
    claude(repo, tasks=["one", "two"], default=f"work; tick; {stream}")
    repo.run("build", "--reserve", "20%", code=code)
    assert len(repo.subjects) == (1 if code else 2)


def test_what_cannot_hold_is_said_before_the_first_call(repo):
    repo.create(engine="codex").pose_as("codex")
    repo.engine(f"work; tick; {play('success', 'codex')}")
    ran = repo.run("build", "--max-cost", "5", "--reserve", "10%", env={"CODEX_API_KEY": "k"})
    before = ran.stdout.partition("calling codex")[0]
    for warning in ("--max-cost cannot hold", "--reserve cannot hold", "CODEX_API_KEY is set"):
        assert warning in before


@given(st.sampled_from(FailureKind), st.integers(1, 10**4), st.booleans(), st.booleans(), st.floats(0, 1))
def test_the_policy_bounds_its_waits_and_its_patience(kind, streak, changed, fallback, jitter):
    action = decide(Situation(Failure(kind, ""), streak, changed, fallback, 1000, 2, jitter))
    assert action.until <= 1000 + 1.25 * LONGEST_BACKOFF
    assert not action.spends_attempt or action.move is Move.GATE
    assert fallback or action.move is not Move.SWITCH
    if streak > 10 and kind is not FailureKind.RATE_LIMIT:
        assert action.spends_attempt or action.move in (Move.DROP, Move.HALT)


@pytest.mark.long
def test_alternating_trouble_cannot_hold_a_task_for_ever(repo):
    overflow = f"{play('prompt_too_long')}; exit 1"
    claude(repo, default=f"[ $((N % 2)) = 0 ] && {{ {overflow}; }}; hang", limits=ONCE)
    repo.run("build", "--idle-timeout", "0.7s", code=4)
    assert len(repo.calls) == 5
