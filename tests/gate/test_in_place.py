"""A project whose gate needs a file that git lacks; and `init` and `doctor`, which only try the gate."""

import pytest

from tests.harness import CONFIG, GUIDE
from tests.helpers import create_with_suite, gate_places, long_case

NEEDS_ENV = {"t_0.sh": "grep -q KEY .env", ".gitignore": ".env\n*.log\n", ".env": "KEY=1\n"}


def doctor(repo, code=0):
    return next(check for check in repo.run("doctor", "--json", code=code).json["checks"] if check["check"] == "gate")


@pytest.mark.long
def test_it_keeps_building_in_place_and_says_why_and_how_to_cure_it(repo):
    repo.without_side_calls("proof")  # that review can add a run of the gate
    create_with_suite(repo, ["one", "two"], NEEDS_ENV).by_task(two="work; echo x > extra.log; tick")
    ran = repo.run("build", "--json")
    assert (gate_places(ran), repo.subjects) == (["clean", *["in place"] * 3], ["one", "two"])
    [notice] = [event["text"] for event in ran.events("notice") if event["kind"] == "in_place"]
    assert (
        "of your files it lacks .env; commit what it needs, or give it what it lacks with `setup` and `copy`" in notice
    )
    needs = {need["kind"]: need["text"] for need in repo.run("report", "--json").json["needs"]}
    assert needs["in_place"] == notice
    assert (
        needs["left_out"]
        == f"{repo.git('rev-parse', 'HEAD')[:8]} was gated in place, with files that it lacks: extra.log"
    )
    finding = doctor(repo)
    assert (finding["level"], "it lacks .env" in finding["text"]) == ("warn", True)


@pytest.mark.long
def test_the_cure_works(repo):
    create_with_suite(repo, files=NEEDS_ENV, threads={"copy": [".env"]})
    assert doctor(repo)["text"] == "green in a clean checkout"
    assert gate_places(repo.run("build", "--json")) == ["clean"] * 2


@pytest.mark.long
def test_true_refuses_before_any_call(repo):
    create_with_suite(repo, files=NEEDS_ENV, gate={"clean": True})
    assert "gate.clean is true, but it passes in your checkout" in repo.run("build", code=1).stderr
    assert (repo.calls, doctor(repo, code=1)["level"]) == ([], "fail")
    repo.assert_no_threads_left()


@pytest.mark.long
def test_false_makes_no_checkout(repo):
    ran = create_with_suite(repo, files=NEEDS_ENV, gate={"clean": False}).run("build", "--json")
    assert (gate_places(ran), "in_place" in ran.stdout) == (["in place"] * 2, False)


@pytest.mark.long
def test_a_red_start_that_needs_the_users_files_is_repaired_in_place(repo):
    create_with_suite(repo, files=NEEDS_ENV | {"t_1.sh": "false"}).engine("echo true > t_1.sh")
    assert "the gate runs in place" in repo.run("build").stdout
    assert repo.subjects == ["Make the gate pass", "one"]


@pytest.mark.long
def test_a_repair_cannot_turn_the_clean_gate_off_with_an_ignored_file(repo):
    create_with_suite(repo, files={"t_0.sh": "test -e x.log", ".gitignore": "*.log\n"}).engine("work; touch x.log")
    repo.run("build", code=4)
    assert repo.subjects == []


@pytest.mark.parametrize("command", [["doctor"], long_case(["init", "--no-ai"])])
@pytest.mark.parametrize("needs", [long_case("true"), "test -e mine"])
def test_trying_a_gate_that_fixes_files_changes_none_of_the_users(repo, command, needs):
    fixer = f"for f in code mine local.db; do echo fixed > $f; done; touch new; {needs}"
    files = {
        "code": "used\n",
        ".gitignore": "*.db\n",
        "fix.sh": f"{needs} || exit 1; {fixer}",
        GUIDE: "- Test: `sh fix.sh`\n",
    }
    repo.create(files=files, gate={"test": None if command[0] == "init" else "sh fix.sh"})
    repo.write(mine := {"code": "used\nunused, but needed in a minute\n", "mine": "mine", "local.db": "rows"})
    assert "green" in repo.run(*command, code=None).stdout
    assert ({name: repo.read(name) for name in mine}, repo.has("new")) == (mine, False)
    assert 'test = "sh fix.sh"' in repo.read(CONFIG)
    repo.assert_no_threads_left()


@pytest.mark.long
def test_doctor_finds_a_dependency_that_lies_beside_the_project(repo):
    create_with_suite(repo, files={"t_0.sh": "test -e ../library/a"}).write({"../library/a": ""})
    assert doctor(repo)["level"] == "warn"
    assert repo.has("../library/a")


@pytest.mark.long
def test_doctor_does_not_try_a_gate_that_names_the_users_checkout(repo):
    repo.create(gate={"test": f"echo fixed > {repo.root}/src/base.txt"})
    assert (doctor(repo)["text"].startswith("not tried"), repo.status) == (True, "")


@pytest.mark.long
def test_without_room_for_a_checkout_the_gate_runs_in_place(repo):
    ran = repo.create().run("build", env={"XDG_DATA_HOME": str(repo.home / ".gitconfig")})
    assert ("no checkout could be made" in ran.stdout, repo.subjects) == (True, ["one"])


@pytest.mark.long
def test_a_red_start_is_judged_in_the_clean_checkout_if_the_users_lacks_the_packages(repo):
    files, gate = {".gitignore": "tool\n", "t_0.sh": "false"}, {"lint": "test -e tool"}
    create_with_suite(repo, files=files, gate=gate, threads={"setup": "touch tool"}, attempts=2)
    repo.engine("work", "echo true > t_0.sh")
    ran = repo.run("build", "--json")
    assert "## What went wrong\n`echo run" in repo.prompt(1)
    assert sum(not event["clean"] for event in ran.events("gate_ended")) == 1


@pytest.mark.long
def test_a_check_that_reads_an_ignored_file_runs_in_place_and_says_so(repo):
    files = {".gitignore": "data/\n", "data/big.csv": "1\n"}
    create_with_suite(repo, ["one\n  - check: test -s data/big.csv && test -e src/one.txt"], files)
    assert "a task's check ran in place" in repo.run("build").stdout


@pytest.mark.long
def test_doctor_does_not_follow_a_gate_into_the_users_checkout(repo):
    create_with_suite(repo, gate={"test": "cd ~/app && sed -i /unused/d src/base.txt"})
    (repo.home / "app").symlink_to(repo.root)
    repo.write({"src/base.txt": "unused\n"})
    repo.run("doctor", code=None)
    assert repo.read("src/base.txt") == "unused\n"
