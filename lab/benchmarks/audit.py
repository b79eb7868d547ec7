"""Times the audit log as it grows: python lab/benchmarks/audit.py [--entries N] [--days N] [--folder DIR]

Each query is timed on the first 10,000 entries and on the whole log, so the ratio shows what size costs.
The log takes about 210 bytes an entry in DIR, and is deleted afterwards.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import click

from edge.gallery.records import Person
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog, Filter
from edge.terminal.audit.formats import as_csv
from edge.terminal.events import Event, utc_now
from edge.terminal.report import monthly_report
from edge.terminal.report_formats import as_html

SMALL = 10_000
START = (utc_now() - timedelta(days=1100)).replace(day=1, hour=0)
# About one passage in each four entries, with refusals and a rare alarm.
DETAILS = {"score": 0.7, "threshold": 0.5, "attempt": 1, "seconds": 0.6}
MIX = {("granted", "match"): 2500, ("opened", ""): 3000, ("closed", ""): 3000, ("denied", "unknown"): 1499}
MIX[("forced", "")] = 1


def fill(log: AuditLog, people: list[Person], first: int, last: int, step: timedelta) -> None:
    chance = random.Random(first)
    for start in range(first, last, SMALL):
        events = []
        kinds = chance.choices(list(MIX), list(MIX.values()), k=min(SMALL, last - start))
        for number, (kind, reason) in enumerate(kinds, start):
            person = chance.choice(people)
            who = {"person_id": person.id, "name": person.name, "details": DETAILS} if kind == "granted" else {}
            events.append(Event(type=kind, reason=reason, door="front", time=START + number * step, **who))
        with log.gallery.snapshot():
            log.extend(events)


def median_ms(action: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    times = []
    for _ in range(9):
        started = clock()
        action()
        times.append(clock() - started)
    return statistics.median(times) * 1000


def time_queries(log: AuditLog, person: Person, entries: int, step: timedelta) -> dict[str, float]:
    last, middle = log.head().seq, START + entries // 2 * step
    filters = {
        "newest 50": Filter(),
        "one person": Filter(person_id=person.id),
        "rare type": Filter(types=("forced",)),
        "two types": Filter(types=("granted", "denied")),
        "reason": Filter(reason="unknown"),
        "one day": Filter(start=middle, end=middle + timedelta(days=1)),
        "type, first half": Filter(types=("denied",), end=middle),
        "no match": Filter(types=("granted",), reason="unknown"),
    }
    grant = Event(type="granted", person_id=person.id, name=person.name, time=START + entries * step)
    return {name: median_ms(lambda where=where: log.page(where)) for name, where in filters.items()} | {
        "page half-way": median_ms(lambda: log.page(before=last // 2)),
        "poll, nothing new": median_ms(lambda: log.since(last)),
        "append a grant": median_ms(lambda: log.append(grant)),
        "... on the wall clock": median_ms(lambda: log.append(grant), time.perf_counter),
    }


@click.command()
@click.option("--entries", type=click.IntRange(SMALL), default=5_000_000)
@click.option("--days", type=click.IntRange(1, 1000), default=1000, help="That the entries are spread over.")
@click.option("--folder", type=click.Path(exists=True, file_okay=False))
def main(entries: int, days: int, folder: str | None) -> None:
    step = timedelta(days=days) / entries
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        Gallery.open_or_create(Path(scratch, "gallery"), "none", key_file=Path(scratch, "key")) as gallery,
        AuditLog(gallery) as log,
    ):
        with gallery.transaction():
            people = [gallery.add_person(Person(name=f"Person {number}")) for number in range(1000)]
        fill(log, people, 0, SMALL, step)
        small = time_queries(log, people[0], SMALL, step)
        fill(log, people, SMALL, entries, step)
        print(f"{'CPU ms':<24}{SMALL:>10,}{entries:>12,}   ratio")
        for name, ms in time_queries(log, people[0], entries, step).items():
            print(f"{name:<24}{small[name]:>10.2f}{ms:>12.2f}{ms / small[name]:>8.1f}", flush=True)
        print(f"bytes an entry: {log.path.stat().st_size / entries:.0f}")

        started = time.process_time()
        report = monthly_report(log, f"{START:%Y-%m}", "UTC")
        as_html(report)
        print(
            f"report on a month of {sum(report.entries.values()):,} grants: {time.process_time() - started:.2f} CPU s"
        )
        started = time.process_time()
        exported = sum(1 for _ in as_csv(log.entries(after=max(0, entries - 50_000))))
        print(f"CSV export: {exported / (time.process_time() - started):,.0f} entries a CPU second", flush=True)
        started = time.process_time()
        verdict = log.verify()
        print(f"verify: {time.process_time() - started:.0f} CPU seconds; {verdict.problem or 'intact'}")


if __name__ == "__main__":
    main()
