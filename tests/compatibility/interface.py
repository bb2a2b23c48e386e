"""Collects the names that users rely on. `record.py` runs this on a release, and the tests on the present code."""

import json
import re
import shlex
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.harness import PLAN, script, wait_for
from tests.helpers import GH, add_feature, create_calc

STREAMS = Path(__file__).parents[1] / "streams/claude"
PLAYBOOK = {".vralphy/playbook.md": "- [abc] helpful=0 harmful=0 :: Parse invoice dates as UTC\n"}
ENGINE_API = """
import json, vralphy.engines as api
names = list(api.__all__)
for name in api.__all__:
    if isinstance(kind := getattr(api, name), type):
        members = [*vars(kind), *vars(kind).get("__annotations__", ())]
        names += [f"{name}.{member}" for member in members if not member.startswith("_")]
print(json.dumps(sorted(set(names))))
"""


def engine_api(python, env):
    return json.loads(subprocess.check_output([python, "-P", "-c", ENGINE_API], env=env))


def flags(repo, command):
    options = repo.run(*command.split()[1:], "--help").stdout.partition("\nOptions:\n")[2]
    columns = re.findall(r"(?m)^  (-.*?)(?:  |$)", options)
    return sorted({flag for column in columns for flag in re.findall(r"(?<!\S)--?[\w-]+", column)})


def key_paths(value, prefix=""):
    """Such as `tasks[].commits[].id`."""
    if isinstance(value, dict):
        return {path for key, inner in value.items() for path in (prefix + key, *key_paths(inner, f"{prefix}{key}."))}
    if isinstance(value, list):
        return {path for inner in value for path in key_paths(inner, f"{prefix.rstrip('.')}[].")}
    return set()


class JsonKeys:
    """Runs commands with --json, and notes the keys of each document and of each kind of event."""

    def __init__(self, repo):
        self.repo, self.found = repo, defaultdict(set)

    def document(self, command, *args, code=0):
        document = self.repo.run(*command.split(), *args, "--json", code=code).json
        # Which events a command lists may change. Their own keys are pinned by kind.
        self.found[command] |= key_paths(document | {"events": []} if "events" in document else document)
        self.note_events(document.get("events", []))
        return document

    def events(self, *args, code=0):
        self.note_events(map(json.loads, self.repo.run(*args, "--json", code=code).stdout.splitlines()))

    def note_events(self, events):
        for event in events:
            self.found[f"event {event['event']}"] |= key_paths(event)


def _answer(**fields):
    return f"echo {shlex.quote(json.dumps(fields))}"


def a_night(repo, keys):
    repo.create(["T1: invoice", "T2: hopeless"], PLAYBOOK, limits={"attempts": 1, "rounds": 1}).with_side_calls()
    cause = {"category": "knowledge", "cause": "local time", "evidence": "BUG"}
    diagnosis = _answer(diagnosis="wrong parser", action="swapped it", question="Which?")
    repo.by_task(
        _answer(summary="Dates were local.", causes=[cause]),
        invoice="work; tick",
        hopeless_build="work BUG; tick",
        hopeless_recover=f"work BUG2; tick; {diagnosis}",
    )
    keys.document("build --dry-run")
    keys.events("build", code=4)
    for command in ("status", "report", "runs", "blocked", "restore", "trust", "threads list", "threads analytics"):
        keys.document(command)
    keys.document("retry", "T2", "--from-saved")
    keys.document("restore 1")
    keys.events("blocked", "T9", code=1)


def setting_up(repo, keys):
    repo.git("init", "-q")
    repo.write({"Makefile": "test:\n\ttrue\n", "text": "Export as CSV", "flow.prose": 'session "a"\n'})
    repo.write({"bad.prose": "nonsense\n", ".claude/skills/a/SKILL.md": "---\nname: a\ndescription: A\n---\n"})
    keys.document("init", "--no-ai")
    repo.create(files=PLAYBOOK).engine("echo '# Export' > specs/export.md", default="true")
    keys.document("spec", "export", "--from", "text")
    keys.document("doctor", "--no-sandbox")
    keys.document("engines")
    keys.document("skills", "--engine", "claude")
    keys.document("agents create", "sql", "--mission", "Write SQL", "--engine", "claude")
    keys.document("agents list", "--engine", "claude")
    keys.document("agents show", "sql", "--show-prompt", "--engine", "claude")
    keys.document("playbook add", "Invoices need a currency")
    keys.document("playbook list")
    keys.document("playbook show", "abc")
    keys.document("playbook vote", "abc", "helpful")
    keys.document("playbook retire", "abc")
    keys.document("run")
    keys.document("run --check", "bad.prose", code=1)
    keys.document("run --dry-run", "flow.prose")
    keys.document("cleanup", "--yes")


def side_calls(repo, keys):
    repo.without_side_calls("reflect")  # or the build would look back before the command does
    repo.create().engine("work BUG; tick", "work")
    repo.run("build")
    repo.engine(_answer(summary="A typo.", causes=[{"category": "knowledge", "cause": "typo", "evidence": "BUG"}]))
    keys.document("reflect")
    repo.engine(_answer(criteria=[{"criterion": "It works", "met": False, "spec": "specs/app.md", "task": "Fix it"}]))
    keys.document("review", "--fix")
    repo.engine(_answer(findings=[{"severity": "low", "problem": "long name", "task": "Rename"}]))
    keys.document("review --reviewers", "style")
    found = {"answer": "Yes.", "today": "No.", "sources": [{"title": "RFC 6585", "location": "rfc6585"}]}
    repo.engine(_answer(**found, comparison=[], recommendations=["Limit"], avoid=["Sleeping"], confidence="low"))
    keys.document("research", "limits")


def threads_and_workflows(repo, keys):
    repo.create(files={"flow.prose": 'session "a"\n'}).add_remote()
    keys.events("build", "--worktree", "--best-of", "2")
    run = keys.document("threads list")["threads"][0]["id"]
    for command in ("threads status", "threads wait-all", "threads wait-any"):
        keys.document(command, run)
    keys.document("status")
    keys.document("threads merge")
    repo.engine(default="work")
    script(repo.bin / "gh", GH)
    keys.events("run", "flow.prose", "--branch", "night", "--pr")


def steering(repo, keys):
    repo.create(["one", "two"], engine="claude").pose_as("claude")
    success = f"cat {STREAMS}/success.jsonl"
    repo.engine(f"cat {STREAMS}/server_500.jsonl; exit 1", f"wait_for go; work; tick; {success}", "hang")
    with (repo.log / "events").open("w") as output:
        process = repo.start("build", "--json", stdout=output)
    wait_for(lambda: len(repo.calls) == 2)
    keys.document("tell", "hello")
    keys.document("pause")
    (repo.log / "go").touch()
    wait_for(lambda: keys.document("status")["last_run"]["state"] == "paused")
    keys.document("resume")
    wait_for(lambda: repo.logged("hanging"))
    keys.document("stop", "--now")
    process.wait(30)
    keys.note_events(map(json.loads, repo.logged("events").splitlines()))
    keys.events("log", "--task", "one")
    repo.write({PLAN: "- [ ] three\n"})
    repo.engine(default="wait_for never")
    keys.events("build", "--detach")
    run = repo.run("threads", "list", "--json").json["threads"][0]["id"]
    keys.document("threads kill", run)


def unreliable_tests(repo, keys):
    files = {
        "test_old.py": "def test_old():\n    assert 0\n",
        "test_net.py": "import os\n\n\ndef test_net():\n    assert os.system('rm $LOG/flake')\n",
    }
    create_calc(repo, files=files)
    keys.document("baseline")
    add_task = f"echo '- [ ] two' >> {PLAN}"
    repo.by_task(one=f'{add_feature()}; touch "$LOG/flake"; {add_task}; tick', two=f"{add_feature('TWO')}; tick")
    keys.events("build", "--parallel", "2")


# Each tour, with the events that it brings about on purpose. Others that it happens to see are not pinned.
TOURS = {
    a_night: "run_started ready plan_read task_started call_started call_ended gate_started gate_ended attempt_failed "
    "committed task_ended saved notice recovery_round advised run_ended error",
    setting_up: "",
    side_calls: "reflected reviewed",
    threads_and_workflows: "thread_started thread_ready thread_ended scored unmerged traced workflow_ended pushed "
    "pull_request",
    steering: "activity waiting paused resumed detached call_started gate_ended",
    unreliable_tests: "known_failures flaky proof_run queued tasks_added",
}


def json_keys(repo, tour):
    keys = JsonKeys(repo)
    tour(repo, keys)
    documents = {name: paths for name, paths in keys.found.items() if not name.startswith("event ")}
    events = {f"event {name}": keys.found[f"event {name}"] for name in TOURS[tour].split()}
    return {name: sorted(paths) for name, paths in (documents | events).items()}
