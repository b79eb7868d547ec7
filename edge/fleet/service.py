"""`fleet sync`: the host's or a door's service, whichever the gallery is, one process at a time."""

import asyncio
import fcntl
import logging
import signal
from collections.abc import Callable
from contextlib import suppress

from edge.fleet.follower import follow
from edge.fleet.host import Host
from edge.fleet.mirror import invitation_of
from edge.fleet.registry import Registry
from edge.fleet.sync_process import Vitals
from edge.fleet.wire import COPY_PROBLEM, FleetError
from edge.gallery.store import Gallery
from edge.system.files import take_owner
from edge.terminal.audit import AuditLog

log = logging.getLogger(__name__)


def run(gallery: Gallery, vitals: Callable[[], Vitals] = Vitals) -> None:
    """Until SIGTERM or SIGINT."""

    async def until_stopped() -> None:
        task = asyncio.ensure_future(sync(gallery, vitals))
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of nothing whenever a TLS connection ends
    asyncio.run(until_stopped())


async def sync(gallery: Gallery, vitals: Callable[[], Vitals] = Vitals) -> None:
    """Until cancelled. If another process is syncing this gallery, it stands by."""
    if gallery.is_copy:
        raise FleetError(COPY_PROBLEM)
    if not gallery.is_fleet_host:
        invitation_of(gallery)
    path = gallery.folder / "fleet.lock"
    with path.open("a") as lock, AuditLog(gallery) as audit:
        take_owner(path, gallery.folder)
        if not _try_lock(lock.fileno()):
            log.warning("fleet: another process is syncing this gallery; standing by")
            while not _try_lock(lock.fileno()):
                await asyncio.sleep(1)
        if gallery.is_fleet_host:
            with Registry(gallery) as registry:
                await Host(registry, audit).run()
        while True:
            await follow(audit, vitals)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
