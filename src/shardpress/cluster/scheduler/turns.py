"""Taking turns, side by side or alone. Work that may be what kills a process runs alone, so that no other is blamed."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager


class Turns:
    def __init__(self, most: float = math.inf) -> None:
        self.most, self.taken = most, 0
        self._door, self._freed = asyncio.Lock(), asyncio.Event()

    @property
    def is_held(self) -> bool:
        """Whether a newcomer would have to wait."""
        return self._door.locked()

    @asynccontextmanager
    async def turn(self, *, alone: bool) -> AsyncIterator[Callable[[], None]]:
        """Wait for a turn, in the order of asking. It yields the call by which work that is alone lets others in."""
        with ExitStack() as door:
            await self._door.acquire()
            door.callback(self._door.release)
            while self.taken >= (1 if alone else self.most):
                self._freed.clear()
                await self._freed.wait()
            if not alone:
                door.close()
            self.taken += 1
            try:
                yield door.close
            finally:
                self.taken -= 1
                self._freed.set()
