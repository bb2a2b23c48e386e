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

_OVERRUN = 120.0  # seconds past its timeout at which a call is cancelled, in case a plugin engine ignores that
# An accept call writes its scenarios inside its checkout: every engine may write there, and a cluster's worker
# sends such files back.
SCENARIOS_FOLDER = "vralphy-scenarios"
OnChunk = Callable[[Chunk], bool]  # returns True if the call must end; after that only a final Usage may follow
OnOutput = Callable[[bytes], object]


class EngineCall(Struct, frozen=True):
    """One engine call as plain data, so that it can be sent to a cluster's worker."""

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
    name: str  # of the cluster's worker; empty for the local machine
    hands_over: bool  # the call failed because of this machine or its login, so another machine will repeat it

    async def call(
        self, slot: EngineSlot, call: EngineCall, workspace: Workspace, on_chunk: OnChunk, on_output: OnOutput
    ) -> None:
        """Run the call. Afterwards, even if it was cancelled, the workspace holds what the engine has written."""


class Machines(Protocol):
    async def prepare(self, slot: EngineSlot) -> None:
        """Take the engine out of the run if no call could work."""

    def reserve(self, slot: EngineSlot) -> AbstractAsyncContextManager[Machine | None]:
        """Wait for a machine that can take one call. Yields None if the engine was dropped from the run meanwhile."""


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
        """Run the engine in this checkout, inside the sandbox, and pass each of its chunks to `on_chunk`."""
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
        except Exception as error:  # a plugin engine may raise anything
            on_chunk(Failure(FailureKind.START, repr(error)))


def _for_scenarios(project: Project, call: EngineCall) -> dict[str, str]:
    """The variables that scenarios need. They name local paths, so the machine that makes the call sets them.

    An accept call gets the browser and a folder to write to. Other writing calls get the browser, to rerun a scenario.
    """
    if call.variables.get("VRALPHY_PHASE") != "accept":
        return {**browser.variables()} if call.mode == "write" else {}
    folder = project.root / SCENARIOS_FOLDER
    if not os.path.lexists(folder):
        folder.mkdir()
    return {**browser.variables(), "VRALPHY_SCENARIOS": str(folder)}
