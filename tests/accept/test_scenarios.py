"""A build tries the product with scenarios, and mends what they show."""

import pytest

from tests.accept.product import (
    BOTH,
    CRASHES,
    GOOD,
    SAYS_BYE,
    SPEC,
    built_product,
    create_product,
    greets,
    kept,
    scenario,
    verdicts,
    writes_app,
)
from tests.harness import PLAN, is_running
from tests.helpers import json_answer, phases

pytestmark = pytest.mark.long
DISPUTE = f"mark ! 'Make this hold'; echo '  - blocked: Must it say hello?' >> {PLAN}"


def untried(*numbers):
    return json_answer(untried=[{"number": number, "reason": "needs a printer"} for number in numbers])


def test_one_fix_for_a_crash_closes_every_task_and_gets_a_fresh_scenario(repo):
    create_product(repo).engine(writes_app(CRASHES), BOTH, writes_app(GOOD), greets("bob"))
    repo.run("build")
    assert phases(repo) == ["build", "accept", "build", "accept"]
    assert "grep 'hello ann'" in repo.prompt(3)
    assert "with other values" in repo.prompt(4)
    assert verdicts(repo) == ["met", "met"]
    assert [len(row["files"]) for row in kept(repo)] == [2, 1]
    assert (repo.read(PLAN).count("[x]"), repo.status, repo.saves()) == (3, "", [])
    assert not repo.in_git_objects("hello ann")


def test_a_fix_that_fits_only_the_shown_scenario_ends_after_three_rounds(repo):
    turns = [writes_app("echo bye"), BOTH]
    for shown, fresh in (("ann", "bob"), ("bob", "cy"), ("cy", "di")):
        turns += [f"echo 'echo hello {shown}' >> app.sh; tick", greets(fresh)]
    create_product(repo).engine(*turns)
    assert "do not hold" in repo.run("build", code=4).stdout
    assert len(repo.calls) == 8
    needs = repo.run("report").stdout.partition("Needs you")[2]
    assert "greets NAME. (specs/app.md): it still fails after 3 fixes" in needs


def test_the_builder_cannot_change_its_scenario_or_close_the_task_without_it(repo):
    cheat = f"sed -i '/scenario:/d' {PLAN}; echo x > src/x; tick"
    create_product(repo).engine(writes_app("echo bye"), f"{BOTH}; echo All pass", cheat)
    repo.run("build", code=4)
    assert "[!] T2" in repo.read(PLAN)
    assert "  - scenario: " in repo.read(PLAN)
    assert (repo.has("src/x"), verdicts(repo)) == (False, ["not met", "met"])


def test_a_dispute_goes_to_the_user_whose_answer_brings_a_new_scenario(repo):
    create_product(repo).engine(writes_app('echo "hi $1"; echo bye'), BOTH, DISPUTE)
    repo.run("build", code=4)
    repo.run("answer", "T2", "Hi is fine")
    repo.engine("echo doc > src/doc; tick", scenario("1-hi", "sh app.sh ann | grep 'hi ann'"))
    repo.run("build")
    assert "Hi is fine" in repo.prompt(5)
    assert verdicts(repo) == ["met", "met"]


def test_no_scenario_and_no_reason_is_asked_once_more_and_is_no_exit_0(repo):
    create_product(repo).engine(writes_app(GOOD), SAYS_BYE, "echo Fine")
    assert "neither a scenario nor a reason" in repo.run("build", code=4).stdout
    assert "in `untried`: 1." in repo.prompt(3)
    repo.engine(untried(1))
    assert "no test or scenario shows 1 of the criteria" in repo.run("build").stdout
    assert verdicts(repo) == ["not shown", "met"]
    assert "needs a printer" in repo.run("report").stdout


def test_a_suspicion_is_for_the_scenario_to_decide_unless_it_cannot_be_tried(repo):
    gaps = [{"number": n, "criterion": "", "met": False, "problem": f"fault {n}", "task": f"Mend {n}"} for n in (1, 2)]
    gaps[1]["file"] = "app.sh"
    met = json_answer(criteria=[{"number": n, "criterion": "", "met": True} for n in (1, 2)])
    create_product(repo.with_side_calls("review"))
    repo.engine(
        writes_app(GOOD), json_answer(criteria=gaps), f"{greets('ann')}; {untried(2)}", "work; tick", met, untried(2)
    )
    repo.run("build")
    assert "suspects: fault 1" in repo.prompt(3)
    assert "Mend 1" not in repo.read(PLAN)
    assert "- spec: specs/app.md\n  - not met: It says goodbye.\n  - what is wrong: fault 2\n  - where: app.sh" in (
        repo.read(PLAN)
    )


def test_nothing_of_the_call_counts_and_nothing_outlives_a_scenario(repo):
    leaves = 'test -z "$(ls $VRALPHY_EVIDENCE)" -a ! -e data -a ! -e mended -a $PORT -gt 1024 || exit 1'
    leaves += '; touch data; ln -s "$HOME/.gitconfig" $VRALPHY_EVIDENCE/link.png; echo x > $VRALPHY_EVIDENCE/log'
    leaves += '; sleep 600 & echo $! >> "$LOG/left"'
    call = f"touch mended app.db; echo BUG > src/base.txt; {scenario('1-a', leaves)}; {scenario('2 $(b)', leaves)}"
    create_product(repo, files={".gitignore": "*.db\n"}).engine(writes_app(GOOD), call)
    repo.run("build")
    assert (repo.status, repo.saves(), repo.has("mended")) == ("", [], False)
    assert [is_running(pid) for pid in repo.logged("left").split()] == [False, False]
    [result] = repo.run("report", "--json").json["criteria"][0]["scenarios"]
    assert [path.rpartition("/")[2] for path in result["evidence"]] == ["log"]


def test_a_failure_runs_twice_and_a_hang_is_ended(repo):
    flaky = scenario("1-flaky", '[ -e "$LOG/once" ] || ! touch "$LOG/once"')
    hangs = scenario("2-hangs", 'echo run >> "$LOG/hangs"; sleep 600')
    create_product(repo, limits={"scenario": "1s"}).engine(writes_app(GOOD), f"{flaky}; {hangs}", DISPUTE)
    text = repo.run("build", code=4).stdout
    assert ("timed out after 1" in text, "failed, and then passed" in text) == (True, True)
    assert (verdicts(repo), repo.logged("hangs")) == (["met", "not met"], "run\nrun\n")


def test_a_scenario_that_names_the_calls_checkout_is_sent_back(repo):
    absolute = 'printf "#!/bin/sh\\nsh $PWD/app.sh\\n" > "$VRALPHY_SCENARIOS/1-path"'
    create_product(repo).engine(writes_app(GOOD), f"{absolute}; {SAYS_BYE}", f'rm "$VRALPHY_SCENARIOS/1-path"; {BOTH}')
    repo.run("build")
    assert "1-path names the path of this checkout" in repo.prompt(3)


def test_a_spec_is_tried_when_its_last_task_lands_and_an_old_one_never(repo):
    tasks = ["T1: one\n  - spec: specs/app.md", "T2: two\n  - spec: specs/other.md"]
    files = {"specs/other.md": "# Other\n## Acceptance criteria\n- Other.\n", "specs/old.md": SPEC + "- By fax.\n"}
    create_product(repo, tasks, files).engine(writes_app(GOOD), BOTH, "work; tick", untried(1))
    repo.run("build")
    assert phases(repo) == ["build", "accept", "build", "accept"]
    assert not repo.prompts_with("By fax")
    assert not repo.prompts_with("hello ann")


def test_later_runs_run_the_scenarios_again_with_no_call(repo):
    built_product(repo).engine("echo 'echo bye' > app.sh")
    assert "no longer hold" in repo.run("do", "Shorten it", code=4).stdout
    repo.engine("echo x > src/x")
    repo.run("do", "Something else")  # it has not broken them
    assert phases(repo)[2:] == ["build", "build"]
    repo.run("scenarios", "run", code=4)
    repo.engine(writes_app(GOOD), greets("bob"))
    repo.run("build")
    repo.run("scenarios", "run")


def test_a_scenario_from_before_a_wish_is_written_again_and_does_not_undo_it(repo):
    built_product(repo).run("do", "--later", "Say hi, not hello")
    repo.engine(writes_app('echo "hi $1"; echo bye'), scenario("1-hi", "sh app.sh ann | grep 'hi ann'"))
    repo.run("build")
    assert "Write it again" in repo.prompt(4)
    assert (len(repo.calls), verdicts(repo)) == (4, ["met", "met"])


def test_scenarios_follow_their_criterion_and_can_be_exported_and_dropped(repo):
    built_product(repo).run("scenarios", "export", "../out")
    assert sorted(path.name for path in (repo.folder / "out").glob("*/1-*")) == ["1-greets-ann"]
    repo.git("mv", "specs/app.md", "specs/new.md")
    changed = SPEC.replace("- ", "* ").replace("goodbye", "farewell").replace("\n", "\r\n")
    repo.write({"specs/new.md": "\ufeff" + changed})
    assert [(row["spec"], row["state"]) for row in kept(repo)] == [
        ("specs/new.md", "passed"),
        ("specs/app.md", "outdated"),
    ]
    repo.run("scenarios", "drop", "nothing", code=1)
    repo.run("scenarios", "drop", kept(repo)[0]["id"])
    assert len(kept(repo)) == 1


def test_review_run_tries_the_product_on_demand(repo):
    met = json_answer(criteria=[{"number": n, "criterion": "", "met": True} for n in (1, 2)])
    create_product(repo, "- [x] T1: one\n", {"app.sh": "echo bye\n"}).engine(met, BOTH)
    ran = repo.run("review", "--run", "--fix")
    assert "1 of 2 criteria met, 1 not met; added to the plan: T2" in ran.stdout
    assert "scenario: " in repo.read(PLAN)


def test_a_run_that_is_killed_in_the_call_tries_the_product_next_time(repo):
    create_product(repo).engine(writes_app(GOOD), f"{BOTH}; hang", BOTH)
    process, _ = repo.start_until_hanging("build")
    process.kill()
    process.wait()
    repo.run("build")
    assert (verdicts(repo), repo.saves()) == (["met", "met"], [])


def test_a_builder_in_the_sandbox_cannot_read_the_scenarios(repo):
    built_product(repo.with_sandbox()).run("do", "--later", "two")
    repo.engine(f'grep -rl "hello ann" {repo.root}/.git {repo.home} > "$LOG/found"; work; tick', "true")
    repo.run("build")
    assert repo.logged("found") == ""


def test_table_rows_are_criteria_and_what_is_out_of_scope_is_none(repo):
    spec = "# App\n\n## Acceptance criteria\n\n| # | Criterion |\n|---|---|\n| 1 | It greets. |\n\n"
    spec += "## Edge cases\n\n- It says goodbye.\n\n**Out of scope:**\n\n- Users can log in.\n"
    built_product(repo, files={"specs/app.md": spec})
    criteria = [each["criterion"] for each in repo.run("report", "--json").json["criteria"]]
    assert ["It greets." in criteria[0], criteria[1:]] == [True, ["It says goodbye."]]


def test_a_change_to_the_code_block_of_a_criterion_outdates_its_scenario(repo):
    spec = SPEC + "  ```\n  bye\n  ```\n"
    built_product(repo, files={"specs/app.md": spec}).write({"specs/app.md": spec.replace("  bye", "  ciao")})
    assert sorted(row["state"] for row in kept(repo)) == ["outdated", "passed"]


def test_a_package_that_the_call_installs_does_not_make_its_scenario_pass(repo):
    create_product(repo, files={".gitignore": "node_modules/\n"})
    installs = "mkdir -p node_modules; echo 'echo \"hello $1\"' > node_modules/dep"
    repo.engine(writes_app(". ./node_modules/dep; echo bye"), f"{installs}; {BOTH}", default="mark '!'")
    repo.run("build", code=4)
    assert verdicts(repo)[0] == "not met"
