"""One Chromium and one terminal serve most of these tests, since each is slow to start."""

from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.edge.web.browser.rig import CHROMIUM, EMPTY_DOORWAY, PATIENCE_MS, Browser, Camera, Site, Terminal


@pytest.fixture(scope="module")
def chromium():
    """Not for longer than a module: while Playwright runs, no other test can start an event loop."""
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # It may resolve no name, so it reaches nothing but the tests' own servers.
        isolated = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        with closing(playwright.chromium.launch(executable_path=CHROMIUM, args=isolated)) as chromium:
            yield chromium


@pytest.fixture
def browser(chromium):
    with closing(Browser(chromium)) as browser:
        yield browser
    assert browser.errors == []


@pytest.fixture(scope="module")
def settings():
    """More of terminal.toml."""
    return ""


@pytest.fixture(scope="module")
def terminal(tmp_path_factory, chromium, settings):
    folder = tmp_path_factory.mktemp("terminal")
    with ExitStack() as stack:
        camera = Camera(folder / "camera")
        stack.callback(camera.stop)
        terminal = stack.enter_context(closing(Terminal(folder, camera, settings).start()))
        terminal.site = stack.enter_context(closing(Site(terminal.gallery, terminal.url)))
        yield terminal


@pytest.fixture
def site(terminal):
    """Each test finds the door in its normal mode, with nobody enrolled and nobody in front of it."""
    site = terminal.site
    site.wait_until_healthy()
    yield site
    terminal.camera.show(EMPTY_DOORWAY)
    site.api.delete("/door/lockdown")
    site.api.put("/door/mode", json={"mode": "normal"})
    with site.gallery.transaction():
        for person in list(site.gallery.people()):
            site.gallery.erase(person.id)


@pytest.fixture
def console(browser, site):
    """The administrator's tab."""
    return browser.tab(site.url, site.session)


@pytest.fixture
def screen(browser, site):
    return browser.tab(site.url).open(site.screen_link)
