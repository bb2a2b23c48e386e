"""Read-only engine calls, such as reviews. Any file that the engine writes during one is put back."""

from dataclasses import replace
from typing import TypeVar

import anyio

from vralphy.calls.caller import Caller, Progress, Reply, Request
from vralphy.calls.replies import json_in
from vralphy.errors import Exit, Stop
from vralphy.files import read_raw
from vralphy.repo.deliver import write_texts
from vralphy.text import listing
from vralphy.workspace.workspace import Workspace

T = TypeVar("T")


async def ask(
    caller: Caller, workspace: Workspace, request: Request, shape: type[T], *, needed: bool = False
) -> T | None:
    """Make a read-only call and return the JSON in its answer, or None if that does not fit `shape`.

    Unless the answer is `needed`, a spent budget or an unusable engine also gives None.
    """
    try:
        reply = await read_only_call(caller, workspace, replace(request, optional=not needed))
    except Stop as stop:
        if needed or stop.code not in (Exit.LIMIT, Exit.NO_ENGINE):
            raise
        workspace.recorder.notice("side", f"no {request.phase} call: {stop}")
        return None
    return json_in(reply.text, shape)


async def read_only_call(caller: Caller, workspace: Workspace, request: Request) -> Reply:
    """Call an engine and undo what it writes. Any work in the workspace must be staged first, or it is undone too."""
    files = workspace.files
    staged = files.staged
    plan = read_raw(workspace.project.root / workspace.project.plan)
    inputs = workspace.changed_inputs()

    def undo_writes() -> Progress:
        changes = files.changes(staged)
        paths = [path for path, change in changes.touched.items() if path in changes.work or not change.untracked]
        paths = [path for path in paths if path not in workspace.tip.inputs]
        if saved := files.put_back(changes, paths, f"written during a read-only call: {listing(paths)}"):
            text = f"written during a read-only call, and put back: {listing(paths)}"
            workspace.recorder.notice("side", f"{text}; it is saved as {saved}")
        files.write_inputs(workspace.changed_inputs(changes.ignored).keys() - inputs.keys())
        write_texts(workspace.git.top, {path: text for path, (_, text) in inputs.items()})
        workspace.plan.write(plan or "")
        return Progress.NONE

    try:
        return await caller.call(replace(request, read_only=True), workspace, undo_writes)
    except anyio.get_cancelled_exc_class():  # or what the engine wrote would be taken for the job's own work
        undo_writes()
        raise
