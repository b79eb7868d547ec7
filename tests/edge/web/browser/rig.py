"""A camera, a terminal's process and a browser, all real and all on loopback."""

import json
import os
import shutil
import subprocess
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import cv2
import httpx2
import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from edge.bundle import Bundle
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog
from edge.web.accounts import Accounts
from edge.web.routing import COOKIE
from tests.edge.fleet.rig import free_port
from tests.edge.web.support import FACELATCH, PASSWORD, Server, children_of, eventually

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE_MS = 20_000
SYSTEM_PYTHON = "/usr/bin/python3"
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 740}
EMPTY_DOORWAY = np.full((480, 640, 3), 128, np.uint8)

_NOTE_FOCUS = """
    for (const section of document.querySelectorAll("details")) section.open = true;
    window.controls = [...document.querySelectorAll("main :is(a, button, input, select, summary)")]
        .filter((one) => one.checkVisibility() && !one.disabled);
    for (const one of controls) one.onfocus = () => (one.reached = getComputedStyle(one).outlineStyle !== "none");
    document.querySelector("main").focus();
"""


class Camera:
    def __init__(self, folder):
        probe = [SYSTEM_PYTHON, "-c", "import gi; gi.require_version('GstRtspServer', '1.0')"]
        if not Path(SYSTEM_PYTHON).exists() or subprocess.run(probe, capture_output=True).returncode:
            pytest.skip("needs Debian's python3-gi and gir1.2-gst-rtsp-server-1.0")
        self._folder, self._port = folder, 0
        folder.mkdir()
        self.show(EMPTY_DOORWAY)
        self.start()
        self.address = f"rtsp://127.0.0.1:{self._port}/door"

    def show(self, picture):
        """With a flicker, or the terminal would call the picture frozen."""
        for number in (0, 1):
            cv2.imwrite(str(self._folder / "next.jpg"), cv2.add(picture, (3 * number,) * 3 + (0,)))
            (self._folder / "next.jpg").replace(self._folder / f"{number}.jpg")

    def start(self):
        command = [SYSTEM_PYTHON, Path(__file__).with_name("rtsp_camera.py"), str(self._port), self._folder]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self._port = int(self._process.stdout.readline())

    def stop(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()


class Terminal:
    """`facelatch run`. It keeps its port when it is started again."""

    def __init__(self, folder, camera, settings="", name="front door"):
        self.folder, self.camera, self._port = folder, camera, free_port()
        self.options = ("--gallery", folder / "gallery", "--key", folder / "gallery.key")
        space = Bundle().manifest.feature_space
        Gallery.open_or_create(folder / "gallery", space, key_file=folder / "gallery.key").close()
        self.gallery = Gallery.open(folder / "gallery", key_file=folder / "gallery.key")
        # Quick visits. The server keeps its priority, or a busy test machine would starve it.
        (folder / "terminal.toml").write_text(
            f'name = "{name}"\ngallery = "gallery"\nkey_file = "gallery.key"\nbackend = "cpu"\nthreads = 1\n'
            f'[camera]\nsource = "{camera.address}"\n[visit]\nleave_s = 0.5\nbackoff_after = 20\nbackoff_s = 1\n'
            "[access]\nclock = 'always'\nphotos_may_open_the_door = true\n"
            f"[metrics]\nenabled = false\n[web]\nport = {self._port}\nlow_priority = false\n{settings}"
        )

    def start(self):
        log, command = self.folder / "terminal.log", [*FACELATCH, "run", "--config", self.folder / "terminal.toml"]
        environment = os.environ | {"XDG_CACHE_HOME": str(self.folder / "cache")}
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        self.server = Server(self.process, log)
        self.url = self.server.url
        return self

    def children(self):
        return children_of(self.process.pid)

    def close(self):
        self.process.terminate()
        try:
            assert self.process.wait(30) == 0
            assert "Traceback" not in self.server.output, self.server.output
        finally:
            self.process.kill()
            self.gallery.close()


class Site:
    """An administrator's session and token on a running server."""

    def __init__(self, gallery, url):
        self.gallery, self.url = gallery, url
        with self.accounts() as accounts:
            accounts.add("admin", "administrator", PASSWORD, "test")
            self.session = accounts.log_in("admin", PASSWORD, "127.0.0.1").session
            secret = accounts.add_token("script", "administrator", "test")[1]
            self.screen_link = f"{url}/screen#{accounts.add_token('display', 'screen', 'test')[1]}"
        headers = {"Authorization": f"Bearer {secret}"}
        self.api = httpx2.Client(base_url=f"{url}/api", headers=headers, timeout=60, trust_env=False)

    def close(self):
        self.api.close()

    @contextmanager
    def accounts(self):
        with AuditLog(self.gallery) as audit, closing(Accounts(audit)) as accounts:
            yield accounts

    def enrol(self, name, photo, **details):
        reply = self.api.post("/people", data={"name": name, **details}, files={"photos": photo})
        return reply.raise_for_status().json()["id"]

    def events(self, **where):
        return self.api.get("/events", params=where).raise_for_status().json()["events"]

    def wait_until_healthy(self):
        eventually(lambda: self.api.get("/health").json()["healthy"] and self.api.get("/door/live").json(), 20)


class Tab:
    """One page of the browser. A refusal is logged by the browser, and is no error of ours."""

    def __init__(self, context, url, errors):
        self.page, self.url = context.new_page(), url
        self.page.on("pageerror", lambda error: errors.append(str(error)))
        self.page.on("dialog", lambda dialog: errors.append(f"a script ran: {dialog.message}"))
        self.page.on(
            "console",
            lambda line: line.type == "error" and "Failed to load" not in line.text and errors.append(line.text),
        )
        self.main = self.page.get_by_role("main")

    def open(self, place):
        self.page.goto(place if "://" in place else f"{self.url}/#/{place}")
        return self

    def log_in(self, name, password=PASSWORD):
        expect(self.page.get_by_label("Name")).to_be_focused()
        self.type(name=name, password=password)
        self.page.keyboard.press("Enter")

    def go(self, title):
        self.page.get_by_role("navigation").get_by_role("link", name=title).click()
        expect(self.page).to_have_title(f"{title} · facelatch")

    def press(self, name):
        """In the topmost dialog, or else on the page. That is settled anew at each try, as dialogs come and go."""
        place = self.page.locator("dialog[open], body:not(:has(dialog[open]))").last
        place.get_by_role("button", name=name, exact=True).click()

    def confirm(self, effect, verb):
        """Waits for a dialog that says `effect`."""
        dialog = self.page.locator("dialog", has_text=effect)
        dialog.get_by_role("button", name=verb, exact=True).click()
        expect(dialog).to_have_count(0)

    def field(self, name):
        return self.page.locator(f"[name={name}]").last

    def type(self, **values):
        for name, value in values.items():
            self.field(name).fill(value)

    def choose(self, name, **files):
        payloads = [{"name": f"{stem}.jpg", "mimeType": "image/jpeg", "buffer": data} for stem, data in files.items()]
        self.field(name).set_input_files(payloads)

    def sees(self, text, timeout=None):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible(timeout=timeout)

    def marks(self, name, words):
        """The error stands beside that field, which has the focus."""
        expect(self.field(name)).to_have_attribute("aria-invalid", "true")
        expect(self.page.locator(f".field:has([name={name}]) .error").last).to_contain_text(words)
        expect(self.field(name)).to_be_focused()

    def download(self, button):
        with self.page.expect_download() as download:
            self.press(button)
        return Path(download.value.path()).read_bytes()

    def download_json(self, button):
        return json.loads(self.download(button))

    def tab_to(self, name):
        for _ in range(100):
            self.page.keyboard.press("Tab")
            if self.page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).textContent") == name:
                return
        pytest.fail(f"the Tab key does not reach {name}")

    def controls_out_of_reach(self):
        """Those that the Tab key passes over, or that show no ring when it reaches them."""
        eventually(lambda: self.page.evaluate("[...document.querySelectorAll('data-feed')].every((one) => one.loaded)"))
        self.page.evaluate(_NOTE_FOCUS)
        while self.page.evaluate("document.activeElement.closest('main') !== null"):
            self.page.keyboard.press("Tab")
        return self.page.evaluate(
            "controls.filter((one) => one.isConnected && !one.reached).map((one) => one.outerHTML)"
        )

    def rows(self, *texts):
        rows = self.page.locator("tbody tr")
        for text in texts:
            rows = rows.filter(has_text=text)
        return rows

    def look(self, name):
        """It must fit a phone, and pass axe-core in light and dark. FACELATCH_SCREENSHOTS takes the pictures."""
        page, folder = self.page, os.environ.get("FACELATCH_SCREENSHOTS")
        for label, size, scheme in (("narrow", NARROW, "dark"), ("wide", WIDE, "light")):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            if folder:
                page.evaluate("scrollTo(0, 0)")
                page.screenshot(path=Path(folder, f"{name}-{label}.png"), full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
            assert self._serious_findings() == [], (name, scheme)

    def _serious_findings(self):
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(_axe_script())
        found = self.page.evaluate("axe.run({resultTypes: ['violations']}).then((result) => result.violations)")
        serious = (one for one in found if one["impact"] in ("serious", "critical"))
        return [(one["id"], node["html"], node["failureSummary"]) for one in serious for node in one["nodes"]]


@cache
def _axe_script():
    return Axe().axe_script


class Browser:
    """Opens tabs, each with cookies of its own."""

    def __init__(self, chromium):
        self._chromium, self._contexts, self.errors = chromium, [], []

    def tab(self, url, session=None, zone="Europe/Madrid", service_workers="block"):
        context = self._chromium.new_context(
            viewport=WIDE, locale="en-GB", timezone_id=zone, service_workers=service_workers
        )
        context.set_default_timeout(PATIENCE_MS)
        self._contexts.append(context)
        if session:
            context.add_cookies([{"name": COOKIE, "value": session, "url": url}])
        return Tab(context, url, self.errors)

    def close(self):
        for context in self._contexts:
            context.close()
