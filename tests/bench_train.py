"""vralphy beside a bare shell loop: 16 tasks, an engine of 4 s, a real unittest suite, and default settings."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.bench import timed
from tests.harness import VRALPHY, Scratch
from tests.helpers import COMMIT_ALL

TASKS = [f"job{number:02}" for number in range(16)]
GATE = "python -m unittest"
SLEEPS = "time.sleep(4)"
KEEPS_CORES_BUSY = """for child in [subprocess.Popen(["python", "-c", SPIN]) for _ in range(os.cpu_count())]:
            child.wait()"""
# The slow test runs only with the whole suite, so it counts those runs.
SLOW = """import os, subprocess, time, unittest
SPIN = "import time\\nwhile time.process_time() < 4: pass"
class Slow(unittest.TestCase):
    def test_slow(self):
        with open(os.environ["LOG"] + "/gate", "a") as log:
            print(file=log)
        {body}
"""
# Each task adds a module and a test that fails without it. In a chain, each module imports the one before.
ENGINE = r"""
[ $VRALPHY_PHASE != reflect ] || {{ sleep 4; echo '{{"summary": "s", "causes": [], "lessons": ["On '$N'"]}}'; exit; }}
sleep 4; value=1; case "$VRALPHY_PHASE $VRALPHY_TASK" in {red}) value=0;; esac
name=${{VRALPHY_TASK##* }}; number=$((1${{name#job}} - 101))
echo "VALUE = $value" > $name.py
[ {is_chain} = False ] || [ $number = -1 ] || printf 'import job%02d\n' $number >> $name.py
printf 'import unittest, %s as m\nclass T(unittest.TestCase):\n' $name > test_$name.py
printf '    def test_%s(self): self.assertEqual(m.VALUE, 1)\n' $N >> test_$name.py
tick
"""
RED = "build*job02|build*job07|build*job12"
PARALLEL = "--parallel", "4"


@contextmanager
def project(suite=SLEEPS, red="none", is_chain=False):
    plan = TASKS
    if is_chain:
        plan = [f"T{n}: {task}" + (f"\n  - after: T{n - 1}" if n else "") for n, task in enumerate(TASKS)]
    with tempfile.TemporaryDirectory() as folder:
        repo = Scratch(Path(folder).resolve()).with_side_calls("reflect").with_sandbox()
        files = {"test_slow.py": SLOW.format(body=suite), ".gitignore": "__pycache__\n", "specs/app.md": ""}
        repo.create(plan, files, gate={"test": GATE}).engine(default=ENGINE.format(red=red, is_chain=is_chain))
        yield repo


def shell_loop(**kind):
    turn = f"VRALPHY_TASK=$task VRALPHY_PHASE=$phase stand-in < /dev/null; {GATE} && break"
    loop = f"for task in {' '.join(TASKS)}; do for phase in build fix; do {turn}; done; {COMMIT_ALL}; done"
    with project(**kind) as repo:
        return timed(repo, ["sh", "-c", loop])[0]


def with_vralphy(*flags, jobs="auto", **kind):
    """Its time, and its runs of the whole suite per task."""
    with project(**kind) as repo:
        repo.env["VRALPHY_GATE_JOBS"] = jobs
        took, output = timed(repo, [*VRALPHY, "build", "--json", *flags])
        proofs = [event["proof"] for event in map(json.loads, output.splitlines()) if event["event"] == "committed"]
        assert proofs.count("tests") == len(TASKS)
        return took, repo.gate_runs / len(TASKS)


def train():
    print("| first attempts | command | shell loop | vralphy | speed | whole suites per task |")
    for red, attempts in (("none", "green"), (RED, "3 of 16 red")):
        with ThreadPoolExecutor() as beside:  # it mostly sleeps
            loop = beside.submit(shell_loop, red=red)
            results = {
                "build": with_vralphy(red=red, is_chain=True),
                "build --parallel 4": with_vralphy(*PARALLEL, red=red),
            }
        for command, (took, runs) in results.items():
            shell = loop.result()
            figures = f"{shell:.0f} s | {took:.1f} s | {shell / took:.2f} | {runs:.2f}"
            print(f"| {attempts} | `{command}` | {figures} |", flush=True)


def busy_suite():
    for jobs in ("auto", "1"):
        took, runs = with_vralphy(*PARALLEL, jobs=jobs, suite=KEEPS_CORES_BUSY)
        print(f"a suite that keeps every core busy, gate.jobs = {jobs}: {took:.1f} s, {runs:.2f} suites per task")


def best_of():
    took, runs = with_vralphy(*PARALLEL, "--best-of", "3")
    print(f"--parallel 4 --best-of 3: {took:.1f} s, {runs:.2f} whole suites per task")
