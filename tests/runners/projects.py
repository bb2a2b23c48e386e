"""Running a gate command on a small real project, in a scrubbed environment."""

import anyio

from vralphy.gate.results.collector import Request
from vralphy.gate.results.planted import plant
from vralphy.gate.runner import Runner
from vralphy.journal.transcripts import Transcripts
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import Config, GateConfig


def gate(
    repo, command, files=None, *, only=(), known=(), changed=(), may_pass=True, sandbox=False, name="test", **config
):
    if not repo.has(".git"):
        repo.git("init", "-q")
    repo.write(files or {})
    project = Project.find(repo.root)
    project.git.user_env = repo.env | {"PYTHONDONTWRITEBYTECODE": "1"}
    transcripts = Transcripts(project.git.state, "results")
    runner = Runner(
        GateConfig(timeout=100, **config), Sandbox.choose(Config(sandbox=sandbox)), transcripts, lambda _: None
    )
    request = Request(only_files=only, known_failures=frozenset(known), changed=changed, may_pass=may_pass)
    return anyio.run(runner.run_with_retries, project, name, command, request)


def outcomes(result):
    return {test: found.outcome for test, found in result.tests.items()}


def failures(result):
    return {test for test, outcome in outcomes(result).items() if outcome in ("failed", "unloadable")}


def assert_planted_test_fails(repo, command, before):
    files = plant(before.tests, lambda path: (repo.root / path).read_bytes(), "canary7")
    after = outcomes(gate(repo, command, files))
    assert [after.pop(test) for test in list(after) if "canary7" in test] == ["failed"]
    assert after == outcomes(before)
