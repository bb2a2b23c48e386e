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
    """A job's request for a worker's slot. Once `worker` is set, the job holds that slot."""

    suitable: Callable[[], Iterable[Worker]]
    is_gate: bool
    worker: Worker | None = None
    decided: anyio.Event = field(default_factory=anyio.Event)


class Members:
    """Keeps a session on every usable worker, and gives their slots to jobs.

    It asks Dask's scheduler for new workers every second. A worker gets jobs only once it is admitted: it has the same
    build of vralphy, and its gate does no worse than this machine's.
    """

    def __init__(self, project: Project, config: Config, journal: Journal, tell: Tell) -> None:
        self._project = project
        self._config = config
        self._journal = journal
        self._tell = tell
        self.settings = settings.for_workers(config, project)
        self.workers: list[Worker] = []  # the workers that have a session, admitted or not
        self.problems: dict[str, str] = {}  # why a worker gets no work, by its name or address
        self._addresses: set[str] = set()  # the addresses that a scan skips: being served, or refused for good
        self._joining: set[str] = set()  # the addresses of workers that are neither admitted nor refused yet
        self._passed_trial: set[str] = set()  # the ids of the workers that need not run the trial gate again
        self._claims: list[_Claim] = []
        self._changed = anyio.Event()
        job_prefix = os.urandom(6).hex()
        self._job_ids = (f"{job_prefix}-{number}" for number in itertools.count(1))
        self._is_local = config.cluster.address == "local"
        self._is_closing = False
        self._key = f"cluster-leases:{project.git.tree_name}"
        # By worker id, when its session ends at the latest. Leases that are stored already come from a crashed run.
        self._leases = journal.get(self._key, dict[str, float]) or {}
        self._crashed = dict(self._leases)

    def use_settings(self, config: Config) -> None:
        self.settings = settings.for_workers(config, self._project)

    def new_job(self) -> str:
        return next(self._job_ids)

    @property
    def ready(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.is_ready]

    @asynccontextmanager
    async def connected(self, width: int) -> AsyncIterator[None]:
        """Connect to the cluster. A local one is started first, with enough slots for `width` jobs at once."""
        git = self._project.git
        settings = self._config.cluster
        async with AsyncExitStack() as stack:
            if self._is_local:
                servers = client.local_cluster(local_keys() / self._opaque_id(git.tree_name), math.ceil(width / 2))
                settings = await stack.enter_async_context(servers)
            self._connection = await stack.enter_async_context(client.connect(settings))
            self._group = await stack.enter_async_context(together())
            # The shield lets the sessions outlive a cancelled run, so that they can still send its work back.
            scope = anyio.CancelScope(shield=True)
            self._scope = scope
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
        """Test the workers that are there now, and go on admitting later ones in the background.

        `on_work` gets the work that no job waits for, such as what a lost call has left on a worker.
        """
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
        """The time by which the engines of an earlier, crashed run are sure to have stopped; 0 if there are none."""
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
        if self._is_closing:
            return
        for address in sorted(set(found) - self._addresses):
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
        """Run a session on the worker until it ends. Return True if the worker must not get another one."""
        same = next((worker for worker in self.workers if worker.id == hello.id), None)
        if same:
            same.link.address = address  # a known worker has reconnected under a new address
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
            tree = self._opaque_id(self._project.git.tree_name)
            await worker.link.run(
                tree, lambda reply: self._on_session_reply(worker, reply), lambda: self._record_lease(worker)
            )
            group.cancel_scope.cancel()
        self.workers.remove(worker)
        if self._leases.pop(worker.id, None):
            self._journal.put(self._key, self._leases or None)
        if not self._is_closing:
            self._leave_out(name, worker.link.ending, "was lost" if worker.is_admitted else "")
        return worker.link.is_refused or (worker.link.has_crashed and not worker.is_admitted)

    def _opaque_id(self, part: str) -> str:
        """Return a stable id for `part` of this repository. It is salted, so that it reveals no path to a worker."""
        salt = self._journal.get("cluster-id", str)
        if not salt:
            salt = os.urandom(16).hex()
            self._journal.put("cluster-id", salt)
        return hashlib.sha256(os.fsencode(f"{salt}{self._project.git.common}\0{part}")).hexdigest()[:16]

    def _record_lease(self, worker: Worker) -> None:
        """Store how long a lease may last before it is renewed, so that a run after a crash knows how long to wait."""
        lease = self._config.cluster.lease
        if self._is_local:
            return
        end = time.time() + lease + MARGIN
        if self._leases.get(worker.id, 0) < end:
            stored_end = end + lease / 4  # a little later, so that not every poll writes to the journal
            self._leases = {name: other for name, other in self._leases.items() if other > time.time()}
            self._journal.put(self._key, self._leases | {worker.id: stored_end})
            self._leases[worker.id] = stored_end

    def _on_session_reply(self, worker: Worker, reply: m.Reply) -> None:
        if isinstance(reply, m.Work):
            self._on_work(worker, reply)
        elif isinstance(reply, m.Opened):
            known = "".join(f"{commit}\n" for commit in reversed(reply.commits) if commit.isalnum())
            rows = self._project.git.run("cat-file", "--batch-check", stdin=known).splitlines() if known else ()
            worker.commits = [row.split()[0] for row in rows if row.split()[1] == "commit"]
            self._crashed.pop(worker.id, None)  # the worker ended the crashed run's session before opening this one
            worker.opened.set()

    async def _admit(self, worker: Worker, address: str) -> None:
        project = self._project
        order = m.Open(
            job="",
            project=self._opaque_id("/" + project.prefix),
            name=project.git.top.name,
            object_format=project.git.object_format,
            prefix=project.prefix,
            plan=project.plan,
            settings=self.settings,
        )
        worker.link.send(order)
        await worker.opened.wait()
        try:
            worker.survey = await admission.survey(worker, self.new_job(), self._trial)
            problem = "" if worker.id in self._passed_trial else await self._try_gate(worker)
        except Lost as lost:
            problem = "" if worker.link.ending else str(lost)
        if problem:
            worker.link.refuse(problem)
        if not worker.link.ending:
            again = " again" if worker.id in self._passed_trial or worker.name in self.problems else ""
            self._passed_trial.add(worker.id)
            self._joining.discard(address)
            self.problems.pop(worker.name, None)
            worker.is_admitted = True
            self._tell("cluster", f"worker {worker.name} has joined{again}, with {count(worker.slots, 'slot')}")
            troubles = [f"{engine}: {why}" for engine, why in worker.survey.troubles.items()]
            for text in (*worker.survey.notes, *troubles):
                self._tell("engine", f"on {worker.name}, {text}")
        self._dispatch()

    async def _try_gate(self, worker: Worker) -> str:
        """Run the trial gate on a worker. Return why the worker is unfit, or "" if it is fit."""
        trial = self._trial
        problem = ""
        runner = replace(trial.runner, emit=lambda _: None)
        for _ in range(2):  # twice, so that a flaky test does not exclude a worker for the whole run
            async with self.slot(lambda: [worker], is_gate=True):
                judged = await worker.judge(self.new_job(), trial.spec, runner, {trial.spec.tree})
            problem = admission.shortfall(trial.report, judged.report)
            if not problem:
                break
        return problem

    def _leave_out(self, name: str, problem: str, what: str = "") -> None:
        self.problems[name] = problem
        self._tell("worker", f"worker {name} {what or 'gets no work'}: {problem}")

    @asynccontextmanager
    async def slot(
        self, suitable: Callable[[], Iterable[Worker]], *, is_gate: bool, on_wait: Callable[[], None] = lambda: None
    ) -> AsyncIterator[Worker | None]:
        """Wait for a slot on one of the `suitable` workers, and yield that worker; or None as soon as there is none.

        Jobs are served in the order in which they ask, except that gates go before engine calls.
        """
        claim = _Claim(suitable=suitable, is_gate=is_gate)
        self._claims.append(claim)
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
        """Give free slots to waiting claims, and wake everyone in `wait_until`."""
        waiting = (claim for claim in self._claims if not claim.decided.is_set())
        for claim in sorted(waiting, key=lambda claim: not claim.is_gate):
            room = {worker: self._free_slots(worker, claim.is_gate) for worker in claim.suitable()}
            free = [worker for worker in room if room[worker] > 0]
            if free or not room:
                # Prefer a worker that other runs have not filled, and then the one with the most room.
                claim.worker = max(free, key=lambda worker: (worker.link.free > 0, room[worker]), default=None)
                claim.decided.set()
        self._changed.set()
        self._changed = anyio.Event()

    def _free_slots(self, worker: Worker, is_gate: bool) -> int:
        """Count the slots that this run may still take. Workers on one machine share its ports, and so `gate.jobs`."""
        on_host = [claim for claim in self._claims if claim.worker and claim.worker.host == worker.host]
        gates = [claim for claim in on_host if claim.is_gate]
        if is_gate and len(gates) >= (self._config.gate.jobs or 1):
            return 0
        held = [claim for claim in self._claims if claim.worker is worker]
        return worker.slots - len(held)
