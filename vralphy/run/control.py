"""What the user asks of a run from another terminal. It all goes through the journal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import anyio

from vralphy.errors import Exit, Stop
from vralphy.journal import runs
from vralphy.journal.events import Paused
from vralphy.journal.recorder import Recorder


class Control:
    POLL = 0.2
    LAST_WORD = 300.0

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._journal = recorder, recorder.journal
        self._sent: set[int] = set()  # message ids
        self._heard: dict[str, set[int]] = {}  # by task
        self._last_words: set[anyio.CancelScope] = set()
        self._is_hurried = False

    @contextmanager
    def last_word(self) -> Iterator[None]:
        """Time to clean up, which the cancellation that is under way does not cut."""
        deadline = anyio.current_time() + (0 if self._is_hurried else self.LAST_WORD)
        with anyio.CancelScope(deadline=deadline, shield=True) as scope:
            self._last_words.add(scope)
            try:
                yield
            finally:
                self._last_words.remove(scope)

    def hurry(self) -> None:
        """The user has asked twice."""
        self._is_hurried = True
        for scope in self._last_words:
            scope.cancel()

    @property
    def request(self) -> str | None:
        return runs.asked(self._journal, self._recorder.run)

    def check(self, *, at_rest: bool) -> None:
        """`at_rest` is between tasks or in a wait, where a plain `stop` takes effect."""
        if (request := self.request) == "stop_now" or (request == "stop" and at_rest):
            raise Stop("stopped on request", Exit.LIMIT)

    async def pause(self, problem: str) -> None:
        if problem and not self.request:
            runs.ask(self._journal, self._recorder.run, "pause")
        self._recorder.emit(Paused(problem))
        while self.request == "pause":
            await anyio.sleep(self.POLL)
        self.check(at_rest=True)

    def messages(self, task: str) -> dict[int, str]:
        """What `vralphy tell` has left. Each stays in every prompt until a task that heard it ends."""
        messages = self._journal.messages(task)
        for number in sorted(messages.keys() - self._sent):
            self._sent.add(number)
            self._recorder.notice("told", f"passed on to the engine: {messages[number]}")
        return messages

    def heard(self, task: str, messages: Iterable[int]) -> None:
        self._heard.setdefault(task, set()).update(messages)

    def drop_heard(self, task: str | None = None) -> None:
        """After one task, or after all that were in hand."""
        for name in list(self._heard) if task is None else [task]:
            for number in self._heard.pop(name, ()):
                self._journal.drop_message(number)
