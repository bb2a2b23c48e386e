"""How the CPU time of a run grows with the plan, with the tests that a task renames, and with the user's files."""

import resource
import time

from tests.bench import ENGINE, GATES, project
from tests.harness import PLAN

PRUNE = rf"sed -i '/\[x\]/d' {PLAN}"
PLAN_EDITS = {
    "prunes the done tasks": PRUNE,
    "prunes, and drops every other open task": rf"{PRUNE}; sed -i '2~2d' {PLAN}",
    "reorders the tasks": f"sort -r -o {PLAN} {PLAN}",
    "adds a remark to every title": f"sed -i 's/$/ (soon)/' {PLAN}",
    "rewords every task": f"sed -i 's/Do thing/Make item/' {PLAN}",
}
RENAMES = {"alone": "s/test_add/test_plus/", "with their function": "s/add/plus/g"}


def _cpu(repo, *args):
    """The CPU seconds of one `vralphy build`, with its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    repo.run("build", *args, code=None)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _editing_plan(size, edit, ids):
    with project(1, engine=f"{edit}\n{ENGINE}") as repo:
        tasks = (f"- [{'x' if n < size // 2 else ' '}] {f'T{n}: ' * ids}Do thing {n}.\n" for n in range(size))
        repo.write({PLAN: "".join(tasks)})
        repo.commit("Plan")
        return _cpu(repo, "1")


def _renaming_tests(size, edit, gate, per_file):
    with project(1, gate, engine=f"sed -i '{edit}' calc.py tests/test_many*.py\n{ENGINE}") as repo:
        head = "import unittest\nfrom calc import add\nclass T(unittest.TestCase):\n"
        cases = [f"    def test_add_{n}(self):\n        assert add({n}) == {n}\n" for n in range(size)]
        starts = range(0, size, per_file)
        repo.write({f"tests/test_many{n}.py": head + "".join(cases[n : n + per_file]) for n in starts})
        repo.write({"calc.py": "add = abs\n"})
        repo.commit("Tests")
        seconds = _cpu(repo, "1")
        assert "[x]" in repo.git("show", f"HEAD:{PLAN}")
        return seconds


def _beside_user_files(files, place, width):
    """The CPU seconds of a run of 2 tasks, and of each further task."""
    with project(1, files=2000) as repo:
        repo.write({place.format(n=n, folder=n % 20): str(n) for n in range(files)})
        repo.write({PLAN: "".join(f"- [ ] job{n:02}\n  - files: src/job{n:02}.txt\n" for n in range(14))})
        (repo.bin / "instant").write_bytes((repo.bin / "stand-in").read_bytes())
        time.sleep(1.1)  # or git would read every file again, in doubt of its time
        few, many = (_cpu(repo, str(tasks), "--parallel", str(width)) for tasks in (2, 12))
        assert repo.read(PLAN).count("[x]") == 14
        return few, (many - few) / 10


def _compare(what, measure, size, *args):
    small, large = measure(size, *args), measure(size * 10, *args)
    print(f"{what}: {small:.1f} s for {size:,}, {large:.1f} s for {size * 10:,}, x{large / small:.1f}", flush=True)


def _plans():
    for what, edit in PLAN_EDITS.items():
        for ids in (True, False):
            _compare(f"an engine that {what}, {'with' if ids else 'no'} ids", _editing_plan, 1000, edit, ids)


def _tests():
    for what, edit in RENAMES.items():
        for gate in ("unittest", "none"):
            for where, per_file in (("one file", 5000), ("files of 10", 10)):
                title = f"tests renamed {what}, in {where}, gate {gate}"
                _compare(title, _renaming_tests, 500, edit, GATES[gate], per_file)


def _user_files():
    places = {"in one folder": "data/{n}.csv", "among tracked files": "bulk/{folder}/{n}.csv"}
    for width in (1, 2):
        for files, where in ((0, ""), *((10_000, where) for where in places)):
            few, each = _beside_user_files(files, places.get(where, ""), width)
            what = f"{files:,} untracked files {where}".strip()
            print(f"{what}, --parallel {width}: {each * 1000:.0f} ms a task, {few:.1f} s for a run of 2", flush=True)


def large():
    """After a first run, which fills the private checkouts."""
    for files in (0, 50_000):
        with project(15, files=files) as repo:
            first, few, many = (_cpu(repo, str(tasks)) for tasks in (1, 1, 11))
            assert repo.read(PLAN).count("[x]") == 13
        each = (many - few) / 10
        print(f"{files:,} files: {each:.2f} s a task; a run of 1 takes {first:.1f} s, then {few:.1f} s", flush=True)


def growth():
    _plans()
    _tests()
    _user_files()
