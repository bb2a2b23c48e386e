"""A project whose gate needs a file that git lacks; and `init` and `doctor`, which only try the gate."""

import pytest

from tests.harness import CONFIG, GUIDE
from tests.helpers import create_with_suite, gate_places, long_case

NEEDS_FILE = {"t_0.sh": "grep -q KEY local", ".gitignore": "local\n*.log\n", "local": "KEY=1\n"}


def doctor(repo, code=0):
    return next(check for check in repo.run("doctor", "--json", code=code).json["checks"] if check["check"] == "gate")


@pytest.mark.long
def test_the_gate_gets_copies_of_only_the_files_that_it_needs_and_names_them(repo):
    others = {f"other{number}.log": "" for number in range(6)}
    needs = "grep -q year a.log && grep -q KEY c.log && : > a.log"
    files = {"t_0.sh": f'{needs} && ls *.log > "$LOG/had"', ".gitignore": "*.log\n"}
    create_with_suite(repo, ["one", "two"], files).write(others | {"a.log": "a year of rows", "c.log": "KEY"})
    repo.by_task(two="work; echo x > extra.log; tick")
    ran = repo.run("build", "--json")
    assert (gate_places(ran), repo.subjects) == (["clean", "with copies", "with copies"], ["one", "two"])
    assert (repo.logged("had"), repo.read("a.log")) == ("a.log\nc.log\n", "a year of rows")
    [notice] = [event["text"] for event in ran.events("notice") if event["kind"] == "in_place"]
    assert "it passes only with your a.log, c.log, which no commit holds; commit what it needs, or" in notice
    assert notice in [need["text"] for need in repo.run("report", "--json").json["needs"]]
    gate_runs, finding = repo.gate_runs, doctor(repo)
    assert (finding["level"], "copies of your a.log, c.log" in finding["text"]) == ("warn", True)
    assert repo.gate_runs == gate_runs + 3  # clean, without the hooks, and with the files: no search again


@pytest.mark.long
def test_a_file_that_the_engine_makes_outside_git_never_counts(repo):
    create_with_suite(repo, files=NEEDS_FILE).engine(
        "work; echo 1 > rates.log; echo 'test -e rates.log' > t_1.sh; tick"
    )
    assert "not in the commit: rates.log" in repo.run("build", code=4).stdout


@pytest.mark.long
def test_env_files_are_found_without_init(repo):
    create_with_suite(repo, files={"t_0.sh": "grep -q KEY .env", ".gitignore": ".env\n", ".env": "KEY=1\n"})
    assert gate_places(repo.run("do", "one", "--json")) == ["clean"] * 2


@pytest.mark.long
def test_the_cure_works(repo):
    create_with_suite(repo, files=NEEDS_FILE, threads={"copy": ["local"]})
    assert doctor(repo)["text"] == "green in a clean checkout"
    assert gate_places(repo.run("build", "--json")) == ["clean"] * 2


@pytest.mark.long
def test_true_refuses_before_any_call(repo):
    create_with_suite(repo, files=NEEDS_FILE, gate={"clean": True})
    assert "it passes only with your local" in repo.run("build", code=1).stderr
    assert (repo.calls, doctor(repo, code=1)["level"]) == ([], "fail")
    repo.assert_no_threads_left()


@pytest.mark.long
def test_false_copies_everything_without_a_search(repo):
    ran = create_with_suite(repo, files=NEEDS_FILE, gate={"clean": False}).run("build", "--json")
    assert (gate_places(ran), "in_place" in ran.stdout) == (["with copies"] * 2, False)


@pytest.mark.long
def test_a_red_start_that_needs_the_users_files_is_repaired_with_copies(repo):
    create_with_suite(repo, files=NEEDS_FILE | {"t_1.sh": "false"}).engine("echo true > t_1.sh")
    assert "the gate gets copies of your files" in repo.run("build").stdout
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
    assert (doctor(repo, code=1)["text"].startswith("not tried"), repo.status) == (True, "")


@pytest.mark.long
def test_without_room_for_a_checkout_nothing_runs(repo):
    repo.create().write({"../file": ""})
    ran = repo.run("build", code=1, env={"XDG_DATA_HOME": str(repo.folder / "file")})
    assert ("Not a directory" in ran.stderr, repo.calls) == (True, [])


@pytest.mark.long
def test_a_red_start_is_judged_in_the_clean_checkout_if_the_users_lacks_the_packages(repo):
    files, gate = {".gitignore": "tool\n", "t_0.sh": "false"}, {"lint": "test -e tool"}
    create_with_suite(repo, files=files, gate=gate, threads={"setup": "touch tool"}, attempts=2)
    repo.engine("work", "echo true > t_0.sh")
    ran = repo.run("build", "--json")
    assert "## What went wrong\n`echo run" in repo.prompt(1)
    assert all(event["clean"] for event in ran.events("gate_ended") if event["name"] != "setup")


@pytest.mark.long
def test_a_check_that_reads_an_ignored_file_gets_a_copy_and_says_so(repo):
    files = {".gitignore": "data/\n", "data/big.csv": "1\n"}
    create_with_suite(repo, ["one\n  - check: test -s data/big.csv && test -e src/one.txt"], files)
    assert "a task's check passes only with your data/" in repo.run("build").stdout


@pytest.mark.long
def test_doctor_does_not_follow_a_gate_into_the_users_checkout(repo):
    create_with_suite(repo, gate={"test": "cd ~/app && sed -i /unused/d src/base.txt"})
    (repo.home / "app").symlink_to(repo.root)
    repo.write({"src/base.txt": "unused\n"})
    repo.run("doctor", code=None)
    assert repo.read("src/base.txt") == "unused\n"
