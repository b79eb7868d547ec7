"""release-0.2.0.zip is a host, a door and their stream as that release left them. Never write it again.

Ada, Bo and Cy were chemists, and Di in no group. After `host.backup`, Bo was suspended and Cy erased. Eve was enrolled
at the door and waits. The door has one event left to send, and the door "stolen" was revoked. Maps are random bytes.
"""

import json
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from msgspec import msgpack
from msgspec.structs import replace
from nats.js.api import StreamConfig

from edge.fleet import overview, subjects
from edge.fleet.mirror import INVITATION, invitation_of
from edge.fleet.publisher import ensure_stream
from edge.fleet.registry import Group
from edge.fleet.servers import Address, write_servers
from edge.gallery.backup import restore
from edge.gallery.integrity import find_damage
from edge.gallery.store import Gallery
from edge.terminal.audit import find_log_damage

from .rig import SPACE, Fleet, Node, Server, free_port, until


@pytest.fixture
def site(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("release-0.2.0.zip")) as archive:
        archive.extractall(tmp_path)
    for key in tmp_path.glob("*.key"):
        key.chmod(0o600)
    return tmp_path


class UpgradedFleet(Fleet):
    """The old host, with its server on a port that is free here."""

    def __init__(self, folder):
        self.folder, self._space, self._resources = folder, SPACE, ExitStack()
        self.host = self._resources.enter_context(closing(Node(folder / "host", SPACE)))
        self.open_registry()
        registry, self.address = self.registry, f"127.0.0.1:{free_port()}"
        registry.put(replace(registry.settings, servers=(self.address,), folder=str(folder / "servers")))
        authorities = registry.authority("clients"), registry.authority("routes")
        write_servers(folder / "servers", [Address.parse(self.address)], None, *authorities)
        self.admin.write_users()
        self.servers, self.group = [Server(folder / "servers" / "server-1")], registry.all(Group)[1]
        self._resources.callback(self.servers[0].kill)

    async def refill(self, client):
        config = StreamConfig(name=subjects.roster_stream(self.group.id), subjects=[subjects.roster(self.group.id)])
        await ensure_stream(client, config, self.registry)
        for subject, data in json.loads((self.folder / "stream.json").read_text()):
            await client.jetstream().publish(subject, bytes.fromhex(data))


def standing(gallery):
    return {person.name: (person.card, person.suspended) for person in gallery.people()}


@pytest.mark.parametrize(("name", "other"), [("host", {"Di": (None, False)}), ("front", {"Eve": ("9", False)})])
def test_galleries_keys_and_logs_open_whole(site, name, other):
    with Gallery.open(site / name, key_file=site / f"{name}.key") as gallery:
        assert standing(gallery) == {"Ada": ("123/45678", False), "Bo": (None, True), **other}
        assert (gallery.template_count(), find_damage(gallery), find_log_damage(gallery)) == (3, [], None)


def test_an_old_backup_undoes_no_revocation_of_the_old_release(site):
    restore(site / "host.backup", site / "host", "format 1 fixture", key_file=site / "host.key", replace=True)
    with Gallery.open(site / "host", key_file=site / "host.key") as gallery:
        assert standing(gallery) == {"Ada": ("123/45678", False), "Bo": (None, True), "Di": (None, False)}


@pytest.mark.fleet
@pytest.mark.usefixtures("new_fleet")
def test_a_fleet_goes_on_where_it_was(site):
    with UpgradedFleet(site) as fleet, closing(Node(site / "front", SPACE)) as door:
        assert {one.name: one.state == "revoked" for one in overview.doors(fleet.registry)}["stolen"]
        old = invitation_of(door.gallery)
        moved = replace(old, credentials=replace(old.credentials, servers=(fleet.address,)))
        door.gallery.set_state(INVITATION, msgpack.encode(moved))
        fleet.call(fleet.refill)
        fleet.host.start()
        door.start()
        [request] = overview.requests(fleet.registry)
        eve = fleet.admin.requests.approve(request.id, ["chemists"], None).person
        until(lambda: door.obstacle(eve) is None and fleet.host.events(types=("denied",)))
        assert [event.name for event in fleet.host.events(types=("granted", "denied"))] == ["Ada", "Bo"]
        new = fleet.door("new", "lab").start()
        until(lambda: new.obstacle(eve) is None)
        assert new.contents() == door.contents() == fleet.host.contents(fleet.group)
        assert not new.gallery.person(eve.id).suspended
        fleet.host.stop()
