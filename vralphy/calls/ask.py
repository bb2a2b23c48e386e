"""A read-only call whose answer is JSON. Whatever it writes is undone."""

from dataclasses import replace
from typing import TypeVar

from msgspec import Struct

from vralphy.calls.caller import Progress, Reply, Request
from vralphy.calls.prompts import json_in
from vralphy.errors import Exit, Stop
from vralphy.run.context import Run

T = TypeVar("T")


class Verdict(Struct):
    verdict: bool
    reason: str = ""


class Choice(Struct):
    choice: int | str
    reason: str = ""

    def index_in(self, options: list[str]) -> int | None:
        """An option may be named by its text, or by its number from 1."""
        names = [str(number) for number in range(1, len(options) + 1)]
        for labels in ([option.strip().lower() for option in options], names):
            if (said := str(self.choice).strip().lower()) in labels:
                return labels.index(said)
        return None


async def ask(run: Run, request: Request, shape: type[T], engine: str | None, *, needed: bool = False) -> T | None:
    """None if there is no answer of this shape. `engine` is a `[side]` value.

    Unless the answer is `needed`, a spent budget or an unusable engine is also just no answer.
    """
    pool = run.other(engine) if engine else None
    try:
        reply = await read_only_call(run, replace(request, optional=not needed, pool=pool))
    except Stop as stop:
        if needed or stop.code not in (Exit.LIMIT, Exit.NO_ENGINE):
            raise
        run.recorder.notice("side", f"no {request.phase} call: {stop}")
        reply = Reply("")
    return json_in(reply.text, shape)


async def read_only_call(run: Run, request: Request) -> Reply:
    if run.leaves_tree_alone:
        return await run.caller.call(replace(request, read_only=True), lambda: Progress.NONE)
    workspace = run.workspace
    before = workspace.look()
    staged = workspace.stage(before) if before.work else workspace.floor()
    run.checkpoint(work=None)

    def settle() -> Progress:
        workspace.undo_since(staged, before, "written during a read-only call")
        return Progress.NONE

    try:
        reply = await run.caller.call(replace(request, read_only=True), settle)
    except Stop:
        run.checkpoint(work=None if run.in_step else [])
        raise
    run.checkpoint(work=None if run.in_step else [])
    return reply
