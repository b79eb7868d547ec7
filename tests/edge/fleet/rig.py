"""Real servers on loopback, with a host and doors that each run on a thread. The benchmark uses it too."""

import asyncio
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress

from edge.fleet import admin, bus, joining, service, subjects
from edge.fleet.mirror import Mirror
from edge.fleet.registry import Group, Registry
from edge.fleet.servers import ROUTE_PORT_OFFSET
from edge.fleet.sync_process import Vitals
from edge.gallery.access import AccessCheck
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog, Filter

NATS_SERVER = shutil.which("nats-server", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
SPACE = "the first trunk"
STARTER_MAP = 6272


def until(condition, seconds=30, pause_s=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause_s)
    return result


def face(size=64):
    return Template(data=os.urandom(size), shape=(size,), scale=0.1)


def free_port():
    """Below the ports that the kernel gives to clients, and with the cluster's port free too."""
    while True:
        port = random.SystemRandom().randrange(15_000, 28_000)
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + ROUTE_PORT_OFFSET))
            return port


class Server:
    def __init__(self, folder):
        self.folder, self._log = folder, folder / "log"
        self.start()

    def start(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen([NATS_SERVER, "-c", "nats.conf"], cwd=self.folder, stderr=log)
        until(lambda: "Server is ready" in self._log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()

    def reload(self):
        before = self._log.read_text().count("Reloaded server configuration")
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self._log.read_text().count("Reloaded server configuration") > before)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stored_bytes(self):
        """Without the list of files changing under it."""
        blocks = []
        for path in list((self.folder / "data").rglob("*")):
            with suppress(OSError):
                blocks.append(path.read_bytes())
        return b"".join(blocks)


class Node:
    """A gallery, and `fleet sync` for it."""

    def __init__(self, folder, space):
        self.folder, self.key_file = folder, folder.with_suffix(".key")
        self.gallery = Gallery.open_or_create(folder, space, key_file=self.key_file)
        self.gallery.close()
        self.gallery = Gallery.open(folder, key_file=self.key_file)
        self.options = ("--gallery", folder, "--key", self.key_file)
        self.vitals, self._thread = Vitals("starter"), None

    def start(self):
        self._stopping, self._failure = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def stop(self):
        if self._thread:
            self._stopping.set()
            self._thread.join()
            self._thread = None
            if self._failure:
                raise self._failure

    def close(self):
        self.stop()
        self.gallery.close()

    def names(self):
        return {person.name for person in self.gallery.people()}

    def obstacle(self, person):
        return AccessCheck(self.gallery).why_barred(Person(id=person.id, name=person.name))

    def contents(self, group=None):
        """All that decides who gets in."""
        with self.gallery.snapshot():
            return {
                person.id: (
                    person.replace(revision=0, groups=(), external_id=None, suspension=None),
                    sorted((each.id, each.data) for each in self.gallery.templates_of(person.id)),
                )
                for person in self.gallery.people()
                if group is None or group.takes(person)
            }

    def events(self, **where):
        with AuditLog(self.gallery) as audit:
            return [entry.event for entry in audit.entries(Filter(**where))]

    @property
    def mirror(self):
        return Mirror(self.gallery)

    def _run(self):
        async def until_stopped():
            while not self._stopping.is_set():
                await asyncio.sleep(0.1)

        try:
            asyncio.run(bus.together(service.sync(self.gallery, lambda: self.vitals), until_stopped()))
        except Exception as error:
            self._failure = error
            raise


class Fleet:
    """One door group, `all`, admits everybody. Nothing syncs until it is started."""

    def __init__(self, folder, servers=1, space=SPACE):
        self.folder, self._space, self._resources = folder, space, ExitStack()
        self.host = Node(folder / "host", space)
        addresses = [f"127.0.0.1:{free_port()}" for _ in range(servers)]
        self.servers = []
        for place in admin.init(self.host.gallery, folder / "servers", addresses):
            self.servers.append(Server(place))
            self._resources.callback(self.servers[-1].kill)
        self._resources.callback(self.host.close)
        self.open_registry()
        self.group = self.admin.set_group("all", None)

    def open_registry(self):
        self.registry = self._resources.enter_context(Registry(self.host.gallery))
        self.admin = admin.Admin(self.registry)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._resources.close()

    def invite(self, name, group="all"):
        self.admin.invite(name, group, invitation := self.folder / f"{name}.invitation")
        self.reload()
        return invitation

    def door(self, name, group="all", space=None):
        door = Node(self.folder / name, space or self._space)
        self._resources.callback(door.close)
        joining.join(door.gallery, joining.read_invitation(self.invite(name, group)))
        return door

    def reload(self):
        for server in self.servers:
            server.reload()

    def enrol(self, name, *faces, **fields):
        return self.host.gallery.add_person(Person(name=name, **fields), faces or [face()])

    def enrol_many(self, count, size=64):
        with self.host.gallery.transaction():
            return [self.enrol(f"Filler {number}", face(size)) for number in range(count)]

    def amend(self, person, **changes):
        return self.host.gallery.update_person(self.host.gallery.person(person.id).replace(**changes))

    def call(self, job, credentials=None):
        """Run `job(client)` as the host's user, or another."""

        async def connected():
            client = await bus.connect(credentials or self.registry.credentials())
            try:
                return await job(client)
            finally:
                await bus.close(client)

        return asyncio.run(connected())

    def stream(self, name=None, credentials=None):
        async def read(client):
            reader, found = bus.Reader(client, name or subjects.roster_stream(self.group.id)), []
            while messages := await reader.after(found[-1].seq if found else 0):
                found += messages
            return found

        return self.call(read, credentials)

    def leader(self):
        info = self.call(lambda client: client.jetstream().stream_info(subjects.roster_stream(self.group.id)))
        return self.servers[int(info.cluster.leader.rpartition("-")[2]) - 1]

    def epoch(self):
        return self.registry.get(Group, self.group.id).epoch
