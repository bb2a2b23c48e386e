"""vralphy must accept the stand-in's neutral answers, or most tests would run only its handling of bad ones."""

SPEC = "# App\n## Acceptance criteria\n- It adds numbers\n- It prints the sum\n"


def test_each_side_call_gets_a_usable_answer_and_no_number(repo):
    repo.create(["one", "two"], {"specs/app.md": SPEC}, limits={"attempts": 1})
    repo.by_task(two="work BUG; tick")
    ran = repo.run("build", "--json", code=4)
    assert repo.calls == ["build:one", "build:two"]
    assert repo.side_calls == ["proof:one", "recover:two", "reflect:two", "review:", "accept:"]
    assert ran.events("committed")[0]["proof"] == "review"
    assert [event["thought"] for event in ran.events("recovery_round")] == ["No idea."]
    assert [event["summary"] for event in ran.events("reflected")] == ["Nothing to learn."]
    [review] = ran.events("reviewed")
    verdicts = {criterion["criterion"]: criterion["verdict"] for criterion in review["criteria"]}
    assert verdicts == dict.fromkeys(["It adds numbers", "It prints the sum"], "not shown")
