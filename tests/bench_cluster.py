"""One worker beside two, on 64 tasks whose engine and gate sleep for 4 s each, and the coordinator's cost."""

import resource
import tempfile
import time
from pathlib import Path

import psutil

from tests.cluster.network import Network

TASKS = [f"job{number:02}" for number in range(64)]
SLOTS = 4


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _night(workers):
    """Seconds in all; CPU seconds of the coordinator with its git calls; the same for the scheduler."""
    with tempfile.TemporaryDirectory() as folder:
        net = Network(Path(folder).resolve())
        try:
            net.start(*net.workers[:workers], slots=SLOTS).engine("sleep 4; work; tick")
            net.user.create(TASKS, gate={"test": "sleep 4", "jobs": SLOTS})
            del net.user.env["VRALPHY_CLUSTER_LEASE"]
            scheduler = psutil.Process(net.scheduler.process.pid)
            before = time.perf_counter(), _cpu_of_children(), sum(scheduler.cpu_times()[:2])
            net.build("--parallel", str(workers * SLOTS), timeout=900)
            after = time.perf_counter(), _cpu_of_children(), sum(scheduler.cpu_times()[:2])
            assert sorted(net.user.subjects) == TASKS
            return [end - start for start, end in zip(before, after, strict=True)]
        finally:
            net.close()


def cluster():
    print(f"| workers of {SLOTS} slots | time | speed | coordinator's CPU per task | scheduler's |")
    results = {workers: _night(workers) for workers in (1, 2)}
    for workers, (took, own, scheduler) in results.items():
        costs = f"{own / len(TASKS):.2f} s | {scheduler / len(TASKS):.2f} s"
        print(f"| {workers} | {took:.0f} s | {results[1][0] / took:.2f} | {costs} |")
