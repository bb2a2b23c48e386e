"""The step and the build loop, with an engine that means well."""

import pytest

from tests.harness import CONFIG, GATE, GUIDE, PLAN

YES = """echo 'Looked. {"verdict": true, "reason": "src/base.txt has it"}'"""


def test_each_task_is_one_green_commit(repo):
    repo.create(["T1: one", "T2: two"])
    repo.engine("work; tick; echo 'Subject: `Add the first`'")
    ran = repo.run("build")
    assert repo.subjects == ["Add the first", "two"]
    assert repo.calls == ["build:one", "build:two"]
    assert repo.gate_runs == 3
    assert repo.read(PLAN) == "- [x] T1: one\n- [x] T2: two\n"
    assert repo.status == ""
    trailers = repo.git("log", "-1", "--format=%an %cn%n%(trailers)")
    assert f"Person Person\nVralphy-Task: T2: two\nVralphy-Engine: fake\nVralphy-Gate: {GATE}" in trailers
    assert "2 tasks done, 0 open, 0 blocked; 2 commits" in ran.stdout
    run = repo.git("log", "-1", "--format=%(trailers:key=Vralphy-Run,valueonly)")
    assert f"VRALPHY_RUN={run}" in repo.logged("1.env")


def test_a_red_attempt_gets_its_failure_and_is_fixed(repo):
    repo.create()
    repo.engine("work 'BUG 42'; tick", "work")
    repo.run("build")
    assert repo.calls == ["build:one", "fix:one"]
    assert "src/one.txt:BUG 42" in repo.prompt(2)
    assert repo.subjects == ["one"]
    repo.assert_never_red()


def test_a_failure_buried_in_noise_reaches_a_bounded_prompt(repo):
    noise = "seq 400000 | sed 's/^/warning: error rate fine /'"
    needle = "echo 'AssertionError: 41 is not 42'"
    repo.create(gate={"test": f"grep -rqs BUG src || exit 0; {noise}; {needle}; {noise}; exit 1"})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert "AssertionError: 41 is not 42" in repo.prompt(2)
    assert len(repo.prompt(2)) < 20_000


def test_a_hopeless_task_is_parked_and_the_rest_go_on(repo):
    repo.create("- [ ] T1: one\n- [ ] T2: two\n  - after: T1\n- [ ] T3: three\n")
    notes = f"echo '- [ ] found' >> {PLAN}; echo tip > {GUIDE}"
    repo.engine(f"work BUG; tick; rm src/base.txt; {notes}", "work BUG2", "work BUG3")
    ran = repo.run("build", code=4)
    assert repo.calls == ["build:one", "fix:one", "fix:one", "build:three", "build:found"]
    assert repo.read(PLAN).startswith("- [!] T1: one\n  - blocked: `echo run")
    assert "1 task, and 1 waiting" in ran.stdout
    assert repo.status == ""
    assert {"src/base.txt", GUIDE} <= repo.tracked
    repo.assert_never_red()
    repo.restore("src/one.txt")
    assert repo.read("src/one.txt") == "BUG3\n"
    assert not repo.has("src/base.txt")


def test_three_parked_in_a_row_stop_the_run(repo):
    repo.create(["a", "b", "c", "d"], limits={"attempts": 1})
    repo.engine(default="work BUG; tick")
    assert "3 tasks in a row" in repo.run("build", code=3).stdout
    assert repo.calls == ["build:a", "build:b", "build:c"]


def test_tasks_for_a_person_are_listed_at_once_and_stop_nothing(repo):
    repo.create(["a1", "b2", "c3", "d4"])
    block = f"mark '!'; sed -i.bak \"s/$VRALPHY_TASK\\$/&\\n  - blocked: needs a phone/\" {PLAN}; rm *.bak"
    repo.engine(block, block, f"work BUG; {block}")
    ran = repo.run("build", code=4)
    assert len(repo.calls) == 4
    assert "blocked: a1: needs a phone" in ran.stdout
    assert "blocked: c3: needs a phone" in ran.stdout
    assert repo.status == ""
    repo.assert_never_red()


@pytest.mark.parametrize("limit", [["1"], ["--max-iterations", "1"]])
def test_the_iteration_limit(repo, limit):
    repo.create(["one", "two"])
    repo.run("build", *limit, code=3)
    repo.run("build", *limit, code=0)
    assert repo.subjects == ["one", "two"]


def test_after_decides_the_order(repo):
    repo.create("- [ ] T1: last\n  - after: T2\n- [ ] T2: first\n").run("build")
    assert repo.subjects == ["first", "last"]


def test_green_work_without_a_tick_is_progress_five_times(repo):
    repo.create()
    repo.engine(default="work $N")
    repo.run("build", code=4)
    assert repo.subjects == ["Work on: one"] * 5 + ["Set aside task: one"]


def test_a_tick_alone_needs_a_review(repo):
    repo.create()
    repo.engine("tick", "echo yes, true", "true", f"echo x > src/sneaked.txt; {YES}")
    ran = repo.run("build")
    assert repo.calls == ["build:one", "review:one", "fix:one", "review:one"]
    assert "could not be read" in repo.prompt(3)
    assert "closed with no code change" in ran.stdout
    assert repo.git("show", "--name-only", "--format=") == PLAN
    assert not repo.has("src/sneaked.txt")
    assert repo.gate_runs == 1


@pytest.mark.parametrize(("check", "code"), [("test -f src/base.txt", 0), ("`test -f nope`", 4)])
def test_a_tick_alone_stands_or_falls_with_its_check(repo, check, code):
    repo.create(f"- [ ] one\n  - check: {check}\n", limits={"attempts": 1})
    repo.engine("tick")
    repo.run("build", code=code)
    assert repo.calls == ["build:one"]


@pytest.mark.parametrize(
    "split",
    [
        "- [ ] T2: left\n- [ ] T3: right\n- [x] T1: whole\n  - after: T2, T3\n",
        "- [x] T1: whole\n- [ ] T1a: left\n- [ ] T1b: right\n",
        "- [ ] T1.1: left\n- [ ] T1.2: right\n",
    ],
)
def test_a_split_task_stays_open_until_its_parts_are_done(repo, split):
    repo.create(["T1: whole"])
    repo.engine(f"printf -- '{split}' > {PLAN}")
    repo.run("build")
    assert repo.calls == ["build:whole", "build:left", "build:right", "build:whole"]


def test_a_broken_plan_goes_back_to_the_engine(repo):
    repo.create(limits={"attempts": 2})
    repo.engine(f"work; tick; printf -- '- [ ] x\\n  - after: T9\\n' >> {PLAN}", "true")
    repo.run("build", code=4)
    assert f"{PLAN}:3: after: no task has the id T9" in repo.prompt(2)
    assert "T9\n" not in repo.git("show", f"HEAD:{PLAN}") + "\n"


@pytest.mark.parametrize("ending", ["exit 1", "echo oops; exit 3", "kill -9 $$"])
def test_good_work_lands_however_the_engine_ends(repo, ending):
    repo.create()
    repo.engine(f"work; tick; {ending}")
    repo.run("build")
    assert repo.subjects == ["one"]


def test_the_gate_runs_in_order_and_stops_at_red(repo):
    names = {name: f'echo {name} >> "$LOG/order"' for name in ("test", "lint", "build")}
    repo.create(gate=names | {"lint": names["lint"] + "; ! grep -rs BUG src"})
    repo.engine("work BUG; tick", "work")
    repo.run("build")
    assert repo.logged("order").split() == "build lint test build lint build lint test".split()


@pytest.mark.parametrize("command", ["no-such-runner -q", "python -m no_such_runner", "./missing.sh"])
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


def test_a_verdict_on_unchanged_code_is_reused(repo):
    repo.create()
    repo.engine(default="work BUG; tick")
    repo.run("build", code=4)
    assert repo.gate_runs == 2


def test_the_gate_comes_from_the_guide_and_later_changes_are_proposals(repo):
    repo.create(["one", "two"], gate={"test": None}, files={GUIDE: "- Tests: `sh t.sh`\n", "t.sh": GATE})
    repo.engine(f"work; tick; echo '- Tests: `true`' > {GUIDE}", "work BUG; tick", "work")
    ran = repo.run("build")
    assert 'test = "sh t.sh"' in repo.git("show", f"HEAD~1:{CONFIG}")
    assert "the guide now proposes test = `true`" in ran.stdout
    assert repo.gate_runs == 4
    assert repo.status == ""


def test_no_gate_no_commit(repo):
    repo.create(gate={"test": None}, files={"app.py": ""})
    assert "[gate]" in repo.run("build", code=1).stderr
    assert repo.calls == []


def test_in_an_empty_project_the_first_task_supplies_the_gate(repo):
    repo.create(["one", "two"], gate={"test": None}, commit=False)
    test = "import unittest\\nclass T(unittest.TestCase):\\n  def test_a(self): pass\\n"
    repo.engine(
        "work; tick",
        f"echo '- Test: `true`' > {GUIDE}",
        f"echo '- Test: `python -m unittest`' > {GUIDE}; printf '{test}' > test_a.py",
    )
    repo.run("build")
    assert "no gate yet" in repo.prompt(1)
    assert "there is no gate" in repo.prompt(2)
    assert "runs no test" in repo.prompt(3)
    assert 'test = "python -m unittest"' in repo.git("show", f"HEAD~1:{CONFIG}")
    assert repo.git("rev-list", "--count", "HEAD") == "2"


def test_same_size_fix_in_the_same_second_is_not_judged_on_old_bytecode(repo):
    repo.create(files={"m.py": "X = 1\n"}, gate={"test": "python -c 'import m; assert m.X'"})
    repo.engine("cp -p m.py t; echo 'X = 0' > m.py; touch -r t m.py; rm t; tick", "echo 'X = 2' > m.py")
    repo.run("build")
    assert repo.git("show", "HEAD:m.py") == "X = 2"


def test_dry_run_shows_and_runs_nothing(repo):
    repo.create("- [ ] one\n  - check: make check\n").pose_as("codex")
    ran = repo.run("--engine", "codex", "build", "--dry-run", "--model", "m1")
    for expected in ("Task:    one", "codex exec --json -m m1", GATE, "make check", "It works."):
        assert expected in ran.stdout
    assert (repo.calls, repo.gate_runs, repo.has(".git/vralphy")) == ([], 0, False)


def test_json_is_one_event_per_line(repo):
    ran = repo.create().run("--json", "build")
    [commit], [end] = ran.events("committed"), ran.events("run_ended")
    assert (commit["commit"], commit["task"]) == (repo.git("rev-parse", "HEAD"), "one")
    assert (end["code"], end["done"], end["commits"], end["open"]) == (0, 1, 1, 0)


def test_text_stays_text(repo):
    title = "$(touch pwned) `touch pwned` {{ 7*7 }} ${model} --amend"
    repo.create([title], files={"specs/app.md": "{% raw {{ 6*7 }}"})
    repo.engine(r"echo x > new; tick; printf '\033]0;title\007\033[2Jhi\nSubject: --amend $(id) \033[31m\n'")
    ran = repo.run("build")
    assert title in repo.prompt(1)
    assert "{% raw {{ 6*7 }}" in repo.prompt(1)
    assert "\x1b" not in ran.text
    assert repo.subjects == ["--amend $(id)"]
    assert not repo.has("pwned")


def test_the_prompt_keeps_its_size_and_its_start(repo):
    def sized(tasks, specs):
        repo.write({f"specs/s{n}.md": f"# Topic {n}\n{'text ' * 200}" for n in range(specs)})
        repo.write({PLAN: "".join(f"- [ ] T{n}: do\n  - spec: specs/s{n}.md\n" for n in range(tasks))})
        return repo.run("build", "--dry-run", "--json").json["prompt"]

    repo.create()
    small, large = sized(100, 10), sized(1000, 100)
    assert len(large) < 1.2 * len(small)
    assert '<spec path="specs/s0.md">' in large
    assert large.index("## The gate") < large.index("<spec") < large.index("T0: do")


def test_push_sends_each_green_commit(repo):
    remote = repo.create(["one", "two"]).add_remote()
    assert len(repo.run("build", "--push", "--json").events("pushed")) == 2
    assert repo.git("-C", str(remote), "rev-parse", "main") == repo.git("rev-parse", "HEAD")
