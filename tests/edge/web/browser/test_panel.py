"""Where an access panel decides: libosdp's own control panel, on a pseudo-terminal."""

import re

import pytest
from playwright.sync_api import expect

from tests.edge.terminal.doors.test_osdp import CARD, CARD_DATA, GREEN, KEY, RED, Cable, Panel, osdp
from tests.edge.web.browser.rig import EMPTY_DOORWAY
from tests.edge.web.support import EILEEN, at_the_door, eventually, jpeg


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    cable = Cable(tmp_path_factory.mktemp("bus") / "rs485")
    panel = Panel(cable, KEY, 0, [osdp.LibFlag.EnforceSecure])
    panel.port = cable.port
    yield panel
    panel.stop()
    cable.unplug()


@pytest.fixture(scope="module")
def settings(panel):
    (key_file := panel.port.with_name("osdp.key")).write_text(KEY.hex())
    return f'[osdp]\nport = "{panel.port}"\nkey_file = "{key_file}"\nverdict_s = 30\n'


def test_only_the_panels_yes_is_a_welcome(panel, console, screen, terminal, site):
    site.enrol(EILEEN, jpeg(EILEEN), card=CARD)
    console.open("live").sees("A panel decides")
    expect(console.main.get_by_role("button")).to_have_text(["Lock down"])
    for visits, (colour, shown, logged) in enumerate(
        [(RED, "Access refused", "Panel denied"), (GREEN, re.compile(rf"Welcome\s+{EILEEN}"), "Panel granted")], 1
    ):
        terminal.camera.show(at_the_door("mask"))
        eventually(lambda visits=visits: panel.field("data") == [CARD_DATA] * visits)
        expect(screen.main).to_have_text("Checking")
        panel.led(colour, temporary=True)
        expect(screen.main).to_have_text(shown)
        console.sees(logged)
        terminal.camera.show(EMPTY_DOORWAY)
        expect(screen.main).to_have_text("Look here to enter")
        eventually(lambda: site.api.get("/screen").json()["state"] == "idle")
