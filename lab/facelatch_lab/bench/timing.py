"""Times rivals in turns, so that a busy moment costs them all alike."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Input = TypeVar("Input")
TURNS = 5
FEWEST_CALLS = 3  # in a turn


@dataclass(frozen=True)
class Timing:
    median_ms: float
    p99_ms: float
    calls: int
    faces: float  # handled in a call, on average: a rival that misses faces has less to do


def race(
    rivals: Mapping[str, Callable[[Input], int]], inputs: Sequence[Input], seconds: float, turns: int = TURNS
) -> dict[str, Timing]:
    """Each rival gets about `seconds`, in several turns that each start with an untimed call."""
    samples: dict[str, list[float]] = defaultdict(list)
    faces = {name: float(np.mean([run(one) for one in inputs])) for name, run in rivals.items()}
    for _ in range(turns):
        for name, run in rivals.items():
            run(inputs[-1])
            times, until = samples[name], time.perf_counter() + seconds / turns
            enough = len(times) + FEWEST_CALLS
            while (start := time.perf_counter()) < until or len(times) < enough:
                run(inputs[len(times) % len(inputs)])
                times.append(1000 * (time.perf_counter() - start))
    return {name: timing_of(times, faces[name]) for name, times in samples.items()}


def timing_of(times_ms: Sequence[float], faces: float) -> Timing:
    return Timing(float(np.median(times_ms)), float(np.percentile(times_ms, 99)), len(times_ms), faces)


class Stopwatch:
    """Adds up the time spent in chosen methods."""

    def __init__(self) -> None:
        self.spent_ms: dict[str, float] = defaultdict(float)

    @contextmanager
    def watching(self, name: str, owner: object, method: str) -> Iterator[None]:
        original = getattr(owner, method)

        def timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = original(*args, **kwargs)
            self.spent_ms[name] += 1000 * (time.perf_counter() - start)
            return result

        setattr(owner, method, timed)
        try:
            yield
        finally:
            delattr(owner, method)
