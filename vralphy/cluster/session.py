"""The process on a worker that serves one run: it takes orders on stdin, and replies on stdout.

It is separate from Dask's worker process, so that slow git calls never block Dask, and so that every process that it
has started ends when either of the two dies.
"""

import os
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio
import msgspec

from vralphy.calls.machine import ThisMachine
from vralphy.calls.pool import EngineSlot
from vralphy.checkouts import provision
from vralphy.checkouts.store import CheckoutStore
from vralphy.cluster import files, relay, settings
from vralphy.cluster import messages as m
from vralphy.cluster.mirror import Mirror
from vralphy.engines.protocol import Chunk
from vralphy.engines.survey import EngineState, check_engine
from vralphy.errors import Stop
from vralphy.gate.checkouts import AnyTree, Checkouts
from vralphy.gate.runner import Runner
from vralphy.journal.events import Event, GateEnded, GateStarted, Notice
from vralphy.journal.lock import lock_tree, take_slot
from vralphy.journal.store import from_json
from vralphy.journal.transcripts import KEEP_BYTES
from vralphy.process.capture import Capture, Lines
from vralphy.process.task_group import together
from vralphy.project import secrets
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import Sandbox
from vralphy.settings.config import Config
from vralphy.text import listing

_TICK = 0.2
Send = Callable[[m.Reply], None]


class _Output:
    """Sends a job's transcripts and events to the coordinator (the user's machine), which stores them."""

    def __init__(self, job: str, send: Send) -> None:
        self._job = job
        self._send = send

    def name(self, label: str) -> str:
        return label

    @contextmanager
    def open(self, name: str) -> Iterator[Callable[[bytes], None]]:
        capture = Capture(KEEP_BYTES)
        try:
            yield lambda block: self._print(capture.add(block))
        finally:
            self._print(capture.rest())

    def _print(self, data: bytes) -> None:
        if data:
            self._send(m.Printed(self._job, data))

    def emit(self, event: Event) -> None:
        if isinstance(event, GateStarted | GateEnded | Notice):
            self._send(m.Happened(self._job, event))

    def say(self, chunk: Chunk) -> bool:
        kind = next((name for name, chunk_type in m.CHUNKS.items() if isinstance(chunk, chunk_type)), None)
        if kind:
            self._send(m.Said(job=self._job, kind=kind, fields=msgspec.to_builtins(chunk)))
        return False  # only the coordinator stops a call, by sending Cancel


class _Session:
    def __init__(self, terms: relay.Terms, send: Send, resources: ExitStack) -> None:
        self._terms = terms
        self._send = send
        self._resources = resources
        self._jobs: dict[str, anyio.CancelScope] = {}
        self._engines: dict[tuple[str, Path], EngineSlot] = {}  # by name and checkout
        self._landed: set[str] = set()
        self._generation = 0

    async def serve(self) -> None:
        async with together() as group:
            async for order in _orders():
                match order:
                    case m.Open():
                        self._open(order)
                    case m.Pack():
                        self._mirror.receive(order)
                    case m.Cancel(job):
                        self._jobs.get(job, anyio.CancelScope()).cancel()
                    case m.Taken(job):
                        self._mirror.drop(job)
                    case m.Close():
                        break
                    case _:
                        self._jobs[order.job] = anyio.CancelScope()
                        group.start_soon(self._run, order)
            group.cancel_scope.cancel()

    def _open(self, order: m.Open) -> None:
        resources = self._resources
        home = relay.home() / order.project
        number, lock = take_slot(home / "locks")  # two workers may share a disk
        resources.enter_context(lock)
        folder = home / str(number)
        resources.enter_context(lock_tree(folder, "a cluster session"))
        self._configure(order.settings)
        mirror = Mirror(folder, order)
        self._mirror = mirror
        secrets.watch(mirror.project)
        for work in mirror.leftovers():
            self._send(work)
        store = resources.enter_context(closing(CheckoutStore(mirror.project)))
        store.remove_unused()
        self._checkouts = Checkouts(store, use="work", landed=AnyTree())
        self._gates = Checkouts(store, use="gate", landed=self._landed)
        self._spares = Checkouts(store, use="trial", landed=AnyTree())
        self._send(m.Opened("", mirror.commits))
        resources.callback(lambda: list(mirror.leftovers()))  # at exit, store work that is still in a checkout

    def _configure(self, sent: Config) -> None:
        self._config = settings.on_worker(sent)
        sandbox = Sandbox.choose(self._config)
        self._sandbox = replace(sandbox, hidden=(*sandbox.hidden, *map(Path, self._terms.hidden)))
        self._machine = ThisMachine(self._sandbox)

    async def _run(self, order: m.Job) -> None:
        output = _Output(order.job, self._send)
        problem = ""
        try:
            with self._jobs[order.job]:
                if isinstance(order, m.Survey):
                    await self._survey(order)
                else:
                    runner = Runner(
                        config=self._config.gate, sandbox=self._sandbox, transcripts=output, emit=output.emit
                    )
                    async with self._slot():
                        if isinstance(order, m.Call):
                            await self._call(order, runner, output)
                        else:
                            await self._judge(order, runner)
        except (Stop, OSError) as error:
            problem = str(error)
        del self._jobs[order.job]
        self._send(m.Ended(order.job, problem))

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        """Wait for one of the worker's slots. They are lock files, since other runs may be using this worker too."""
        while True:
            number, lock = take_slot(Path(self._terms.slots_folder))
            with lock:
                if number <= self._terms.slots:
                    yield
                    return
            await anyio.sleep(_TICK)

    async def _engine(self, name: str, root: Path) -> EngineSlot:
        if (name, root) not in self._engines:
            slot = EngineSlot.of(name, "", "", self._config, root)
            self._engines[name, root] = slot
            await slot.prepare(self._sandbox)
        return self._engines[name, root]

    async def _survey(self, order: m.Survey) -> None:
        if not order.checkout:
            self._configure(order.settings)
            return await self._survey_in(Path.cwd(), order)
        with self._checkouts.lend() as checkout:
            await checkout.environment.move(order.checkout.tree, setup=order.checkout.settings.threads.setup)
            return await self._survey_in(checkout.project.root, order)

    async def _survey_in(self, root: Path, order: m.Survey) -> None:
        states = [EngineState(name) for name in order.engines]
        troubles = dict[str, str]()
        notes = [self._sandbox.weakness] if self._sandbox.weakness else []
        billing: list[str] = []

        async def check(state: EngineState) -> None:
            await check_engine(state, self._config, root)
            if not state.installed:
                troubles[state.name] = state.describe()
                return
            slot = await self._engine(state.name, root)
            if slot.out:
                troubles[state.name] = slot.trouble
            elif order.checkout:
                billing.extend(slot.billing_notes)
                await slot.engine.warm_up(self._mirror.project.git.user_env | {**slot.engine.settings.env})

        async with together() as group:
            for state in states:
                group.start_soon(check, state)
        self._send(
            m.Surveyed(job=order.job, engines=states, troubles=troubles, notes=notes + billing, is_billed=bool(billing))
        )

    async def _call(self, order: m.Call, runner: Runner, output: _Output) -> None:
        with self._checkouts.lend() as clean:
            project = clean.project
            writes = order.call.mode == "write"
            if await clean.prepare(order.checkout, runner):  # an installer may rewrite its lock file
                clean.checkout.move(order.checkout.tree)
            if writes:
                self._mirror.begin(order, clean.checkout)
            try:
                await self._put_files(order, project, runner)
                slot = await self._engine(order.engine, project.root)
                with output.open("") as record:
                    await self._machine.call_in(project, slot, order.call, output.say, record)
            finally:
                if writes:
                    self._send(self._mirror.work_of(order.job))

    async def _put_files(self, order: m.Call, project: Project, runner: Runner) -> None:
        """Write the files of the task's earlier calls. If they change its dependencies, run the setup command."""
        if refused := files.write(project.git.top, order.files):
            self._mirror.drop(order.job)  # otherwise the unwritten files would be sent back as deletions
            raise Stop(f"it cannot write {listing(refused)}")
        if not provision.dependency_files(order.files):
            return
        if setup := provision.setup_command(project, self._config.threads):
            await runner.run(project, "setup", setup)

    async def _judge(self, order: m.Judge, runner: Runner) -> None:
        self._landed.update(order.landed)
        if order.generation != self._generation:
            self._generation = order.generation
            self._gates.start_afresh()
        checkouts = self._spares if order.is_spare else self._gates
        report = await checkouts.judge(order.spec, runner)
        blobs = self._mirror.project.git.read(report.rewritten.values())
        had_leftovers = checkouts.had_leftovers and not order.is_spare
        self._send(m.Judged(job=order.job, report=report, blobs=blobs, had_leftovers=had_leftovers))


async def _orders() -> AsyncIterator[m.Order]:
    lines = Lines(m.LONGEST_LINE)
    while True:
        await anyio.wait_readable(0)
        if not (block := os.read(0, relay.PIECE)):
            return
        for line in lines.add(block).splitlines():
            yield from_json(line, m.Order)


def _watch_lease(file: Path) -> None:
    """Exit the process when the lease runs out. This runs in a thread, so that no slow git call can delay it.

    Each engine and gate has a keeper process, which ends it once this process is gone.
    """
    with suppress(OSError):
        while file.stat().st_mtime > time.time():
            time.sleep(_TICK)
    file.unlink(missing_ok=True)
    os._exit(relay.EXPIRED)


def main() -> None:
    terms = msgspec.json.decode(sys.argv[1], type=relay.Terms)
    threading.Thread(target=_watch_lease, args=[Path(terms.lease_file)], daemon=True).start()
    os.environ["GIT_LFS_SKIP_SMUDGE"] = "1"  # there is no remote to fetch from
    with open(os.dup(1), "wb") as replies, ExitStack() as resources:
        os.dup2(2, 1)  # a plug-in engine may print, which must not end up among the replies

        def send(reply: m.Reply) -> None:
            replies.write(m.encode(reply))
            replies.flush()

        try:
            anyio.run(_Session(terms, send, resources).serve)
        except (Stop, OSError) as problem:
            sys.exit(str(problem))


if __name__ == "__main__":
    main()
