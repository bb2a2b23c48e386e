"""A scripted night of 30 tasks: red attempts, blocked tasks, a usage limit and a crash.

The engine speaks claude's stream format, with made-up tokens and cost. Git and the tests are real.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

THINGS = ["invoices", "customers", "payments", "refunds", "tax rates", "reminders"]
TASKS = [f"{verb} {thing}" for verb in ("Store", "Validate", "List", "Search", "Export") for thing in THINGS]
PLAN = "".join(f"- [ ] T{n}: {title}\n" for n, title in enumerate(TASKS, 1))
RED_AT_FIRST, HOPELESS, NEEDS_A_PERSON, LIMITED, CRASHED, ASKS, EDITS = ((3, 11, 24), 10, 27, 14, 20, 5, 17)
TEST = """import unittest

import {name}


class Test(unittest.TestCase):
    def test_total(self):
        self.assertEqual({name}.total([10, 5]), 15)
"""


def prepare(repo, pace=0):
    """`pace` is the seconds that the engine takes for each action."""
    files = {"start.py": "total = sum\n", "test_start.py": TEST.format(name="start"), ".gitignore": "__pycache__\n"}
    repo.create(PLAN, files, engine="claude", gate={"test": "python -m unittest"}, limits={"cost": 25})
    repo.pose_as("claude")
    repo.engine(default=f"exec python -S {__file__} {pace}")


def play(repo):
    process, _ = repo.start_until_hanging("build")
    process.kill()
    process.wait()
    repo.run("build", code=4)


def first_time(what):
    marker = Path(os.environ["LOG"], f"seen-{what}")
    return not marker.exists() and not marker.touch()


def engine(pace):
    title = os.environ["VRALPHY_TASK"]
    number, name = TASKS.index(title) + 1, title.lower().replace(" ", "_")
    plan, answer = Path("IMPLEMENTATION_PLAN.md"), f"Subject: {title}"

    def emit(kind, **fields):
        print(json.dumps({"type": kind, **fields}), flush=True)

    def use(tool, **arguments):
        content = [{"type": "tool_use", "name": tool, "input": arguments}]
        emit("assistant", message={"id": tool, "content": content, "usage": {}})
        time.sleep(pace)

    def mark(box, note=""):
        plan.write_text(re.sub(rf"\[ \] (T{number}: .*)", rf"[{box}] \1{note}", plan.read_text()))

    if number == LIMITED and first_time("limit"):
        emit("rate_limit_event", rate_limit_info={"status": "rejected", "resetsAt": time.time() + 0.5 + 40 * pace})
        emit("assistant", message={}, error="rate_limit")
        emit("result", is_error=True, result="You've hit your 5-hour limit", total_cost_usd=0)
        return
    use("Grep", pattern=title.split(" ", 1)[1])
    if number == NEEDS_A_PERSON:
        mark("!", "\n  - blocked: the bank's export format is not in the spec. CSV or CAMT.053?")
    else:
        wrong = number == HOPELESS or (number in RED_AT_FIRST and first_time(number))
        use("Write", file_path=f"{name}.py")
        Path(f"{name}.py").write_text(f"def total(amounts):\n    return sum(amounts{'[1:]' * wrong})\n")
        use("Write", file_path=f"test_{name}.py")
        Path(f"test_{name}.py").write_text(TEST.format(name=name))
        use("Bash", command="python -m unittest")
        mark("x")
    if number == CRASHED and first_time("crash"):
        Path(os.environ["LOG"], "hanging").write_text(str(os.getpid()))
        time.sleep(600)
    if number == EDITS:
        Path("test_start.py").write_text(TEST.format(name="start").replace("[10, 5]", "[15]"))
    if number == ASKS:
        answer = f"Question: I round tax per line, not per invoice. Is that right?\n{answer}"
    tokens = 90_000 + number * 7919 % 60_000
    emit("result", result=answer, total_cost_usd=tokens / 400_000, modelUsage={"m": {"inputTokens": tokens}})


if __name__ == "__main__":
    engine(float(sys.argv[1]))
