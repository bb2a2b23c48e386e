"""Where an engine's call runs: on this machine, or on one that a cluster lends."""

import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Literal, Protocol

import anyio
from msgspec import Struct

from vralphy import browser
from vralphy.calls.pool import EngineSlot
from vralphy.engines.protocol import Chunk, ExecuteOptions, Failure, FailureKind
from vralphy.errors import Stop
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import Sandbox
from vralphy.workspace.workspace import Workspace

_OVERRUN = 120.0  # for an engine from another package that ignores its timeout
# An accept call writes its scenarios inside its checkout: every engine may write there, and a cluster's worker
# sends such files back.
SCENARIOS_FOLDER = "vralphy-scenarios"
OnChunk = Callable[[Chunk], bool]  # gives True if the call must end; only its last Usage may follow
OnOutput = Callable[[bytes], object]


class EngineCall(Struct, frozen=True):
    """One call, as plain data."""

    prompt: str
    variables: dict[str, str]
    mode: Literal["write", "read"]
    model: str | None
    executor: str | None
    web: bool
    denied: frozenset[str]
    timeout: float
    idle: float
    max_cost: float | None


class Machine(Protocol):
    name: str  # empty for this one
    hands_over: bool  # its call failed for a reason of its own, and another machine will make it again

    async def call(
        self, slot: EngineSlot, call: EngineCall, workspace: Workspace, on_chunk: OnChunk, on_output: OnOutput
    ) -> None:
        """Afterwards, even if this was cancelled, the workspace holds what the engine has written."""


class Machines(Protocol):
    async def prepare(self, slot: EngineSlot) -> None:
        """Take the engine out of the run if no call could work."""

    def reserve(self, slot: EngineSlot) -> AbstractAsyncContextManager[Machine | None]:
        """A place for one call. None if the engine has gone out of the run while this waited."""


class ThisMachine:
    name = ""
    hands_over = False

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def prepare(self, slot: EngineSlot) -> None:
        await slot.prepare(self._sandbox)

    def reserve(self, slot: EngineSlot) -> AbstractAsyncContextManager[Machine | None]:
        return nullcontext(self)

    async def call(
        self, slot: EngineSlot, call: EngineCall, workspace: Workspace, on_chunk: OnChunk, on_output: OnOutput
    ) -> None:
        await self.call_in(workspace.project, slot, call, on_chunk, on_output)

    async def call_in(
        self, project: Project, slot: EngineSlot, call: EngineCall, on_chunk: OnChunk, on_output: OnOutput
    ) -> None:
        inherited = {name: value for name, value in project.git.user_env.items() if name != "VRALPHY_TASK"}
        sandbox = self._sandbox
        engine = slot.engine
        if sandbox.kind:
            engine.state(slot.env).create()
        access = engine.access(slot.env, call.model)
        if call.mode == "read":
            access = replace(access, read_only=(*access.read_only, project.git.top))
        confined = sandbox.confine(project, inherited, access)
        options = ExecuteOptions(
            cwd=project.root,
            env=confined.env | call.variables | _for_scenarios(project, call),
            mode=call.mode,
            model=call.model,
            executor=call.executor,
            web=call.web,
            timeout=call.timeout,
            idle=call.idle,
            denied=call.denied,
            max_cost=call.max_cost,
            wrapper=confined.wrapper,
            confine=sandbox.only_stops_writes,
            record=on_output,
            late_usage=on_chunk,
        )
        try:
            with anyio.fail_after(call.timeout + _OVERRUN):
                async with engine.execute(call.prompt, options) as chunks:
                    async for chunk in chunks:
                        if on_chunk(chunk):
                            break
        except TimeoutError:
            on_chunk(Failure(FailureKind.STALLED, "it did not keep to its time limit"))
        except (Stop, OSError):
            raise
        except Exception as error:  # another package's code
            on_chunk(Failure(FailureKind.START, repr(error)))


def _for_scenarios(project: Project, call: EngineCall) -> dict[str, str]:
    """They name paths on the machine that makes the call. A builder needs the browser to run a failing scenario."""
    if call.variables.get("VRALPHY_PHASE") != "accept":
        return {**browser.variables()} if call.mode == "write" else {}
    folder = project.root / SCENARIOS_FOLDER
    if not os.path.lexists(folder):
        folder.mkdir()
    return {**browser.variables(), "VRALPHY_SCENARIOS": str(folder)}
