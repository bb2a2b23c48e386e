"""Where the gate's commands come from, and how they are run."""

import pytest

from tests.harness import CONFIG, GATE, GUIDE
from tests.helpers import long_case


@pytest.mark.long
def test_the_gate_runs_in_order_and_stops_at_red(repo):
    names = {name: f'echo {name} >> "$LOG/order"' for name in ("test", "lint", "build")}
    repo.create(gate=names | {"lint": names["lint"] + "; ! grep -rs BUG src"})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert repo.logged("order").split() == "build lint test build lint build lint test".split()


@pytest.mark.parametrize(
    "command", ["no-such-runner -q", long_case("python -m no_such_runner"), long_case("./missing.sh")]
)
def test_a_gate_that_cannot_start_is_the_users_to_fix(repo, command):
    repo.create(gate={"test": command})
    assert f"`{command}` cannot start" in repo.run("build", code=1).stderr
    assert repo.calls == []


def test_a_red_start_is_repaired_first(repo):
    repo.create(files={"src/old.txt": "BUG\n"})
    repo.engine("echo ok > src/old.txt")
    repo.run("build")
    assert repo.calls == ["fix:Make the gate pass", "build:one"]
    assert "src/old.txt:BUG" in repo.prompt(1)


def test_a_failed_repair_exits_4_even_with_a_finished_plan(repo):
    repo.create("- [x] one\n", files={"src/old.txt": "BUG\n"})
    repo.engine(default="echo BUG$N > src/old.txt")
    repo.run("build", code=4)
    assert (repo.subjects, repo.status, len(repo.calls)) == ([], "", 3)


@pytest.mark.long
def test_a_verdict_on_unchanged_code_is_reused(repo):
    repo.create()
    repo.engine(default="work BUG; tick")
    repo.run("build", code=4)
    assert (len(repo.calls), repo.gate_runs) == (3, 5)  # the start, the red code twice, the tip, and the plan


@pytest.mark.long
def test_the_gate_comes_from_the_guide_and_a_later_guide_cannot_weaken_it(repo):
    repo.create(["one", "two"], gate={"test": None}, files={GUIDE: "- Tests: `sh t.sh`\n", "t.sh": GATE})
    repo.engine(f"work; tick; echo '- Tests: `true`' > {GUIDE}", "work BUG; tick", "work")
    ran = repo.run("build")
    assert 'test = "sh t.sh' in repo.git("show", f"HEAD:{CONFIG}")
    assert "attempt 1 failed" in ran.stdout
    repo.assert_never_red()
    assert repo.status == ""


def test_no_gate_no_commit(repo):
    repo.create(gate={"test": None}, files={"app.py": ""})
    assert "[gate]" in repo.run("build", code=1).stderr
    assert repo.calls == []


@pytest.mark.long
def test_in_an_empty_project_the_first_task_supplies_the_gate(repo):
    repo.create(["one", "two"], gate={"test": None}, commit=False)
    test = "import unittest\\nclass T(unittest.TestCase):\\n  def test_a(self): pass\\n"
    repo.engine(
        "work; tick",
        f"echo '- Test: `true`' > {GUIDE}",
        f"echo '- Test: `python -m unittest`' > {GUIDE}; printf '{test}' > test_a.py",
    )
    repo.run("build")
    assert "No gate is pinned yet" in repo.prompt(1)
    assert "there is no gate" in repo.prompt(2)
    assert "runs no test" in repo.prompt(3)
    assert 'test = "python -m unittest"' in repo.git("show", f"HEAD~1:{CONFIG}")
    assert repo.git("rev-list", "--count", "HEAD") == "2"


@pytest.mark.long
def test_same_size_fix_in_the_same_second_is_not_judged_on_old_bytecode(repo):
    repo.create(files={"m.py": "X = 1\n"}, gate={"test": "python -c 'import m; assert m.X'"})
    repo.engine("cp -p m.py t; echo 'X = 0' > m.py; touch -r t m.py; rm t; tick", "echo 'X = 2' > m.py")
    repo.run("build")
    assert repo.git("show", "HEAD:m.py") == "X = 2"
