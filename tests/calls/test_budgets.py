"""Limits on cost, tokens, time and quota."""

import os
from datetime import datetime, timedelta

import pytest

from tests.harness import PLAN
from tests.helpers import create_with_claude, long_case, recorded_stream


@pytest.mark.parametrize(
    ("flags", "limits", "words"),
    [
        (["--max-cost", "0.008"], {}, "cost limit of $0.0080"),
        long_case([], {"cost": 0.008}, "cost limit"),
        long_case(["--max-tokens", "3.9k"], {}, "3,900 tokens"),
        long_case([], {"tokens": 3900}, "3,900 tokens"),
    ],
)
def test_budgets_stop_the_run_and_finished_work_lands(repo, flags, limits, words):
    create_with_claude(repo, tasks=["one", "two", "three"], limits=limits)
    assert words in repo.run("build", *flags, code=3).stdout
    assert repo.subjects == ["one", "two"]
    assert ("--max-budget-usd\n0.0043" in repo.logged("2.argv")) == ("cost" in words)


@pytest.mark.long
def test_budgets_count_planning_too(repo):
    create_with_claude(
        repo, f"echo '- [ ] one' > {PLAN}; {recorded_stream('success')}", recorded_stream("success"), tasks=""
    )
    repo.run("build", "--max-cost", "0.007", code=3)
    assert repo.calls == ["plan:"]
    assert repo.read(PLAN) == "- [ ] one\n"


def test_a_call_is_ended_when_it_crosses_the_budget(repo):
    repo.create(engine="opencode").pose_as("opencode")
    repo.engine(f"work; while :; do {recorded_stream('success', 'opencode')}; sleep 0.05; done")
    [end] = repo.run("build", "--json", "--max-cost", "0.01", code=3).events("run_ended")
    assert 0.01 <= end["cost"] < 0.012
    assert "src/one.txt" in repo.saves()[-1]["files"]


@pytest.mark.parametrize("where", ["engine", "gate"])
@pytest.mark.long
def test_the_time_limit_holds_in_mid_step(repo, where):
    repo.create(gate={"test": "[ ! -f src/one.txt ] || sleep 600"})
    repo.engine("work; tick" + "; hang" * (where == "engine"))
    assert "time limit" in repo.run("build", "--max-time", "2s", code=3).stdout
    assert repo.read(PLAN) == "- [ ] one\n"
    assert "src/one.txt" in repo.saves()[-1]["files"]


@pytest.mark.long
def test_until_is_the_next_such_time(repo):
    moment = (datetime.now().astimezone() - timedelta(minutes=2)).replace(second=0, microsecond=0)
    env = {"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}
    ran = repo.create().run("build", "--json", "--until", f"{moment:%H:%M}", "--max-time", "2d", env=env)
    assert ran.events("ready")[0]["deadline"] == pytest.approx(moment.timestamp() + 86400, abs=3600)


@pytest.mark.long
@pytest.mark.parametrize(("used", "code"), [(0.79, 0), (0.8, 3)])
def test_the_reserve(repo, used, code):
    stream = f"{recorded_stream('usage_allowed')} | sed 's/:0.2,/:{used},/; s/1798221600/9999999999/g'"
    create_with_claude(repo, tasks=["one", "two"], default=f"work; tick; {stream}")
    repo.run("build", "--reserve", "20%", code=code)
    assert len(repo.subjects) == (1 if code else 2)


@pytest.mark.long
def test_what_cannot_hold_is_said_before_the_first_call(repo):
    repo.create(engine="codex").pose_as("codex")
    repo.engine(f"work; tick; {recorded_stream('success', 'codex')}")
    ran = repo.run("build", "--max-cost", "5", "--reserve", "10%", env={"CODEX_API_KEY": "k"})
    before = ran.stdout.partition("calling codex")[0]
    for warning in ("--reserve cannot hold", "CODEX_API_KEY is set"):
        assert warning in before
