"""`vralphy run`: a checked program, as a run."""

import json
from collections.abc import Mapping
from pathlib import Path

from vralphy.errors import Stop
from vralphy.journal.events import WorkflowEnded
from vralphy.land.commit import check_gate_starts, gate_as_it_stands, publish
from vralphy.prose.frame import Frame
from vralphy.prose.interpreter import Interpreter
from vralphy.prose.memory import Memory
from vralphy.prose.nodes import Program
from vralphy.prose.stage import Flow, Stage
from vralphy.prose.values import Thrown
from vralphy.run import planning
from vralphy.run.context import Run
from vralphy.run.pool import Pool
from vralphy.text import clip


async def run_workflow(
    run: Run, program: Program, file: Path, inputs: Mapping[str, str], width: int, fresh: bool
) -> str:
    await _start(run)
    identity = str(file.resolve()), run.workspace.state.branch, sorted(inputs.items())
    memory = Memory(run.recorder.journal, identity, fresh)
    if memory.is_resumed:
        run.recorder.notice("resume", "an earlier run of this did not end; its results are reused, unless --fresh")
    async with Pool(run) as pool:
        stage = Stage(run, pool, memory, width)
        frame, error = Frame(None, inputs), None
        try:
            last = await Interpreter(stage, program, frame, Flow(memory.start)).run(program.body)
        except Thrown as thrown:
            error = thrown
        await publish(run)
    run.checkpoints.drop_unfinished(stage.labels)  # of cancelled branches; their work stays saved
    memory.clear()
    if error:
        raise Stop(f"{error.place}: {clip(str(error), 4000)}")
    run.recorder.emit(WorkflowEnded(json.loads(json.dumps(frame.outputs() or {"result": last}))))
    return f"{program.source.name} has run to its end"


async def _start(run: Run) -> None:
    await run.open()
    run.plans.accept(run.plans.read())
    run.recorder.notice("start", "until the run ends, edits in this tree count as the workflow's")
    if not run.gate.commands:
        try:
            await planning.establish_gate(run)
        except Stop as problem:
            run.recorder.notice("gate", f"no change to the code can land: {problem}")
    await check_gate_starts(run, verdict := await gate_as_it_stands(run))
    if verdict.red:
        run.recorder.notice("gate", "the gate is red already, so only a change that mends it can land")
