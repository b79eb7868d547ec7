"""The console and the screen in Chromium, beside a real door. FACELATCH_SCREENSHOTS names a folder for pictures."""

import csv
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from edge.gallery.records import Person
from edge.gallery.store import Gallery
from tests.edge.web.support import AWKWARD_NAMES, EILEEN, GRACE, PASSWORD, door_config, jpeg, running, write_visits

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 740}

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")


class Console:
    def __init__(self, browser):
        self.browser, self.errors = browser, []
        self.page = self.new_page()

    def new_page(self):
        """With cookies of its own. A refusal is logged by the browser, and is no error of ours."""
        page = self.browser.new_page(viewport=WIDE, locale="en-GB", timezone_id="Europe/Madrid")
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: self.errors.append(f"a script ran: {dialog.message}"))
        page.on(
            "console",
            lambda line: line.type == "error" and "Failed to load" not in line.text and self.errors.append(line.text),
        )
        return page

    def go(self, title, heading=None):
        self.page.get_by_role("navigation").get_by_role("link", name=title).click()
        expect(self.page.get_by_role("heading", level=1)).to_contain_text(heading or title)

    def press(self, name):
        within = self.page.locator("dialog") if self.page.locator("dialog").count() else self.page
        within.get_by_role("button", name=name, exact=True).click()

    def type(self, **values):
        for name, value in values.items():
            self.page.locator(f"[name={name}]").last.fill(value)

    def choose(self, name, **files):
        payloads = [{"name": f"{stem}.jpg", "mimeType": "image/jpeg", "buffer": data} for stem, data in files.items()]
        self.page.locator(f"[name={name}]").set_input_files(payloads)

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def look(self, name, page=None):
        """The page must fit a phone's width."""
        page, folder = page or self.page, os.environ.get("FACELATCH_SCREENSHOTS")
        for label, size, scheme in (("wide", WIDE, "light"), ("narrow", NARROW, "dark")):
            page.set_viewport_size(size)
            if folder:
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=Path(folder, f"{name}-{label}.png"), full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
        page.set_viewport_size(WIDE)


@pytest.fixture
def console():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        # Chromium may resolve no name, so it reaches nothing but the test's own server.
        isolated = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        console = Console(playwright.chromium.launch(executable_path=CHROMIUM, args=isolated))
        yield console
        console.browser.close()
    assert console.errors == []


def set_up(console, server):
    console.page.goto(server.printed(r"administrator: (\S+)\n"))
    console.type(name="admin", password=PASSWORD, again=PASSWORD)
    console.look("set-up")
    console.page.locator("[name=again]").press("Enter")
    console.sees("Log out")


def test_from_set_up_to_a_refusal_in_the_exported_log(console, tmp_path, bundle):
    Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space).close()
    config, page = door_config(tmp_path, write_visits(tmp_path / "visits.mp4", 90)), console.page
    with running(tmp_path, "run", "--config", config, "--real-time") as server:
        set_up(console, server)
        console.press("Log out")
        expect(page.get_by_label("Name")).to_be_focused()
        page.keyboard.type("admin")
        page.keyboard.press("Tab")
        page.keyboard.type("not the password\n")
        console.sees("Wrong name or password")
        console.look("log-in")
        console.type(password=PASSWORD)
        console.press("Log in")

        console.go("Accounts")
        console.press("New visitor screen link")
        console.press("Create")
        screen, link = console.new_page(), page.get_by_label("Link", exact=True).input_value()
        page.keyboard.press("Escape")
        screen.goto(f"{server.url}/screen")
        expect(screen.get_by_text("needs a new link")).to_be_visible()
        screen.goto(link)

        console.go("Enrol")
        console.type(name=EILEEN)
        console.press("Use the door's camera")
        console.sees("the face is covered")
        console.choose("photos", portrait=jpeg(EILEEN), sunglasses=jpeg(EILEEN, "sunglasses"))
        console.press("Enrol")
        console.sees("is enrolled, with 1 photo")
        console.look("enrol")

        console.go("Live", "Front door")
        expect(page.locator(".recent li", has_text="Granted").first).to_contain_text(EILEEN)
        expect(page.locator(".card:has(.visitor)")).to_contain_text(
            re.compile(f"{EILEEN}Covered: .*mouth.*Score .*Welcome")
        )
        console.look("live")
        expect(screen.get_by_role("main")).to_have_text(re.compile(rf"^\s*Welcome\s+{EILEEN}\s*$"))
        console.look("screen-welcome", screen)

        console.go("People")
        page.get_by_role("link", name=EILEEN).click()
        console.press("Suspend")
        console.press("Suspend")
        console.sees("Reinstate")
        console.look("person")
        console.go("Audit log")
        expect(page.get_by_role("row").filter(has_text="Denied").filter(has_text="Suspended").first).to_be_visible()
        expect(screen.get_by_role("main")).to_have_text("Access refused")
        console.look("log")
        with page.expect_download() as download:
            console.press("Export CSV")
        with Path(download.value.path()).open(encoding="utf-8-sig") as file:
            rows = [(row["type"], row["reason"], row["name"]) for row in csv.DictReader(file)]
        story = [("admin", "person_added", EILEEN), ("granted", "match", EILEEN), ("admin", "person_suspended", EILEEN)]
        places = [rows.index(row) for row in (*story, ("denied", "suspended", ""))]
        assert places == sorted(places)

        console.go("Health")
        expect(page.locator(".chart")).to_have_count(2)
        console.look("health")
        console.press("Download a backup")
        console.type(passphrase=PASSWORD, again=PASSWORD)
        with page.expect_download() as download:
            console.press("Download")
        assert zipfile.is_zipfile(download.value.path())
        console.go("Live", "Front door")
        console.press("Lock down")
        expect(screen.get_by_role("main")).to_have_text("This door is locked down")
        console.look("screen-lockdown", screen)
    expect(screen.get_by_role("main")).to_have_text("Out of service")
    console.sees("State unknown")


def test_the_other_pages_with_awkward_names(console, tmp_path):
    markup, formula, _ = AWKWARD_NAMES
    page, folder = console.page, tmp_path / "staff"
    folder.mkdir()
    with (folder / "staff.csv").open("w", newline="") as file:
        rows = [(markup, "1.jpg", "2099-12-31"), (formula, "2.jpg", ""), (GRACE, "3.jpg", "")]
        csv.writer(file).writerows([("name", "photo", "valid_until"), *rows])
    for number, photo in enumerate((jpeg(EILEEN), jpeg(GRACE), jpeg(GRACE, "mask")), 1):
        (folder / f"{number}.jpg").write_bytes(photo)
    with running(tmp_path, "serve", "--gallery", tmp_path / "gallery") as server:
        set_up(console, server)
        console.go("Import")
        page.locator("[name=folder]").set_input_files(folder)
        console.look("import")
        console.press("Upload and try")
        console.sees("the face is covered")
        console.look("import-tried")
        console.press("Import 2 people")
        console.sees("Imported")

        console.go("Schedules")
        console.press("New schedule")
        console.type(name=markup)
        console.press("Add hours")
        console.type(start="22:00", end="06:00")
        console.look("schedule-editor")
        console.press("Save")
        console.sees("Sat, Sun 22:00-06:00")
        console.look("schedules")

        console.go("Try a photo")
        console.choose("photo", masked=jpeg(EILEEN, "mask"))
        console.sees("Recognised")
        console.look("identify")
        page.get_by_role("link", name=markup).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(markup)
        expect(page.get_by_label("Last day")).to_have_value("2099-12-31")
        console.type(card="12/3456", groups="staff, night shift", valid_until="2098-06-30")
        page.get_by_label("Schedule").select_option(markup)
        console.press("Save")
        console.sees("Person updated")
        expect(page.get_by_label("Last day")).to_have_value("2098-06-30")

        with Gallery.open(tmp_path / "gallery") as gallery, gallery.transaction():
            for number in range(60):
                gallery.add_person(Person(name=f"Filler {number:02}", external_id=f"{number:03}"))
        console.go("People")
        console.look("people")
        console.press("Next")
        console.sees("51 to 62 of 62 people")
        page.get_by_role("heading", level=1).press("/")
        page.keyboard.type("hyperlink")
        expect(page.locator("tbody a")).to_have_text([formula])
        page.locator("tbody a").press("Enter")
        console.press("Erase")
        console.press("Erase for good")
        console.sees("of 61 people")
        console.go("Audit log")
        console.press("Older entries")
        console.sees(markup)
        expect(page.locator("main img")).to_have_count(0)

        console.go("Accounts")
        console.press("Add an account")
        console.type(name="reception", password=PASSWORD)
        console.press("Add")
        console.sees("reception")
        console.press("New API token")
        console.type(name=markup)
        console.press("Create")
        console.sees("Copy it now")
        page.keyboard.press("Escape")
        console.sees("Revoke")
        console.look("accounts")
        console.press("Log out")
        console.type(name="reception", password=PASSWORD)
        console.press("Log in")
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
            ["People", "Schedules", "Audit log", "Health", "Accounts"]
        )
