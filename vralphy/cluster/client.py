"""The coordinator's connection to Dask's scheduler. It uses `Client.run` alone, which Dask never repeats."""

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
    """From a worker or the scheduler. It says nothing of whether the call was made."""


class Connection:
    def __init__(self, settings: ClusterConfig) -> None:
        self._address = settings.address
        self._security = servers.security(settings)
        self._client: Client | None = None

    async def workers(self) -> list[str]:
        """Their addresses. This connects again if the scheduler was lost."""
        try:
            with anyio.fail_after(_TIMEOUT):
                if not self._client:
                    options = {"asynchronous": True, "set_as_default": False, "timeout": 5}
                    self._client = Client(self._address, security=self._security, **options)
                    await self._client
                assert self._client.scheduler
                return [*(await self._client.scheduler.identity(n_workers=-1))["workers"]]
        except Exception as error:  # Dask has no one type for a lost connection
            await self.close()
            raise NoAnswer(servers.why_unreachable(self._address, error)) from None

    async def run(self, worker: str, function: Callable[..., object], *args: object, timeout: float) -> object:
        try:
            with anyio.fail_after(timeout):
                assert self._client
                return (await self._client.run(function, *args, workers=[worker]))[worker]
        except ImportError as error:
            raise NoAnswer(f"its Python lacks vralphy {relay.version()}: {one_line(str(error), 200)}") from None
        except Exception:  # as above, or an error on the worker
            raise NoAnswer("it does not answer; can the scheduler reach its port?") from None

    async def hello(self, worker: str) -> relay.Hello:
        try:
            answer = msgspec.convert(await self.run(worker, relay.hello, timeout=_TIMEOUT), bytes)
            hello = msgspec.msgpack.decode(answer, type=relay.Hello)
        except msgspec.MsgspecError:
            raise NoAnswer("its answer cannot be read") from None
        hello.name, hello.version = one_line(hello.name, 40) or worker, one_line(hello.version, 40)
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
    """A scheduler and two workers on loopback, with keys that last as long as they do."""
    shutil.rmtree(folder, ignore_errors=True)
    env = environment() | {"VRALPHY_CLUSTER_KEYS": keys.create(folder).keys}
    async with AsyncExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)

        async def start(*arguments: str) -> Process:
            argv = [sys.executable, "-P", "-m", "vralphy", "--json", "cluster", *arguments]
            return await stack.enter_async_context(supervise(Command(argv=argv, cwd=folder, env=env, timeout=math.inf)))

        address = await _first_report(scheduler := await start("scheduler", "tls://127.0.0.1:0"), "listening")
        workers = [await start("worker", address, f"--slots={slots}", f"--name=local-{number}") for number in (1, 2)]
        for worker in workers:
            await _first_report(worker, "joined")
        async with together() as group:
            for process in (scheduler, *workers):
                group.start_soon(_drain, process)
            yield ClusterConfig(address, str(folder))
            group.cancel_scope.cancel()


async def _first_report(process: Process, event: str) -> str:
    said = b""
    with anyio.move_on_after(_START_TIMEOUT):
        async for _, block in process.output():
            said += block
            if line := next((line for line in said.split(b"\n")[:-1] if f'"event": "{event}"'.encode() in line), None):
                return str(json.loads(line)["address"])
    raise Stop(
        f"the local cluster did not start: {one_line(said[-400:].decode(errors='replace'), 400)}", Exit.NO_ENGINE
    )


async def _drain(process: Process) -> None:
    async for _ in process.output():
        pass
