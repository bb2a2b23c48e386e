"""Machines that die, links that are cut, and workers that must get no work."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vralphy
from tests.cluster.network import ADDRESS, LEASE
from tests.harness import GATE, is_running, script, wait_for

pytestmark = pytest.mark.cluster
HALF = "echo half > src/half.txt; hang"


def hang_on_a(net):
    """A build whose only task is in hand on `a`, with `b` at the ready. `b` notes whether that engine still runs."""
    net.start(net.a).user.create()
    net.a.engine(HALF)
    build = net.start_build()
    pid = wait_for(lambda: net.a.hanging)
    net.b.engine(f"if kill -0 {pid}; then work twice; else work once; fi; tick; wait_for go")
    net.b.join()
    wait_for(lambda: len([e for e in net.events("notice") if e["kind"] == "cluster"]) == 2)
    return build


def assert_moved_once_and_collected(net, build, bring_back):
    wait_for(lambda: net.b.calls)
    bring_back()
    [saved] = wait_for(lambda: net.events("saved"))
    (net.b.log / "go").touch()
    assert (build.wait(), net.user.read("src/one.txt"), net.calls) == (0, "once\n", ["build:one"] * 2)
    calls = [(e["phase"], e["attempt"]) for e in net.events("call_started")]
    assert calls == [("build", 1), ("build", 1), ("review", 0), ("review", 0), ("accept", 0)]
    assert net.events("attempt_failed") == []
    assert "worker a was lost" in net.user.run("report").stdout
    net.user.run("restore", str(saved["id"]))
    assert net.user.read("src/half.txt") == "half\n"


def test_a_killed_worker(net):
    build = hang_on_a(net)
    net.a.process.kill()
    assert_moved_once_and_collected(net, build, net.a.join)


def test_a_cut_link(net):
    build = hang_on_a(net)
    net.plug(net.a, is_in=False)
    assert_moved_once_and_collected(net, build, lambda: net.plug(net.a, is_in=True))


def test_a_short_cut_and_a_new_scheduler_cost_nothing(net):
    user = net.start(net.a).user.create()
    user.env["VRALPHY_CLUSTER_LEASE"] = "90s"
    net.a.engine('echo $$ > "$LOG/hanging"; wait_for go; seq 5000; work; tick')
    build = net.start_build()
    wait_for(lambda: net.a.hanging)
    net.plug(net.a, is_in=False)
    (net.a.log / "go").touch()
    net.scheduler.process.kill()
    net.start().plug(net.a, is_in=True)
    assert (build.wait(), net.calls, user.subjects) == (0, ["build:one"], ["one"])
    [log] = user.root.glob(".git/vralphy/transcripts/*/*-build.log")
    assert log.read_text().split() == [str(number) for number in range(1, 5001)]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_killed_coordinator(net, at_once):
    user = net.start(net.a).user.create()
    user.env["VRALPHY_CLUSTER_LEASE"] = "10m" if at_once else f"{LEASE}s"
    net.a.engine(HALF)
    build = net.start_build()
    pid = wait_for(lambda: net.a.hanging)
    net.a.engine(f"kill -0 {pid} || tick")
    build.kill()
    wait_for(lambda: at_once or not is_running(pid))
    net.build()
    assert (user.subjects, user.read("src/half.txt"), len(net.calls)) == (["one"], "half\n", 2)
    assert "unfinished work" in net.a.prompt(2)
    user.assert_no_threads_left()


def test_after_a_crash_a_worker_out_of_reach_is_waited_out(net):
    net.user.env["VRALPHY_CLUSTER_LEASE"], net.user.env["VRALPHY_CLUSTER_WAIT"] = "20s", "1s"
    build = hang_on_a(net)
    (net.b.log / "go").touch()
    net.plug(net.a, is_in=False)
    build.kill()
    assert "run that crashed" in net.build().events("waiting")[0]["reason"]
    assert net.user.read("src/one.txt") == "once\n"


def test_with_no_worker_left_the_run_exits_5(net):
    user = net.start().user.create(["one", "two"])
    user.env["VRALPHY_CLUSTER_WAIT"] = "2s"
    assert "vralphy cluster worker" in net.build(code=5).events("run_ended")[0]["reason"]
    net.a.join().engine("work; tick", HALF)
    build = net.start_build()
    wait_for(lambda: net.a.hanging)
    net.a.process.kill()
    assert (build.wait(), user.subjects, net.events("task_ended")[1:]) == (5, ["one"], [])
    assert "no worker for 2s" in net.events("run_ended")[0]["reason"]


def test_only_the_right_certificate_gets_in(net):
    user = net.start(net.a).user.create()
    user.run("cluster", "init", str(user.home / "other"))
    other = {"VRALPHY_CLUSTER_KEYS": str(user.home / "other")}
    for command in (["build", "--cluster"], ["cluster", "status"], ["cluster", "worker"]):
        assert "another certificate" in user.run(*command, ADDRESS, env=other, code=5).stderr
    shutil.copy(user.home / "keys/ca.pem", user.home / "other")  # so only the scheduler can refuse
    user.run("build", "--cluster", ADDRESS, env=other, code=5)
    assert net.calls == []
    probe = "import socket, ssl, sys; c = ssl._create_unverified_context(); h, _, p = sys.argv[1].rpartition(':')\n"
    probe += "s = c.wrap_socket(socket.create_connection((h, int(p)))); s.send(b'x' * 64); s.recv(1)"
    for machine in (net.scheduler, net.a):
        [public] = [port for port in machine.listening if not port.startswith("127.0.0.1:")]
        done = subprocess.run([*user.inside, sys.executable, "-c", probe, public], env=user.env, capture_output=True)
        assert done.returncode and any(word in done.stderr for word in (b"SSL", b"reset"))


def with_other_source(machine, file, old, new):
    """The machine runs a changed copy of vralphy."""
    copy = machine.folder / "source"
    shutil.copytree(Path(vralphy.__file__).parent, copy / "vralphy")
    text = (copy / "vralphy" / file).read_text()
    assert old in text
    (copy / "vralphy" / file).write_text(text.replace(old, new))
    machine.env["PYTHONPATH"] = str(copy)
    return copy / "vralphy"


def test_another_version_is_named_and_gets_no_work(net):
    with_other_source(net.a, "__init__.py", vralphy.__version__, "9.9.9")
    user = net.start(net.a).user.create()
    assert "a: it has vralphy 9.9.9" in net.build(code=5).events("run_ended")[0]["reason"]
    net.b.join(slots=3)
    a, b = user.run("cluster", "status", ADDRESS, "--json").json["workers"]
    assert (a["version"][:5], bool(a["problem"]), b["problem"], b["free"]) == ("9.9.9", True, "", 3)
    assert [engine["name"] for engine in b["engines"]] == ["fake"]
    net.build()
    assert (net.a.calls, net.b.calls) == ([], ["build:one"])


def test_a_worker_that_lacks_what_the_gate_needs_is_named_before_any_call(net):
    user = net.user.create(gate={"test": f"tool && {{ {GATE}; }}"})
    script(user.bin / "tool", "true")
    net.start(*net.workers)
    reason = net.build(code=5).events("run_ended")[0]["reason"]
    assert all(f"{name}: the test command `tool" in reason for name in "ab") and net.calls == []
    assert "fail  cluster" in user.run("doctor", "--cluster", ADDRESS, code=1).stdout
    script(net.b.bin / "tool", "true")
    said = user.run("doctor", "--cluster", ADDRESS).stdout
    assert "warn  cluster   b: 2 slots" in said and "tool: not found" in said
    net.build()
    assert (net.a.calls, net.b.calls) == ([], ["build:one"])


def test_a_worker_that_skips_tests_gets_no_work(net):
    test = "import os, pytest\ndef test_a(): pass\n"
    test += "@pytest.mark.skipif('DB' not in os.environ, reason='')\ndef test_b(): pass\n"
    net.start(net.a).user.create(files={"test_db.py": test}, gate={"test": "python -B -m pytest -p no:cacheprovider"})
    assert "runs 1 test there, and 2 here" in net.build(code=5, env={"DB": "1"}).events("run_ended")[0]["reason"]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("cluster/mirror.py", "files=found,", 'files=found | {"../.git/hooks/x": (0o100755, b"")},'),
        ("cluster/session.py", "report=report,", "report=type(report)(tree=report.tree),"),
    ],
)
def test_a_false_answer_is_not_used(net, file, old, new):
    from vralphy.cluster import relay

    source = with_other_source(net.a, file, old, new)
    with (source / "cluster/relay.py").open("a") as module:
        module.write(f"\nversion = lambda: {relay.version()!r}\n")
    user = net.start(net.a).user.create()
    user.env["VRALPHY_CLUSTER_WAIT"] = "1s"
    assert "its answer is not valid" in net.build(code=5).text
    assert (user.subjects, user.status, list(user.folder.rglob("hooks/x"))) == ([], "", [])
