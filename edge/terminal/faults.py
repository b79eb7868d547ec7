"""What is wrong with the terminal now. A run of failures is one `fault` event, and its end one `recovered`."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edge.errors import FacelatchError
from edge.terminal.events import Event

STEADY_S = 2.0  # a part that fails every other frame must not flood the log
MAX_MESSAGE = 500
_REPORTED = "reported_as_fault"

log = logging.getLogger(__name__)


@dataclass
class _Fault:
    message: str
    failed_s: float
    mended: bool = False


class Faults:
    def __init__(self, emit: Callable[[Event], object]) -> None:
        self._emit = emit
        self._mutex = threading.Lock()
        self._faults: dict[str, _Fault] = {}
        self._now_s = 0.0

    def report(self, part: str, problem: str | None) -> None:
        if problem is None and part not in self._faults:  # several times in every frame
            return
        with self._mutex:
            known = self._faults.get(part)
            if problem is None:
                if known:
                    known.mended = True
                return
            self._faults[part] = _Fault(problem, self._now_s)
        if not known:
            message = problem[:MAX_MESSAGE].encode(errors="replace").decode()  # a file's name may not be text
            self._emit(Event(type="fault", reason=part, details={"part": part, "message": message}))

    @contextmanager
    def guard(self, part: str) -> Iterator[None]:
        """Reports an exception and lets it through. The part counts as mended only once it has run again."""
        try:
            yield
        except Exception as error:
            if not (self.has(part) or isinstance(error, FacelatchError | OSError)):
                log.exception("unexpected error in %s", part)
            self.report(part, str(error) or type(error).__name__)
            setattr(error, _REPORTED, True)
            raise
        self.report(part, None)

    def settle(self, now_s: float) -> None:
        with self._mutex:
            self._now_s = now_s
            over = [part for part, fault in self._faults.items() if fault.mended and now_s - fault.failed_s >= STEADY_S]
            for part in over:
                del self._faults[part]
        for part in over:
            self._emit(Event(type="recovered", reason=part, details={"part": part}))

    @staticmethod
    def reported(error: Exception) -> bool:
        """Whether it came through a guard."""
        return hasattr(error, _REPORTED)

    def has(self, part: str) -> bool:
        return part in self._faults

    def problems(self) -> dict[str, str]:
        with self._mutex:
            return {part: fault.message for part, fault in self._faults.items()}
