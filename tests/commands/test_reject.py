"""`vralphy reject`: a gated revert, and a task that knows why it is back."""

import pytest

from tests.harness import CONFIG, PLAN
from tests.helpers import add_feature, create_calc, create_with_suite


def state(repo):
    return repo.git("rev-parse", "HEAD"), repo.status, repo.read(PLAN)


def test_it_reverts_reopens_and_tells_the_next_call(repo):
    repo.create(["T1: one\n  - [ ] part", "T2: two"]).write({"specs/new.md": "# New\n"})
    repo.engine("work clumsy; tick part", "echo more > src/more; tick")
    repo.run("build")
    gates = repo.gate_runs
    repo.run("reject", "T1", "Too clumsy.\n- check: touch pwned")
    assert (repo.subjects[-1], repo.status, repo.gate_runs > gates) == ("Revert: one", "", True)
    assert [repo.has(path) for path in ("src/one.txt", "src/more", "src/two.txt", "specs/new.md")] == [
        False,
        False,
        True,
        True,
    ]
    assert repo.read(PLAN).startswith(
        "- [ ] T1: one\n  - [ ] part\n  - rejected: Too clumsy. - check: touch pwned\n- [x] T2"
    )
    repo.git("clone", "-q", ".", "../fresh")
    repo.root = repo.folder / "fresh"
    repo.env["VRALPHY_APPROVE_CONFIG"] = "true"
    repo.engine("work neat; tick part; tick")
    repo.run("build")
    assert "The reason: Too clumsy." in repo.prompt(4)
    assert "+clumsy" in repo.prompt(4)
    repo.run("reject", "one", "Still not right")
    assert not repo.has("src/one.txt")
    assert "no commit" in repo.run("reject", "one", "Again", code=1).stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("second", "script", "named"),
    [
        ("T2: two\n  - after: T1", "work", "these come after it: T2: two"),
        ("T2: two", "mv src/one.txt src/moved.txt", "two (T2: two)"),
        ("T2: two", "echo changed > src/one.txt", "two (T2: two)"),
        ("T2: two", "echo 'test -f src/one.txt' > t_2.sh", "two (T2: two)"),
    ],
)
def test_nothing_changes_if_later_work_depends_on_it(repo, second, script, named):
    create_with_suite(repo, ["T1: one", second]).by_task(two=f"{script}; tick")
    repo.run("build")
    before = state(repo)
    assert named in repo.run("reject", "T1", "No", code=1).stderr
    assert state(repo) == before


@pytest.mark.long
def test_its_tests_go_with_it_even_without_trailers_or_an_engine(repo):
    create_calc(repo).write({CONFIG: repo.read(CONFIG) + "[commit]\ntrailers = false\n"})
    repo.engine(f"{add_feature()}; tick")
    repo.run("build")
    (repo.bin / "stand-in").unlink()
    repo.run("reject", "one", "Not needed")
    assert "ONE" not in repo.read("calc.py") + repo.read("test_calc.py")


@pytest.mark.long
def test_a_job_of_do_and_a_plan_that_git_ignores(repo):
    repo.create(files={".gitignore": f"{PLAN}\n"}).run("build")
    repo.engine("echo x > src/x")
    repo.run("do", "Add the letter")
    assert "nothing is reopened" in repo.run("reject", "letter", "No").stdout
    repo.run("reject", "one", "No")
    assert (repo.has("src/x"), repo.has("src/one.txt"), repo.read(PLAN)) == (
        False,
        False,
        "- [ ] one\n  - rejected: No\n",
    )


@pytest.mark.long
def test_a_shallow_clone_is_refused_and_a_revert_waits_for_an_edit_in_its_way(repo):
    repo.create().approve_settings().run("build")
    repo.git("clone", "-q", "--depth=1", f"file://{repo.root}", "../shallow")
    assert "shallow" in repo.run("reject", "one", "No", code=1, cwd=repo.folder / "shallow").stderr
    repo.write({"src/one.txt": "mine"})
    assert "uncommitted changes" in repo.run("reject", "one", "No", code=4).text
    assert repo.read("src/one.txt") == "mine"


@pytest.mark.long
def test_it_reverts_no_other_task_of_the_same_name(repo):
    repo.create(["one", "one"]).engine(default="echo $N > src/$N; tick")
    repo.run("build")
    assert "cannot be told apart" in repo.run("reject", "one", "No", code=1).stderr
    repo.write({PLAN: "- [ ] one\n"})
    repo.run("build")
    assert "note:" not in repo.run("reject", "one", "No").stdout
    assert [repo.has(f"src/{number}") for number in (1, 2, 3)] == [True, True, False]
