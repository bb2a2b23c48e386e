"""Run one attempt or one judge in the clone that is the working folder: JSON on stdin, JSON on stdout."""

import sys
from pathlib import Path

import anyio

from vralphy.attempt.attempt import attempt
from vralphy.attempt.types import AttemptSpec
from vralphy.calls.caller import Caller
from vralphy.calls.sandbox import SandboxChoice
from vralphy.gate.clean import CleanCheckout
from vralphy.gate.judge import judge
from vralphy.gate.runner import Runner
from vralphy.gate.types import JudgeSpec
from vralphy.journal.recorder import Recorder
from vralphy.journal.store import Journal, from_json, to_json
from vralphy.journal.transcripts import Transcripts
from vralphy.process.clock import Clock
from vralphy.project.layout import Project
from vralphy.workspace.opening import Dirty, open_workspace
from vralphy.workspace.workspace import Workspace
from vralphy.workspace.worktrees import Worktrees


async def run_attempt(project, journal, text):
    spec, recorder = from_json(text, AttemptSpec), Recorder(journal, lambda _: None, Clock())
    workspace = Workspace(project, recorder, is_resumable=False)
    open_workspace(workspace, spec.settings.gate, Dirty.REFUSE)
    workspace.move_to(spec.base)
    workspace.begin_task(spec.assignment.task.label, spec.assignment.task)
    return await attempt(spec, workspace, Caller(project, spec.settings, recorder))


async def run_judge(project, journal, text):
    spec = from_json(text, JudgeSpec)
    checkout = CleanCheckout(Worktrees(project, journal, "0").add_for_gate(spec.commit), project)
    transcripts = Transcripts(project.git.state, "judge")
    return await judge(spec, checkout, Runner(spec.settings.gate, SandboxChoice(), transcripts, lambda _: None))


if __name__ == "__main__":
    project = Project.find(Path())
    verb = {"attempt": run_attempt, "judge": run_judge}[sys.argv[1]]
    print(to_json(anyio.run(verb, project, Journal(project.git.state, project.key), sys.stdin.read())))
