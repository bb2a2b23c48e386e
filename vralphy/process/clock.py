"""Time, behind one object so that a test can run through hours of waiting in seconds."""

import time

import anyio

_LONGEST_NAP = 5.0


class Clock:
    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def sleep_until(self, moment: float) -> None:
        """Sleep in short naps and check the wall clock, since a timer stands still while a laptop sleeps."""
        while (left := moment - self.now()) > 0:
            await self.sleep(min(left, _LONGEST_NAP))
