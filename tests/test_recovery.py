"""Recovery rounds, the dead-letter list, and the check against the specs."""

import json
import shlex

import pytest

from tests.harness import CONFIG, PLAN
from tests.test_trouble import claude, play

RED = "work BUG$N; tick"
TOKEN = "ghp_" + "a1B2" * 9


def says(**answer):
    return f"printf '%s\\n' 'My answer:' {shlex.quote(json.dumps(answer))}"


def idea(**fields):
    return says(**{"diagnosis": "wrong parser", "action": "swapped it"} | fields)


def criteria(*met, **fields):
    row = {"spec": "specs/app.md", "file": "src/base.txt", "test": "test_it", "task": "close the gap"}
    return says(criteria=[row | {"criterion": f"rule {n}", "met": ok} | fields for n, ok in enumerate(met)])


def only(repo, side):
    del repo.env[f"VRALPHY_SIDE_{side.upper()}"]
    return repo


def phases(repo):
    return [call.partition(":")[0] for call in repo.calls]


def test_a_task_that_fails_three_times_lands_after_recovery(repo):
    only(repo, "recover").create().engine(RED, RED, RED, f"{RED}; {idea()}", f"work; {idea(diagnosis='a typo')}")
    first, second = repo.run("build", "--json").events("recovery_round")
    assert phases(repo) == ["build", "fix", "fix", "recover", "recover"]
    assert (first["thought"], first["action"], second["observation"]) == ("wrong parser", "swapped it", "done")
    assert "failed (exit 1)" in first["observation"]
    for expected in ("Attempt 3 failed", "Diagnosis: wrong parser", "src/one.txt:BUG4"):
        assert expected in repo.prompt(5)
    repo.assert_never_red()


def test_a_hopeless_task_is_parked_after_five_rounds_and_explained(repo):
    only(repo, "recover").create(["T1: one"]).engine(default=f"{RED}; {idea(question='Which parser?')}")
    repo.run("build", code=4)
    assert phases(repo).count("recover") == 5
    text = repo.run("blocked", "T1").stdout
    for expected in ("wrong parser", "Which parser?", "attempt 1:", "round 5 (fake): swapped it", "BUG8", "restore 1"):
        assert expected in text
    assert "no blocked task" in repo.run("blocked", "T2", code=1).stderr


def test_the_report_has_rate_rounds_and_cost(repo):
    done = play("success")
    calls = [f"{deed}; {done}" for deed in (RED, "work", RED, RED, RED)]
    claude(only(repo, "recover"), *calls, tasks=["one", "two"], limits={"attempts": 1, "rounds": 2})
    repo.run("build", code=4)
    assert "Recovery landed 1 of 2 stuck tasks (50%), at 1.5 rounds and $0.0055 a task" in repo.run("report").stdout
    assert "--model\nopus" in repo.logged("2.argv")


def test_a_round_that_changes_nothing_ends_recovery_but_not_the_escalation(repo):
    only(repo, "recover").create(limits={"attempts": 1}, escalate=["opencode", "fake:big"])
    repo.write({CONFIG: repo.read(CONFIG).replace('"stand-in"', '"stand-in", "{model}"')})
    repo.engine("work BUG; tick", f"work BUG; {idea()}", "work")
    assert "no recovery round on opencode" in repo.run("build").stdout
    assert (phases(repo), repo.logged("3.argv")) == (["build", "recover", "recover"], "big\n")


@pytest.mark.parametrize("decision", ["split", "prerequisite"])
def test_recovery_may_put_tasks_first(repo, decision):
    only(repo, "recover").create("* [ ] T7: one\n  * spec: specs/app.md\n", limits={"attempts": 1})
    repo.engine(RED, idea(decision=decision, tasks=["left", "right"]))
    repo.run("build")
    assert repo.calls[2:] == ["build:left", "build:right", "build:one"]
    assert repo.read(PLAN).startswith("* [x] T8: left\n  - spec: specs/app.md\n* [x] T9: right")
    assert "src/one.txt" in repo.saves()[0]["files"]


def test_splitting_does_not_breed(repo):
    only(repo, "recover").create(limits={"attempts": 1})
    repo.engine(default=f"work BUG; tick; {idea(decision='split', tasks=['part'])}")
    repo.run("build", code=4)
    assert repo.read(PLAN).count("part") == 1


def test_recovery_may_ask_for_a_person(repo):
    only(repo, "recover").create(limits={"attempts": 1}).engine(RED, idea(decision="person", question="Which key?"))
    assert "one: Which key?" in repo.run("build", code=4).stdout
    [letter] = repo.run("blocked", "--json").json["blocked"]
    assert (letter["question"], letter["saved"], len(repo.calls)) == ("Which key?", 1, 2)


@pytest.mark.parametrize(
    "answer",
    [
        idea(decision="done"),
        idea(decision="split", tasks=["a\n  - check: touch pwned"]),
        idea(decision="split", tasks=list("abcdefg")),
        idea(decision="split", tasks=[TOKEN]),
        idea(decision="split", tasks="a") + " | head -c 60",
    ],
)
def test_a_bad_idea_changes_nothing(repo, answer):
    only(repo, "recover").create(limits={"attempts": 1}).engine(RED, answer)
    repo.run("build", code=4)
    assert (repo.read(PLAN).count("\n"), len(repo.calls)) == (2, 2)


def test_a_green_night_costs_one_extra_call_on_the_executor(repo):
    repo.with_side_calls().create(["one", "two"], executor="cheap").engine("work; tick", "work; tick", criteria(True))
    calls = repo.run("build", "--json").events("call_started")
    assert [(c["phase"], c["model"]) for c in calls] == [("build", None), ("build", None), ("review", "cheap")]
    assert "It works." in repo.prompt(3)
    repo.run("build")
    assert len(repo.calls) == 3


def test_a_spec_gap_becomes_a_task_for_two_rounds_at_most(repo):
    only(repo, "review").create().engine(
        "work; tick", criteria(True, False), "work; tick", criteria(False, task="again")
    )
    assert "were not reviewed again" in repo.run("build").stdout
    assert repo.calls == ["build:one", "review:", "build:close the gap", "review:", "build:again"]
    assert "not met: rule 1" in repo.prompt(3)
    assert repo.status == ""


@pytest.mark.parametrize(
    "answer", ["echo All good", "exit 1", criteria(), criteria("false"), criteria(False, task=TOKEN)]
)
def test_an_unreadable_review_is_not_verified_and_leaves_the_exit_code(repo, answer):
    only(repo, "review").create().engine("work; tick", answer)
    assert "not verified" in repo.run("build").stdout
    assert repo.read(PLAN) == "- [x] one\n"


def test_a_spent_budget_leaves_the_work_unverified(repo):
    ran = claude(only(repo, "review")).run("build", "--max-cost", "0.001")
    assert ("not verified" in ran.stdout, len(repo.calls)) == (True, 1)


def test_a_read_only_call_that_writes_is_undone(repo):
    writes = "echo BUG > src/one.txt; echo x > new; echo easier > specs/app.md; "
    writes += f"echo '- [ ] x' >> {PLAN}; git commit -qam x"
    only(repo, "review").create().engine("work; tick", f"{writes}; {criteria(True)}")
    repo.run("build")
    assert (repo.subjects, repo.status) == (["one"], "")
    assert "new" in repo.saves()[-1]["files"]


@pytest.mark.long
def test_review_on_demand_shows_a_table_and_fix_adds_tasks(repo):
    repo.create("- [x] T1: one\n").write({"src/base.txt": "changed\n"})
    repo.commit("Change")
    repo.write({"src/base.txt": "mine\n"})
    repo.engine(default=criteria(True, False, file="gone.py"))
    text = repo.run("review", "HEAD~1").stdout
    assert "yes  rule 0  gone.py (no such file), test_it\nNO   rule 1" in text
    assert ("+changed" in repo.prompt(1), repo.status) == (True, " M src/base.txt")
    for added in (["T2"], []):
        assert repo.run("review", "--fix", "--json").json["added"] == added
    assert "- [ ] T2: close the gap\n  - spec: specs/app.md\n" in repo.read(PLAN)
    repo.run("review", "--", "--output=x", code=2)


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
    only(repo, "review").create().engine("work; tick", "hang", criteria(True))
    process, _ = repo.start_until_hanging("build")
    process.terminate()
    process.wait(30)
    repo.run("build")
    repo.run("build")
    assert phases(repo) == ["build", "review", "review"]


@pytest.mark.long
def test_rounds_that_were_played_stay_played(repo):
    only(repo, "recover").create(limits={"attempts": 1, "rounds": 2})
    repo.engine(RED, f"{RED}; {idea(action='early')}", "hang", default=f"{RED}; {idea(action='late')}")
    process, _ = repo.start_until_hanging("build")
    process.terminate()
    process.wait(30)
    repo.run("build", code=4)
    assert phases(repo)[3:] == ["build", "recover"]
    tried = repo.run("blocked", "--json").json["blocked"][0]["tried"]
    assert [line.partition(" ->")[0] for line in tried] == ["round 1 (fake): early", "round 2 (fake): late"]


def test_a_question_during_the_gates_repair_reaches_the_report(repo):
    only(repo, "recover").create(files={"src/base.txt": "BUG"}, limits={"attempts": 1})
    repo.engine("work", idea(decision="person", question="Which database?"))
    repo.run("build", code=4)
    report = repo.run("report").stdout
    assert ("Which database?" in report, "vralphy retry" in report) == (True, False)


def test_findings_that_share_a_cure_each_become_a_task(repo):
    finding = {"severity": "high", "task": "Validate the input", "file": "src/base.txt"}
    findings = [finding | {"problem": "SQL injection", "line": 3}, finding | {"problem": "path traversal", "line": 9}]
    repo.create().engine(says(findings=findings))
    assert len(repo.run("review", "--reviewers", "security", "--fix", "--json").json["added"]) == 2
