"""Scripts for the stand-in engine, and set-ups, that several test files share."""

import json
import shlex
import time
from pathlib import Path

import psutil
import pytest

from tests.harness import YES, is_running, script, wait_for

STREAMS = Path(__file__).parent / "streams"
ONE_ATTEMPT = {"attempts": 1}


SUITE_GATE = 'echo run >> "$LOG/gate"; for t in t_*.sh; do sh "$t" || exit 1; done'
# In place of `gh`: a GitHub that has one pull request, with no comments.
GH = """
echo "$*" >> "$LOG/gh"
pull() {
  printf '{"number": 7, "html_url": "https://example.com/pull/7", "user": {"login": "me"}, '
  printf '"head": {"ref": "night", "repo": {"full_name": "acme/app"}}, '
  sed 's/^{//; s/"head"/"source"/; s/"base"/"target"/' "$LOG/sent"
}
case $* in
  "repo view"*) echo https://example.com/acme/app main ;;
  *reviewThreads*|*/comments*|*/reviews*) ;;
  *graphql*) echo me ;;
  *GET*) [ ! -f "$LOG/sent" ] || pull ;;
  *) cat > "$LOG/sent"; pull ;;
esac
"""


def create_with_suite(repo, tasks=("one",), files=None, gate=None, attempts=1, **config):
    """A project whose gate runs each t_*.sh."""
    gate = {"test": SUITE_GATE} | (gate or {})
    return repo.create(tasks, {"t_0.sh": "true\n"} | (files or {}), gate=gate, limits={"attempts": attempts}, **config)


def gate_places(ran):
    return [
        "clean" if event["clean"] else "with copies" for event in ran.events("gate_ended") if event["name"] == "test"
    ]


def as_person(repo, commands):
    """For an engine's or a gate's script: what a person does in their own checkout at that moment."""
    repo.without_sandbox()
    name = f"person{len(list(repo.bin.glob('person*')))}"
    script(repo.bin / name, f"cd {shlex.quote(str(repo.root))}; {commands}")
    return name


def long_case(*values):
    """A case of a parametrized test that only `make test-long` runs."""
    return pytest.param(*values, marks=pytest.mark.long)


def recorded_stream(case, engine="claude"):
    return f"cat {STREAMS}/{engine}/{case}.jsonl"


SUCCEED = f"work; tick; {recorded_stream('success')}"


def limited_until(moment):
    return f"{recorded_stream('usage_limit')} | sed s/1798221600/{moment}/g; exit 1"


def create_with_claude(repo, *calls, tasks=("one",), default=SUCCEED, **config):
    repo.create(tasks, engine="claude", **config).pose_as("claude", "codex")
    repo.engine(*calls, default=default)
    return repo


def call_failures(ran):
    return [event["failure"] for event in ran.events("call_ended")]


RED_WORK = "work BUG$N; tick"
SECRET = "ghp_" + "a1B2" * 9


def json_answer(**answer):
    return f"printf '%s\\n' 'My answer:' {shlex.quote(json.dumps(answer))}"


NO = json_answer(verdict=False, reason="it does nothing")
NO_IF_IT_SHRINKS = f'if grep -q "The suite shrinks" "$prompt"; then {NO}; else {YES}; fi'


def enable_side_call(repo, side):
    return repo.with_side_calls(side)


def phases(repo):
    return [call.partition(":")[0] for call in repo.calls]


SIDE_BRANCH = "vralphy/main"


def park_a_task(repo):
    repo.create(limits={"attempts": 1}, files={"src/list.txt": "1\n2\n3\n4\n5\n"})
    repo.engine("printf 'BUG\\n2\\n3\\n4\\n5\\n' > src/list.txt; tick")
    repo.run("build", code=4)
    return repo


HANG = 'echo $$ > "$LOG/hanging"; sleep 600'


def crash(process, *, keeper_too=False):
    helpers = psutil.Process(process.pid).children(recursive=True)
    keepers = [helper for helper in helpers if "keeper.py" in helper.cmdline()[-1]]
    for victim in (*(keepers if keeper_too else ()), process):
        victim.kill()
    process.wait()
    wait_for(lambda: not any(is_running(keeper.pid) for keeper in keepers))
    time.sleep(0.02)  # file times tick coarsely


PLAYBOOK = ".vralphy/playbook.md"
RESEARCH_FINDINGS = {
    "answer": "Use a token bucket.",
    "today": "No limit.",
    "sources": [{"title": "RFC 6585", "location": "rfc6585"}],
    "comparison": [["Option", "Burst"], ["bucket | leaky", "yes"]],
    "recommendations": ["Limit by key"],
    "avoid": ["Sleeping"],
    "confidence": "medium",
}
COMMIT_ALL = "git add -A; git commit -qm mine"
WORK_WHEN_RELEASED = 'echo $$ > "$LOG/hanging"; until [ -f "$LOG/go" ]; do sleep 0.02; done; work; tick'


def last_run_state(repo):
    return repo.run("status", "--json").json["last_run"]["state"]


def start_held_run(repo, *flags, **config):
    """A run that is in its first task until `release_held_run`."""
    repo.create(["one", "two"], **config).engine(WORK_WHEN_RELEASED)
    return repo.start_until_hanging("build", *flags)[0]


def release_held_run(repo):
    (repo.log / "go").touch()


PARALLEL = "build", "--parallel", "3"
# Neither goes on until the other has started.
WAIT_FOR_BOTH = 'touch "$LOG/$VRALPHY_TASK"; wait_for one; wait_for two'


CALC = {
    "calc.py": "def double(x):\n    return 2 * x\n",
    "test_calc.py": "import calc\n\n\ndef test_two():\n    assert calc.double(2) == 4\n\n\n"
    "def test_three():\n    assert calc.double(3) == 6\n",
}
PYTEST_GATE = 'echo run >> "$LOG/gate"; python -B -m pytest -q -p no:cacheprovider'
BREAK_CALC = "sed -i 's/2 \\* x/x * x/' calc.py"


def append(file, text):
    return f"printf '%s\\n' {shlex.quote(text)} >> {file}"


def add_feature(name="ONE"):
    test = f"\n\ndef test_{name.lower()}():\n    assert calc.{name} == 1"
    return f"{append('calc.py', f'{name} = 1')}; {append('test_calc.py', test)}"


def create_calc(repo, tasks=("one",), files=None, gate=None, **config):
    """A pytest project without specs, in which the test's scripts answer the review against specs."""
    # The plugins that vralphy's own tests need would take nearly half of each run of this gate.
    repo.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    repo.with_side_calls("review")
    config = {"limits": ONE_ATTEMPT, "gate": {"test": PYTEST_GATE} | (gate or {})} | config
    return repo.create(tasks, CALC | {"specs/app.md": ""} | (files or {}), **config)
