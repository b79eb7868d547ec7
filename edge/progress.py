"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")

LINE_EVERY_S = 30


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    if not sys.stderr.isatty():
        return _in_lines(items, description)
    from rich import progress
    from rich.console import Console
    from rich.markup import escape

    return progress.track(items, escape(description), console=Console(stderr=True), transient=True)


def _in_lines(items: Sequence[Item], description: str) -> Iterator[Item]:
    said_at = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said_at >= LINE_EVERY_S:
            print(f"{description}: {done / len(items):.0%}", file=sys.stderr, flush=True)
            said_at = time.monotonic()
        yield item
