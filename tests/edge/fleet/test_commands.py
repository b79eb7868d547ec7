"""`facelatch fleet`, as an administrator uses it."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

from edge.bundle import STARTER
from edge.fleet.registry import Door, Registry, Request
from edge.fleet.servers import Address, server_config
from edge.fleet.sync_process import SyncProcess, Vitals
from edge.fleet.wire import Enrolment
from edge.gallery.records import Person, Template, utc_now
from edge.gallery.store import Gallery
from edge.samples import portraits
from edge.web.services import Services
from edge.web.settings import ServerSettings
from tests.edge.fleet.rig import SPACE, STARTER_MAP, Node, Server, face, free_port, until
from tests.edge.web.conftest import Web

pytestmark = pytest.mark.fleet
DEPLOY = Path(__file__).parents[3] / "deploy" / "fleet"


@pytest.fixture
def host(tmp_path, bundle):
    with closing(Node(tmp_path / "host", bundle.manifest.feature_space)) as host:
        yield host


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.usefixtures("new_fleet")
def test_from_init_to_revocation(facelatch, host, tmp_path):
    def at_host(*words):
        return facelatch("fleet", *words, *host.options)

    invitation, at_door = tmp_path / "front.invitation", ("--gallery", tmp_path / "door")
    host.gallery.add_person(Person(name="Ada", groups=("staff",)), [face(STARTER_MAP)])
    assert at_host("init", tmp_path / "servers", "--server", f"127.0.0.1:{free_port()}").exit_code == 0
    assert "nothing is being published" in at_host("group", "set", "site", "--admit", "staff").stderr
    assert at_host("invite", "[red]front", "--group", "site", "-o", invitation).exit_code == 0
    assert invitation.stat().st_mode & 0o777 == 0o600
    invitation.write_bytes(b"\xef\xbb\xbf" + invitation.read_bytes().replace(b"\n", b"\r\n"))
    assert facelatch("fleet", "join", invitation, *at_door).exit_code == 0
    assert "not yet confirmed" in facelatch("fleet", "status", *at_door).stdout
    assert [door["state"] for door in records(at_host("status", "--json"))] == ["invited"]

    with ExitStack() as running:
        running.callback(Server(tmp_path / "servers" / "server-1").kill)
        door = running.enter_context(Gallery.open(tmp_path / "door"))
        running.enter_context(SyncProcess(host.gallery))
        running.enter_context(SyncProcess(door, lambda: Vitals("starter", {"camera": "unplugged\x1b[2J"})))
        until(lambda: records(at_host("status", "--json"))[0]["state"] == "faulty", 60, 0.2)
        shown = at_host("status")
        assert shown.exit_code == 1
        assert all(text in shown.stdout for text in ("[red]front", "starter", r"camera: unplugged\x1b[2J"))
        assert facelatch("fleet", "status", *at_door).exit_code == 0

        bob = door.add_person(Person(name="Bob"), [face(STARTER_MAP)])
        (request,) = until(lambda: records(at_host("requests", "--json")), pause_s=0.2)
        assert (request["id"], request["door_admits"]) == (bob.id, ["staff"])
        assert at_host("approve", bob.id, "--group", "staff").stdout == "enrolled Bob, in staff\n"
        assert "no request" in at_host("reject", bob.id).stderr

        assert at_host("revoke-door", "[red]front", "--yes").exit_code == 0
        until(lambda: "revoked" in facelatch("fleet", "status", *at_door).stdout, pause_s=0.2)
    assert records(at_host("group", "list", "--json"))[0]["key_epoch"] == 2
    assert "fl.events" not in (tmp_path / "servers" / "server-1" / "users.conf").read_text()


@pytest.mark.usefixtures("new_fleet")
def test_the_sync_process_ends_with_its_parent(facelatch, host, tmp_path):
    facelatch("fleet", "init", tmp_path / "servers", "--server", f"127.0.0.1:{free_port()}", *host.options)
    command = [sys.executable, "-m", "edge.fleet", host.folder, host.key_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"no server took the connection" in process.stderr.readline()
        process.stdin.close()
        assert process.wait(30) == 0


def test_mistakes_are_named_and_change_nothing(facelatch, host, tmp_path):
    def refusal(*words, options=host.options):
        result = facelatch("fleet", *words, *options)
        assert result.exit_code == 2, result.output
        return result.stderr

    servers, invitation = tmp_path / "servers", tmp_path / "invitation"
    assert "is in no fleet" in refusal("status")
    assert "not a fleet's administration host" in refusal("requests")
    assert "not an address" in refusal("init", servers, "--server", 'a"\ninclude /etc/passwd')
    assert "or three or five" in refusal("init", servers, "--server", "a", "--server", "b")
    assert "0.01 to 366" in refusal("init", servers, "--server", "a", "--max-age", "nan")
    assert "not empty" in refusal("init", tmp_path, "--server", "a")
    assert facelatch("fleet", "init", servers, "--server", "127.0.0.1", *host.options).exit_code == 0
    assert "in a fleet already" in refusal("init", tmp_path / "more", "--server", "a")
    assert "either --admit or --everybody" in refusal("group", "set", "site")
    assert "no door group" in refusal("invite", "front", "--group", "site", "-o", invitation)
    facelatch("fleet", "group", "set", "site", "--everybody", *host.options)
    assert "No such folder" in refusal("invite", "front", "--group", "site", "-o", tmp_path / "missing" / "file")
    assert facelatch("fleet", "invite", "front", "--group", "site", "-o", invitation, *host.options).exit_code == 0
    assert "there is a door called" in refusal("invite", "front", "--group", "site", "-o", tmp_path / "second")
    assert "still has doors" in refusal("group", "remove", "site")
    assert "no door called" in refusal("revoke-door", "back", "--yes")
    assert "cannot also be" in refusal("join", invitation)
    for text in (b"", b"\xff", invitation.read_bytes().replace(b"CERTIFICATE", b"X"), b"[" * 100_000):
        (tmp_path / "bad").write_bytes(text)
        assert "not an invitation" in refusal("join", tmp_path / "bad", options=("--gallery", tmp_path / "door"))
    assert not Gallery.exists(tmp_path / "door")


def test_a_door_that_joins_anew_keeps_nobody_from_before(fleet, facelatch):
    fleet.admin.set_group("lab", ["chemists"])
    ada, door = fleet.enrol("Ada", groups=("chemists",)), fleet.door("front").start()
    fleet.enrol("Bob")
    fleet.host.start()
    until(lambda: door.names() == {"Ada", "Bob"})
    assert facelatch("fleet", "join", fleet.invite("lab door", "lab"), "--yes", *door.options).exit_code == 0
    until(lambda: door.obstacle(ada) is None)
    assert (door.names(), door.gallery.feature_space) == ({"Ada"}, SPACE)


def test_the_config_for_three_is_what_init_writes():
    servers = [Address.parse(f"nats-{number}.example.org") for number in (1, 2, 3)]
    assert (DEPLOY / "three-servers.conf").read_text().endswith(server_config(servers, 0))


def requests_at(host, facelatch, tmp_path, *faces):
    """Makes it a host, and returns the ids of a door's requests for these faces."""
    facelatch("fleet", "init", tmp_path / "servers", "--server", f"127.0.0.1:{free_port()}", *host.options)
    facelatch("fleet", "group", "set", "site", "--everybody", *host.options)
    facelatch("fleet", "invite", "front", "--group", "site", "-o", tmp_path / "invitation", *host.options)
    enrolments = [Enrolment(Person(name="Alias"), [one], host.gallery.feature_space) for one in faces]
    with Registry(host.gallery) as registry:
        (door,) = registry.all(Door)
        registry.put(*(Request(id=one.person.id, door=door.id, at=utc_now(), enrolment=one) for one in enrolments))
    return [one.person.id for one in enrolments]


def test_a_face_is_not_approved_under_a_second_name(facelatch, host, tmp_path, analyzer):
    def template(picture):
        return Template.from_map(analyzer.describe(picture, analyzer.find_in_photo(picture))[0].map)

    collins, hopper = portraits().values()
    host.gallery.add_person(Person(name="Collins", suspended=True), [template(collins)])
    again = [template(np.ascontiguousarray(collins[:, ::-1])) for _ in range(2)]
    twin, triplet, stranger, misfit = requests_at(host, facelatch, tmp_path, *again, template(hopper), face())

    def approve(*words):
        return facelatch("fleet", "approve", *words, *host.options)

    refused = approve(twin)
    assert refused.exit_code == 2 and "this is the face of Collins" in refused.stderr
    assert "does not fit" in approve(misfit).stderr
    assert approve(twin, "--allow-lookalike", " ").exit_code == 2
    assert host.gallery.count() == 1
    assert approve(stranger).exit_code == 0
    assert "looks like Collins" in approve(twin, "--allow-lookalike", "her twin").stderr

    with closing(
        Services(ServerSettings(gallery=str(host.folder), key_file=str(host.key_file), backend="cpu"))
    ) as site:
        web, route = Web(site), f"/api/fleet/requests/{triplet}"
        assert web.events(reason="person_added")[0]["details"]["note"].endswith("look-alike allowed: her twin")
        assert "this is the face of" in web.admin.post(route, json={"groups": []}).json()["detail"]
        assert web.admin.post(route, json={"groups": [], "allow_lookalike": "triplets"}).status_code == 204


def test_a_host_on_another_trunk_approves_nobody_unseen_by_default(facelatch, tmp_path):
    with closing(Node(tmp_path / "host", SPACE)) as host:
        (request,) = requests_at(host, facelatch, tmp_path, face())
        assert "another trunk" in facelatch("fleet", "approve", request, "--bundle", STARTER, *host.options).stderr
        assert "pass its --bundle" in facelatch("fleet", "approve", request, *host.options).stderr
        assert not host.names()
        assert facelatch("fleet", "approve", request, "--allow-lookalike", "checked", *host.options).exit_code == 0
        assert host.names() == {"Alias"}
