"""The check against the specs, and `review`."""

import json

import pytest

from tests.harness import CONFIG, PLAN
from tests.helpers import create_with_claude, enable_side_call, json_answer, phases


def criteria(*met, **fields):
    row = {"spec": "specs/app.md", "file": "src/base.txt", "test": "", "task": "close the gap"}
    return json_answer(criteria=[row | {"criterion": f"rule {n}", "met": ok} | fields for n, ok in enumerate(met)])


@pytest.mark.long
def test_a_green_night_costs_a_review_on_the_executor_and_an_accept_call(repo):
    repo.without_side_calls("proof")  # this gate has no tests that could prove the work
    repo.with_side_calls().create(["one", "two"], executor="cheap").engine("work; tick", "work; tick", criteria(True))
    calls = repo.run("build", "--json").events("call_started")
    assert [(c["phase"], c["model"]) for c in calls[2:]] == [("review", "cheap"), ("accept", None)]
    assert "It works." in repo.prompt(3)
    repo.run("build")
    assert len(repo.calls) == 3


@pytest.mark.long
def test_a_spec_gap_becomes_a_task_for_two_rounds_at_most(repo):
    enable_side_call(repo, "review").create().engine(
        "work; tick",
        criteria(True, False),
        "work; tick",
        criteria(False, task="again"),
        "work; tick",
        criteria(False, task="more"),
    )
    repo.run("build", code=4)
    assert repo.calls == ["build:one", "review:", "build:close the gap", "review:", "build:again", "review:"]
    assert "not met: rule 1" in repo.prompt(3)
    assert repo.status == ""


@pytest.mark.long
@pytest.mark.parametrize("answer", ["echo All good", "exit 1", criteria(), criteria("false")])
def test_an_unreadable_review_leaves_the_run_unfinished(repo, answer):
    enable_side_call(repo, "review").create().engine("work; tick", default=answer)
    assert "not verified" in repo.run("build", code=4).stdout
    assert repo.read(PLAN) == "- [x] one\n"


@pytest.mark.long
def test_a_spent_budget_leaves_the_work_unverified(repo):
    ran = create_with_claude(enable_side_call(repo, "review")).run("build", "--max-cost", "0.001", code=3)
    assert ("not verified" in ran.stdout, len(repo.calls)) == (True, 1)


@pytest.mark.long
def test_a_read_only_call_that_writes_is_undone(repo):
    writes = "echo BUG > src/one.txt; echo x > new; echo easier > specs/app.md; "
    writes += f"echo '- [ ] x' >> {PLAN}; git commit -qam x"
    enable_side_call(repo, "review").without_sandbox().create().engine("work; tick", f"{writes}; {criteria(True)}")
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one"], "")
    assert any("new" in save["files"] for save in repo.saves())


@pytest.mark.long
def test_review_on_demand_shows_a_table_and_fix_adds_tasks(repo):
    repo.create("- [x] T1: one\n", {"test_a.sh": "test_it"}).write({"src/base.txt": "changed\n"})
    repo.commit("Change")
    repo.write({"src/base.txt": "mine\n"})
    repo.engine(default=criteria(True, False, file="gone.py", test="test_it"))
    text = repo.run("review", "HEAD~1").stdout
    assert "met rule 0 a review names the test test_it (gone.py (no such file)) not met rule 1" in " ".join(
        text.split()
    )
    assert ("+changed" in repo.prompt(1), repo.status) == (True, " M src/base.txt")
    for added in (["T2"], []):
        assert repo.run("review", "--fix", "--json").json["added"] == added
    assert "- [ ] T2: close the gap\n  - spec: specs/app.md\n" in repo.read(PLAN)
    repo.run("review", "--", "--output=x", code=2)


@pytest.mark.long
def test_reviewers_run_side_by_side_and_are_merged(repo):
    finding = {"file": "a.py", "line": 3, "problem": "The query is built from user input", "task": "Bind it"}
    (repo.log / "security").write_text(json.dumps({"findings": [finding | {"severity": "high"}]}))
    other = {"severity": "low", "problem": "long name", "task": "Rename"}
    (repo.log / "style").write_text(json.dumps({"findings": [other, finding | {"severity": "low"}]}))
    # Each waits for the other, so they can only finish together.
    body = 'me=$(sed -n "1s/.* //p"); touch "$LOG/up-$me"; until [ -f "$LOG/up-style" -a -f "$LOG/up-security" ]; '
    (repo.bin / "second").write_text(f'#!/bin/sh\n{body}do sleep 0.02; done; cat "$LOG/$me"')
    (repo.bin / "second").chmod(0o755)
    repo.create().write({CONFIG: repo.read(CONFIG) + '[engines.second]\ncommand = ["second"]\n'})
    ran = repo.run("review", "--reviewers", "style@second,security@second", "--fix", "--json")
    merged = [(f["severity"], f["reviewers"]) for f in ran.json["findings"]]
    assert merged == [("high", ["style@second", "security@second"]), ("low", ["style@second"])]
    assert "T1: Bind it\n  - found: a.py:3 The query" in repo.read(PLAN)
    repo.engine("echo hm")
    assert "no readable answer from speed" in repo.run("review", "--reviewers", "speed", code=1).stderr


@pytest.mark.long
def test_an_interrupted_review_is_made_up_once(repo):
    enable_side_call(repo, "review").create().engine("work; tick", "hang", criteria(True))
    process, _ = repo.start_until_hanging("build")
    process.terminate()
    process.wait(30)
    repo.run("build")
    repo.run("build")
    assert phases(repo) == ["build", "review", "review"]


@pytest.mark.long
def test_findings_that_share_a_cure_each_become_a_task(repo):
    finding = {"severity": "high", "task": "Validate the input", "file": "src/base.txt"}
    findings = [finding | {"problem": "SQL injection", "line": 3}, finding | {"problem": "path traversal", "line": 9}]
    repo.create().engine(json_answer(findings=findings))
    assert len(repo.run("review", "--reviewers", "security", "--fix", "--json").json["added"]) == 2
