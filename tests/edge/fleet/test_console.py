"""The Doors page and its routes."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from edge.fleet import overview
from edge.fleet.sync_process import Vitals
from edge.gallery.records import Person
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event
from edge.web.services import Services
from edge.web.settings import ServerSettings
from tests.edge.fleet.rig import STARTER_MAP, face, until
from tests.edge.web.conftest import Web
from tests.edge.web.support import running
from tests.edge.web.test_browser import CHROMIUM, console, set_up  # noqa: F401

pytestmark = pytest.mark.fleet


@pytest.fixture
def fleet(new_fleet, bundle):
    """Doors in four states, and an enrolment from one."""
    with new_fleet(space=bundle.manifest.feature_space) as fleet:
        fleet.admin.set_group("laboratory", ["chemists"])
        fleet.enrol_many(5, STARTER_MAP)
        front, lab, old = fleet.door("Front"), fleet.door("Lab <b>2", "laboratory"), fleet.door("Yard", space="old")
        fleet.door("Roof")
        fleet.front = front
        lab.vitals = Vitals("starter", {"camera": "no picture for 40 s"})
        lab.gallery.add_person(Person(name="Ada <i>", card="12/345"), [face(STARTER_MAP)])
        for node in (fleet.host, front, lab, old):
            node.start()
        with AuditLog(front.gallery) as audit:
            audit.append(Event(type="forced"))
        states = {"Front": "ok", "Lab <b>2": "faulty", "Yard": "other_trunk", "Roof": "invited"}
        until(lambda: {door.name: door.state for door in overview.doors(fleet.registry)} == states)
        until(lambda: overview.requests(fleet.registry))
        yield fleet


def test_the_routes_and_their_roles(fleet):
    with closing(
        Services(ServerSettings(gallery=str(fleet.host.folder), key_file=str(fleet.host.key_file), backend="cpu"))
    ) as services:
        web = Web(services)
        viewer, operator = web.client("viewer"), web.client("operator")
        assert web.client().get("/api/fleet").status_code == 401
        shown = viewer.get("/api/fleet").json()
        front, request = shown["doors"][0], f"/api/fleet/requests/{shown['requests'][0]['id']}"
        assert (front["name"], front["lag"], front["people"], front["bundle"]) == ("Front", 0, 5, "starter")
        assert viewer.post(request, json={"groups": []}).status_code == 403
        assert operator.post(request, json={"groups": ["chemists"]}).status_code == 204
        assert operator.delete(request).status_code == 422
        assert web.events(reason="person_added")[0]["details"]["note"] == "enrolled at Lab <b>2"
        assert web.admin.put("/api/fleet/groups", json={"name": "all", "admits": []}).status_code == 422
        assert operator.delete(f"/api/fleet/doors/{front['id']}").status_code == 403
        assert web.admin.delete(f"/api/fleet/doors/{front['id']}").status_code == 204
        until(lambda: viewer.get("/api/fleet").json()["doors"][-1]["state"] == "revoked")
        assert "test administrator" in web.events(reason="door_revoked")[0]["details"]["actor"]


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
def test_the_page_of_a_server_that_publishes_by_itself(fleet, console, tmp_path):  # noqa: F811
    fleet.host.stop()
    with running(tmp_path, "serve", *fleet.host.options) as server:
        set_up(console, server)
        console.go("Doors")
        for text in ("Ada <i>", "Lab <b>2", "Camera: no picture for 40 s", "so it takes no templates"):
            console.sees(text)
        console.look("doors")
        console.press("Approve")
        console.type(groups="chemists")
        console.press("Approve")
        until(lambda: "Ada <i>" in fleet.front.names())
        console.page.get_by_role("link", name="Front").click()
        expect(console.page.get_by_role("row", name="Forced")).to_contain_text("Front")
        console.look("doors-log")
