"""`make bench`: speed and size, beside a bare shell loop. Name parts as arguments to run only those."""

import json
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from tests.harness import CONFIG, PLAN, VRALPHY, Scratch, script

ENGINE = rf"""
wc -c >> "$LOG/sizes"
echo $$ >> src/work.txt
awk '!seen && sub(/\[ \]/, "[x]") {{ seen = 1 }} 1' {PLAN} > "$LOG/plan"; cat "$LOG/plan" > {PLAN}
"""
TEST = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
GATES = {"pytest": "python -m pytest -q tests", "unittest": "python -m unittest discover -s tests", "none": "true"}
ROUNDS = 3


@contextmanager
def project(tasks, gate="true", files=0, specs=1, engine=ENGINE, sandbox=False):
    with tempfile.TemporaryDirectory() as folder:
        repo = Scratch(Path(folder).resolve()).without_side_calls()
        repo.may_fork = False  # a forked run's CPU time would not count as this process's children's
        if sandbox:
            repo.offer("bwrap")
        plan = "".join(
            f"- [ ] T{n}: Do thing {n}\n  - spec: specs/s{n % specs}.md\n  - files: src/**\n" for n in range(tasks)
        )
        contents = {f"specs/s{n}.md": f"# Topic {n}\n" + "A sentence.\n" * 100 for n in range(specs)}
        contents |= {f"bulk/{n // 100}/{n}.txt": str(n) for n in range(files)}
        contents |= {"tests/test_a.py": TEST, ".gitignore": "__pycache__\n.pytest_cache\n"}
        with (repo.home / ".gitconfig").open("a") as settings:
            settings.write("[gc]\nauto = 0\n")
        repo.create(plan, contents, gate={"test": gate}, limits={"iterations": 10_000})
        script(repo.bin / "instant", engine)
        repo.write({CONFIG: repo.read(CONFIG).replace("stand-in", "instant")})
        time.sleep(1.1 if files else 0)  # or git would read every file again, in doubt of its time
        repo.commit("Use the instant engine")
        try:
            yield repo
        finally:
            repo.close()


def timed(repo, argv):
    started = time.perf_counter()
    done = subprocess.run(argv, cwd=repo.root, env=repo.env, capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stdout + done.stderr
    return time.perf_counter() - started, done.stdout


def vralphy_per_task(repo, tasks):
    """Seconds from one commit to the next, and the seconds of the run that are not in those."""
    total, output = timed(repo, [*VRALPHY, "build", str(tasks), "--json"])
    times = [e["time"] for e in map(json.loads, output.splitlines()) if e["event"] == "committed"]
    assert len(times) == tasks
    each = (times[-1] - times[0]) / (tasks - 1)
    return each, total - each * tasks


def shell_per_task(repo, tasks, gate):
    loop = f"instant < specs/s0.md; {gate} && git add -A && git commit -qm task"
    return timed(repo, ["sh", "-c", f"for n in $(seq {tasks}); do {loop}; done"])[0] / tasks


def instant():
    per_task(sizes=[0], gates={"none": "true"})


def per_task(sizes=(0, 50_000), gates=GATES):
    print("| repository | gate | sandbox | shell loop | vralphy | ratio | start-up |")
    for files in sizes:
        with project(1, files=files) as repo:
            repo.offer("bwrap")
            for name, gate in gates.items():
                rows = {"shell": [], "no": [], "yes": []}
                for _ in range(ROUNDS):
                    repo.write({PLAN: "".join(f"- [ ] T{n}: Do thing {n}\n" for n in range(45))})
                    rows["shell"].append((shell_per_task(repo, 15, gate), 0))
                    for sandbox in ("no", "yes"):
                        repo.env |= {"VRALPHY_GATE_TEST": gate, "VRALPHY_SANDBOX": sandbox}
                        rows[sandbox].append(vralphy_per_task(repo, 15))
                shell = statistics.median(each for each, _ in rows.pop("shell"))
                for sandbox, samples in rows.items():
                    each, start = map(statistics.median, zip(*samples, strict=True))
                    figures = f"{shell * 1000:.0f} ms | {each * 1000:.0f} ms | {each / shell:.2f} | {start:.1f} s"
                    print(f"| {f'{files:,} files' if files else 'small'} | {name} | {sandbox} | {figures} |")


def help_time():
    with project(1) as repo:
        commands = ([sys.executable, "-c", "import click"], [Path(sys.executable).with_name("vralphy"), "--help"])
        samples = [[timed(repo, argv)[0] for argv in commands] for _ in range(40)]
        click, ours = map(statistics.median, zip(*samples, strict=True))
    print(f"--help: {ours * 1000:.0f} ms, import click: {click * 1000:.0f} ms, ratio {ours / click:.2f}")


def flood():
    line = json.dumps({"type": "assistant", "message": {"content": [{"type": "text", "text": "x" * 900}]}})
    long_line = "printf '{\"type\": \"'; head -c 20000000 /dev/zero | tr '\\0' x; echo '\"}'"
    noise = f"yes '{line}' | head -c 180000000; echo; {long_line}"
    result = """echo '{"type": "result", "total_cost_usd": 0}'"""
    for source in ("command engine", "claude adapter", "gate"):
        engine = ENGINE if source == "gate" else f"{ENGINE}\n{noise}\n{result}"
        gate = f"[ ! -f src/work.txt ] || {{ {noise}; }}" if source == "gate" else "true"
        with project(1, gate, engine=engine) as repo:
            (repo.bin / "claude").symlink_to("instant")
            flags = ["--engine", "claude"] if source == "claude adapter" else []
            started, process = (time.perf_counter(), repo.start("build", *flags, stdout=subprocess.DEVNULL))
            own = together = 0
            while process.poll() is None:
                with suppress(psutil.Error, OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    own = int(status.split("VmHWM:")[1].split()[0]) * 1024
                    family = [main := psutil.Process(process.pid), *main.children(recursive=True)]
                    ours = [member for member in family if "python" in member.name()]
                    together = max(together, sum(member.memory_full_info().pss for member in ours))
                time.sleep(0.02)
            assert process.returncode == 0
            kept = sum(file.stat().st_size for file in repo.root.glob(".git/vralphy/transcripts/*/*"))
            print(
                f"200 MB from the {source}: peak {own / 1e6:.0f} MB, {together / 1e6:.0f} MB with the keeper, "
                f"{kept / 1e6:.1f} MB of transcripts, {time.perf_counter() - started:.1f} s"
            )


def scaling():
    for name, gate in GATES.items():
        results = {}
        for tasks, specs in ((100, 10), (1000, 10), (100, 100)):
            with project(tasks, gate, specs=specs) as repo:
                each = statistics.median(vralphy_per_task(repo, 15)[0] for _ in range(ROUNDS))
                results[tasks, specs] = (each, statistics.mean(map(int, repo.logged("sizes").split())))
        base = results.pop((100, 10))
        for (tasks, specs), (each, size) in results.items():
            print(
                f"{tasks} tasks, {specs} specs, gate {name}: time x{each / base[0]:.2f}, prompt x{size / base[1]:.2f}"
            )


def endurance():
    with project(1000) as repo:
        process, samples = repo.start("build", "--json"), []
        watched = psutil.Process(process.pid)
        for event in map(json.loads, process.stdout):
            if event["event"] == "committed":
                with suppress(psutil.Error):
                    samples.append((event["time"], watched.memory_info().rss, watched.num_fds()))
        assert process.wait() == 0
    for first in (0, 450, 890):
        times, memory, files = zip(*samples[first : first + 101], strict=True)
        print(
            f"iterations {first + 1}-{first + 100}: {(times[-1] - times[0]) * 10:.0f} ms a task, "
            f"{max(memory) / 1e6:.0f} MB, {statistics.median(files):.0f} open files"
        )


def interrupt():
    deaf = f"trap '' INT TERM; {ENGINE}\necho $$ > \"$LOG/hanging\"; while :; do sleep 1; done"
    for files in (0, 50_000):
        with project(1, engine=deaf, files=files) as repo:
            process, _ = repo.start_until_hanging("build")
            started = time.perf_counter()
            process.send_signal(signal.SIGINT)
            assert process.wait() == 130
            print(f"Ctrl-C, an engine that ignores signals, {files:,} files: {time.perf_counter() - started:.1f} s")


def long_journal():
    """One real iteration's events, stored 10,000 times over."""
    with project(1) as repo:
        repo.run("build")
        with closing(sqlite3.connect(repo.root / ".git/vralphy/journal.sqlite")) as db, db:
            rows = db.execute("SELECT run, event, data FROM events ORDER BY id").fetchall()
            first = [row[1] for row in rows].index("task_started")
            copies = [(r, e, d.replace("T0", f"T{n}")) for n in range(10_000) for r, e, d in rows[first:-1]]
            db.execute("DELETE FROM events")
            db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?)", [*rows[:first], *copies, rows[-1]])
        for command in ("status", "report", "report --markdown", "report --json", "report --html ../r.html"):
            seconds = statistics.median(timed(repo, [*VRALPHY, *command.split()])[0] for _ in range(5))
            print(f"{command}, {len(copies):,} events: {seconds:.2f} s")


def _threads_take(tasks, width):
    with project(1) as repo:
        repo.write({CONFIG: repo.read(CONFIG).replace("instant", "stand-in")})
        repo.write({PLAN: "".join(f"- [ ] job{n:02}\n  - files: src/job{n:02}.txt\n" for n in range(tasks))})
        repo.commit("Plan")
        repo.engine(default="sleep 4; work; tick")
        seconds, _ = timed(repo, [*VRALPHY, "build", "--parallel", str(width)])
        assert sum(path.startswith("src/job") for path in repo.tracked) == repo.read(PLAN).count("[x]") == tasks
        repo.assert_no_threads_left()
    return seconds


def threads():
    print(f"64 tasks of 4 s with --parallel 16 and the gate `true`: all landed, in {_threads_take(64, 16):.1f} s")


if __name__ == "__main__":
    from tests.bench_cluster import cluster
    from tests.bench_growth import growth, large
    from tests.bench_train import best_of, busy_suite, train

    parts = instant, per_task, help_time, flood, scaling, endurance, interrupt, long_journal, threads
    by_name = {part.__name__: part for part in (*parts, train, busy_suite, best_of, growth, large, cluster)}
    for name in sys.argv[1:] or by_name:
        print(f"\n## {name}", flush=True)
        by_name[name]()
