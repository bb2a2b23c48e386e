"""The workers of one run: finding them, admitting them, and sharing out their slots."""

import hashlib
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio
from anyio.abc import TaskGroup

from vralphy.cluster import admission, client, relay, settings
from vralphy.cluster import messages as m
from vralphy.cluster.admission import Trial
from vralphy.cluster.link import MARGIN, Link, Lost
from vralphy.cluster.worker import Worker
from vralphy.journal.store import Journal
from vralphy.process.task_group import together
from vralphy.project.layout import Project
from vralphy.sandbox.sandbox import local_keys
from vralphy.settings.config import Config
from vralphy.text import count

_SCAN = 1.0
_RETRY = 5.0
_CLOSE_WAIT = 10.0
Tell = Callable[[str, str], None]  # a notice's kind and text
OnWork = Callable[[Worker, m.Work], None]


@dataclass(eq=False)
class _Claim:
    """A job's wait for a slot, and then its hold on one."""

    suitable: Callable[[], Iterable[Worker]]
    is_gate: bool
    worker: Worker | None = None
    decided: anyio.Event = field(default_factory=anyio.Event)


class Members:
    def __init__(self, project: Project, config: Config, journal: Journal, tell: Tell) -> None:
        self._project = project
        self._config = config
        self._journal = journal
        self._tell = tell
        self.settings = settings.for_workers(config, project)
        self.workers: list[Worker] = []  # those with a session
        self.problems: dict[str, str] = {}  # by name or address: why one gets no work
        self._addresses: set[str] = set()  # those that need no greeting
        self._joining: set[str] = set()  # of those, the ones that are neither admitted nor refused yet
        self._fit: set[str] = set()  # the ids of those whose gate has been tried
        self._claims: list[_Claim] = []
        self._changed = anyio.Event()
        self._jobs = (f"{prefix}-{number}" for prefix in [os.urandom(6).hex()] for number in itertools.count(1))
        self._is_local = config.cluster.address == "local"
        self._is_closing = False
        self._key = f"cluster-leases:{project.git.tree_name}"
        self._leases = journal.get(self._key, dict[str, float]) or {}  # by worker: when its session ends at the latest
        self._crashed = dict(self._leases)

    def use_settings(self, config: Config) -> None:
        self.settings = settings.for_workers(config, self._project)

    def new_job(self) -> str:
        return next(self._jobs)

    @property
    def ready(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.is_ready]

    @asynccontextmanager
    async def connected(self, width: int) -> AsyncIterator[None]:
        """`width` is for a local cluster: how many jobs it must be able to run at once."""
        git = self._project.git
        settings = self._config.cluster
        async with AsyncExitStack() as stack:
            if self._is_local:
                servers = client.local_cluster(local_keys() / self._id(git.tree_name), math.ceil(width / 2))
                settings = await stack.enter_async_context(servers)
            self._connection = await stack.enter_async_context(client.connect(settings))
            self._group = await stack.enter_async_context(together())
            scope = anyio.CancelScope(shield=True)
            self._scope = scope  # the sessions outlive a cancelled run, to bring its work back
            try:
                yield
            finally:
                self._is_closing = True
                for worker in self.workers:
                    worker.link.send(m.Close(""))
                with anyio.move_on_after(_CLOSE_WAIT, shield=True):
                    await self.wait_until(lambda: not any(worker.link.is_answering for worker in self.workers))
                scope.cancel()

    async def admit(self, trial: Trial, on_work: OnWork) -> None:
        """Try the workers that are there now, and go on admitting those that come later."""
        self._trial = trial
        self._on_work = on_work
        scanned = anyio.Event()
        self._group.start_soon(self._watch, scanned)
        await scanned.wait()
        await self.wait_until(lambda: self.ready or not self._joining)
        with anyio.move_on_after(self._config.cluster.wait):
            await self.wait_until(lambda: not self._joining)

    @property
    def crashed_until(self) -> float:
        """When the engines that a crashed run has left are sure to have stopped."""
        return max(self._crashed.values(), default=0)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def _watch(self, scanned: anyio.Event) -> None:
        with self._scope:
            async with together() as group:
                while True:
                    await self._scan(group)
                    scanned.set()
                    self._dispatch()
                    await anyio.sleep(_SCAN)

    async def _scan(self, group: TaskGroup) -> None:
        try:
            found = await self._connection.workers()
        except client.NoAnswer as problem:
            self.problems["the cluster"] = str(problem)
            return
        self.problems.pop("the cluster", None)
        for address in () if self._is_closing else sorted(set(found) - self._addresses):
            self._addresses.add(address)
            self._joining.add(address)
            group.start_soon(self._serve, address)

    async def _serve(self, address: str) -> None:
        try:
            hello = await self._connection.hello(address)
            self.problems.pop(address, None)
            is_final = await self._hold_session(address, hello)
        except client.NoAnswer as problem:
            self._leave_out(address, str(problem))
            is_final = False
        self._joining.discard(address)
        self._dispatch()
        if not is_final:
            await anyio.sleep(_RETRY)
            self._addresses.discard(address)

    async def _hold_session(self, address: str, hello: relay.Hello) -> bool:
        """Returns when the session is over: True if this worker is not to get another."""
        if same := next((worker for worker in self.workers if worker.id == hello.id), None):
            same.link.address = address  # it has joined the scheduler again
            self._joining.discard(address)
            await self.wait_until(lambda: same not in self.workers)
            return same.link.is_refused
        names = itertools.chain([hello.name], (f"{hello.name}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if all(name != worker.name for worker in self.workers))
        if hello.version != relay.version():
            self._leave_out(name, f"it has vralphy {hello.version}, and this machine has {relay.version()}")
            return True
        link = Link(self._connection, address, self._config.cluster.lease)
        worker = Worker(name, hello, link, self._project.git, self._config.gate.commands.values())
        self.workers.append(worker)
        async with together() as group:
            group.start_soon(self._admit, worker, address)
            tree = self._id(self._project.git.tree_name)
            await worker.link.run(tree, lambda reply: self._take(worker, reply), lambda: self._renew(worker))
            group.cancel_scope.cancel()
        self.workers.remove(worker)
        if self._leases.pop(worker.id, None):
            self._journal.put(self._key, self._leases or None)
        if not self._is_closing:
            self._leave_out(name, worker.link.ending, "was lost" if worker.is_admitted else "")
        return worker.link.is_refused or (worker.link.has_crashed and not worker.is_admitted)

    def _id(self, part: str) -> str:
        """It tells a worker nothing about this machine."""
        if not (salt := self._journal.get("cluster-id", str)):
            self._journal.put("cluster-id", salt := os.urandom(16).hex())
        return hashlib.sha256(os.fsencode(f"{salt}{self._project.git.common}\0{part}")).hexdigest()[:16]

    def _renew(self, worker: Worker) -> None:
        """Before a lease is renewed, note how long it may last, for a run that starts after a crash."""
        lease = self._config.cluster.lease
        if not self._is_local and self._leases.get(worker.id, 0) < (end := time.time() + lease + MARGIN):
            self._leases = {name: other for name, other in self._leases.items() if other > time.time()}
            self._journal.put(self._key, self._leases | {worker.id: end + lease / 4})
            self._leases[worker.id] = end + lease / 4

    def _take(self, worker: Worker, reply: m.Reply) -> None:
        if isinstance(reply, m.Work):
            self._on_work(worker, reply)
        elif isinstance(reply, m.Opened):
            known = "".join(f"{commit}\n" for commit in reversed(reply.commits) if commit.isalnum())
            rows = self._project.git.run("cat-file", "--batch-check", stdin=known).splitlines() if known else ()
            worker.commits = [row.split()[0] for row in rows if row.split()[1] == "commit"]
            self._crashed.pop(worker.id, None)  # it has ended that run's session
            worker.opened.set()

    async def _admit(self, worker: Worker, address: str) -> None:
        project = self._project
        git = self._project.git
        name = project.git.top.name
        object_format = git.object_format
        worker.link.send(
            m.Open(
                job="",
                project=self._id("/" + project.prefix),
                name=name,
                object_format=object_format,
                prefix=project.prefix,
                plan=project.plan,
                settings=self.settings,
            )
        )
        await worker.opened.wait()
        try:
            worker.survey = await admission.survey(worker, self.new_job(), self._trial)
            problem = "" if worker.id in self._fit else await self._try_gate(worker)
        except Lost as lost:
            problem = "" if worker.link.ending else str(lost)
        if problem:
            worker.link.refuse(problem)
        if not worker.link.ending:
            again = " again" if worker.id in self._fit or worker.name in self.problems else ""
            self._fit.add(worker.id)
            self._joining.discard(address)
            self.problems.pop(worker.name, None)
            worker.is_admitted = True
            self._tell("cluster", f"worker {worker.name} has joined{again}, with {count(worker.slots, 'slot')}")
            for text in (*worker.survey.notes, *(f"{name}: {why}" for name, why in worker.survey.troubles.items())):
                self._tell("engine", f"on {worker.name}, {text}")
        self._dispatch()

    async def _try_gate(self, worker: Worker) -> str:
        trial = self._trial
        problem = ""
        runner = replace(trial.runner, emit=lambda _: None)
        for _ in range(2):  # a flaky test must not cost a worker for the night
            async with self.slot(lambda: [worker], is_gate=True):
                judged = await worker.judge(self.new_job(), trial.spec, runner, {trial.spec.tree})
            if not (problem := admission.shortfall(trial.report, judged.report)):
                break
        return problem

    def _leave_out(self, name: str, problem: str, what: str = "") -> None:
        self.problems[name] = problem
        self._tell("worker", f"worker {name} {what or 'gets no work'}: {problem}")

    @asynccontextmanager
    async def slot(
        self, suitable: Callable[[], Iterable[Worker]], *, is_gate: bool, on_wait: Callable[[], None] = lambda: None
    ) -> AsyncIterator[Worker | None]:
        """One of a suitable worker's slots, in turn, but gates first. None as soon as no worker is suitable."""
        self._claims.append(claim := _Claim(suitable, is_gate))
        try:
            self._dispatch()
            if not claim.decided.is_set():
                on_wait()
                await claim.decided.wait()
            yield claim.worker
        finally:
            self._claims.remove(claim)
            self._dispatch()

    def _dispatch(self) -> None:
        waiting = (claim for claim in self._claims if not claim.decided.is_set())
        for claim in sorted(waiting, key=lambda claim: not claim.is_gate):
            room = {worker: self._room(worker, claim.is_gate) for worker in claim.suitable()}
            free = [worker for worker in room if room[worker] > 0]
            if free or not room:
                claim.worker = max(free, key=lambda worker: (worker.link.free > 0, room[worker]), default=None)
                claim.decided.set()
        self._changed.set()
        self._changed = anyio.Event()

    def _room(self, worker: Worker, is_gate: bool) -> int:
        """Workers on one machine share its `gate.jobs`, since their tests share its ports."""
        gates = sum(bool(c.is_gate and c.worker and c.worker.host == worker.host) for c in self._claims)
        is_full = is_gate and gates >= (self._config.gate.jobs or 1)
        return 0 if is_full else worker.slots - sum(claim.worker is worker for claim in self._claims)
