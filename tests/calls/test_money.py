"""Calls start only if the money can finish them, and a crash brings no new budget."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.helpers import crash, create_with_claude, long_case

# As claude: with too small an allowance it spends that, and does nothing.
PRICED = r"""
cap=$(grep -A1 -x -e --max-budget-usd "$LOG/$N.argv" | tail -1); price=${price:-1}
if awk "BEGIN { exit !(${cap:-99} < $price) }"; then price=$cap; end='true, "terminal_reason": "budget_exhausted"'
else work; tick; end=false; fi
echo $price >> "$LOG/spent"
echo '{"type": "result", "result": "", "is_error": '$end', "total_cost_usd": '$price'}'
"""
TASKS = [f"t{number}" for number in range(8)]


def spent(repo):
    return round(sum(map(float, repo.logged("spent").split())), 3)


@pytest.mark.parametrize(
    ("flags", "limit", "landed", "cost"),
    [
        ([], "2.5", 2, 2),
        long_case(["--parallel", "8"], "7", 7, 7),
        long_case(["--parallel", "8"], "1.5", 1, 1),
        long_case(["--best-of", "3"], "4.5", 2, 4),
        long_case(["--best-of", "2", "--parallel", "4"], "6", 3, 6),
    ],
)
def test_no_money_goes_to_a_call_that_cannot_finish(repo, flags, limit, landed, cost):
    create_with_claude(repo, tasks=TASKS, default=PRICED)
    assert "cost limit" in repo.run("build", "--max-cost", limit, *flags, code=3).stdout
    assert (len(repo.subjects), spent(repo)) == (landed, cost)


@pytest.mark.long
@pytest.mark.parametrize(("price", "landed"), [(0, 6), (0.25, 5), (1, 3)])
def test_tasks_side_by_side_leave_the_money_for_their_reviews(repo, price, landed):
    verdict = json.dumps({"verdict": True, "reason": "It does the task."})
    result = json.dumps({"type": "result", "result": verdict, "total_cost_usd": price})
    create_with_claude(repo, tasks=TASKS, default=PRICED)
    del repo.env["VRALPHY_GATE_PROOF"], repo.env["VRALPHY_SIDE_REVIEW"]
    repo.reviewer(default=f"sleep 1; printf '%s\\n' '{result}'")
    repo.run("build", "--max-cost", "7", "--parallel", "8", code=3)
    assert len(repo.subjects) == landed


@pytest.mark.long
def test_a_limit_on_tokens_is_not_spread_over_calls_that_cannot_finish(repo):
    usage = {"type": "assistant", "message": {"id": "ID", "content": [], "usage": {"input_tokens": 100}}}
    reply = f"echo '{json.dumps(usage)}' | sed s/ID/$step/; sleep 0.5"
    result = json.dumps(
        {"type": "result", "result": "", "total_cost_usd": 0, "modelUsage": {"m": {"inputTokens": 200}}}
    )
    create_with_claude(repo, tasks=TASKS, default=f"for step in 1 2; do {reply}; done; work; tick; echo '{result}'")
    repo.run("build", "--max-tokens", "900", "--parallel", "8", code=3)
    assert (len(repo.subjects), len(repo.calls)) == (4, 5)


@pytest.mark.long
def test_the_run_widens_once_a_cost_is_known(repo):
    together = 'touch "$LOG/$VRALPHY_TASK"; wait_for t1; wait_for t2'
    alone = 'sleep 0.5; cp "$LOG/calls" "$LOG/first"'
    create_with_claude(repo, alone + PRICED, tasks=TASKS[:4], default=together + PRICED)
    repo.run("build", "--max-cost", "19", "--parallel", "3")
    assert repo.logged("first") == "build:t0\n"


@pytest.mark.long
def test_a_call_that_outgrows_its_share_goes_on_with_more(repo):
    create_with_claude(repo, tasks=TASKS[:3], default=f"[ $VRALPHY_TASK = t1 ] && price=30{PRICED}")
    repo.run("build", "--max-cost", "100", "--parallel", "2")
    assert (repo.calls.count("build:t1"), spent(repo) <= 100) == (2, True)


@pytest.mark.long
@pytest.mark.parametrize(("finished", "most_runs"), [(1, 1), (0, 4)])
def test_restarts_after_crashes_share_one_budget(repo, finished, most_runs):
    create_with_claude(repo, *[PRICED] * finished, tasks=TASKS, default="hang")
    for _ in range(most_runs):
        crash(repo.start_until_hanging("build", "--max-cost", "2")[0])
    ran = repo.run("build", "--max-cost", "2", code=3)
    assert ("$2.00 counts as spent" in ran.stdout, len(repo.calls)) == (True, finished + most_runs)
    repo.engine(default=PRICED)
    repo.run("build", "--max-cost", "2", code=3)  # that run ended in order, so this is a new one
    assert len(repo.subjects) == finished + 2


@pytest.mark.long
@pytest.mark.parametrize(("hours_ago", "code"), [(0, 0), (2, 3), (24, 0)])
def test_a_resumed_run_keeps_the_deadline_unless_that_night_is_long_over(repo, hours_ago, code):
    repo.create().engine("hang")
    crash(repo.start_until_hanging("build", "--max-time", "1h")[0])
    with closing(sqlite3.connect(repo.root / ".git/vralphy/journal.sqlite")) as db, db:
        for field in ("$.time", "$.deadline"):
            shift = "json_replace(data, ?1, json_extract(data, ?1) - ?2)"
            db.execute(f"UPDATE events SET data = {shift}", (field, hours_ago * 3600))
        first = json.loads(db.execute("SELECT data FROM events WHERE event = 'ready'").fetchone()[0])["deadline"]
    ran = repo.run("build", "--max-time", "1h", "--json", code=code)
    assert len(repo.calls) == 1 + (code == 0)
    if code == 0:
        assert (abs(ran.events("ready")[0]["deadline"] - first) < 0.5) == (hours_ago == 0)


@pytest.mark.long
def test_one_cheap_call_does_not_split_the_money(repo):
    create_with_claude(repo, tasks=TASKS, default=f"price=2; [ $VRALPHY_TASK = t0 ] && price=0.1{PRICED}")
    repo.run("build", "--max-cost", "7", "--parallel", "8", code=3)
    assert (len(repo.subjects), spent(repo)) == (4, 6.1)


@pytest.mark.long
def test_a_side_call_does_not_say_what_a_task_costs(repo):
    tasks = ["t0\n  - research: x", *TASKS[1:]]
    research = """echo '{"type": "result", "result": "", "total_cost_usd": 0.01}'"""
    create_with_claude(repo, tasks=tasks)
    repo.by_task(PRICED, t0_research=research)
    repo.run("build", "--max-cost", "3", "--parallel", "8", code=3)
    assert (len(repo.subjects), spent(repo)) == (2, 2)


@pytest.mark.long
@pytest.mark.parametrize("last_words", ["""echo '{"type": "result", "result": "", "total_cost_usd": 1}'""", ":"])
def test_a_call_that_is_ended_counts(repo, last_words):
    (repo.log / "last.sh").write_text(last_words)
    loser = """trap '. "$LOG/last.sh"; exit' INT; touch "$LOG/$VRALPHY_TASK"; while :; do sleep 0.05; done"""
    winner = f"wait_for $VRALPHY_TASK{PRICED}"
    create_with_claude(repo, PRICED, tasks=TASKS, default=f'mkdir "$LOG/w$VRALPHY_TASK" || {{ {loser}; }}; {winner}')
    (repo.log / "wt0").mkdir()
    repo.run("build", "--max-cost", "6", "--best-of", "2", "--strategy", "first", code=3)
    assert len(repo.calls) == 6
