"""What a worktree is given, and what is saved from it."""

import subprocess
import sys

import pytest

from tests.harness import PLAN, script
from tests.helpers import PARALLEL, SIDE_BRANCH


@pytest.mark.long
def test_hooks_lock_files_and_ignored_work_in_a_worktree(repo):
    files = {".gitignore": ".husky\ndata\n", "uv.lock": "old"}
    repo.create(files=files, threads={"setup": "echo new > uv.lock"}).git("config", "core.hooksPath", ".husky/_")
    script(repo.root / ".husky/_/commit-msg", 'echo ran >> "$LOG/hook"')
    repo.engine("mkdir data; echo weights > data/model; work; tick")
    repo.run("build", "--worktree")
    assert (repo.logged("hook"), repo.git("show", f"{SIDE_BRANCH}:uv.lock")) == ("ran\nran\n", "old")
    repo.restore("data/model")
    assert repo.read("data/model") == "weights\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("gate", "cure"), [("grep -q x .env", "`setup` and `copy`"), ("cd {root} && true", "make the path relative")]
)
def test_a_gate_that_cannot_judge_a_worktree_costs_no_call(repo, gate, cure):
    repo.create(gate={"test": gate.format(root=repo.root)}).write({".env": "x"})
    assert cure in repo.run("build", "--worktree", "--detach", code=1).stderr
    assert repo.calls == []
    repo.assert_no_threads_left()


@pytest.mark.long
@pytest.mark.parametrize("mode", [["--worktree"], ["--parallel", "2"]])
def test_an_ignored_file_too_large_to_save_is_named(repo, mode):
    repo.create(files={".gitignore": "*.dat\n"})
    repo.engine("work; tick; echo x > small.dat; head -c 20000001 /dev/zero > big.dat")
    repo.run("build", *mode)
    assert "are removed with the worktree: big.dat" in repo.run("report", "--markdown").stdout
    assert [save["files"] for save in repo.saves()] == [["small.dat"]]


@pytest.mark.long
def test_a_gate_that_needs_what_a_worktree_lacks_costs_no_call(repo):
    repo.create(files={".gitignore": "deps\n"}, gate={"test": "cat deps/lib"}).write({"deps/lib": ""})
    assert "`setup` and `copy` under [threads]" in repo.run(*PARALLEL, code=1).stderr
    assert repo.calls == []
    repo.assert_no_threads_left()
    repo.run(*PARALLEL, env={"VRALPHY_THREADS_COPY": "deps"})


@pytest.mark.long
def test_a_new_dependency_is_installed_where_it_is_merged(repo):
    files = {".gitignore": "installed\n", "requirements.txt": "", "installed": ""}
    gate, threads = (
        {"test": '[ "$(cat installed)" = "$(cat requirements.txt)" ]'},
        {"setup": "cp requirements.txt installed"},
    )
    repo.create(["T1: one", "T2: two\n  - after: T1"], files=files, gate=gate, threads=threads)
    repo.by_task(one="echo left-pad | grep . > requirements.txt; cp requirements.txt installed; tick")
    assert not repo.run(*PARALLEL, "--json").events("attempt_failed")


@pytest.mark.long
@pytest.mark.parametrize("mode", ["--parallel=2", "--worktree"])
def test_an_editable_install_gives_no_false_green(repo, mode):
    """A real venv, with the .pth file that `pip install -e .` writes for a src layout."""
    test = "import shop; assert shop.PRICE > 0"
    files = {"src/shop/__init__.py": "PRICE = 1\n", "test.py": test, ".gitignore": ".venv\n__pycache__\n"}
    repo.create(files=files, gate={"test": "python test.py"}, limits={"attempts": 2})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.root / ".venv"], check=True, env=repo.env)
    [site] = repo.root.glob(".venv/lib/*/site-packages")
    (site / "__editable__.shop.pth").write_text(f"{repo.root}/src\n")
    repo.env["PATH"] = f"{repo.root}/.venv/bin:{repo.bin}"
    repo.engine("echo 'PRICE = 0' > src/shop/__init__.py; tick", "echo 'PRICE = 2' > src/shop/__init__.py")
    [red] = repo.run("build", mode, "--json").events("attempt_failed")
    assert red["reason"] == "`python test.py` failed (exit 1)"  # in the worktree, and not only at the merge
    hook = "import sys; sys.path.insert(0, {!r})".format(f"{repo.root}/src")
    (site / "__editable__.shop.pth").write_text(hook + "\n")  # this kind beats PYTHONPATH
    repo.write({PLAN: "- [ ] two\n"})
    assert "tests would not see the engine's work" in repo.run("build", mode, code=1).stderr


@pytest.mark.long
def test_a_copied_venv_points_at_its_own_worktree(repo):
    repo.create(files={".gitignore": ".venv\ndata\n"}, threads={"copy": [".venv"]})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.root / ".venv"], check=True, env=repo.env)
    [site] = repo.root.glob(".venv/lib/*/site-packages")
    (site / "shop.pth").write_text(f"{repo.root}/src\n")
    script(repo.root / ".venv/bin/pip", f"#!{repo.root}/.venv/bin/python\nimport sys; print(sys.prefix, sys.path[-1])")
    repo.env["XDG_DATA_HOME"] = str(repo.home / ("long" * 30))  # too long for a `#!` line
    repo.engine(".venv/bin/pip > data; work; tick")
    assert "files outside git that were made in a thread: data" in repo.run(*PARALLEL).stdout
    repo.restore("data")
    assert (repo.read("data").count("long" * 30), str(repo.root) in repo.read("data")) == (2, False)
