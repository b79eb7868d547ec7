"""Notices that the server has stood still. A request that waited in the kernel meanwhile looks new, and is not."""

import asyncio
import math
import time

TICK_S = 0.25
STALL_S = 2.0
BACKLOG_S = 1.0  # for the requests that piled up to be read


class StallWatch:
    def __init__(self) -> None:
        self._ticked_at = math.inf
        self._resumed_at = -math.inf

    async def watch(self) -> None:
        while True:
            if time.monotonic() - self._ticked_at > STALL_S:
                self._resumed_at = time.monotonic()
            self._ticked_at = time.monotonic()
            await asyncio.sleep(TICK_S)

    def just_stalled(self) -> bool:
        now = time.monotonic()
        return now - self._ticked_at > STALL_S or now - self._resumed_at < BACKLOG_S
