"""`build --parallel`, and the `threads` commands."""

import signal
import sys

import pytest

from tests.harness import GUIDE, PLAN, is_running, wait_for
from tests.helpers import PARALLEL, WAIT_FOR_BOTH, create_with_claude, limited_until, recorded_stream


@pytest.mark.long
def test_tasks_run_together_in_order_and_land_in_a_line(repo):
    plan = ["T1: one", "T2: two", "T3: three\n  - after: T1, T2", "T4: four\n  - after: T3"]
    repo.create(plan, threads={"setup": 'echo >> "$LOG/setup"; echo made > .made', "copy": [".env"]})
    repo.write({".env": "KEY=1", "specs/new.md": "Uncommitted"})
    checks = "grep -q KEY .env && [ -f .made -a -f specs/new.md ] && pwd >> $LOG/places"
    repo.by_task(
        f"{checks} && work; tick",
        one=f"{WAIT_FOR_BOTH}; work; tick",
        two=f"{WAIT_FOR_BOTH}; work; tick",
        three="cat src/one.txt src/two.txt > src/both && tick",
    )
    ran = repo.run(*PARALLEL, "--json")
    assert (set(repo.subjects[:2]), repo.subjects[2:]) == ({"one", "two"}, ["three", "four"])
    assert repo.read("src/both") == "fine\nfine\n"
    assert repo.logged("setup") == "\n" * 4  # two worktrees did for four tasks; and the first and last clean checkouts
    assert str(repo.root) not in repo.logged("places")
    assert (repo.status, "specs/new.md" in repo.tracked, repo.saves()) == ("?? .env", True, [])
    assert ran.events("run_ended")[0]["done"] == 4
    repo.assert_no_threads_left()
    run, *threads = repo.run("threads", "list", "--json").json["threads"]
    assert (run["type"], run["state"], len(run["done"])) == ("base", "completed", 4)
    assert [(t["type"], t["state"], t["changed"]) for t in threads] == [("parallel", "completed", [PLAN])] * 4
    assert "Created:  src/both\n" in repo.run("threads", "status", threads[2]["id"]).stdout
    assert len(repo.run("threads", "list", "--task", "T3", "--status", "completed", "--json").json["threads"]) == 1
    assert repo.run("threads", "analytics", "--json").json["types"]["parallel"]["tasks_done"] == 4
    repo.run("report", "--html", "../page.html")
    assert 'aria-label="Thread 2 over time"' in repo.read("../page.html")


@pytest.mark.long
def test_files_confine_a_thread_and_keep_overlapping_tasks_apart(repo):
    repo.create(["one\n  - files: src/one.txt", "two\n  - files: `src/**`"], files={"other": "old"})
    repo.by_task(
        one_build="echo x > other; echo x > specs/app.md; work; tick",
        one_fix="git checkout -q other",
        two="[ -f src/one.txt ] && work; tick",
    )
    assert "it may write to src/one.txt, but changed other" in repo.run(*PARALLEL).stdout
    assert repo.calls == ["build:one", "fix:one", "build:two"]
    assert (repo.read("other"), repo.read("specs/app.md")) == ("old", "# App\nIt works.\n")
    assert any("specs/app.md" in save["files"] for save in repo.saves())


@pytest.mark.long
def test_threads_start_no_threads(repo):
    nested = f"{sys.executable} -P -m vralphy build"
    repo.create().engine(default=f'{nested} --parallel 2 2> "$LOG/said"; {nested} 2>> "$LOG/said"; work; tick')
    repo.run(*PARALLEL)
    assert repo.logged("said").count("threads start no threads") == 2


@pytest.mark.long
def test_ignored_inputs_and_a_project_in_a_subfolder(repo):
    repo.git("init", "-q")
    repo.root /= "app"
    repo.write({".gitignore": f".vralphy\n{PLAN}\nspecs\n", PLAN: "- [ ] one\r\n- [ ] two\r\n", GUIDE: "Guide\n"})
    repo.write({"specs/a.md": "A", "src/base.txt": ""})
    repo.configure()
    repo.commit("Start")
    repo.by_task(
        f"{WAIT_FOR_BOTH}; [ -f specs/a.md ] && work; tick", one=f"{WAIT_FOR_BOTH}; work; tick; echo More >> {GUIDE}"
    )
    repo.run(*PARALLEL)
    assert (repo.read(PLAN), repo.read(GUIDE)) == ("- [x] one\r\n- [x] two\r\n", "Guide\nMore\n")
    assert (sorted(repo.subjects), repo.status) == (["one", "two"], "")


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_and_resumes(repo, number):
    repo.create(["one", "two"])
    repo.by_task(
        one=f'work half; echo "- [ ] idea" >> {PLAN}; wait_for two; hang', two='work half; touch "$LOG/two"; sleep 600'
    )
    process, pid = repo.start_until_hanging(*PARALLEL)
    process.send_signal(number)
    assert process.wait() == (130 if number == signal.SIGINT else -9)
    wait_for(lambda: not is_running(pid))
    if number == signal.SIGINT:
        repo.assert_no_threads_left()
    assert {t["state"] for t in repo.run("threads", "list", "--json").json["threads"]} == {"killed"}
    repo.engine(default="tick")
    repo.run(*(PARALLEL if number == signal.SIGKILL else ["build"]))
    assert (repo.read("src/one.txt"), repo.read("src/two.txt"), repo.status) == ("half\n", "half\n", "")
    assert repo.reachable("idea")
    repo.assert_no_threads_left()


@pytest.mark.long
def test_kill_and_wait(repo):
    repo.create(["one", "two"]).by_task(one="work; hang", two="wait_for go; work; tick")
    process, pid = repo.start_until_hanging(*PARALLEL)
    one, two = (t["id"] for t in repo.run("threads", "list", "--type", "parallel", "--json").json["threads"])
    repo.run("threads", "wait-any", "--timeout", "0.1s", code=3)
    assert repo.run("threads", "kill", one, "--json").json["state"] == "killed"
    assert not is_running(pid)
    (repo.log / "go").touch()
    assert "completed" in repo.run("threads", "wait-all", two).stdout
    assert process.wait() == 4
    assert "blocked: killed on request; `vralphy restore 1`" in repo.read(PLAN)
    assert "no thread nope" in repo.run("threads", "status", "nope", code=1).stderr


@pytest.mark.long
def test_limit_waits_are_shared(repo):
    limit = limited_until("$(python -c 'import time; print(time.time() + 1)')")
    create_with_claude(repo, tasks=["one", "two"])
    repo.engine(
        f"{WAIT_FOR_BOTH}; {limit}", f"{WAIT_FOR_BOTH}; {limit}", default=f"work; tick; {recorded_stream('success')}"
    )
    ran = repo.run("build", "--parallel", "2", "--json")
    assert len(ran.events("waiting")) == 1


@pytest.mark.long
def test_a_first_guide_that_git_ignores_reaches_later_threads(repo):
    repo.create("- [ ] T1: one\n- [ ] T2: two\n  - after: T1\n", {".gitignore": "AGENTS.md\n"})
    repo.engine(default=f'work; tick; echo "tip from $VRALPHY_TASK" >> {GUIDE}')
    repo.run("build", "--parallel", "2")
    assert (repo.read(GUIDE), "tip from one" in repo.prompt(2)) == ("tip from one\ntip from two\n", True)
