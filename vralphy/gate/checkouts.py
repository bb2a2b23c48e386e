"""A pool of clean checkouts. Each serves one command at a time."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from vralphy.checkouts.store import CheckoutStore
from vralphy.gate.clean import CleanCheckout, Inputs, Unfit
from vralphy.gate.judge import judge, not_run
from vralphy.gate.runner import Runner
from vralphy.gate.types import GateReport, JudgeSpec


class AnyTree:
    """A `landed` set that contains every tree, for checkouts whose environment may always be reused."""

    def __contains__(self, _: object) -> bool:
        return True


class Checkouts:
    def __init__(self, store: CheckoutStore, *, use: str, landed: Container[str], inputs: Inputs = dict) -> None:
        """A command's changes to the installed packages are kept only if the tree that it ran on is in `landed`."""
        self._store = store
        self._use = use
        self._landed = landed
        self._inputs = inputs
        self._all: list[CleanCheckout] = []
        self._idle: list[CleanCheckout] = []

    async def judge(self, spec: JudgeSpec, runner: Runner) -> GateReport:
        try:
            with self.lend() as checkout:
                return await judge(spec, checkout, runner)
        except Unfit as problem:
            return not_run(spec, str(problem))

    @contextmanager
    def lend(self) -> Iterator[CleanCheckout]:
        # Prefer a checkout whose last tree has landed, since it keeps its caches. It sorts last, where `pop` takes it.
        self._idle.sort(key=lambda checkout: checkout.environment.tree in self._landed)
        if not self._idle:
            self._all.append(CleanCheckout(self._store.take(self._use), inputs=self._inputs, landed=self._landed))
            self._idle.append(self._all[-1])
        checkout = self._idle.pop()
        try:
            yield checkout
        finally:
            self._idle.append(checkout)

    @property
    def had_leftovers(self) -> bool:
        return any(checkout.environment.had_leftovers for checkout in self._all)

    def start_afresh(self) -> None:
        for checkout in self._all:
            checkout.environment.start_afresh()
