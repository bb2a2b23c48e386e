"""A person commits, or switches branch, during a run."""

import pytest

from tests.harness import PLAN, script
from tests.helpers import COMMIT_ALL, release_held_run, start_held_run


def as_person(repo, commands):
    script(repo.bin / "person", f"unset GIT_CONFIG_COUNT\n{commands}")
    return "person"


def test_a_persons_commit_becomes_the_base(repo):
    repo.create(["one", "two"])
    person = as_person(
        repo, f"echo hi > theirs; echo '- [ ] one' > {PLAN}; git add theirs {PLAN}; git commit -qm Theirs"
    )
    repo.engine(f"work; {person}; tick; {COMMIT_ALL}")
    repo.run("build")
    assert repo.subjects == ["Theirs", "one"]


def test_a_persons_commit_survives_the_engines_reset(repo):
    repo.create()
    person = as_person(repo, "echo hi > theirs; git add theirs; git commit -qm Theirs")
    repo.engine(f"{person}; git reset -q --hard HEAD~1; work; tick")
    repo.run("build")
    assert repo.subjects == ["Theirs", "one"]
    assert repo.read("theirs") == "hi\n"


def test_a_persons_commit_during_the_gate_is_gated_too(repo):
    once = f"if [ -f src/one.txt ] && [ ! -f src/p ]; then cd {repo.root}; echo BUG > src/p; "
    once += "git add src/p; git commit -qm Theirs src/p; exit 0; fi"
    repo.create(gate={"test": f"{once}; ! grep -rs BUG src"})
    repo.engine("work; tick", "echo fixed > src/p")
    repo.run("build")
    assert repo.calls == ["build:one", "fix:one"]
    assert repo.subjects == ["Theirs", "one"]


def test_a_persons_branch_switch_stops_the_run(repo):
    repo.create()
    repo.engine(f"work; tick; {as_person(repo, 'git switch -qc theirs')}")
    assert "switched from main to the branch theirs" in repo.run("build", code=1).stderr
    assert repo.git("rev-list", "--count", "main", "theirs") == "1"
    assert repo.read("src/one.txt") == "fine\n"
    assert "src/one.txt" in repo.saves()[-1]["files"]


def test_a_persons_commit_does_not_pick_up_a_red_attempt(repo):
    person = as_person(repo.create(), "echo hi > theirs; git add theirs; git commit -qm Theirs")
    repo.engine("work BUG; tick", f"{person}; work")
    repo.run("build")
    repo.assert_never_red()


def test_a_person_may_withdraw_the_task_in_hand(repo):
    person = as_person(repo.create(["one", "two"]), f"echo '- [ ] new' > {PLAN}; git commit -qam Theirs")
    repo.engine(f"work; {person}")
    repo.run("build")
    assert repo.subjects == ["Theirs", "new"]
    assert "src/one.txt" in repo.saves()[0]["files"]


@pytest.mark.long
def test_a_version_that_a_person_only_staged_during_the_run_is_saved(repo):
    process = start_held_run(repo, "--parallel=2")
    repo.write({"notes": "only staged\n"})
    repo.git("add", "notes")
    repo.write({"notes": "later\n"})
    release_held_run(repo)
    assert (process.wait(), repo.read("notes")) == (0, "later\n")
    assert repo.reachable("only staged")
