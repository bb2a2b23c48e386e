"""The messages that `vralphy tell` leaves. Each is repeated in prompts until a task that has received it ends."""

from collections.abc import Iterable

from vralphy.journal.recorder import Recorder


class Messages:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._journal = recorder.journal
        self._sent: set[int] = set()  # message ids
        self._heard: dict[str, set[int]] = {}  # by task

    def waiting(self, task: str) -> dict[int, str]:
        """The messages for this task's next prompt, by id. The user is told the first time that each is sent."""
        messages = self._journal.messages(task)
        for number in sorted(messages.keys() - self._sent):
            self._sent.add(number)
            self._recorder.notice("told", f"passed on to the engine: {messages[number]}")
        return messages

    def mark_heard(self, task: str, messages: Iterable[int]) -> None:
        self._heard.setdefault(task, set()).update(messages)

    def drop_heard(self, task: str) -> None:
        for number in self._heard.pop(task, ()):
            self._journal.drop_message(number)
