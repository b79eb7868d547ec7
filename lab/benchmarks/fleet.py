"""The fleet's rates, with real servers on loopback: `PYTHONPATH=. python lab/benchmarks/fleet.py [--only CASE]`.

Templates are random bytes of the starter's size. Every role shares this machine, so CPU time is given for each.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from edge.fleet import follower, subjects
from edge.fleet.ledger import Ledger
from edge.gallery import lease
from edge.gallery.records import utc_now
from edge.terminal.audit import AuditLog, Filter
from edge.terminal.events import Event
from tests.edge.fleet.rig import Fleet, until

MAP_BYTES = 6272
PATIENCE_S = 900


def cpu_s(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


@contextmanager
def syncing(node):
    """The command itself, in a process of its own."""
    command = [sys.executable, "-c", "from edge.cli import main; main()", "fleet", "sync", *map(str, node.options)]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def timed(label, count, **processes):
    began, before = time.monotonic(), {name: cpu_s(process) for name, process in processes.items()}
    yield
    used = {name: cpu_s(process) - before[name] for name, process in processes.items()}
    costs = ", ".join(f"{name} {s:.1f} s ({1000 * s / count:.3f} ms each)" for name, s in used.items())
    print(f"{label}: {time.monotonic() - began:.1f} s; CPU: {costs}", flush=True)


def enrol(fleet, count):
    return [
        person for start in range(0, count, 1000) for person in fleet.enrol_many(min(1000, count - start), MAP_BYTES)
    ]


def confirmed(*doors):
    since = utc_now()
    until(lambda: all((lease.read(door.gallery).confirmed_at or since) > since for door in doors), PATIENCE_S, 0.1)


def revocation(folder, _):
    """From just before the host's commit until the last door's gallery shuts the person out. Doors share a process."""
    with Fleet(folder) as fleet, syncing(fleet.host):
        people = enrol(fleet, 40)
        doors = [fleet.door(f"door {number}").start() for number in range(20)]
        until(lambda: all(door.obstacle(people[-1]) is None for door in doors), PATIENCE_S, 0.2)
        revocations = {
            "suspension": lambda person: fleet.amend(person, suspended=True),
            "erasure": lambda person: fleet.host.gallery.erase(person.id),
        }
        for name, revoke in revocations.items():
            times, cpu = [], []
            for person in (people.pop() for _ in range(20)):
                time.sleep(0.5)
                began, cpu_before = time.monotonic(), time.process_time()
                revoke(person)
                for door in doors:
                    while (copy := door.gallery.person(person.id)) and not copy.suspended:
                        time.sleep(0.005)
                times.append(1000 * (time.monotonic() - began))
                cpu.append(1000 * (time.process_time() - cpu_before))
            print(f"{name} at 20 doors, 20 times: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
            print(f"CPU of all 20 doors together: median {statistics.median(cpu):.0f} ms")


def load(folder, count):
    with Fleet(folder) as fleet:
        people, ledger, group = enrol(fleet, count), Ledger(fleet.registry), fleet.group.id
        door, server = fleet.door("new"), fleet.servers[0].process
        with syncing(fleet.host) as host:
            with timed(f"publish {count:,} people", count, host=host, server=server):
                until(lambda: ledger.extent(group)[0] > count and not ledger.waiting(group), PATIENCE_S, 0.25)
            state = fleet.call(lambda client: client.jetstream().stream_info(subjects.roster_stream(group))).state
            print(f"on the server: {state.bytes / count:,.0f} bytes a person, in {state.messages:,} messages")
            with syncing(door) as process:
                with timed(f"a new door loads {count:,} people", count, door=process, server=server, host=host):
                    confirmed(door)
                print(f"peak memory: door {peak_mb(process)} MB, host {peak_mb(host)} MB, server {peak_mb(server)} MB")
            assert door.gallery.count() == door.gallery.template_count() == count
            sizes = (
                sum(path.stat().st_size for path in place.glob(name))
                for place, name in ((door.folder, "*"), (fleet.host.folder, "fleet.db"))
            )
            print(
                "bytes a person on disk: door {:,.0f}, host's ledger {:,.0f}".format(*(size / count for size in sizes))
            )

            changed = people[:1000]
            with timed(f"publish {len(changed):,} changes", len(changed), host=host, server=server):
                with fleet.host.gallery.transaction():
                    for person in changed:
                        fleet.amend(person, suspended=True)
                until(lambda: ledger.behind(group, state.last_seq) == len(changed), PATIENCE_S, 0.1)
            with timed(f"overwrite the {len(changed):,} old records", len(changed), host=host, server=server):
                until(lambda: not ledger.replaced(1), PATIENCE_S, 0.1)
            with syncing(door) as process, timed("the door starts and catches up", len(changed), door=process):
                confirmed(door)
            assert all(door.gallery.person(person.id).suspended for person in changed)


def upkeep(folder, _):
    """What the host spends on events and on confirmations."""
    count = 20_000
    with Fleet(folder) as fleet, syncing(fleet.host) as host, AuditLog(fleet.host.gallery) as log:
        (person,), door, server = enrol(fleet, 1), fleet.door("door"), fleet.servers[0].process
        door.start()
        confirmed(door)
        door.stop()
        grant = {"type": "granted", "person_id": person.id, "details": {"score": 0.71, "threshold": 0.4, "attempt": 1}}
        with AuditLog(door.gallery) as audit:
            audit.extend([Event(frame=frame, **grant) for frame in range(count)])
        with timed(f"collect {count:,} grants", count, host=host, server=server):
            door.start()
            until(
                lambda: [entry.event.frame for entry in log.page(Filter(types=("granted",)), limit=1)] == [count - 1],
                PATIENCE_S,
                0.1,
            )
        door.stop()
        size = log.path.stat().st_size
        print(f"in the host's log: {size / count:,.0f} bytes a grant")
        with timed("idle for 10 s", 10, host=host, server=server):
            time.sleep(10)

        confirmations, obey = [], follower._Connection._obey

        async def counted(connection, confirmation):
            confirmations.append(confirmation)
            await obey(connection, confirmation)

        follower._Connection._obey, follower.REPORT_EVERY_S = counted, 0
        with timed("answer 1,000 reports", 1000, host=host, server=server):
            door.start()
            until(lambda: len(confirmations) >= 1000, PATIENCE_S)


def failover(folder, _):
    count = 3000
    with Fleet(folder, servers=3) as fleet, syncing(fleet.host):
        doors, ledger = [fleet.door(name).start() for name in "abc"], Ledger(fleet.registry)
        confirmed(*doors)
        leader = fleet.leader()
        enrol(fleet, count // 3)
        until(lambda: ledger.extent(fleet.group.id)[0] > 200, PATIENCE_S, 0.002)
        leader.kill()
        began = time.monotonic()
        acknowledged = {row.seq for row in ledger.of_group(fleet.group.id) if row.seq}
        enrol(fleet, count - count // 3)
        until(lambda: ledger.extent(fleet.group.id)[0] > len(acknowledged) + 256, PATIENCE_S)
        resumed = time.monotonic() - began
        until(lambda: all(door.gallery.count() == count for door in doors), PATIENCE_S, 0.2)
        lost = acknowledged - {row.seq for row in ledger.of_group(fleet.group.id)}
        lost |= acknowledged - {message.seq for message in fleet.stream()}
        equal = all(door.contents() == fleet.host.contents() for door in doors)
        print(f"leader killed at {len(acknowledged)} of {count:,} records; publishing resumed after {resumed:.1f} s")
        print(f"acknowledged and lost: {len(lost)}; three doors equal to the host: {equal}")


def main():
    cases = {case.__name__: case for case in (revocation, load, failover, upkeep)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases, action="append")
    parser.add_argument("--people", type=int, default=50_000)
    options = parser.parse_args()
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    for name, case in cases.items():
        if name in (options.only or cases):
            print(f"{name} (load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores)", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                case(Path(folder), options.people)


if __name__ == "__main__":
    main()
