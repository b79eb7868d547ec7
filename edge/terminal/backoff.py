"""Slows down somebody who keeps coming back for more attempts."""

from collections import deque

WINDOW_S = 60.0


class Backoff:
    """Counts refusals by claim: a card's owner, or None for the face alone. So a card bypasses the door's back-off."""

    def __init__(self, refusals: int, duration_s: float) -> None:
        self._refusals, self._duration_s = refusals, duration_s
        self._recent: dict[str | None, deque[float]] = {}

    def refused(self, claim: str | None, now_s: float) -> None:
        horizon_s = now_s - max(WINDOW_S, self._duration_s)
        self._recent = {key: times for key, times in self._recent.items() if times[-1] >= horizon_s}
        self._recent.setdefault(claim, deque(maxlen=self._refusals)).append(now_s)

    def blocks(self, claim: str | None, now_s: float) -> bool:
        times = self._recent.get(claim)
        if times is None or len(times) < self._refusals:
            return False
        return times[-1] - times[0] <= WINDOW_S and now_s - times[-1] < self._duration_s
