"""The step, with a workflow's shell command in place of the engine."""

import tempfile
import time
from collections.abc import Mapping

from vralphy.attempt.actors import PromptActor
from vralphy.attempt.attempt import Assignment, Outcome
from vralphy.attempt.types import Red
from vralphy.calls.caller import Reply
from vralphy.journal.events import GateEnded, GateStarted
from vralphy.process.capture import Capture
from vralphy.process.supervisor import Command, supervise
from vralphy.repo.fence import command_environment
from vralphy.run.context import Run
from vralphy.text import clip
from vralphy.units import show_duration
from vralphy.workspace.state import tree_folder


class ShellActor(PromptActor):
    """It gets no second attempt. What it changes is gated if it succeeds, and otherwise set aside."""

    def __init__(self, run: Run, assignment: Assignment, variables: Mapping[str, str]) -> None:
        super().__init__(run, assignment, must_change=False)
        self._variables, self._hopeless = variables, True

    def _resume(self) -> int:
        return 1  # a command starts over

    async def _call(self, attempt: int) -> Reply:
        run, shown, started = self._run, self._task.title.removeprefix("Run: "), time.monotonic()
        git, timeout, transcript = run.project.git, run.config.gate.timeout, run.transcripts.name("shell.log")
        env = {"TMPDIR": tempfile.gettempdir(), **command_environment(git, tree_folder(git) / "hooks")}
        env |= {**self._variables, "VRALPHY_RUN": run.recorder.run}
        argv, wrapper = ["/bin/sh", "-c", self._assignment.source], run.confinement.wrapper()
        printed, everything = Capture(100_000), Capture(4000)
        run.recorder.emit(GateStarted("shell", shown))
        with run.transcripts.open(transcript) as record:
            async with supervise(
                Command(argv, run.project.root, env, timeout, merge_stderr=False, wrapper=wrapper)
            ) as process:
                async for is_stderr, block in process.output():
                    for take in (record, everything.add, *[printed.add] * (not is_stderr)):
                        take(block)
        ending = process.ending
        assert ending
        status = f"timed out after {show_duration(timeout)}" if ending.reason == "timeout" else f"exit {ending.code}"
        status, output = ending.error or status, "" if ending.ok else clip(everything.text().strip(), 8000)
        seconds = round(time.monotonic() - started, 3)
        run.recorder.emit(GateEnded("shell", shown, ending.ok, seconds, status, None, output, transcript))
        self.answer = printed.text().rstrip("\r\n")
        self.error = None if ending.ok else f"`{shown}` failed ({status})\n{output}".strip()
        self._settle()
        return Reply("", used_tools=True)

    async def _judge(self, reply: Reply) -> Outcome | Red:
        if self.error and self._look.code:
            return Red("the command failed, so its changes were set aside")
        return await super()._judge(reply)
