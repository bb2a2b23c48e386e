"""The merge train beside a bare shell loop: 16 independent tasks, an engine of 4 s, and a real unittest suite."""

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
# The slow test runs only with the whole suite, so it counts those runs.
SLOW = """import os, time, unittest
class Slow(unittest.TestCase):
    def test_slow(self):
        with open(os.environ["LOG"] + "/gate", "a") as log:
            print(file=log)
        time.sleep({seconds})
"""
# Each task adds a module and a test that fails without it. Rivals name their tests differently.
ENGINE = r"""
[ $VRALPHY_PHASE != reflect ] || {{ sleep 4; echo '{{"summary": "s", "causes": [], "lessons": ["On '$N'"]}}'; exit; }}
sleep 4; value=1; case "$VRALPHY_PHASE $VRALPHY_TASK" in {red}) value=0;; esac
echo "VALUE = $value" > $VRALPHY_TASK.py
printf 'import unittest, %s as m\nclass T(unittest.TestCase):\n' $VRALPHY_TASK > test_$VRALPHY_TASK.py
printf '    def test_%s(self): self.assertEqual(m.VALUE, 1)\n' $N >> test_$VRALPHY_TASK.py
tick
"""
RED = '"build job02"|"build job07"|"build job12"'


@contextmanager
def project(seconds, red):
    with tempfile.TemporaryDirectory() as folder:
        repo = Scratch(Path(folder).resolve()).with_side_calls("reflect")
        files = {"test_slow.py": SLOW.format(seconds=seconds), ".gitignore": "__pycache__\n", "specs/app.md": ""}
        repo.create(TASKS, files, gate={"test": GATE}).engine(default=ENGINE.format(red=red))
        yield repo


def shell_loop(seconds, red):
    turn = f"VRALPHY_TASK=$task VRALPHY_PHASE=$phase stand-in < /dev/null; {GATE} && break"
    loop = f"for task in {' '.join(TASKS)}; do for phase in build fix; do {turn}; done; {COMMIT_ALL}; done"
    with project(seconds, red) as repo:
        return timed(repo, ["sh", "-c", loop])[0]


def with_vralphy(seconds, red, jobs, *flags):
    """Its time, and its runs of the whole suite per task."""
    with project(seconds, red) as repo:
        repo.env["VRALPHY_GATE_JOBS"] = str(jobs)
        took, output = timed(repo, [*VRALPHY, "build", "--json", "--parallel", "4", *flags])
        proofs = [event["proof"] for event in map(json.loads, output.splitlines()) if event["event"] == "committed"]
        assert proofs.count("tests") == len(TASKS)
        return took, repo.gate_runs / len(TASKS)


def train():
    print("| suite | first attempts | gate.jobs | shell loop | vralphy | speed | whole suites per task |")
    for seconds, red, attempts in ((4, "none", "green"), (1, "none", "green"), (4, RED, "3 of 16 red")):
        with ThreadPoolExecutor() as beside:  # it mostly sleeps
            loop = beside.submit(shell_loop, seconds, red)
            results = {jobs: with_vralphy(seconds, red, jobs) for jobs in (1, 4)}
        for jobs, (took, runs) in results.items():
            shell = loop.result()
            figures = f"{shell:.0f} s | {took:.1f} s | {shell / took:.2f} | {runs:.2f}"
            print(f"| {seconds} s | {attempts} | {jobs} | {figures} |", flush=True)


def best_of():
    took, runs = with_vralphy(4, "none", 4, "--best-of", "3")
    print(f"--parallel 4 --best-of 3, gate.jobs = 4: {took:.1f} s, {runs:.2f} whole suites per task")
