"""What a private checkout is given, what is saved from it, and how long it is kept."""

import os
import subprocess
import sys
import time

import pytest

from tests.harness import PLAN, script
from tests.helpers import PARALLEL, SIDE_BRANCH, release_held_run, start_held_run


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
def test_a_gate_that_names_the_users_checkout_costs_no_call(repo):
    repo.create(gate={"test": f"cd {repo.root} && true"})
    assert "make the path relative" in repo.run("build", "--worktree", "--detach", code=1).stderr
    assert repo.calls == []
    repo.assert_no_threads_left()


@pytest.mark.long
@pytest.mark.parametrize("mode", [["--worktree"], ["--parallel", "2"]])
def test_an_ignored_file_too_large_to_save_is_named(repo, mode):
    repo.create(files={".gitignore": "*.dat\n"})
    repo.engine("work; tick; echo x > small.dat; head -c 20000001 /dev/zero > big.dat")
    repo.run("build", *mode)
    assert "work1/project: big.dat" in repo.run("report").stdout
    assert [save["files"] for save in repo.saves()] == [["small.dat"]]


@pytest.mark.long
def test_threads_get_the_files_that_the_gate_needs(repo):
    repo.create(files={".gitignore": "deps\n"}, gate={"test": "cat deps/lib"}).write({"deps/lib": ""})
    repo.engine("cat deps/lib && work && tick")
    assert "passes only with your deps/" in repo.run(*PARALLEL).stdout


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
    assert red["reason"].startswith("`python test.py` failed (exit 1)")
    hook = "import sys; sys.path.insert(0, {!r})".format(f"{repo.root}/src")
    (site / "__editable__.shop.pth").write_text(hook + "\n")  # this kind beats PYTHONPATH
    repo.write({PLAN: "- [ ] two\n"})
    repo.engine("echo 'PRICE = 0' > src/shop/__init__.py; tick", "echo 'PRICE = 3' > src/shop/__init__.py")
    assert len(repo.run("build", mode, "--json").events("attempt_failed")) == 1  # the copy of .venv is redirected
    (repo.root / ".venv").rename(repo.folder / "venv")  # one outside the project is not copied
    repo.env["PATH"] = f"{repo.folder}/venv/bin:{repo.bin}"
    repo.write({PLAN: "- [ ] three\n"})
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
    assert "files outside git that were made during the run: data" in repo.run(*PARALLEL).stdout
    repo.restore("data")
    assert (repo.read("data").count("long" * 30), str(repo.root) in repo.read("data")) == (2, False)


def create_with_install(repo):
    script(repo.bin / "npm", 'echo >> "$LOG/setups"; mkdir -p node_modules; cat package.json .env > node_modules/lib')
    files = {"package.json": "{}", ".gitignore": "node_modules\n.env\n", ".env": ""}
    gate = {"test": "cat package.json .env | cmp - node_modules/lib"}
    repo.offer("cmp")
    return repo.create(files=files, gate=gate, threads={"setup": "npm install", "copy": [".env"]})


def setups_for(repo, job):
    before = len(repo.logged("setups"))
    repo.run("do", job)
    return len(repo.logged("setups")) - before


def test_a_set_up_is_paid_for_once_until_what_it_was_made_from_changes(repo):
    create_with_install(repo)
    assert (setups_for(repo, "one"), setups_for(repo, "two")) == (2, 0)
    repo.write({".env": "NEW=1"})
    assert setups_for(repo, "three") == 2
    repo.write({"package.json": '{"name": "x"}'})
    repo.commit("Rename")
    assert (setups_for(repo, "four"), setups_for(repo, "five")) == (2, 0)


@pytest.mark.long
def test_a_set_up_that_installs_a_copy_of_the_code_runs_for_each_commit(repo):
    script(repo.bin / "pip", "mkdir -p .venv/site-packages; cp shop.py .venv/site-packages")
    files, gate = {"shop.py": "fine\n", ".gitignore": ".venv\n"}, {"test": "! grep BUG .venv/site-packages/shop.py"}
    repo.create(files=files, gate=gate, threads={"setup": "pip install ."}, limits={"attempts": 1})
    repo.engine("echo BUG > shop.py; tick")
    repo.run("build", code=4)
    assert repo.read("shop.py") == "fine\n"


@pytest.mark.long
def test_unused_checkouts_go_after_two_weeks_and_cleanup_removes_all(repo):
    repo.create(["one", "two"]).run(*PARALLEL)
    [folder] = repo.home.glob("vralphy-checkouts/project-*")
    old = time.time() - 15 * 24 * 3600
    os.utime(folder / "work2/.state/lock", (old, old))
    repo.run("do", "three")
    assert sorted(path.name for path in folder.iterdir()) == ["gate1", "tip1", "work1"]
    repo.run("cleanup", "--yes")
    assert not folder.exists()


@pytest.mark.long
def test_status_names_the_folder_in_which_the_engine_works(repo):
    process = start_held_run(repo)
    [working] = repo.run("status", "--json").json["working"]
    assert f"PWD={working['folder']}\n" in repo.logged("1.env")
    assert f"Folder:   {working['folder']} (one)" in repo.run("status").stdout
    release_held_run(repo)
    assert (process.wait(), repo.run("status", "--json").json["working"]) == (0, [])
