"""Making engine calls on workers.

A task's checkout stays on this machine. Its uncommitted files go to the worker with each call, and the engine's changes
come back afterwards.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import msgspec

from vralphy.calls.machine import EngineCall, Machine, OnChunk, OnOutput
from vralphy.calls.pool import EngineSlot
from vralphy.checkouts import provision
from vralphy.cluster import files, filters
from vralphy.cluster import messages as m
from vralphy.cluster.link import Lost
from vralphy.cluster.logins import Logins
from vralphy.cluster.members import Members
from vralphy.cluster.worker import Worker
from vralphy.engines.protocol import Chunk, Failure, FailureKind, Quota, Usage
from vralphy.errors import Exit, Stop
from vralphy.gate.runner import Runner
from vralphy.gate.types import JudgeSpec
from vralphy.journal.events import Waiting
from vralphy.journal.recorder import Recorder
from vralphy.repo.git import is_file
from vralphy.settings.config import Config
from vralphy.text import listing
from vralphy.units import show_duration
from vralphy.workspace.workspace import Workspace

# After this many lost calls in a row, the task itself is the likely cause, and further losses cost it attempts.
_MAX_LOSSES = 5


class WorkerCalls:
    """Finds a worker for each engine call. It implements the `Machines` protocol."""

    def __init__(self, members: Members, config: Config, recorder: Recorder, runner: Runner) -> None:
        self.members = members
        self.config = config
        self.recorder = recorder
        self.runner = runner
        self.logins = Logins()
        self.losses: Counter[str] = Counter()  # how many calls in a row each task has lost
        # By work tree, the files that calls have written. Those that git ignores must be sent with later calls too.
        self.ignored: dict[Path, set[str]] = defaultdict(set)
        self.waiting = 0  # how many calls are waiting because no worker can make them
        self._deadlines: dict[str, float] = {}  # when the wait for each engine ends; "" is the wait for any worker

    async def prepare(self, slot: EngineSlot) -> None:
        """Do nothing: the engine need not work on this machine, and `check` looks at what the workers have."""

    async def check(self, slots: list[EngineSlot]) -> None:
        """Once the first workers are tested, disable the engines that none has. Raises Stop if no worker is usable."""
        members = self.members
        if members.problems and not members.ready:
            raise Stop(self._with_reasons("no worker can be used"), Exit.NO_ENGINE)
        await self._wait_for_worker(None)
        for slot in (slot for slot in slots if not self.logins.usable(members.ready, slot)):
            self._disable_engine(slot)

    @asynccontextmanager
    async def reserve(self, slot: EngineSlot) -> AsyncIterator[Machine | None]:
        members = self.members
        clock = self.recorder.clock
        await self._wait_for_worker(slot)
        async with members.slot(lambda: self.logins.to_try(members.ready, slot, clock.now()), is_gate=False) as worker:
            yield _Call(self, worker) if worker else None

    async def _wait_for_worker(self, slot: EngineSlot | None) -> None:
        """Wait up to `cluster.wait` for a worker that has this engine, or for any worker if `slot` is None.

        Raises Stop if there is no worker at all. If there are workers but none has the engine, the engine is disabled.
        """
        members = self.members
        now = self.recorder.clock.now()
        name = slot.name if slot and members.ready else ""

        def found() -> list[Worker]:
            return self.logins.usable(members.ready, slot) if slot else members.ready

        if not found():
            if name not in self._deadlines:
                self._deadlines[name] = now + self.config.cluster.wait
                reason = f"no worker has {name}" if name else "no worker is there"
                self.recorder.emit(Waiting(self._deadlines[name], reason))
            self.waiting += 1
            try:
                with anyio.move_on_after(self._deadlines[name] - now):
                    await members.wait_until(found)
            finally:
                self.waiting -= 1
        if not members.ready:
            raise Stop(self._with_reasons(f"no worker for {show_duration(self.config.cluster.wait)}"), Exit.NO_ENGINE)
        self._deadlines.pop("", None)
        if slot and found():
            self._deadlines.pop(slot.name, None)
        elif slot:
            self._disable_engine(slot)

    def _with_reasons(self, text: str) -> str:
        problems = [f"{name}: {problem}" for name, problem in self.members.problems.items()]
        cure = f"start one with `vralphy cluster worker {self.config.cluster.address}`"
        return "\n".join([text, *problems]) if problems else f"{text}; {cure}"

    def _disable_engine(self, slot: EngineSlot) -> None:
        troubles = (f"on {worker.name}, {self.logins.trouble(worker, slot)}" for worker in self.members.ready)
        slot.out = True
        slot.trouble = f"no worker can run {slot.name}: {listing(troubles, 3)}"


class _Call:
    """One engine call on one worker. It implements the `Machine` protocol."""

    def __init__(self, calls: WorkerCalls, worker: Worker) -> None:
        self._calls = calls
        self._worker = worker
        self._recorder = calls.recorder
        self.name = worker.name
        self.hands_over = False  # set if the call failed because of this worker, so another one should repeat it
        self._job = calls.members.new_job()
        self._is_stopped = False
        self._written: list[str] = []
        self._failure: Failure | None = None

    async def call(
        self, slot: EngineSlot, call: EngineCall, workspace: Workspace, on_chunk: OnChunk, on_output: OnOutput
    ) -> None:
        calls = self._calls
        task = self._recorder.task
        tip = workspace.tip
        commands = tuple(calls.config.gate.commands.items())
        checkout = JudgeSpec(commit=tip.commit, tree=tip.tree, commands=commands, settings=calls.members.settings)
        order = m.Call(
            job=self._job, engine=slot.name, call=call, task=task, checkout=checkout, files=self._uncommitted(workspace)
        )

        def take(reply: m.Reply) -> None:
            match reply:
                case m.Said():
                    self._pass_on(msgspec.convert(reply.fields, m.CHUNKS[reply.kind]), slot, on_chunk)
                case m.Printed():
                    on_output(reply.data)
                case m.Work() if call.mode == "write":
                    self._bring_back(workspace, order.files, reply)
                    self._worker.link.send(m.Taken(self._job))

        try:
            await self._worker.run(order, checkout.commit, calls.runner, take)
        except Lost as problem:
            calls.losses[task] += 1
            if not self._is_stopped:
                self.hands_over = calls.losses[task] <= _MAX_LOSSES
                kind = FailureKind.SERVER if self.hands_over else FailureKind.OTHER
                on_chunk(Failure(kind, f"the call on {self.name} was lost: {problem}"))
            return
        del calls.losses[task]
        if self._failure:
            on_chunk(self._failure_to_report(slot, self._failure))
        project = workspace.project
        needs_setup = provision.dependency_files(self._written) and project.git.has_hook("pre-commit")
        setup = calls.config.threads.setup
        if needs_setup and setup:  # the hook runs here, and may need packages that the engine has added
            await calls.runner.run(project, "setup", setup)

    def _uncommitted(self, workspace: Workspace) -> m.Files:
        """Read the files to send: the engines' work so far, and the plan, guide and specs if git ignores them.

        The user's own untracked files are never among them.
        """
        project = workspace.project
        changes = workspace.files.changes()
        inputs = (path for path in project.inputs_on_disk() if project.is_note(path) or project.is_frozen(path))
        made = (path for path in self._calls.ignored[project.git.top] if is_file(project.git.top, path))
        ignored = (path for path in (*inputs, *made) if path.startswith(tuple(changes.ignored)))
        found, _ = files.read(project.git.top, {*changes.work, *ignored})
        return filters.to_send(project.git, workspace.tip.commit, found)

    def _pass_on(self, chunk: Chunk, slot: EngineSlot, on_chunk: OnChunk) -> None:
        """Forward a chunk of the engine's output to the caller. A failure is held back until the call has ended."""
        calls = self._calls
        worker = self._worker
        now = self._recorder.clock.now()
        if self._is_stopped and not isinstance(chunk, Usage):
            return
        quota_limit = round(1 - (calls.config.limits.reserve or -1), 6)  # without a reserve this is 2, or 200%
        if isinstance(chunk, Quota) and chunk.used >= quota_limit:
            reserve = Failure(
                kind=FailureKind.RATE_LIMIT, message="its quota is at the reserve", retry_at=chunk.resets_at
            )
            engine_failure = calls.logins.rest(worker, calls.members.ready, slot, reserve, now)
            if not engine_failure:  # another login still has quota, so the run need not wait
                return
        if isinstance(chunk, Failure):
            self._failure = chunk
        elif on_chunk(chunk) and not self._is_stopped:
            self._is_stopped = True
            worker.link.send(m.Cancel(self._job))

    def _failure_to_report(self, slot: EngineSlot, failure: Failure) -> Failure:
        """Return the failure that the run should see. If only this worker's login has it, hand the call over."""
        calls = self._calls
        if failure.kind == FailureKind.START and self._written:  # the engine has written files, so it did start
            return failure
        now = self._recorder.clock.now()
        if engine_failure := calls.logins.rest(self._worker, calls.members.ready, slot, failure, now):
            return engine_failure
        self.hands_over = True
        self._recorder.notice("worker", f"on {self.name}, {slot.describe(failure)}; other workers take over")
        return failure

    def _bring_back(self, workspace: Workspace, sent: m.Files, work: m.Work) -> None:
        """Write the engine's changes into the checkout on this machine, and report those that are left out."""
        files.check(work.files)
        git = workspace.git
        base = workspace.tip.commit
        changed = {path: file for path, file in work.files.items() if path not in sent or file != sent[path]}
        # An untracked file that was not sent is never overwritten: the engine cannot have meant to replace it.
        unseen = {path for path in changed.keys() - sent.keys() if is_file(git.top, path)}
        if unseen:
            unseen -= set(git.paths("ls-files", "-z", env=workspace.files.start.index))
        damaged = filters.damaged(git, base, changed) - unseen
        accepted = {path: changed[path] for path in changed.keys() - unseen - damaged}
        unwritable = files.write(git.top, accepted)
        refused = {*unseen, *unwritable}
        self._written = [*changed.keys() - refused - damaged]
        files.write(git.top, filters.decoded(git, base, {path: changed[path] for path in self._written}))
        self._calls.ignored[git.top].update(self._written)
        workspace.files.count_as_work(
            path for path in work.forced if path in work.files and path not in refused | damaged
        )
        if refused:
            reason = f"written on {self.name}, where you have other files: {listing(refused)}"
            saved = workspace.save.saves.save_contents(None, {path: changed[path] for path in refused}, reason, "")
            self._recorder.notice("left_out", f"{reason}; `vralphy restore {saved}` brings them here")
        if damaged:
            reason = f"edited on {self.name}, which has them only encrypted or as pointers: {listing(damaged)}"
            saved = workspace.save.saves.save_contents(None, {path: changed[path] for path in damaged}, reason, "")
            self._recorder.notice("left_out", f"{reason}; left out, and kept as saved work {saved}")
            self._recorder.tell_engine(f"Your changes to these files were undone, as they were {reason}")
        if work.left_out:
            text = f"too large, unreadable or in another repository, so left on {self.name}"
            text += f" in {work.left_in}: {listing(work.left_out)}"
            self._recorder.notice("left_out", text)
            self._recorder.tell_engine(f"Your changes to these files were {text}")
