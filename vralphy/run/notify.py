"""Telling the user, through their own command or Apprise. The run never waits for it."""

import importlib.util
import math
import sys
from contextlib import suppress

import anyio

from vralphy.errors import Stop
from vralphy.journal.events import Event, RunEnded, TaskEnded, Waiting
from vralphy.journal.recorder import Recorder
from vralphy.journal.store import to_json
from vralphy.masking import published
from vralphy.process import supervisor
from vralphy.project.layout import Project
from vralphy.repo.git import environment
from vralphy.settings.config import Config
from vralphy.text import count, one_line, plain
from vralphy.units import show_cost, show_time

TIMEOUT = 20.0
LONG_WAIT = 60.0
NO_APPRISE = "notify_urls needs Apprise; install vralphy with its extra: pipx install '.[notify]'"
_APPRISE = "from apprise.cli import main; main()"


def lacks_apprise(config: Config) -> bool:
    return bool(config.notify_urls) and importlib.util.find_spec("apprise") is None


def message_for(event: Event) -> str | None:
    """What to say about an event, if it is worth waking someone for."""
    match event:
        case RunEnded():
            tasks = f"{count(event.done, 'task')} done, {event.open} open, {len(event.blocked)} blocked"
            about = "about " if event.cost_estimated else ""
            cost = "" if event.cost is None else f", {about}{show_cost(event.cost)}"
            return f"The run ended: {event.reason} ({tasks}{cost})"
        case TaskEnded(outcome="blocked" | "parked"):
            return f"Blocked: {event.task}: {event.reason}"
        case Waiting() if event.until - event.time >= LONG_WAIT:
            return f"Waiting until {show_time(event.until)}: {event.reason}"
    return None


class Notifier:
    def __init__(self, project: Project, recorder: Recorder) -> None:
        self._project = project
        self._recorder = recorder
        self._config = Config()
        self._send, self._receive = anyio.create_memory_object_stream[tuple[Event, str]](math.inf)
        self._served = anyio.Event()

    def subscribe(self, config: Config) -> None:
        self._config = config
        if lacks_apprise(config):
            self._recorder.notice("notify", NO_APPRISE)
        if config.notify or config.notify_urls:
            self._recorder.listeners.append(self._enqueue)

    def _enqueue(self, event: Event) -> None:
        if message := message_for(event):
            self._send.send_nowait((event, published(plain(message))))

    async def serve(self) -> None:
        with self._receive:
            async for event, message in self._receive:
                async with anyio.create_task_group() as group:
                    for name, command in self._commands(event, message).items():
                        group.start_soon(self._deliver, name, command)
        self._served.set()

    async def finish(self) -> None:
        self._send.close()
        with anyio.move_on_after(TIMEOUT + 2):
            await self._served.wait()

    def _commands(self, event: Event, message: str) -> dict[str, supervisor.Command]:
        config = self._config
        root = self._project.root
        commands = {}
        if config.notify:
            env = environment() | {"VRALPHY_MESSAGE": message}
            data = published(to_json(event)) + "\n"
            argv = ["/bin/sh", "-c", config.notify]
            commands["notify"] = supervisor.Command(argv=argv, cwd=root, env=env, timeout=TIMEOUT, stdin=data.encode())
        if config.notify_urls and not lacks_apprise(config):
            # The URLs hold tokens, so they stay out of the argument list.
            env = environment() | {"APPRISE_URLS": " ".join(config.notify_urls)}
            argv = [sys.executable, "-P", "-c", _APPRISE, f"--title=vralphy: {root.name}"]
            commands["Apprise"] = supervisor.Command(
                argv=argv, cwd=root, env=env, timeout=TIMEOUT, stdin=message.encode()
            )
        return commands

    async def _deliver(self, name: str, command: supervisor.Command) -> None:
        with suppress(OSError, Stop):
            ending, output = await supervisor.run(command)
            if not ending.ok:
                how = "gave no answer" if ending.reason == "timeout" else f"exit {ending.code}"
                detail = f": {one_line(output)}" if name == "notify" and output.strip() else ""
                self._recorder.notice("notify", f"{name} failed ({how}){detail}")
