"""A limit on the server thread's CPU time, which it takes from the pipeline because they share the GIL."""

import asyncio
import time

from camloom.web.replies import RequestError

SHARE = 0.1  # of one core
BURST_S = 0.25  # saved up while idle, so that a page opens at once
MAX_WAITING = 256


class Budget:
    """Make it, and use it, in the server's thread."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._credit_s = BURST_S
        self._clocks = time.monotonic(), time.thread_time()

    async def wait(self) -> None:
        """Returns, first come first served, once the work before has been paid for."""
        if self._waiting >= MAX_WAITING:
            raise RequestError(429, f"{MAX_WAITING} requests are waiting, which is the limit; ask less often")
        self._waiting += 1
        try:
            async with self._turn:
                (wall, cpu), self._clocks = self._clocks, (time.monotonic(), time.thread_time())
                earned, spent = SHARE * (self._clocks[0] - wall), self._clocks[1] - cpu
                # The floor keeps a flood of refused requests from running up a debt that outlasts it.
                self._credit_s = max(min(self._credit_s + earned - spent, BURST_S), -BURST_S)
                if self._credit_s < 0:
                    await asyncio.sleep(-self._credit_s / SHARE)
        finally:
            self._waiting -= 1
