"""What the user asks of a run from another terminal. It all goes through the journal."""

import anyio

from vralphy.errors import Exit, Stop
from vralphy.journal import runs
from vralphy.journal.events import Paused, Resumed
from vralphy.loop.recorder import Recorder


class Steering:
    POLL = 0.2

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._journal = recorder, recorder.journal
        self._sent = self._heard = 0  # message ids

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
        self._recorder.emit(Resumed())

    def messages(self) -> list[str]:
        """What `vralphy tell` has left. Each stays in every prompt until that task ends."""
        messages = self._journal.messages()
        for number, text in messages.items():
            if number > self._sent:
                self._sent = number
                self._recorder.notice("told", f"passed on to the engine: {text}")
        return list(messages.values())

    def heard(self, any_sent: bool) -> None:
        self._heard = self._sent if any_sent else self._heard

    def drop_heard(self) -> None:
        if self._heard:
            self._journal.drop_messages(self._heard)
            self._heard = 0
