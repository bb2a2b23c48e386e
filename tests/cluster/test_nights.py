"""Builds on a cluster that stays up."""

import os
import sys
import time

import pytest

from tests.accept.product import BOTH, CRASHES, GOOD, create_product, greets, kept, verdicts, writes_app
from tests.cluster.network import ADDRESS
from tests.harness import GATE, GUIDE, PLAN, YES, is_running, script, wait_for
from tests.helpers import SECRET, SUCCEED, add_feature, create_calc, limited_until, recorded_stream

pytestmark = pytest.mark.cluster
NIGHT = "- [ ] T1: one\n- [ ] T2: two\n- [ ] T3: three\n- [ ] T4: four\n  - after: T1\n- [ ] T5: five\n- [ ] T6: six\n"


def notices(ran, kind):
    return [event["text"] for event in ran.events("notice") if event["kind"] == kind]


def test_a_whole_night(net):
    user = net.start(*net.workers).user
    threads = {"setup": "mkdir -p .deps; touch .deps/ready", "copy": [".env"]}
    gate = {"test": f"sleep 0.5; test -f .deps/ready && {{ {GATE}; }}"}
    user.create(NIGHT, {".gitignore": ".env\n.deps\n"}, gate=gate, threads=threads, limits={"attempts": 2})
    user.write({".env": "KEY=in-env-file\n", "diary": "in-diary\n"})
    own = 'notify = "true in-notify"\n[engines.fake]\nenv = { TOKEN = "in-user-file" }\n'
    user.write({"../home/.config/vralphy/config.toml": own})
    user.env["LOGIN"] = "in-variable"
    user.hook("pre-commit", 'echo run >> "$LOG/hook"')
    for worker in net.workers:
        worker.by_task(
            "sleep 1; test -f .deps/ready && work; tick",
            two_build="work BUG; echo first > src/first.txt; tick",
            four="cp src/one.txt src/four.txt; tick",
            five="work BUG; tick",
            six=f"work; echo {SECRET} > src/token.txt; tick",
        )
    ran = net.build("--parallel", "4", code=4)

    assert sorted(s for s in user.subjects if " " not in s) == ["four", "one", "three", "two"]
    assert (user.read("src/first.txt"), user.read("src/four.txt"), user.status) == ("first\n", "fine\n", "?? diary")
    user.assert_never_red()
    user.assert_no_threads_left()
    assert user.logged("hook")
    assert not user.in_git_objects(SECRET)
    assert (len(net.calls), user.gate_runs) == (9, 1)
    assert {e["worker"] for e in ran.events("call_ended")} == {"a", "b"}
    assert {e["worker"] for e in ran.events("gate_ended") if e["name"] == "test"} == {"", "a", "b"}
    for worker in net.workers:
        assert worker.holds("It works.")
        assert not any(map(worker.holds, ("in-env-file", "in-diary", "in-notify", "in-user-file", "in-variable")))
        wait_for(lambda w=worker: not any("session" in " ".join(argv) for argv in w.processes))
        assert not list(worker.home.glob(".local/share/vralphy/worktrees/*"))
    story = user.run("report", "--json").json
    side_calls = net.a.side_calls + net.b.side_calls
    assert sum(row["calls"] for row in story["workers"].values()) == 9 + len(side_calls)
    assert "Ran on " in user.run("report").stdout
    assert "src/two.txt:BUG" in user.run("log", "--task", "T2").stdout
    assert "Workers:" in user.run("threads", "status", ran.events("thread_started")[0]["thread"]).stdout
    user.restore("src/five.txt")
    assert user.read("src/five.txt") == "BUG\n"


def test_best_of_and_proof_with_a_real_suite(net):
    user = create_calc(net.start(*net.workers).user)
    net.engine(f"{add_feature()}; sed -i s/test_one/test_one_$N/ test_calc.py; tick")
    ran = net.build("--best-of", "3")
    [scored], [commit] = ran.events("scored"), ran.events("committed")
    assert ([score["passes"] for score in scored["scores"]], commit["proof"], user.gate_runs) == ([2, 2, 2], "tests", 1)


def test_planning_and_repair_need_no_engine_here(net):
    user = net.start(net.a).user.create([], {"src/old.txt": "BUG\n"})
    user.write({"notes.txt": "mine\n"})
    net.a.engine(f"echo '- [ ] one' > {PLAN}; echo theirs > notes.txt", "true", "rm src/old.txt")
    ran = net.build()
    assert net.a.calls == ["plan:", "plan:", "fix:Make the gate pass", "build:one"]
    assert user.read("notes.txt") == "mine\n"
    assert "notes.txt" in ran.events("saved")[0]["reason"]


def test_every_kind_of_change_comes_back(net):
    user = net.start(net.a).user
    user.git("init", "-q")
    user.root = user.root / "app"
    user.write({PLAN: "- [ ] one\n", ".gitignore": f".vralphy\n{PLAN}\n*.dat\n", "specs/app.md": "# A"})
    user.write({"gone.txt": "x", "dir/file": "x", "version": "1\n", "version.lock": "1\n", "back.txt": "old\n"})
    user.configure(gate={"test": f"cp version version.lock; {GATE}"})
    user.commit("Start")
    user.git("tag", "-a", "-m", "v1", "v1")
    first = "work BUG; echo new > back.txt; echo kept > forced.dat; rm gone.txt; rm -r dir; echo file > dir"
    first += f"; mkdir .vralphy; echo Old > {GUIDE}"
    second = f"""work; git checkout -q back.txt; git add -f forced.dat; git describe > tag; echo 2 > version
        printf '\\377\\0\\r\\n' > "$(printf 'odd \\377')"; touch tool; chmod +x tool; ln -s tool link
        echo New >> {GUIDE}; tick; git add -A; git commit -qm mine"""
    net.a.engine(first, second)
    user.run("-C", "app", "build", "--cluster", ADDRESS)
    added = {"dir", "forced.dat", "tag", os.fsdecode(b"odd \xff"), "tool", "link", "src/one.txt"}
    assert user.tracked == {".gitignore", "specs/app.md", "version", "version.lock", "back.txt", *added}
    texts = [user.read(name) for name in ("forced.dat", "tag", "version.lock", "back.txt", GUIDE, PLAN)]
    assert texts == ["kept\n", "v1\n", "2\n", "old\n", "Old\nNew\n", "- [x] one\n"]
    assert (user.root / os.fsdecode(b"odd \xff")).read_bytes() == b"\xff\0\r\n"
    assert (os.access(user.root / "tool", os.X_OK), os.readlink(user.root / "link")) == (True, "tool")
    assert (user.subjects, user.status) == (["one"], "")


def test_a_shallow_clone_sends_its_history_once(net):
    user = net.start(net.a).user.create(["one", "two"], {"large": os.urandom(3_000_000)})
    user.commit("Second")
    (user.root / ".git/shallow").write_text(user.git("rev-parse", "HEAD") + "\n")
    net.a.engine(default="git log --format=%s > src/$VRALPHY_TASK.txt; tick")
    net.build("1", code=3)
    net.build()
    assert user.read("src/two.txt") == "one\nSecond\n"
    assert sum(pack.stat().st_size for pack in net.a.home.rglob("*.pack")) < 3_100_000


def with_claude(net, tasks):
    net.start(*net.workers, slots=1).user.create(tasks, engine="claude").without_side_calls()
    for worker in net.workers:
        worker.pose_as("claude")
    net.engine(f'case "$1" in -p|--print) {SUCCEED};; esac')
    return net.user


def engine_calls(worker):
    return [call for call in worker.calls if call != ":"]  # the others ask for version and login


def test_a_usage_limit_rests_one_login(net):
    user = with_claude(net, ["one", "two", "three"])
    limited = f"echo half > src/half.txt; {limited_until(int(time.time()) + 3600)}"
    net.a.engine(default=f'[ -z "$VRALPHY_TASK" ] || {{ {limited}; }}')
    ran = net.build("--parallel", "2")
    assert (len(engine_calls(net.a)), len(engine_calls(net.b)), user.read("src/half.txt")) == (1, 3, "half\n")
    assert (ran.events("waiting"), ran.events("attempt_failed")) == ([], [])
    assert "on a, claude is at a usage limit" in notices(ran, "worker")[0]


def test_with_every_login_at_its_limit_the_run_waits_for_the_first(net):
    with_claude(net, ["one"])
    for worker, seconds in ((net.a, 7200), (net.b, 3600)):
        worker.engine(default=f'[ -z "$VRALPHY_TASK" ] || {{ {limited_until(int(time.time()) + seconds)}; }}')
    build = net.start_build()
    [wait] = wait_for(lambda: net.events("waiting"))
    assert 3400 < wait["until"] - time.time() < 3700
    net.user.run("stop")
    assert (build.wait(), len(engine_calls(net.a)), len(engine_calls(net.b))) == (3, 1, 1)


def test_the_cost_limit_counts_every_worker(net):
    with_claude(net, [f"job{number}" for number in range(9)])
    [first] = net.build("1", code=3).events("run_ended")
    [ended] = net.build("--parallel", "2", "--max-cost", f"{first['cost'] * 3.5:.6f}", code=3).events("run_ended")
    assert (ended["done"], ended["cost"]) == (3, pytest.approx(3 * first["cost"]))


def test_a_call_goes_to_a_worker_with_its_engine_and_a_login(net):
    with_claude(net, ["one", "two"])
    (net.a.bin / "claude").unlink()
    ran = net.build("1", "--parallel", "2", code=3)
    assert (net.a.calls, "on a, claude: not installed" in " ".join(notices(ran, "engine"))) == ([], True)
    net.b.engine(default=f"case $1 in -p|--print) {recorded_stream('not_logged_in')}; exit 1;; esac")
    assert "claude is not logged in" in net.build(code=5).events("run_ended")[0]["reason"]
    (net.b.bin / "claude").unlink()
    assert "no worker can run claude" in net.build(code=5).events("run_ended")[0]["reason"]
    net.engine("work; tick")
    assert net.build(env={"VRALPHY_FALLBACK": "fake"}).events("call_ended")[0]["engine"] == "fake"


def test_tell_and_stop(net):
    user = net.start(net.a).user.create()
    user.run("tell", "mind the gap")
    net.a.engine("work half; hang", "tick")
    build = net.start_build()
    pid = wait_for(lambda: net.a.hanging)
    user.run("stop", "--now")
    assert (build.wait(), is_running(pid), "mind the gap" in net.a.prompt(1)) == (3, False, True)
    net.build()
    assert (user.read("src/one.txt"), len(user.saves())) == ("half\n", 1)


def test_scenarios_that_a_worker_writes_are_kept_and_get_a_fault_mended(net):
    user = create_product(net.user)
    net.a.with_side_calls("accept").engine(writes_app(CRASHES), BOTH, writes_app(GOOD), greets("bob"))
    ran = net.start(net.a).build()
    assert [event["worker"] for event in ran.events("call_ended") if event["phase"] == "accept"] == ["a", "a"]
    assert (verdicts(user), [len(row["files"]) for row in kept(user)]) == (["met", "met"], [2, 1])
    assert not user.in_git_objects("hello ann")


def test_a_local_cluster_needs_nothing_and_leaves_nothing(net):
    user = net.user
    # As with an editable install, Python finds the user's checkout wherever it runs.
    script(user.bin / "python", f'PYTHONPATH="$PYTHONPATH:{user.root}/lib" exec {sys.executable} "$@"')
    gate = "python -BP -c 'import app; assert app.OK'"
    user.with_sandbox().create(["one", "two"], {"lib/app.py": "OK = True\n"}, gate={"test": gate}, sandbox=True)
    keys = "cat ~/keys/key.pem ~/.local/share/vralphy/keys/*/key.pem > src/$VRALPHY_TASK.txt"
    red = 'case $VRALPHY_TASK in one) echo "OK = $(echo $VRALPHY_PHASE | grep -c fix)" > lib/app.py; esac'
    tick = f'sed -i "s/\\[ \\] $VRALPHY_TASK/[x] $VRALPHY_TASK/" {PLAN}'
    script(user.bin / "stand-in", f"case $VRALPHY_PHASE in review) {YES};; *) {keys}; {red}; {tick};; esac")
    user.without_side_calls("review", "accept", "reflect")
    ran = user.run("build", "--cluster", "local", "--parallel", "2", "--json")
    assert {event["worker"] for event in ran.events("call_ended")} == {"local-1", "local-2"}
    assert ([e["task"] for e in ran.events("attempt_failed")], user.read("src/two.txt")) == (["one"], "")
    assert (user.processes, user.listening, list(user.home.glob(".local/**/key.pem"))) == ([], [], [])


@pytest.mark.parametrize("module", ["other", "app"])
def test_a_checkout_in_a_workers_python_counts_only_if_it_is_of_this_project(net, module):
    net.a.write({"../code/.git/HEAD": "", "../code/tests/__init__.py": "", f"../code/{module}.py": ""})
    checkout = (net.a.root / "../code").resolve()
    script(net.a.bin / "python", f'PYTHONPATH="$PYTHONPATH:{checkout}" exec {sys.executable} "$@"')
    user = net.start(net.a).user.create(files={"app.py": "", "tests/test_app.py": ""})
    net.a.engine(SUCCEED)
    ran = net.build(code=0 if module == "other" else 5)
    refusals = [text for text in notices(ran, "worker") if f"Python imports {checkout}, so" in text]
    assert (len(refusals), "one" in user.subjects) == ((0, True) if module == "other" else (1, False))


def test_the_keys_are_hidden_from_engine_and_gate(net):
    peek = 'cat "$HOME"/keys/*.pem'
    for machine in (net.user, net.a):
        machine.with_sandbox()
    gate = {"test": f'test -f "$HOME/keys/.gitignore" && [ -z "$({peek})" ]'}
    user = net.start(net.a).user.create(gate=gate, sandbox=True, sandbox_writable=["~/../log"])
    net.a.engine(f"{peek} > src/one.txt; touch ~/escaped; tick")
    net.build()
    assert (user.read("src/one.txt"), (net.a.home / "escaped").exists()) == ("", False)


def test_a_cluster_that_dask_has_started(net):
    net.scheduler.dask("scheduler", "--host=10.9.0.1", "--protocol=tls", "--port=8786")
    net.a.dask("worker", ADDRESS, "--nthreads=3")
    user = net.user.create(["one", "two"])
    wait_for(lambda: "Registered to" in net.a.logged("server"))
    assert "with 3 slots" in notices(net.build("--parallel", "2"), "cluster")[0]
    assert sorted(user.subjects) == ["one", "two"]


def test_a_gate_that_only_runs_in_place_is_refused(net):
    net.start(net.a).user.create(gate={"clean": False})
    assert "passes in a clean checkout" in net.build(code=1).events("run_ended")[0]["reason"]
    assert net.calls == []
