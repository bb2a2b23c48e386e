"""The connection from the user's machine to Dask's scheduler.

Only `Client.run` is used, because Dask never repeats it. Dask would run a submitted task again when a worker is lost,
and an engine call would be paid for twice.
"""

import json
import math
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
import msgspec
from distributed import Client

from vralphy.cluster import keys, relay, servers
from vralphy.errors import Exit, Stop
from vralphy.process.supervisor import Command, Process, supervise
from vralphy.process.task_group import together
from vralphy.repo.git import environment
from vralphy.settings.config import ClusterConfig
from vralphy.text import one_line

_TIMEOUT = 15.0
_START_TIMEOUT = 120.0


class NoAnswer(Exception):
    """A worker or the scheduler did not answer. The remote function may or may not have run."""


class Connection:
    def __init__(self, settings: ClusterConfig) -> None:
        self._address = settings.address
        self._security = servers.security(settings)
        self._client: Client | None = None

    async def workers(self) -> list[str]:
        """Return the workers' addresses, connecting to the scheduler first if there is no connection."""
        try:
            with anyio.fail_after(_TIMEOUT):
                if not self._client:
                    options = {"asynchronous": True, "set_as_default": False, "timeout": 5}
                    self._client = Client(self._address, security=self._security, **options)
                    await self._client
                assert self._client.scheduler
                identity = await self._client.scheduler.identity(n_workers=-1)
                return list(identity["workers"])
        except Exception as error:  # Dask raises many different types for a lost connection
            await self.close()
            raise NoAnswer(servers.why_unreachable(self._address, error)) from None

    async def run(self, worker: str, function: Callable[..., object], *args: object, timeout: float) -> object:
        try:
            with anyio.fail_after(timeout):
                assert self._client
                answers = await self._client.run(function, *args, workers=[worker])
                return answers[worker]
        except ImportError as error:
            raise NoAnswer(f"its Python lacks vralphy {relay.version()}: {one_line(str(error), 200)}") from None
        except Exception:  # a lost connection, a timeout, or an error on the worker
            raise NoAnswer("it does not answer; can the scheduler reach its port?") from None

    async def hello(self, worker: str) -> relay.Hello:
        try:
            answer = msgspec.convert(await self.run(worker, relay.hello, timeout=_TIMEOUT), bytes)
            hello = msgspec.msgpack.decode(answer, type=relay.Hello)
        except msgspec.MsgspecError:
            raise NoAnswer("its answer cannot be read") from None
        hello.name = one_line(hello.name, 40) or worker
        hello.version = one_line(hello.version, 40)
        return hello

    async def close(self) -> None:
        client = self._client
        self._client = None
        with anyio.move_on_after(2, shield=True), suppress(Exception):
            if client:
                await client.close()


@asynccontextmanager
async def connect(settings: ClusterConfig) -> AsyncIterator[Connection]:
    connection = Connection(settings)
    try:
        await connection.workers()
    except NoAnswer as problem:
        raise Stop(str(problem), Exit.NO_ENGINE) from None
    try:
        yield connection
    finally:
        await connection.close()


@asynccontextmanager
async def local_cluster(folder: Path, slots: int) -> AsyncIterator[ClusterConfig]:
    """Run a scheduler and two workers on loopback. Their keys are made in `folder`, and deleted afterwards."""
    shutil.rmtree(folder, ignore_errors=True)
    env = environment() | {"VRALPHY_CLUSTER_KEYS": keys.create(folder).keys}
    async with AsyncExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)

        async def start(*arguments: str) -> Process:
            argv = [sys.executable, "-P", "-m", "vralphy", "--json", "cluster", *arguments]
            return await stack.enter_async_context(supervise(Command(argv=argv, cwd=folder, env=env, timeout=math.inf)))

        scheduler = await start("scheduler", "tls://127.0.0.1:0")
        address = await _wait_for_event(scheduler, "listening")
        workers = [await start("worker", address, f"--slots={slots}", f"--name=local-{number}") for number in (1, 2)]
        for worker in workers:
            await _wait_for_event(worker, "joined")
        async with together() as group:
            for process in (scheduler, *workers):
                group.start_soon(_drain, process)
            yield ClusterConfig(address=address, keys=str(folder))
            group.cancel_scope.cancel()


async def _wait_for_event(process: Process, event: str) -> str:
    """Wait until the process prints this JSON event, and return the address in it."""
    marker = f'"event": "{event}"'.encode()
    output = b""
    with anyio.move_on_after(_START_TIMEOUT):
        async for _, block in process.output():
            output += block
            whole_lines = output.split(b"\n")[:-1]
            for line in whole_lines:
                if marker in line:
                    return str(json.loads(line)["address"])
    last_output = one_line(output[-400:].decode(errors="replace"), 400)
    raise Stop(f"the local cluster did not start: {last_output}", Exit.NO_ENGINE)


async def _drain(process: Process) -> None:
    async for _ in process.output():
        pass
