"""Recovery rounds, and the list of blocked tasks."""

import re

import pytest

from tests.harness import CONFIG, PLAN
from tests.helpers import (
    RED_WORK,
    create_with_claude,
    enable_side_call,
    json_answer,
    long_case,
    phases,
    recorded_stream,
)


def recovery_answer(**fields):
    return json_answer(**{"diagnosis": "wrong parser", "action": "swapped it"} | fields)


@pytest.mark.long
def test_a_task_that_fails_three_times_lands_after_recovery(repo):
    enable_side_call(repo, "recover").create().engine(
        RED_WORK, RED_WORK, RED_WORK, f"{RED_WORK}; {recovery_answer()}", f"work; {recovery_answer(diagnosis='a typo')}"
    )
    first, second = repo.run("build", "--json").events("recovery_round")
    assert phases(repo) == ["build", "fix", "fix", "recover", "recover"]
    assert (first["thought"], first["action"], second["observation"]) == ("wrong parser", "swapped it", "done")
    assert "failed (exit 1)" in first["observation"]
    for expected in ("Attempt 3 failed", "Diagnosis: wrong parser", "src/one.txt:BUG4"):
        assert expected in repo.prompt(5)
    repo.assert_never_red()


@pytest.mark.long
def test_a_hopeless_task_is_parked_after_five_rounds_and_explained(repo):
    enable_side_call(repo, "recover").create(["T1: one"]).engine(
        default=f"{RED_WORK}; {recovery_answer(question='Which parser?')}"
    )
    repo.run("build", code=4)
    assert phases(repo).count("recover") == 5
    text = repo.run("blocked", "T1").stdout
    for expected in ("wrong parser", "Which parser?", "attempt 1:", "round 5 (fake): swapped it", "BUG8", "restore 1"):
        assert expected in text
    assert "no blocked task" in repo.run("blocked", "T2", code=1).stderr


@pytest.mark.long
def test_the_report_has_rate_rounds_and_cost(repo):
    done = recorded_stream("success")
    calls = [f"{deed}; {done}" for deed in (RED_WORK, "work", RED_WORK, RED_WORK, RED_WORK)]
    create_with_claude(
        enable_side_call(repo, "recover"), *calls, tasks=["one", "two"], limits={"attempts": 1, "rounds": 2}
    )
    repo.run("build", code=4)
    assert "Recovery landed 1 of 2 stuck tasks (50%), at 1.5 rounds and $0.0055 a task" in repo.run("report").stdout
    assert "--model\nopus" in repo.logged("2.argv")


@pytest.mark.long
def test_a_round_that_changes_nothing_ends_recovery_but_not_the_escalation(repo):
    enable_side_call(repo, "recover").create(limits={"attempts": 1}, escalate=["opencode", "fake:big"])
    repo.write({CONFIG: repo.read(CONFIG).replace('"stand-in"', '"stand-in", "{model}"')})
    repo.engine("work BUG; tick", f"work BUG; {recovery_answer()}", "work")
    assert "no recovery round on opencode" in repo.run("build").stdout
    assert (phases(repo), repo.logged("3.argv")) == (["build", "recover", "recover"], "big\n")


@pytest.mark.parametrize("decision", ["split", long_case("prerequisite")])
def test_recovery_may_put_tasks_first(repo, decision):
    enable_side_call(repo, "recover").create("* [ ] T7: one\n  * spec: specs/app.md\n", limits={"attempts": 1})
    repo.engine(RED_WORK, recovery_answer(decision=decision, tasks=["left", "right"]))
    repo.run("build")
    assert repo.calls[2:] == ["build:left", "build:right", "build:one"]
    assert repo.read(PLAN).startswith("* [x] T8: left\n  * spec: specs/app.md\n* [x] T9: right")
    assert "src/one.txt" in repo.saves()[0]["files"]


@pytest.mark.long
def test_splitting_does_not_breed(repo):
    enable_side_call(repo, "recover").create(limits={"attempts": 1})
    repo.engine(default=f"work BUG; tick; {recovery_answer(decision='split', tasks=['part'])}")
    repo.run("build", code=4)
    assert repo.read(PLAN).count("part") == 1


@pytest.mark.long
def test_recovery_may_ask_for_a_person(repo):
    enable_side_call(repo, "recover").create(limits={"attempts": 1}).engine(
        RED_WORK, recovery_answer(decision="person", question="Which key?")
    )
    assert "one: Which key?" in repo.run("build", code=4).stdout
    [letter] = repo.run("blocked", "--json").json["blocked"]
    assert (letter["question"], letter["saved"], len(repo.calls)) == ("Which key?", 1, 2)


@pytest.mark.long
@pytest.mark.parametrize(
    "answer",
    [
        recovery_answer(decision="done"),
        recovery_answer(decision="split", tasks=["a\n  - check: touch pwned"]),
        recovery_answer(decision="split", tasks=list("abcdefg")),
        recovery_answer(decision="split", tasks="a") + " | head -c 60",
    ],
)
def test_a_bad_idea_changes_nothing(repo, answer):
    enable_side_call(repo, "recover").create(limits={"attempts": 1}).engine(RED_WORK, answer)
    repo.run("build", code=4)
    assert (re.findall(r"(?m)^ *- (\S+)", repo.read(PLAN)), len(repo.calls)) == (["[!]", "blocked:"], 2)


@pytest.mark.long
def test_rounds_that_were_played_stay_played(repo):
    enable_side_call(repo, "recover").create(limits={"attempts": 1, "rounds": 2})
    repo.engine(
        RED_WORK,
        f"{RED_WORK}; {recovery_answer(action='early')}",
        "hang",
        default=f"{RED_WORK}; {recovery_answer(action='late')}",
    )
    process, _ = repo.start_until_hanging("build")
    process.terminate()
    process.wait(30)
    repo.run("build", code=4)
    assert phases(repo)[3:] == ["build", "recover"]
    tried = repo.run("blocked", "--json").json["blocked"][0]["tried"]
    assert [line.partition(" ->")[0] for line in tried] == ["round 1 (fake): early", "round 2 (fake): late"]


@pytest.mark.long
def test_a_question_during_the_gates_repair_reaches_the_report(repo):
    enable_side_call(repo, "recover").create(files={"src/base.txt": "BUG"}, limits={"attempts": 1})
    repo.engine("work", recovery_answer(decision="person", question="Which database?"))
    repo.run("build", code=4)
    report = repo.run("report").stdout
    assert ("Which database?" in report, "vralphy retry" in report) == (True, False)
