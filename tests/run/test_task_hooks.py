"""`[hooks] before_task` and `after_task`."""

import json

import pytest

from tests.harness import CONFIG, is_running
from tests.helpers import long_case


def create(repo, tasks=("one",), **hooks):
    table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in hooks.items())
    repo.create(tasks, limits={"attempts": 1}).write({CONFIG: f"{repo.read(CONFIG)}[hooks]\n{table}"})
    return repo


@pytest.mark.parametrize("flags", [[], long_case(["--parallel", "2"]), long_case(["--best-of", "2"])])
def test_they_get_the_event_and_their_files_are_no_tasks_work(repo, flags):
    note = 'cat >> "$LOG/hooks"; echo x >> "hook $VRALPHY_TASK.txt"'
    create(repo, ["one", "two", "three"], before_task=note, after_task=note).by_task(two="work BUG; tick")
    repo.run("build", *flags, code=4)
    events = [json.loads(line) for line in repo.logged("hooks").splitlines()]
    for task, outcome in {"one": "done", "two": "parked", "three": "done"}.items():
        assert [e.get("outcome", e["event"]) for e in events if e["task"] == task] == ["task_started", outcome]
    assert [path for path in repo.tracked if "hook" in path] == []


@pytest.mark.long
def test_one_that_fails_or_hangs_is_reported_and_the_run_goes_on(repo):
    create(repo, before_task="echo no database; exit 3", after_task='echo $$ > "$LOG/pid"; sleep 600', timeout="300ms")
    repo.run("do", "one")
    needs = [need["text"] for need in repo.run("report", "--json").json["needs"] if need["kind"] == "task_hook"]
    assert needs == ["before_task failed (exit 3): no database", "after_task failed (gave no answer in 0.3s)"]
    assert not is_running(repo.logged("pid"))
