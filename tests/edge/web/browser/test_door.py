"""A guard's pages and the visitor's screen, with a terminal's process and a camera on RTSP."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import httpx2
import pytest
from playwright.sync_api import expect

from edge.terminal.audit import AuditLog
from edge.terminal.config import VisitSettings
from edge.terminal.events import Event
from tests.edge.web.browser.rig import EMPTY_DOORWAY
from tests.edge.web.support import EILEEN, GRACE, at_the_door, eventually, jpeg


@pytest.fixture(scope="module")
def settings():
    return '[screen]\nout_of_service = "Fuera de servicio"\nunlocked = "Pase"\n[audit]\nrefusal_picture_days = 1\n'


@contextmanager
def frozen(terminal):
    os.kill(terminal.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(terminal.process.pid, signal.SIGCONT)


@contextmanager
def all_frozen(terminal):
    pids = [terminal.process.pid, *terminal.children()]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def killed(terminal):
    terminal.process.kill()
    terminal.process.wait()
    try:
        yield
    finally:
        terminal.start()


@contextmanager
def without_its_camera(terminal):
    terminal.camera.stop()
    try:
        yield
    finally:
        terminal.camera.start()


class Watch:
    """Live, Health and the screen."""

    def __init__(self, browser, site):
        options = {"service_workers": "allow"}
        self.live, self.health = (
            browser.tab(site.url, site.session, **options).open(place) for place in ("live", "health")
        )
        self.screen = browser.tab(site.url, **options).open(site.screen_link)
        self.tabs = (self.live, self.health, self.screen)

    def shows(self, *, working, within_s):
        deadline, trouble = time.monotonic() + within_s, re.compile("State unknown|Needs attention")
        for locator, good, bad in (
            (self.live.main.locator(".heading"), re.compile(r"^Front doorLocked"), trouble),
            (self.live.main.locator(".viewfinder"), "", re.compile("[Nn]o picture")),
            (self.health.main.locator(".heading"), re.compile("All is well"), trouble),
            (self.screen.main, "Look here to enter", "Fuera de servicio"),
        ):
            expect(locator).to_have_text(good if working else bad, timeout=max(1000 * (deadline - time.monotonic()), 1))
        return within_s + time.monotonic() - deadline


# The promise of five seconds needs a machine that is not busy with other things.
@pytest.mark.parametrize(
    ("outage", "within_s"),
    [(frozen, 30), (killed, 30)]
    + [pytest.param(outage, 5, marks=pytest.mark.slow) for outage in (frozen, all_frozen, without_its_camera, killed)],
)
def test_an_outage_shows_and_pages_recover_even_if_opened_during_it(browser, terminal, site, outage, within_s):
    watch = Watch(browser, site)
    watch.shows(working=True, within_s=40)
    for tab in watch.tabs:
        eventually(lambda tab=tab: tab.page.evaluate("caches.match(location.pathname).then(Boolean)"))
    with outage(terminal):
        noticed_s = watch.shows(working=False, within_s=within_s)
        if outage is not without_its_camera:
            watch.live.sees(re.compile(r"Last updated \d+ s ago"))
        if outage is frozen and within_s > 5:
            watch.live.look("live-frozen")
        for tab in watch.tabs:
            tab.page.reload()
        if outage in (killed, all_frozen):  # nobody is there to say who is logged in
            for tab in (watch.live, watch.health):
                tab.sees(
                    re.compile("The terminal (cannot be reached|has not answered|does not answer)"), 1000 * within_s
                )
            expect(watch.screen.main).to_have_text("Fuera de servicio", timeout=1000 * within_s)
        else:
            watch.shows(working=False, within_s=within_s)
    recovered_s = watch.shows(working=True, within_s=within_s)
    print(f"{outage.__name__}: shown in {noticed_s:.1f} s, recovered in {recovered_s:.1f} s")


@pytest.mark.parametrize("outage", [frozen, all_frozen])
def test_an_unlock_sent_to_a_stalled_terminal_never_opens_the_door(console, terminal, site, outage):
    console.open("live").sees("Locked")
    before = site.events(limit=1)[0]["seq"]
    with ThreadPoolExecutor() as pool:
        with outage(terminal):
            # On a new connection: the server closes one that has been idle, and the request with it.
            scripted = pool.submit(
                httpx2.post, f"{site.url}/api/door/unlock", headers=site.api.headers, timeout=60, trust_env=False
            )
            console.press("Unlock")
            console.sees(re.compile("does not answer(; the command has expired|, so this may not have been done)"))
        assert scripted.result().status_code in (409, 503)
    site.wait_until_healthy()
    assert site.events(type="denied", after=before)[0]["reason"] == "stale"
    assert site.events(type="granted", after=before) == []


def test_the_screen_follows_the_controls_and_only_its_own_button_ends_a_lockdown(console, screen, site):
    console.open("live").press("Hold open")
    console.confirm("Anybody can walk in", "Hold open")
    expect(screen.main).to_have_text("This door is open")
    console.press("End hold-open")

    console.press("Hold open")
    site.api.put("/door/mode", json={"mode": "lockdown"}).raise_for_status()
    console.confirm("Anybody can walk in", "Hold open")
    console.sees("end the lockdown first")
    expect(screen.main).to_have_text("This door is locked down")
    screen.look("screen-lockdown")
    console.press("End lockdown")
    console.confirm("can enter again", "End lockdown")
    expect(screen.main).to_have_text("Look here to enter")
    modes = [event["reason"] for event in site.events(type="mode", limit=4)]
    assert modes == ["normal", "lockdown", "normal", "hold_open"]

    console.press("Unlock")
    expect(screen.main).to_have_text("Pase")


def test_enrolment_at_the_door_is_no_refusal(console, screen, terminal, site):
    before = site.events(limit=1)[0]["seq"]
    console.open("enrol").type(name=EILEEN)
    console.press("Use the door's camera")
    eventually(lambda: site.api.get("/screen").json()["state"] == "enrolling")
    terminal.camera.show(at_the_door())
    expect(screen.main).to_contain_text("Enrolling")
    console.sees(re.compile("is enrolled, with|no face was found"))
    if console.page.get_by_text("no face was found").count():  # on a busy machine, the stream lags the whole capture
        console.press("Use the door's camera")
    console.sees("is enrolled, with")
    terminal.camera.show(EMPTY_DOORWAY)
    logged = [event["reason"] for event in site.events(after=before) if event["type"] != "granted"]
    assert logged[-1] == "enrolment_at_door" and site.events(after=before, type="denied") == []


def clear_the_doorway(terminal, site):
    """Whoever is shown next then begins a visit of their own."""
    terminal.camera.show(EMPTY_DOORWAY)
    eventually(lambda: (site.api.get("/door/live").json() or {}).get("faces") == [])
    time.sleep(VisitSettings().leave_s + 0.5)
    eventually(lambda: site.api.get("/screen").json()["state"] != "enrolling")


def test_a_masked_visit_is_seen_everywhere_and_ends_up_in_their_export(console, screen, terminal, site):
    clear_the_doorway(terminal, site)
    eileen = site.enrol(EILEEN, jpeg(EILEEN))
    page = console.open("live").page
    terminal.camera.show(at_the_door("mask"))
    expect(screen.main).to_have_text(re.compile(rf"^\s*Welcome\s+{EILEEN}\s*$"))
    expect(page.locator(".recent li", has_text="Granted").first).to_contain_text(EILEEN)
    expect(page.locator(".visitor")).to_contain_text(re.compile(f"{EILEEN}Covered: .*mouth.*Score "))
    console.look("live")
    clear_the_doorway(terminal, site)
    console.go("Health")
    expect(page.locator(".chart")).to_have_count(2)
    console.look("health")

    console.open(f"person/{eileen}").press("Suspend")
    console.confirm("The door refuses them", "Suspend")
    terminal.camera.show(at_the_door("mask"))
    expect(screen.main).to_have_text("Access refused")
    history = console.download_json("Export their data")["events"]
    assert {"match", "person_suspended"} <= {event["reason"] for event in history}


def test_the_review_says_why_each_was_refused_and_who_needs_second_tries(console, terminal, site):
    clear_the_doorway(terminal, site)
    grace = site.enrol(GRACE, jpeg(GRACE))
    with AuditLog(site.gallery) as audit:
        for attempt in (1, 2, 3):
            audit.append(
                Event(type="granted", reason="match", person_id=grace, name=GRACE, details={"attempt": attempt})
            )
        audit.append(Event(type="denied", reason="outside_schedule", person_id=grace, name=GRACE))
    console.open("refusals")
    terminal.camera.show(at_the_door())
    newest = console.page.locator(".log tbody tr").first
    expect(newest).to_contain_text("matched nobody")
    terminal.camera.show(EMPTY_DOORWAY)
    expect(newest.get_by_role("img")).to_have_js_property("naturalWidth", 112)
    expect(console.rows(GRACE).first.get_by_role("cell")).to_have_text([GRACE, "2 of 3 entries"])
    console.look("refusals")
    console.type(person="hopper")
    expect(console.page.locator(".log tbody tr")).to_have_text([re.compile(f"Outside schedule{GRACE}They were")])


def test_somebody_who_declines_gets_a_card_and_pin_which_are_rehearsed(console, screen, site):
    console.open("enrol").page.get_by_text("Card, hours and consent").click()
    console.type(name=GRACE, card="12/345")
    console.field("without_face").select_option("card_and_pin")
    console.press("Enrol")
    console.marks("pin", "They need a PIN")
    console.type(pin="739182")
    console.press("Enrol")
    console.sees("is enrolled")
    console.go("Live")
    for pin, shown, logged in (("111111", "Access refused", "wrong_pin"), ("739182", GRACE, "card_and_pin")):
        console.press("Present a card")
        console.type(card="12/345", pin=pin)
        console.press("Present")
        expect(screen.main).to_contain_text(shown)
        eventually(lambda logged=logged: site.events(type=["granted", "denied"], limit=1)[0]["reason"] == logged)


def test_the_live_view_and_the_first_run_name_a_camera_on_its_side(console, terminal):
    turned = EMPTY_DOORWAY.copy()
    turned[:, 80:560] = cv2.rotate(at_the_door()[:, 80:560], cv2.ROTATE_90_CLOCKWISE)
    terminal.camera.show(turned)
    console.open("live").sees("The camera is on its side")
    console.sees("Add 270 to rotation.")
    console.look("live-turned")
    expect(console.open("start").page.get_by_role("listitem").filter(has_text="aim")).to_contain_text("on its side")
