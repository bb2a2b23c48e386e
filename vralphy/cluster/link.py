"""The connection from the user's machine to its session on one worker: orders go out, and replies come back.

Each poll for replies renews a lease. When the lease runs out, the worker ends the session and its processes, so a
silent worker's tasks can safely move to another.
"""

import math
import os
from collections.abc import Callable
from contextlib import suppress

import anyio
import msgspec
from anyio.streams.memory import MemoryObjectSendStream

from vralphy.cluster import messages as m
from vralphy.cluster import relay
from vralphy.cluster.client import Connection, NoAnswer
from vralphy.journal.store import from_json
from vralphy.process.capture import Lines
from vralphy.process.task_group import together
from vralphy.text import one_line
from vralphy.units import show_duration

MARGIN = 5.0  # seconds that a worker gets to end its processes after its lease has run out
_CANCEL_WAIT = 8.0
_RETRY = 0.5


class Lost(Exception):
    """A job gave no result because of its worker or the connection. None of the job's processes is still running."""


class Link:
    def __init__(self, connection: Connection, address: str, lease: float) -> None:
        self._connection = connection
        self.address = address
        self._lease = lease
        self._name = os.urandom(8).hex()
        self.is_answering = True
        self.free = 0  # free slots, with other runs' jobs counted
        self.ending = ""  # why the session is over; empty while it lasts
        self.is_refused = False
        self.has_crashed = False
        self._unsent = bytearray()
        self._has_orders = anyio.Event()
        self._jobs: dict[str, MemoryObjectSendStream[m.Reply]] = {}

    def send(self, order: m.Order) -> None:
        self._unsent += m.encode(order)
        self._has_orders.set()

    def refuse(self, reason: str) -> None:
        """End the session, and mark the worker so that it gets no new session in this run."""
        self.ending = self.ending or reason
        self.is_refused = True
        self.send(m.Close(""))

    def _refuse_answer(self, error: Exception) -> None:
        self.refuse(f"its answer is not valid: {one_line(str(error), 200)}")

    async def run(self, tree: str, on_reply: Callable[[m.Reply], None], on_renew: Callable[[], None]) -> None:
        """Start the session, and exchange messages until none of its processes can still be running.

        `tree` identifies the user's work tree. `on_reply` gets the replies that no job waits for, and `on_renew` is
        called before each renewal of the lease.
        """
        try:
            with anyio.move_on_after(self._lease + MARGIN) as lease:
                on_renew()
                await self._call_until_answered(relay.start, self._name, tree, self._lease)
                async with together() as group:
                    group.start_soon(self._write)
                    await self._read(lease, on_reply, on_renew)
                    group.cancel_scope.cancel()
        finally:
            self.ending = self.ending or f"it has not answered for {show_duration(self._lease)}"
            for stream in self._jobs.values():
                stream.close()

    async def _call_until_answered(self, function: Callable[..., object], *args: object) -> object:
        while True:
            try:
                answer = await self._connection.run(self.address, function, *args, timeout=self._lease / 2 + 1)
            except NoAnswer:
                self.is_answering = False
                await anyio.sleep(_RETRY)
            else:
                self.is_answering = True
                return answer

    async def _write(self) -> None:
        offset = 0
        while True:
            await self._has_orders.wait()
            self._has_orders = anyio.Event()
            while self._unsent:
                piece = bytes(self._unsent[: relay.PIECE])
                received = await self._call_until_answered(relay.send, self._name, offset, piece)
                if isinstance(received, int):
                    del self._unsent[: received - offset]
                    offset = received

    async def _read(
        self, lease: anyio.CancelScope, on_reply: Callable[[m.Reply], None], on_renew: Callable[[], None]
    ) -> None:
        offset = 0
        polled = relay.Polled()
        lines = Lines(m.LONGEST_LINE)
        while not polled.ending:
            # The worker counts its lease from the stamp in its last answer, so that lease ends before this one.
            lease.deadline = anyio.current_time() + self._lease + MARGIN
            on_renew()
            answer = await self._call_until_answered(relay.poll, self._name, offset, polled.stamp)
            try:
                polled = msgspec.msgpack.decode(msgspec.convert(answer, bytes), type=relay.Polled)
                offset += len(polled.data)
                self.free = polled.free
                for line in lines.add(polled.data).splitlines():
                    reply: m.Reply = from_json(line, m.Reply)
                    if stream := self._jobs.get(reply.job):
                        stream.send_nowait(reply)
                    else:
                        on_reply(reply)
            except (ValueError, RecursionError, msgspec.MsgspecError) as error:
                self._refuse_answer(error)
                await anyio.sleep_forever()  # stop polling, so that the lease runs out and ends the session
        self.ending = self.ending or one_line(polled.ending, 400)
        self.has_crashed = polled.has_failed

    async def run_job(self, order: m.Job, on_reply: Callable[[m.Reply], None]) -> None:
        """Send a job, and pass its replies to `on_reply` until it ends. Raises Lost.

        If this is cancelled, the job is cancelled on the worker too, and `on_reply` still gets its last replies.
        """
        if self.ending:
            raise Lost(self.ending)
        sender, replies = anyio.create_memory_object_stream[m.Reply](math.inf)
        self._jobs[order.job] = sender

        async def read() -> None:
            async for reply in replies:
                if isinstance(reply, m.Ended):
                    if reply.problem:
                        raise Lost(one_line(reply.problem, 400))
                    return
                try:
                    on_reply(reply)
                except (ValueError, LookupError) as error:
                    self._refuse_answer(error)
                    break
            raise Lost(self.ending)

        self.send(order)
        try:
            await read()
        except anyio.get_cancelled_exc_class():
            self.send(m.Cancel(order.job))
            wait = _CANCEL_WAIT if self.is_answering else 0.0
            with anyio.move_on_after(wait, shield=True), suppress(Lost):
                await read()
            raise
        except BaseException:
            self.send(m.Cancel(order.job))
            raise
        finally:
            self._jobs.pop(order.job).close()
            replies.close()
