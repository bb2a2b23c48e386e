"""Parallel tasks and their merge queue."""

import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import GUIDE, PLAN, is_running, script, wait_for
from tests.test_trouble import claude, limited_until, play
from vralphy.project.config import matcher
from vralphy.project.plan import Plan
from vralphy.project.planmerge import merge_plans
from vralphy.threads.parallel import overlap

PARALLEL = "build", "--parallel", "3"
# Neither goes on until the other has started.
MEET = 'touch "$LOG/$VRALPHY_TASK"; wait_for one; wait_for two'
LANDED = "until git log main --format=%s | grep -qx {}; do sleep 0.02; done"


def test_tasks_run_together_in_order_and_land_in_a_line(repo):
    plan = ["T1: one", "T2: two", "T3: three\n  - after: T1, T2", "T4: four\n  - after: T3"]
    repo.create(plan, threads={"setup": 'echo >> "$LOG/setup"; echo made > made', "copy": [".env"]})
    repo.write({".env": "KEY=1", "specs/new.md": "Uncommitted"})
    checks = "grep -q KEY .env && [ -f made -a -f specs/new.md ] && pwd >> $LOG/places"
    repo.by_task(
        f"{checks} && work; tick",
        one=f"{MEET}; work; tick",
        two=f"{MEET}; work; tick",
        three="cat src/one.txt src/two.txt > src/both && tick",
    )
    ran = repo.run(*PARALLEL, "--json")
    assert (set(repo.subjects[:2]), repo.subjects[2:]) == ({"one", "two"}, ["three", "four"])
    assert repo.read("src/both") == "fine\nfine\n"
    assert repo.logged("setup") == "\n\n"  # two worktrees did for four tasks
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


def test_green_alone_and_red_together_never_both_land(repo):
    repo.create(["one", "two"], gate={"test": "! [ -f src/one.txt -a -f src/two.txt ]"})
    repo.engine(default=f"{MEET}; work; tick")
    ran = repo.run(*PARALLEL, code=4)
    [loser] = {"one", "two"} - set(repo.subjects)
    assert "the merge was refused" in ran.stdout
    assert (f"[!] {loser}" in repo.read(PLAN), repo.status, repo.has(f"src/{loser}.txt")) == (True, "", False)
    assert repo.calls.count(f"fix:{loser}") == 2
    repo.assert_no_threads_left()
    repo.restore(f"src/{loser}.txt")
    assert repo.has(f"src/{loser}.txt")


def test_a_conflict_goes_back_to_the_engine_and_plans_merge_by_task(repo):
    repo.create(["T1: one", "T2: two"], files={GUIDE: "# Guide\n"})
    edit = f'echo $VRALPHY_TASK > src/base.txt; echo "- [ ] T3: from$VRALPHY_TASK" >> {PLAN}'
    edit += f"; echo $VRALPHY_TASK >> {GUIDE}"
    repo.by_task(
        one=f"{MEET}; {edit}; tick",
        two_build=f"{MEET}; {LANDED.format('one')}; {edit}; tick",
        two_fix='cp src/base.txt "$LOG/seen"; echo both > src/base.txt',
    )
    repo.run(*PARALLEL)
    assert repo.logged("seen") == "<<<<<<< current\none\n=======\ntwo\n>>>>>>> saved\n"
    assert repo.prompts_with("it conflicts with what has landed since, in src/base.txt")
    assert sorted(repo.read(PLAN).splitlines()) == [
        f"- [x] {task}" for task in ("T1: one", "T2: two", "T3: fromone", "T4: fromtwo")
    ]
    assert (repo.read("src/base.txt"), repo.read(GUIDE), repo.status) == ("both\n", "# Guide\none\ntwo\n", "")


@pytest.mark.long
def test_tasks_that_all_touch_one_line_all_land(repo):
    repo.create([f"t{n}" for n in range(5)])
    repo.engine(default="{ git show HEAD:src/base.txt; echo $VRALPHY_TASK; } > src/base.txt; tick")
    repo.run("build", "--parallel", "5")
    assert sorted(repo.read("src/base.txt").split()) == ["base", "t0", "t1", "t2", "t3", "t4"]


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


def test_threads_start_no_threads(repo):
    nested = f"{sys.executable} -P -m vralphy build"
    repo.create().engine(default=f'{nested} --parallel 2 2> "$LOG/said"; {nested} 2>> "$LOG/said"; work; tick')
    repo.run(*PARALLEL)
    assert repo.logged("said").count("threads start no threads") == 2


@pytest.mark.long
def test_one_gate_at_a_time_unless_told_otherwise(repo):
    repo.create(["one", "two"], gate={"test": 'mkdir "$LOG/port" && sleep 0.1 && rmdir "$LOG/port"'})
    repo.engine(default=f"{MEET}; work; tick")
    assert not repo.run(*PARALLEL, "--json").events("attempt_failed")
    repo.write({PLAN: "- [ ] a\n- [ ] b\n"})
    both = '[ -f src/a.txt ] && touch "$LOG/a"; [ -f src/b.txt ] && touch "$LOG/b"; '
    both += '[ ! -f "$LOG/a" -a ! -f "$LOG/b" ] || until [ -f "$LOG/a" -a -f "$LOG/b" ]; do sleep 0.02; done'
    repo.engine()
    repo.run(*PARALLEL, env={"VRALPHY_GATE_JOBS": "2", "VRALPHY_GATE_TEST": both})


def test_the_users_files_stay_theirs(repo):
    repo.create(["one", "two"], limits={"attempts": 1})
    repo.write({"src/one.txt": "mine"})
    repo.by_task(two=f"echo edited > {repo.root}/src/base.txt; echo new > {repo.root}/note; work; tick")
    assert "outside git in the way of src/one.txt" in repo.run(*PARALLEL, code=4).stdout
    assert (repo.read("src/one.txt"), repo.status) == ("mine", "?? note\n?? src/one.txt")
    repo.restore("src/base.txt")
    assert repo.read("src/base.txt") == "edited\n"


def test_ignored_inputs_and_a_project_in_a_subfolder(repo):
    repo.git("init", "-q")
    repo.root /= "app"
    repo.write({".gitignore": f".vralphy\n{PLAN}\nspecs\n", PLAN: "- [ ] one\r\n- [ ] two\r\n", GUIDE: "Guide\n"})
    repo.write({"specs/a.md": "A", "src/base.txt": ""})
    repo.configure()
    repo.commit("Start")
    repo.by_task(f"{MEET}; [ -f specs/a.md ] && work; tick", one=f"{MEET}; work; tick; echo More >> {GUIDE}")
    repo.run(*PARALLEL)
    assert (repo.read(PLAN), repo.read(GUIDE)) == ("- [x] one\r\n- [x] two\r\n", "Guide\nMore\n")
    assert (sorted(repo.subjects), repo.status) == (["one", "two"], "")


def test_a_gate_that_needs_what_a_worktree_lacks_costs_no_call(repo):
    repo.create(files={".gitignore": "deps\n"}, gate={"test": "cat deps/lib"}).write({"deps/lib": ""})
    assert "`setup` and `copy` under [threads]" in repo.run(*PARALLEL, code=1).stderr
    assert repo.calls == []
    repo.assert_no_threads_left()
    repo.run(*PARALLEL, env={"VRALPHY_THREADS_COPY": "deps"})


def test_a_new_dependency_is_installed_where_it_is_merged(repo):
    files = {".gitignore": "installed\n", "requirements.txt": "", "installed": ""}
    gate, threads = (
        {"test": '[ "$(cat installed)" = "$(cat requirements.txt)" ]'},
        {"setup": "cp requirements.txt installed"},
    )
    repo.create(["T1: one", "T2: two\n  - after: T1"], files=files, gate=gate, threads=threads)
    repo.by_task(one="echo left-pad | grep . > requirements.txt; cp requirements.txt installed; tick")
    assert not repo.run(*PARALLEL, "--json").events("attempt_failed")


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


def test_a_copied_venv_points_at_its_own_worktree(repo):
    repo.create(files={".gitignore": ".venv\ndata\n"}, threads={"copy": [".venv"]})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.root / ".venv"], check=True, env=repo.env)
    [site] = repo.root.glob(".venv/lib/*/site-packages")
    (site / "shop.pth").write_text(f"{repo.root}/src\n")
    script(repo.root / ".venv/bin/pip", f"#!{repo.root}/.venv/bin/python\nimport sys; print(sys.prefix, sys.path[-1])")
    repo.env["XDG_DATA_HOME"] = str(repo.home / "Application Support")
    repo.engine(".venv/bin/pip > data; work; tick")
    assert "ignored files that were made in a thread: data" in repo.run(*PARALLEL).stdout
    repo.restore("data")
    assert (repo.read("data").count("Application Support"), str(repo.root) in repo.read("data")) == (2, False)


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


def test_budgets_and_limit_waits_are_shared(repo):
    limit = limited_until("$(python -c 'import time; print(time.time() + 1)')")
    claude(repo, tasks=["one", "two"])
    repo.engine(f"{MEET}; {limit}", f"{MEET}; {limit}", default=f"work; tick; {play('success')}")
    ran = repo.run("build", "--parallel", "2", "--max-cost", "10", "--json")
    assert len(ran.events("waiting")) == 1
    assert ["5.0000" in repo.logged(f"{n}.argv") for n in (1, 2)] == [True, True]


NAMES = st.sampled_from(["a", "b", "a.py", "b.js"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map(lambda parts: "src/" + "/".join(parts))
GLOBS = st.tuples(
    st.lists(st.sampled_from(["a", "b", "*", "**"]), max_size=2), NAMES | st.sampled_from(["**", "*.py", "a*"])
)


@given(GLOBS, GLOBS, PATHS)
def test_globs_that_share_a_file_overlap(one, other, path):
    one, other = (("/".join(["src", *folders, name]),) for folders, name in (one, other))
    is_plain = not any("." in part for part in path.split("/")[:-1]) and "." in path
    assert overlap(one, other) or not (matcher(one)(path) and matcher(other)(path) and is_plain)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("src/a/**, tests/a/**", "src/b/**, tests/b/**", False),
        ("src/a.py", "src/a.pyi", False),
        ("src/*.py", "src/*.js", False),
        ("./src/{a,b}.py (new)", "`src/b.py`", True),
        ("app/(shop)/**", "app/(admin)/**", False),
        ("*.py", "src", True),
        ("src/a", "", False),
    ],
)
def test_files_as_people_write_them(one, other, expected):
    tasks = Plan(f"- [ ] x\n  - files: {one}\n- [ ] y\n  - Files: {other}\n").tasks
    assert overlap(tasks[0].globs, tasks[1].globs) == expected


@given(
    st.integers(0, 3),
    st.integers(0, 3),
    st.lists(st.booleans(), min_size=4, max_size=4),
    st.sampled_from(["\n", "\r\n"]),
)
def test_no_plan_edit_is_lost_in_a_merge(ours, theirs, extras, newline):
    base = Plan("\ufeff# Plan\n\n- [ ] T1: a\n- [ ] T2: b\n\n## Later\n- [ ] T3: c\n- [ ] T4: d".replace("\n", newline))

    def edit(index, name, splits, notes):
        plan = base.with_field(base.tasks[index], "note", name) if notes else base
        if not splits:
            return plan.with_state(plan.tasks[index], "x")
        plan, ids = plan.with_tasks(plan.tasks[index].line, [{"title": f"part of {name}"}])
        return plan.with_field(plan.tasks[index + 1], "after", ids[0])

    sides = edit(ours, "ours", *extras[:2]), edit(theirs, "theirs", *extras[2:])
    merged = merge_plans(base, *sides)
    titles = {task.title: task for task in merged.tasks}
    assert len(merged.by_id) == len(merged.tasks) == 4 + extras[0] + extras[2]
    assert merged.text.startswith("\ufeff# Plan") and merged.text.count("\n") == merged.text.count(newline)
    for index, name, splits, notes in ((ours, "ours", *extras[:2]), (theirs, "theirs", *extras[2:])):
        own = titles["abcd"[index]]
        assert not notes or f"note: {name}" in merged.source(own)
        if splits:
            assert titles[f"part of {name}"].id in own.words("after")
            assert titles[f"part of {name}"].section == own.section
        else:
            assert own.state == "x"
