"""Slows down somebody who keeps coming back for more attempts, and not the queue behind them."""

from collections import deque
from dataclasses import dataclass

from edge.terminal.evidence import Look, LookComparer

WINDOW_S = 60.0
DISGUISES = 5  # this many times one face's refusals, with nobody admitted between them, pause the door for all


@dataclass(frozen=True)
class _Refusal:
    time_s: float
    claimed: str | None
    look: Look


class Backoff:
    """Counts refusals by card where there is one, and otherwise by face. So a card bypasses a face's back-off."""

    def __init__(self, comparer: LookComparer, refusals: int, duration_s: float) -> None:
        self._comparer, self._limit, self._duration_s = comparer, refusals, duration_s
        self._recent: deque[_Refusal] = deque(maxlen=256)
        self._in_a_row: deque[float] = deque(maxlen=DISGUISES * refusals)

    def refused(self, claimed: str | None, look: Look, now_s: float) -> None:
        self._recent.append(_Refusal(now_s, claimed, look))
        if claimed is None:
            self._in_a_row.append(now_s)

    def admitted(self) -> None:
        self._in_a_row.clear()

    def forget_old(self, now_s: float) -> None:
        while self._recent and now_s - self._recent[0].time_s > WINDOW_S + self._duration_s:
            self._recent.popleft()

    def refusals_of(self, claimed: str | None, look: Look) -> list[float]:
        """When this card or face was lately refused."""
        return [
            refusal.time_s
            for refusal in self._recent
            if refusal.claimed == claimed and (claimed or self._comparer.may_be_one_person(refusal.look, look))
        ]

    def blocks(self, claimed: str | None, look: Look, now_s: float) -> bool:
        def too_many(times: list[float], limit: int) -> bool:
            recent = len(times) >= limit and now_s - times[-1] < self._duration_s
            return recent and times[-1] - times[-limit] <= WINDOW_S

        if claimed is None and too_many(list(self._in_a_row), DISGUISES * self._limit):
            return True
        return len(self._recent) >= self._limit and too_many(self.refusals_of(claimed, look), self._limit)
