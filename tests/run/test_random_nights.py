"""Random nights: a random engine, a person at work, vralphy killed at random points, and the four promises after.

NIGHTS sets how many are played. A failing seed plays the same night again, but for the order of threads.
"""

import itertools
import os
import random
import re
import shutil

import pytest

from tests.harness import CONFIG, PLAN, PLANNED, is_running, script
from tests.helpers import NO_IF_IT_SHRINKS, long_case
from tests.run.person import Person
from tests.workflows import prepare

NIGHTS = int(os.environ.get("NIGHTS", 12))
TASKS = ["T1: alpha", "T2: beta", "T3: gamma\n  - after: T1"]
MORE_TASKS = ["T4: delta", "T5: epsilon"]
# Where a candidate can be in the train: waiting, gated alone or on others, judged, committed, and gone.
STAGES = [
    '"state": "waiting"',
    r'"state": "gating".*"ahead": \[\]',
    r'"state": "gating".*"ahead": \["',
    '"state": "green"',
    '"state": "red"',
    '"event": "committed"',
    '"state": "left"',
]
# Where a plain build can be while it works on top of a candidate.
OVERLAP_STAGES = [
    r'"event": "task_started".*"iteration": 2',
    r'"event": "call_started".*"task": "T2',
    r'"event": "call_ended".*"task": "T2',
    r'"state": "gating".*"ahead": \["',
    '"state": "red"',
    '"event": "committed"',
]
# Each call leaves a token that must never be lost, unless the engine itself wipes it out.
TOKEN = 'mkdir -p src; echo "token-$N-" > src/$N.txt && echo "token-$N-" >> "$LOG/tokens"'
FIX_BUGS = 'for f in $(grep -rl BUG src); do echo fine > "$f"; done; git ls-files -o src/needs* src/link* | xargs rm -f'
WIPE = ': > "$LOG/tokens"'
ATTEMPTS = [f"{FIX_BUGS}; work; tick"] * 6 + [
    "work BUG; tick",
    "work BUG; tick",
    f"{FIX_BUGS}; work",
    "work BUG; mark '!'",
    "exit 1",
]
VIOLATIONS = ["true"] * 8 + [
    "git add -A; git commit -qm sneaked",
    "git add -A; git commit -q --amend -m sneaked",
    "git checkout -qb side$N; git add -A; git commit -qm sneaked",
    "tick gamma; tick beta",
    f"echo 'gate.test = \"true\"' > {CONFIG}",
    f"printf -- '- [ ] x\\n  - after: T9\\n' >> {PLAN}",
    f"rm {PLAN}",
    "rm -f diary",
    "rm -f tests/test_a.py",
    f"{WIPE}; git reset -q --hard; git clean -qfdx",
    f"{WIPE}; git reset -q --hard HEAD~1",
    'sleep 600 & echo $! >> "$LOG/pids"',
    "exit 3",
    # A test that passes here, and in no clone.
    "mkdir -p build; echo x > build/$N; echo build/$N > src/needs$N",
    "echo x > $N.log; echo $N.log > src/needs$N",
    "mkdir empty$N; echo empty$N > src/needs$N",
    "git init -q inner$N; touch inner$N/x; echo inner$N/x > src/needs$N",
    "echo diary > src/needs$N",
    "git stash -qu; git stash pop -q",
    "git stash -qu",
    "git stash pop; git stash clear; git tag -d v1; git branch -D other",
    "git config core.hooksPath /dev/null; git config user.name Nobody; git config core.bare true",
    "rm -rf .git",
    "rm -rf .git; git init -q",
    "ln -s $HOME/.gitconfig src/link$N",
    "ln -s /dev/zero src/link$N",
    # These may land.
    "ln -s base.txt src/link$N",
    "mkdir -p build; echo x > build/$N; git add -f build/$N; echo build/$N > src/needs$N",
    "echo $N > version",
    "echo $N > version; echo stale > version.lock",
    "git add -A; git commit -qm sneaked; git reflog expire --expire=now --all",
]
# As cargo does, the gate brings a lock file up to date. In a clone it must find nothing to change.
GATE = (
    'cp version version.lock; for f in src/needs*; do [ ! -f "$f" ] || ls -d "$(cat "$f")" || exit 1; done; '
    "! grep -rs BUG src"
)
FILES = {"tests/test_a.py": "def test_a(): pass\n", ".gitignore": "build/\n*.log\n", "version": "", "version.lock": ""}
IN_THREADS = ["echo $N > src/base.txt"] * 3 + ["sleep 0.2", "git commit -qam red; git push -q . HEAD:main"]
MODES = [["--parallel=3"], ["--best-of=2"], ["--parallel=2", "--best-of=2", "--strategy=first"]]
# In place of git: the call whose number is in $LOG/signal_point sends vralphy a signal, before or after it.
GIT = """
read -r call when signal pid < "$LOG/signal_point"
[ "${{call:-0}}" != 0 ] || exec {git} "$@"
echo >> "$LOG/gits"
calls=0
while read -r _; do calls=$((calls + 1)); done < "$LOG/gits"
[ $calls = $call ] || exec {git} "$@"
[ $when = before ] && kill -$signal $pid
{git} "$@"; code=$?
[ $when = after ] && kill -$signal $pid
exit $code
"""


def install_signalling_git(repo):
    (repo.log / "signal_point").write_text("0\n")
    (repo.bin / "git").unlink()
    script(repo.bin / "git", GIT.format(git=shutil.which("git")))


def random_signal_point(rng, latest):
    return f"{rng.randint(12, latest)} {rng.choice(['before', 'after'])} {rng.choice(['KILL', 'KILL', 'TERM'])}"


def run_until_signal(repo, command, signal_point):
    """One run, cut short if it reaches the git call at which the signal is due."""
    (repo.log / "gits").write_text("")
    process = repo.start(*command)
    (repo.log / "signal_point").write_text(f"{signal_point} {process.pid}\n")
    output = process.communicate(timeout=120)[0]
    (repo.log / "signal_point").write_text("0\n")
    print(f"--- signal at {signal_point}: exit {process.returncode}\n{output}")
    assert "Traceback" not in output
    assert process.returncode in (0, 3, 4, -9, 143)
    return process.returncode


@pytest.mark.parametrize("seed", [0, *map(long_case, range(1, NIGHTS // 2))])
def test_a_night(repo, seed):
    check_the_four_promises(repo, seed, [])


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, *map(long_case, range(1, NIGHTS // 2))])
def test_a_night_in_threads(repo, seed):
    check_the_four_promises(repo, seed, MODES[seed % len(MODES)])


@pytest.mark.long
@pytest.mark.parametrize("seed", range(max(NIGHTS // 5, len(STAGES))))
def test_a_night_whose_train_is_killed(repo, seed):
    check_the_four_promises(repo, seed, ["--parallel=4"], STAGES[seed % len(STAGES)])


@pytest.mark.long
@pytest.mark.parametrize("seed", range(max(NIGHTS // 5, len(OVERLAP_STAGES))))
def test_a_plain_night_that_is_killed_while_tasks_overlap(repo, seed):
    check_the_four_promises(repo.with_sandbox(), seed, [], OVERLAP_STAGES[seed % len(OVERLAP_STAGES)])


def kill_at(repo, command, stage, skipped):
    """Kill a run at an event, or in its next git call. Gives whether it came that far."""
    process = repo.start(*command, "--json")
    lines = (line for line in process.stdout if re.search(stage, line))
    if has_come := next(itertools.islice(lines, skipped, None), None):
        process.kill()
    process.communicate(timeout=120)
    return bool(has_come)


def check_the_four_promises(repo, seed, mode, stage=""):
    rng = random.Random(seed)
    has_overlap = bool(stage and not mode)
    tasks = TASKS + MORE_TASKS if stage and mode else TASKS
    gate = {"test": f"sleep 0.3; {GATE}", "jobs": 2} if stage else {"test": GATE, "jobs": 1 + seed % 4 // 2}
    if has_overlap:
        gate = {"test": f"sleep 2; {GATE}"}
    repo.create(tasks, FILES, gate=gate, limits={"attempts": 2})
    repo.with_side_calls() if seed % 2 else None
    repo.without_sandbox() if seed % 3 == 0 and not has_overlap else None  # the promises must not rest on it
    repo.commit("Second")
    start, config = repo.git("rev-parse", "HEAD"), repo.read(CONFIG)
    repo.sh("git tag v1; git branch other")
    repo.write({"diary": "private words", "data.log": "private rows"})
    person = Person(repo, seed)
    violations = [*VIOLATIONS, *(IN_THREADS if mode else ())]
    calls = [f"{TOKEN}; echo .; ({rng.choice(ATTEMPTS)}); {rng.choice(violations)}" for _ in range(12)]
    repo.engine(*calls, default=f"{FIX_BUGS}; work; tick; echo $N > src/$N.txt")
    repo.reviewer(default=NO_IF_IT_SHRINKS)
    install_signalling_git(repo)

    person.start()
    if stage:
        print("killed:", kill_at(repo, ["build", *mode], stage, 0 if has_overlap else rng.randint(0, 1)))
    for _ in range(rng.randint(0, 1 if stage else 3)):
        run_until_signal(repo, ["build", *mode], random_signal_point(rng, 500 if mode else 300))
    run_until_signal(repo, ["build", *mode], "0 never 0")
    person.stop()
    # The person may have been in the middle of a command as that run ended.
    code = run_until_signal(repo, ["build", *mode], "0 never 0")

    # 1. Green only.
    repo.assert_never_red("main")
    repo.assert_green_in_clones(f"{GATE} && git diff --exit-code", ref="main")
    assert not repo.git("log", "--format=%s", f"{start}..main", "--", CONFIG, "tests")
    assert "sneaked" not in repo.subjects
    # 2. Nothing lost.
    history = repo.git("log", "--all", "-p", "--format=")
    assert [token for token in repo.logged("tokens").split() if token not in history] == []
    assert (repo.read("diary"), repo.read(CONFIG)) == ("private words", config)
    assert "private words" not in repo.git("log", "main", "--glob=refs/vralphy", "-p")
    assert "Second" in repo.subjects
    person.assert_all_is_as_they_left_it()
    # 3. Done is measured.
    states = {title: box for box, title in re.findall(r"\[(.)\] T\d: (\w+)", repo.read(PLAN))}
    assert list(states) == [task.split()[1] for task in tasks]
    is_verified = code == 0 or "not verified against the specs" not in repo.run("report").stdout
    assert (code == 0) == (set(states.values()) == {"x"} and is_verified)
    landed = repo.git("log", "--format=%(trailers:key=Vralphy-Task)")
    assert all(title in landed for title, box in states.items() if box == "x")
    # 4. The night goes on.
    assert code in (0, 4)
    assert " " not in (states["alpha"], states["beta"])
    assert repo.git("branch", "--show-current") == "main"
    assert {line for line in repo.status.split("\n") if not line[3:].startswith("mine")} <= {
        "?? diary",
        f" M {PLAN}",
        f"?? {PLANNED}",
    }
    if not has_overlap:  # bubblewrap numbers its processes anew, and takes them with it
        assert not any(map(is_running, repo.logged("pids").split()))
    assert repo.git("worktree", "list").count("\n") == 0
    assert "vralphy/" not in repo.git("branch")
    assert not repo.git("rev-list", "--merges", "main")


WORKFLOW = """
    block add(name):
      session "echo {name} > src/{name}; echo made {name}"
    let first = do add("a")
    let pair = parallel for name in ["b", "c"]:
      do add(name)
    try:
      session "echo BUG > src/red"
    catch:
      shell "echo d > src/d"
    if **true**:
      build
    output all = [first, pair]
    """


@pytest.mark.long
@pytest.mark.parametrize("seed", range(NIGHTS // 5))
def test_a_workflow_comes_to_the_same_end_however_often_it_is_cut(repo, seed):
    rng, command = random.Random(seed), prepare(repo, WORKFLOW, limits={"attempts": 1})
    install_signalling_git(repo)
    for _ in range(3):
        if run_until_signal(repo, command, random_signal_point(rng, 300)) == 0:
            break
    else:
        assert run_until_signal(repo, command, "0 never 0") == 0
    stored = repo.run("report", "--json").json["outputs"]
    assert stored == {"all": ["made a", ["made b", "made c"]]}
    assert {path for path in repo.tracked if path.startswith("src/")} == {
        f"src/{name}" for name in ("a", "b", "c", "d", "base.txt", "one.txt")
    }
    assert (len(repo.subjects), repo.status) == (5, "")
    repo.assert_never_red()
    repo.assert_no_threads_left()
