"""Run one attempt or one judge in the clone that is the working folder: JSON on stdin, JSON on stdout."""

import sys
from pathlib import Path

import anyio

from vralphy.attempt.attempt import attempt
from vralphy.attempt.hooks import HookRefusals
from vralphy.attempt.types import AttemptSpec
from vralphy.calls.caller import Caller
from vralphy.checkouts.store import CheckoutStore
from vralphy.gate.clean import CleanCheckout
from vralphy.gate.judge import judge
from vralphy.gate.runner import Runner
from vralphy.gate.types import JudgeSpec
from vralphy.journal.recorder import Recorder
from vralphy.journal.store import Journal, from_json, to_json
from vralphy.journal.transcripts import Transcripts
from vralphy.process.clock import Clock
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import Sandbox
from vralphy.tip.state import Tip
from vralphy.workspace.workspace import Workspace


async def run_attempt(project, journal, text):
    tip, spec = from_json(text, tuple[Tip, AttemptSpec])
    recorder = Recorder(journal, lambda _: None, Clock())
    store = CheckoutStore(project)
    checkout = store.take("work")
    checkout.move(tip.tree)
    workspace = Workspace(checkout, recorder, config=spec.settings.gate, branch="sent", records=project.git.state)
    workspace.start_at(tip)
    workspace.begin_task(label=spec.assignment.task.label, key="", own=spec.assignment.task, attempt=1)
    caller = Caller(workspace.project, spec.settings, recorder)
    return await attempt(spec, workspace, caller, HookRefusals(recorder))


async def run_judge(project, journal, text):
    spec = from_json(text, JudgeSpec)
    store = CheckoutStore(project)
    checkout = CleanCheckout(store.take("gate"), inputs=dict, landed=())
    transcripts = Transcripts(project.git.state, "judge")
    return await judge(
        spec, checkout, Runner(spec.settings.gate, Sandbox(config=spec.settings), transcripts, lambda _: None)
    )


if __name__ == "__main__":
    project = Project.find(Path())
    verb = {"attempt": run_attempt, "judge": run_judge}[sys.argv[1]]
    print(to_json(anyio.run(verb, project, Journal(project.git.state, project.key), sys.stdin.read())))
