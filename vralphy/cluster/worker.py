"""One worker, as the user's machine sees it: sending it commits, and running jobs there."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

import anyio
from msgspec import structs

from vralphy.cluster import files, refs, relay
from vralphy.cluster import messages as m
from vralphy.cluster.link import Link, Lost
from vralphy.gate.runner import Runner
from vralphy.gate.types import GateReport, JudgeSpec
from vralphy.journal.events import GateEnded, GateStarted, Notice
from vralphy.repo.entry import EXECUTABLE, FILE, LINK
from vralphy.repo.git import Git

_REMEMBERED = 30  # a pack leaves out the objects of this many commits that the worker already has
_MAX_FAILURES = 3
OnReply = Callable[[m.Reply], None]


class Worker:
    def __init__(self, name: str, hello: relay.Hello, link: Link, git: Git, gate: Iterable[str]) -> None:
        self.name = name
        self.id = hello.id
        self.slots = max(hello.slots, 1)
        self.link = link
        self._git = git
        self.is_admitted = False
        self.survey = m.Surveyed(job="", engines=[], troubles={}, notes=[])
        self.opened = anyio.Event()
        self.commits: list[str] = []  # the commits that the worker has, newest last
        self._sending = anyio.Lock()
        self._branch_names = refs.branch_names(git, gate)
        self._branches: dict[str, str] | None = None  # as last sent
        self._landed: set[str] = set()
        self._failures = 0  # how many jobs in a row were lost

    @property
    def host(self) -> str:
        return self.link.address.rpartition(":")[0]

    @property
    def is_ready(self) -> bool:
        return self.is_admitted and self.link.is_answering and not self.link.ending

    async def run(self, order: m.Job, commit: str, runner: Runner, on_reply: OnReply) -> None:
        """Send `commit`, then run the job. Its commands go into `runner`'s events and transcripts. Raises Lost."""
        await self._send_commit(commit)
        with ExitStack() as transcript:
            commands = _Commands(self.name, runner, transcript)

            def take(reply: m.Reply) -> None:
                if not commands.take(reply):
                    on_reply(reply)

            try:
                await self.link.run_job(order, take)
            except Lost as problem:
                self._failures += 1
                if self._failures >= _MAX_FAILURES and not self.link.ending:
                    self.link.refuse(f"{_MAX_FAILURES} jobs in a row failed there: {problem}")
                raise
        self._failures = 0

    async def _send_commit(self, commit: str) -> None:
        """Send the objects that the worker lacks for this commit and for the base branches.

        They go as a thin pack. Unlike a git bundle, that needs no ref and can be made from a shallow clone.
        """
        async with self._sending:
            git = self._git
            sent = self._branches or {}
            branches = refs.branches(self._git, self._branch_names)
            if commit in self.commits and branches == self._branches:
                return
            tags = refs.tags(git, commit) if self._branches is None else {}
            known = (*self.commits[-_REMEMBERED:], *sent.values())
            wanted = [commit, *tags.values(), *branches.values(), *(f"^{other}" for other in known)]
            options = "--quiet", "--revs", "--thin", "--delta-base-offset", "--missing=allow-promisor", "--stdout"
            make = partial(git.raw, "pack-objects", *options, stdin="\n".join([*wanted, ""]).encode())
            # The first pack holds the whole history and may take minutes, so it must not block the event loop.
            packed = await anyio.to_thread.run_sync(make, abandon_on_cancel=True)
            pack = packed.stdout
            for start in range(0, len(pack), relay.PIECE):
                self.link.send(m.Pack(job="", data=pack[start : start + relay.PIECE]))
            shallow_file = git.common / "shallow"
            shallow = shallow_file.read_text().split() if shallow_file.exists() else ()
            self.link.send(
                m.Pack(job="", data=b"", commit=commit, shallow=tuple(shallow), tags=tags, branches=branches)
            )
            self.commits = [*self.commits, commit]
            self._branches = branches

    async def judge(
        self, job: str, spec: JudgeSpec, runner: Runner, landed: set[str], generation: int = 0, is_spare: bool = False
    ) -> m.Judged:
        """Run the gate on the worker, and store the files that it has rewritten as blobs here. Raises Lost."""
        answers: list[m.Judged] = []

        def take(reply: m.Reply) -> None:
            if isinstance(reply, m.Judged):
                self._check_and_store(spec, reply.report, reply.blobs)
                answers.append(reply)

        new = landed - self._landed
        order = m.Judge(job=job, spec=spec, is_spare=is_spare, landed=[*new], generation=generation)
        await self.run(order, spec.commit, runner, take)
        self._landed |= new
        if not answers:
            raise Lost("it gave no report")
        return answers[0]

    def _check_and_store(self, spec: JudgeSpec, report: GateReport, blobs: list[bytes]) -> None:
        """Raise ValueError unless the report fits the gate that was ordered. Its blobs are stored in git."""
        ran = tuple((result.name, result.command) for result in report.results)
        expected = spec.commands[: len(ran)] if report.red else spec.commands  # a red gate may stop early
        if report.tree != spec.tree or ran != expected:
            raise ValueError("its report is not about the gate that it was given")
        for path in (*report.created, *report.rewritten):
            files.check_path(path.removesuffix("/"))
        for (path, item), data in zip(report.rewritten.items(), blobs, strict=True):
            if item and (item.mode not in (FILE, EXECUTABLE, LINK) or item.oid != self._git.store(data)):
                raise ValueError(f"{path!r} is not the file that its report names")


class _Commands:
    """Records a job's gate and set-up commands as if they had run here."""

    def __init__(self, worker: str, runner: Runner, transcript: ExitStack) -> None:
        self._worker = worker
        self._runner = runner
        self._transcript = transcript
        self._name = ""
        self._record: Callable[[bytes], None] | None = None

    def take(self, reply: m.Reply) -> bool:
        """Record the reply if it is an event or a running command's output. Return False for any other reply."""
        if isinstance(reply, m.Printed) and self._record:
            self._record(reply.data)
            return True
        if not isinstance(reply, m.Happened):
            return False
        event = structs.replace(reply.event, task="", thread="")
        match event:
            case GateStarted():
                self._name = self._runner.transcripts.name(f"{os.path.basename(event.name)[:20]}.log")
                self._record = self._transcript.enter_context(self._runner.transcripts.open(self._name))
                event.worker = self._worker
            case GateEnded():
                self._transcript.close()
                self._record = None
                event.transcript = self._name
                event.worker = self._worker
            case Notice():
                event.text = f"on {self._worker}, {event.text}"
        self._runner.emit(event)
        return True
