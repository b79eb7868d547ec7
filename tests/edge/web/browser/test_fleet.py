"""The Doors page and its routes, with a real NATS server."""

import re
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from edge.fleet import joining, overview
from edge.fleet.sync_process import Vitals
from edge.gallery.records import Person
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event
from edge.web.services import Services
from edge.web.settings import ServerSettings
from tests.edge.fleet.conftest import new_fleet  # noqa: F401
from tests.edge.fleet.rig import STARTER_MAP, face, until
from tests.edge.web.browser.rig import Camera, Site, Terminal
from tests.edge.web.conftest import Web
from tests.edge.web.support import EILEEN, PASSWORD, at_the_door, jpeg, running

pytestmark = pytest.mark.fleet


@pytest.fixture
def fleet(new_fleet, bundle):  # noqa: F811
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
        until(lambda: viewer.get("/api/fleet").json()["doors"][-1]["state"].startswith("revok"))
        assert "test administrator" in web.events(reason="door_revoked")[0]["details"]["actor"]


@pytest.mark.parametrize("erased", [False, True])
def test_an_approval_undoes_no_edit_or_erasure(fleet, erased):
    settings = ServerSettings(gallery=str(fleet.host.folder), key_file=str(fleet.host.key_file), backend="cpu")
    with closing(Services(settings)) as services:
        admin, (request,) = Web(services).admin, overview.requests(fleet.registry)
        here = f"/api/people/{fleet.enrol(request.name, face(STARTER_MAP), card=request.card).id}"
        admin.patch(here, json={"suspended": True}).raise_for_status()
        if erased:
            admin.delete(here).raise_for_status()
        assert admin.post(f"/api/fleet/requests/{request.id}", json={"groups": ["chemists"]}).status_code in (409, 422)
        found = admin.get("/api/people", params={"q": request.name}).json()["people"]
        assert [person["access"] for person in found] == ([] if erased else ["suspended"])


def test_from_set_up_to_an_approval_on_a_host_that_publishes_by_itself(fleet, browser, tmp_path):
    fleet.host.stop()
    with running(tmp_path, "serve", *fleet.host.options) as server:
        console = browser.tab(server.url).open(server.printed(r"administrator: (\S+)\n"))
        console.type(name="admin", password=PASSWORD, again=PASSWORD)
        console.look("set-up")
        console.press("Create the administrator")
        console.go("Doors")
        for text in ("Ada <i>", "Lab <b>2", "Camera: no picture for 40 s", "so it takes no templates"):
            console.sees(text)
        console.look("doors")

        console.press("New door group")
        console.type(name="laboratory", admits="everybody else")
        console.press("Save")
        console.marks("name", "already")
        console.press("Cancel")
        console.press("Edit all")
        console.field("everybody").uncheck()
        console.type(admits="chemists")
        console.press("Save")
        console.confirm(re.compile("Lose them.*Filler 0.*Filler 4"), "Change")
        expect(console.page.locator("dialog")).to_have_count(0)

        console.press("Approve Ada <i>")
        console.press("Next")
        console.confirm("they can open no door", "Cancel")
        console.type(groups="chemists")
        console.press("Next")
        console.confirm("They can open the doors of", "Approve")
        until(lambda: "Ada <i>" in fleet.front.names())
        console.page.get_by_role("link", name="Front").click()
        expect(console.rows("Forced")).to_contain_text("Front")
        console.open("log")
        expect(console.rows("Person added", "Ada <i>").first).to_be_visible()
        expect(console.rows("erased")).to_have_count(0)


def test_a_revoked_door_that_has_not_heard_is_not_called_well(new_fleet, bundle, browser, tmp_path):  # noqa: F811
    with new_fleet(space=bundle.manifest.feature_space) as fleet:
        door = fleet.door("Front").start()
        with (
            running(tmp_path, "serve", *fleet.host.options) as server,
            closing(Site(fleet.host.gallery, server.url)) as site,
        ):
            console = browser.tab(site.url, site.session).open("doors")
            expect(console.rows("Front")).to_contain_text("Working", timeout=60_000)
            door.stop()
            console.press("Revoke Front")
            console.confirm("once it has heard", "Revoke")
            expect(console.rows("Front")).to_contain_text(re.compile("has not heard.*can admit people until"))
            console.sees("1 door needs attention")
            console.go("Health")
            expect(console.main.locator(".heading")).to_contain_text("Needs attention")


@pytest.mark.slow
def test_one_enrolment_at_the_host_reaches_two_running_doors(new_fleet, bundle, browser, tmp_path):  # noqa: F811
    with ExitStack() as stack:
        fleet = stack.enter_context(new_fleet(space=bundle.manifest.feature_space))
        fleet.admin.set_group("laboratory", ["chemists"])
        camera = Camera(tmp_path / "camera")
        stack.callback(camera.stop)
        for name, group in (("Front", "all"), ("Lab", "laboratory")):
            (tmp_path / name).mkdir()
            door = Terminal(tmp_path / name, camera, name=name)
            joining.join(door.gallery, joining.read_invitation(fleet.invite(name, group)))
            stack.enter_context(closing(door.start()))
        server = stack.enter_context(running(tmp_path, "serve", *fleet.host.options))
        site = stack.enter_context(closing(Site(fleet.host.gallery, server.url)))
        site.enrol(EILEEN, jpeg(EILEEN))
        console = browser.tab(site.url, site.session).open("doors")
        expect(console.rows("Front").locator("[data-label=People]")).to_have_text("1", timeout=90_000)
        console.sees("All is well", 90_000)
        camera.show(at_the_door("mask"))
        console.open("log")
        expect(console.rows("Granted")).to_have_text([re.compile(f"Front.*{EILEEN}")])
        expect(console.rows("Lab", "Denied").first).to_be_visible()
