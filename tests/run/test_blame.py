"""A task is blamed only for what its own work has caused."""

import pytest

from tests.harness import GATE, PLAN
from tests.helpers import ONE_ATTEMPT, phases

NEEDS_DATABASE = {"test": f'[ ! -f "$LOG/down" ] || {{ echo connection refused; exit 1; }}; {GATE}'}


@pytest.mark.long
@pytest.mark.parametrize("mode", [[], ["--parallel=2"]])
def test_a_service_that_stops_blocks_no_task_and_the_next_run_goes_on(repo, mode):
    repo.create(["one", "two"], gate=NEEDS_DATABASE).engine(default='touch "$LOG/down"; work $N; tick')
    said = repo.run("build", *mode, code=1).stderr
    assert ("connection refused" in said, "No task is to blame" in said) == (True, True)
    assert (repo.read(PLAN), repo.calls.count("fix:one")) == ("- [ ] one\n- [ ] two\n", 1)
    (repo.log / "down").unlink()
    repo.engine(default="tick; [ -f src/$VRALPHY_TASK.txt ] || work")
    repo.run("build", *mode)
    assert repo.read("src/one.txt").strip().isdigit()


def test_work_lands_as_it_is_once_the_service_is_back(repo):
    gate = f'{GATE}; [ "$(grep -c "" "$LOG/gate")" = 1 ] || [ "$(grep -c "" "$LOG/gate")" -gt 5 ]'
    ran = repo.create(gate={"test": gate}, limits=ONE_ATTEMPT).run("build", "--json")
    assert (phases(repo), len(ran.events("waiting")), ran.events("attempt_failed")) == (["build"], 2, [])


@pytest.mark.long
def test_a_change_that_breaks_the_set_up_is_red(repo):
    files = {"requirements.txt": "a\n", "requirements.lock": "a\n"}
    repo.create(files=files, threads={"setup": "test $(cat requirements.txt) = $(cat requirements.lock)"})
    repo.engine("echo b > requirements.txt; tick", "echo b > requirements.lock")
    repo.run("build")
    assert ("the set-up `test" in repo.prompt(2), repo.read("requirements.lock")) == (True, "b\n")


@pytest.mark.long
def test_a_lock_file_follows_its_manifest_even_if_the_set_up_always_rewrites_it(repo):
    files = {"requirements.txt": "a\n", "requirements.lock": "old\n"}
    repo.create(files=files, threads={"setup": "cp requirements.txt requirements.lock"})
    repo.engine("echo b > requirements.txt; tick")
    repo.run("build")
    assert repo.read("requirements.lock") == "b\n"


@pytest.mark.long
@pytest.mark.parametrize(("test", "code", "calls"), [("false", 1, []), ("true", 0, ["build:one"])])
def test_a_set_up_that_fails_on_the_tip_costs_no_call(repo, test, code, calls):
    repo.create(gate={"test": test}, threads={"setup": "echo E401 from the registry; false"})
    assert ("the set-up `echo E401" in repo.run("build", code=code).text, repo.calls) == (True, calls)
