"""`vralphy run`: running a checked workflow from start to end."""

import json
from collections.abc import Mapping
from pathlib import Path

from vralphy.context.run import Run
from vralphy.errors import Exit, Stop
from vralphy.journal.events import WorkflowEnded
from vralphy.prose.frame import Frame
from vralphy.prose.interpreter import Interpreter
from vralphy.prose.results import StoredResults
from vralphy.prose.steps import Flow, StepRunner
from vralphy.prose.syntax.nodes import Program
from vralphy.prose.values import WorkflowError
from vralphy.run import preflight
from vralphy.text import clip


async def run_workflow(
    run: Run, program: Program, file: Path, inputs: Mapping[str, str], width: int, fresh: bool
) -> str:
    """Run or resume the program, with up to `width` steps at once. With `fresh`, stored results are discarded."""
    report = await preflight.start(run, needs_gate=False)
    if report.red:
        run.recorder.notice("gate", "the gate is red already, so only a change that mends it can land")
    identity = str(file.resolve()), run.tip.destination.branch, sorted(inputs.items())
    stored = StoredResults(run.recorder.journal, identity, fresh)
    if stored.is_resumed:
        run.recorder.notice("resume", "an earlier run of this did not end; its results are reused, unless --fresh")
    steps = StepRunner(run, stored, width)
    frame = Frame(None, inputs)
    interpreter = Interpreter(steps=steps, program=program, frame=frame, flow=Flow(stored.start))
    error = None
    try:
        last = await interpreter.run(program.body)
    except WorkflowError as thrown:
        error = thrown
    red = await run.train.finish()
    run.unfinished.drop(steps.labels)  # cancelled branches will not be resumed, but their work stays saved
    stored.clear()
    if error:
        raise Stop(f"{error.place}: {clip(str(error), 4000)}")
    if red:
        raise Stop(red.reason, Exit.BLOCKED)
    outputs = frame.outputs() or {"result": last}
    plain_outputs = json.loads(json.dumps(outputs))  # turns subclasses of str, such as Output, into plain strings
    run.recorder.emit(WorkflowEnded(plain_outputs))
    return f"{program.source.name} has run to its end"
