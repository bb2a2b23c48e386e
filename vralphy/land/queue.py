"""The order of the merge train, and the tip that each candidate is expected to land on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from vralphy.gate.types import GateReport
from vralphy.land.combine import Combined, combine
from vralphy.project.layout import Project
from vralphy.repo.git import Git
from vralphy.repo.saves import scratch_commit
from vralphy.tip.state import Patch, Tip
from vralphy.tip.tip import RunTip

_RETURNS_BEFORE_PRIORITY = 2


@dataclass(eq=False, kw_only=True)
class Stacked:
    """A patch applied to the tip that the tickets ahead of it will leave, and its gate's result there."""

    patch: Patch
    base: Tip
    combined: Combined
    is_red: bool  # if so, the tickets behind it are stacked without it
    report: GateReport | None = None  # set once its gate is green
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)  # around its gate and its proof
    _commits: dict[str, str] = field(default_factory=dict)  # scratch commits, by tree

    def result(self, git: Git) -> Tip:
        """The tip that this patch will leave if it lands."""
        tree = self.report.tree if self.report else self.combined.tree  # the gate may have generated files
        if tree not in self._commits:
            self._commits[tree] = scratch_commit(git, self.base.commit, tree, "Queued")
        return Tip(head=self._commits[tree], commit=self._commits[tree], tree=tree, plan=self.combined.plan)

    def cancellable(self) -> anyio.CancelScope:
        """A new scope for its gate and proof, cancelled if its base changes. anyio enters a scope only once."""
        self.scope = anyio.CancelScope()
        return self.scope

    def is_on(self, tip: Tip) -> bool:
        return (self.base.tree, self.base.plan) == (tip.tree, tip.plan)


@dataclass(eq=False, kw_only=True)
class Ticket:
    """One job's place in the queue."""

    task: str
    needs_gate: bool = True  # false for plan and guide updates, which go with the next commit
    is_urgent: bool = False  # it goes first, as the repair of a red tip must
    is_in_order: bool = False  # the tickets behind it are built on its work, so none of them may land before it
    patch: Patch | None = None  # None while it keeps its place and its engine works
    stacked: Stacked | None = None  # None while it waits for its turn to be gated
    returns: int = 0  # how often its candidate was sent back from a tip that had moved
    before_commit: Callable[[], None] | None = None  # its last chance to give up its work
    start_again: Callable[[], None] | None = None  # gives up the work of a task that has started early

    @property
    def keeps_place(self) -> bool:
        """Whether it stays in the queue while its engine works, as does a task that keeps losing to others."""
        return self.is_in_order or self.returns >= _RETURNS_BEFORE_PRIORITY


class Queue:
    """The tickets in the order in which they will land.

    Each ticket's patch is stacked on the result of those ahead of it, so that up to `jobs()` can be gated at once.
    The stacks are rebuilt whenever the tip or a ticket changes.
    """

    def __init__(self, project: Project, tip: RunTip, jobs: Callable[[], int]) -> None:
        self._project = project
        self._tip = tip
        self._jobs = jobs
        self._is_changing = False
        tip.listeners.append(self._restack)
        self._tickets: list[Ticket] = []
        self._changed = anyio.Event()

    def reserve(self, ticket: Ticket) -> None:
        """Give a place to a ticket that has no work yet."""
        self._tickets.append(ticket)

    def is_built_on_others(self, ticket: Ticket) -> bool:
        """Whether its work sits on top of work that has not landed yet."""
        if not ticket.is_in_order:
            return False
        ahead = self._tickets[: self.position(ticket) - 1]
        return any(other.is_in_order for other in ahead)

    def join(self, ticket: Ticket, patch: Patch) -> None:
        ticket.patch = patch
        if ticket not in self._tickets:
            index = 0 if ticket.is_urgent else len(self._tickets)
            self._tickets.insert(index, ticket)
        self._restack()

    def leave(self, ticket: Ticket, *, keep_place: bool = False) -> None:
        ticket.patch = None
        ticket.stacked = None
        if ticket in self._tickets and not keep_place:
            self._tickets.remove(ticket)
        self._restack()

    def note_report(self, stacked: Stacked, report: GateReport) -> None:
        stacked.report = report
        self._restack()

    def note_verdict(self, stacked: Stacked, *, is_red: bool) -> None:
        stacked.is_red = is_red
        self._restack()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Put off restacking while a landing moves the tip and removes its ticket. In between, the two disagree."""
        self._is_changing = True
        try:
            yield
        finally:
            self._is_changing = False
            self._restack()

    def _restack(self) -> None:
        """Stack each ticket on those ahead of it, and cancel the gates of those whose base or patch has changed."""
        if self._is_changing:
            return
        # Plan updates overtake a task that is being fixed; otherwise each could wait for the other.
        start = self._first_without_patch
        self._tickets[start:] = sorted(self._tickets[start:], key=lambda ticket: ticket.needs_gate)
        room = self._jobs()
        last = None
        for ticket in self._tickets:
            old = ticket.stacked
            new = None
            if not ticket.patch:  # its engine is still working, so every ticket behind it waits
                room = 0
            if ticket.patch and room:
                base = last.result(self._project.git) if last else self._tip.tip
                is_unchanged = old and old.patch is ticket.patch and old.is_on(base)
                new = old if is_unchanged else self._stack(ticket.patch, base)
            if old and old is not new:
                old.scope.cancel()
            ticket.stacked = new
            if new and not new.is_red:
                if ticket.needs_gate:
                    room -= 1
                last = new
            elif ticket.is_in_order:
                room = 0
        self._changed.set()
        self._changed = anyio.Event()

    def _stack(self, patch: Patch, base: Tip) -> Stacked:
        combined = combine(self._project, patch, base)
        return Stacked(patch=patch, base=base, combined=combined, is_red=bool(combined.conflict))

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()
        # The same change may have cancelled the caller, which must then not act on the condition.
        await anyio.lowlevel.checkpoint_if_cancelled()

    def position(self, ticket: Ticket) -> int:
        """The ticket's place, counted from 1. It is 0 for a ticket that is not in the queue."""
        return self._tickets.index(ticket) + 1 if ticket in self._tickets else 0

    def ahead_of(self, ticket: Ticket) -> dict[str, Stacked]:
        """By task, the candidates that this one is stacked on."""
        before = self._tickets[: self._tickets.index(ticket)]
        return {t.task: t.stacked for t in before if t.needs_gate and t.stacked and not t.stacked.is_red}

    @property
    def held(self) -> list[Ticket]:
        """The tickets that have work ready, but must wait behind one whose engine is still working."""
        return [ticket for ticket in self._tickets[self._first_without_patch :] if ticket.patch]

    @property
    def _first_without_patch(self) -> int:
        return next((at for at, ticket in enumerate(self._tickets) if not ticket.patch), len(self._tickets))

    @property
    def is_gating(self) -> bool:
        """Whether a change to the tip would waste a gate."""
        return any(ticket.stacked and ticket.needs_gate for ticket in self._tickets)
