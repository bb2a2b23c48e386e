"""Read-only calls. Whatever one writes is undone."""

from dataclasses import replace
from typing import TypeVar

from vralphy.calls.caller import Caller, Progress, Reply, Request
from vralphy.calls.replies import json_in
from vralphy.errors import Exit, Stop
from vralphy.text import listing
from vralphy.workspace.workspace import Workspace

T = TypeVar("T")


async def ask(
    caller: Caller, workspace: Workspace, request: Request, shape: type[T], *, needed: bool = False
) -> T | None:
    """The answer's JSON, or None if it has none of this shape.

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
    request, files = replace(request, read_only=True), workspace.files
    if not workspace.is_watched:
        return await caller.call(request, workspace, lambda: Progress.NONE)
    before = files.changes()
    files.stage(before)

    def undo_writes() -> Progress:
        files.collect()
        changes = files.changes(files.staged)
        specs = filter(workspace.project.is_frozen, changes.touched.keys() - before.touched.keys())
        names = listing(paths := [*changes.work, *specs])
        if saved := files.put_back(changes, paths, f"written during a read-only call: {names}", files.staged):
            text = f"written during a read-only call, and put back: {names}"
            workspace.recorder.notice("user_files", f"{text}; if that was you, run `vralphy restore {saved}`")
        workspace.store(before.code)
        return Progress.NONE

    return await caller.call(request, workspace, undo_writes)
