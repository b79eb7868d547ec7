"""Times the HTTP API, and the door while the API is busy: python lab/benchmarks/web.py routes | door

`routes` times each route on a small gallery and a large one, over loopback, so the ratio shows what size costs.
`door` alternates idle and busy spells in one run. The clients never pause, not even when they are refused.
"""

import http.client
import itertools
import json
import multiprocessing
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import click
import cv2
import msgspec
import numpy as np
from fastapi.routing import APIRoute

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.cameras import Camera, Frame
from edge.cli.options import print_table
from edge.enrolment import Applicant, Photo, open_enroller
from edge.enrolment.lookalikes import Lookalikes
from edge.fleet import admin
from edge.fleet.registry import Door, Registry, Request
from edge.fleet.wire import Enrolment
from edge.gallery.records import Person, Template, utc_now
from edge.gallery.store import Gallery
from edge.samples import portraits, wearing
from edge.terminal.audit import AuditLog
from edge.terminal.config import TerminalConfig
from edge.terminal.events import Event
from edge.terminal.loop import Terminal
from edge.terminal.pictures import RefusalPictures
from edge.vision.analyzer import Analyzer
from edge.web.accounts import Accounts
from edge.web.app import ROUTERS
from edge.web.launcher import server_process
from edge.web.routing import CSRF_HEADER
from facelatch_lab.bench.fillers import Fillers

VISITOR, NEWCOMER, PASSWORD = "Eileen Collins", "Grace Hopper", "only for this benchmark"
FPS = 30


class Client:
    """On the standard library, which costs the shared processor least."""

    def __init__(self, port: int, token: str) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=900)
        self.headers, self.cookie = {"Authorization": f"Bearer {token}"}, ""

    def __call__(self, route: str, body: Any = None, kind: str = "application/json") -> tuple[int, bytes]:
        method, path = route.split()
        body = json.dumps(body) if isinstance(body, dict) else body
        self._connection.request(method, path, body, self.headers | {"Content-Type": kind})
        reply = self._connection.getresponse()
        self.cookie = reply.getheader("Set-Cookie", self.cookie).partition(";")[0]
        return reply.status, reply.read()

    def checked(self, *request: Any) -> Any:
        status, body = self(*request)
        if status >= 300:
            raise click.ClickException(f"{request[0]}: {status} {body[:200]!r}")
        return json.loads(body) if body[:1] in (b"{", b"[") and b"\n" not in body else body


@cache
def form(field: str, who: str, **fields: str) -> tuple[bytes, str]:
    """A body with one portrait, and its content type."""
    parts = [f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields.items()]
    parts.append(f'name="{field}"; filename="a.jpg"\r\n\r\n'.encode() + jpeg(who))
    body = b"".join(b"--between\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in parts)
    return body + b"--between--\r\n", "multipart/form-data; boundary=between"


@cache
def jpeg(who: str) -> bytes:
    return cv2.imencode(".jpg", portraits()[who])[1].tobytes()


def open_gallery(folder: Path) -> Gallery:
    return Gallery.open(folder / "gallery", key_file=folder / "key")


def prepare(folder: Path, people: int) -> str:
    """Fills `folder`/gallery, whose key is `folder`/key, or undoes what an interrupted run left there.

    Returns the visitor's id.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for path in (*folder.glob("gallery/web.db*"), *folder.glob("gallery/fleet.db*")):
        path.unlink()
    with open_enroller(folder / "gallery", key_file=folder / "key", threads=1) as enroller:
        assert enroller.gallery is not None
        known = enroller.gallery.people_named(VISITOR)
        visitor = known[0].id if known else enroller.enrol(Applicant(VISITOR, [Photo("a", jpeg(VISITOR))])).id
        for newcomer in enroller.gallery.search("hopper").people:
            enroller.gallery.erase(newcomer.id)
        Fillers.plain(Bundle()).fill(enroller.gallery, people)
        with closing(Lookalikes.on_cpu(enroller.gallery, Bundle())) as lookalikes:
            lookalikes.refresh()  # caches the index
        AuditLog(enroller.gallery).close()  # takes in the enrolments
    return str(visitor)


@contextmanager
def accounts_of(folder: Path) -> Iterator[Accounts]:
    with open_gallery(folder) as gallery, AuditLog(gallery) as log, closing(Accounts(log)) as accounts:
        yield accounts


def new_token(folder: Path) -> str:
    with accounts_of(folder) as accounts:
        return accounts.add_token("benchmark", "administrator", "benchmark")[1]


def add_request(gallery: Gallery) -> str:
    """As if a fleet's door had enrolled somebody. Returns their id."""
    face = Template.from_map(Fillers.plain(Bundle()).draw(1, np.random.default_rng())[0])
    enrolment = Enrolment(Person(name=NEWCOMER), [face], gallery.feature_space)
    with Registry(gallery) as registry:
        registry.put(Request(id=enrolment.person.id, door=registry.all(Door)[0].id, at=utc_now(), enrolment=enrolment))
    return enrolment.person.id


@contextmanager
def serving(folder: Path) -> Iterator[int]:
    command = [sys.executable, "-c", "from edge.cli import main; main()", "serve", "--port", "0"]
    command += ["--gallery", str(folder / "gallery"), "--key", str(folder / "key")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            yield int(server.stderr.readline().rpartition(":")[2])
        finally:
            server.terminate()


def exercise(call: Callable[..., Any], visitor: str, people: int) -> None:
    """Each route that needs no door, leaving the gallery as it was. A `#` names a variant."""
    person = f"/api/people/{visitor}"
    for path in ("/", "/screen", "/healthz", "/api/setup", "/api/session", "/api/health", "/api/health/latency"):
        call(f"GET {path}")
    for path in ("/api/openapi.json", "/api/people", "/api/people?q=filler+7#search", person, f"{person}/templates"):
        call(f"GET {path}")
    call(f"GET /api/people?offset={people - 50}#last-page")
    for path in (
        "",
        f"?person_id={visitor}#of-a-person",
        "/stream?seconds=0",
        f"/export?person_id={visitor}#of-a-person",
    ):
        call(f"GET /api/events{path}")
    call("POST /api/identify", *form("photo", VISITOR))
    call(f"POST {person}/verify", *form("photo", VISITOR))
    call(f"PATCH {person}", {"groups": [str(time.time())]})
    call(f"POST {person}/export")
    newcomer = "/api/people/" + call("POST /api/people", *form("photos", NEWCOMER, name=NEWCOMER))["id"]
    call(f"DELETE {newcomer}/templates/{call(f'GET {newcomer}/templates')[0]['id']}")
    call(f"POST {newcomer}/templates", *form("photos", NEWCOMER))
    call(f"DELETE {newcomer}")
    call("PUT /api/schedules", {"name": "days", "zone": "UTC", "windows": ["daily 08:00-18:00"]})
    call("POST /api/schedules/effect", {"name": "days", "zone": "UTC", "windows": [], "groups": ["nurses"]})
    call("DELETE /api/schedules?name=days")
    call("POST /api/schedules", {"name": "days", "zone": "UTC", "windows": []})
    call("GET /api/schedules")
    call("DELETE /api/schedules?name=days")
    call("POST /api/holidays", {"day": "2099-01-01", "name": "New Year"})
    call("GET /api/holidays")
    call("DELETE /api/holidays/2099-01-01")
    hundred = [one["id"] for one in call("GET /api/people?limit=100#100")["people"]]
    call("PATCH /api/people#100", {"ids": hundred, "groups": [str(time.time())]})
    for path in ("/worker.js", "/api/checklist", "/api/report", "/api/report/second-tries"):
        call(f"GET {path}")
    call("POST /api/accounts", {"name": "guest", "password": PASSWORD, "role": "viewer"})
    call("PATCH /api/accounts/guest", {"role": "operator"})
    call("DELETE /api/accounts/guest")
    call("DELETE /api/tokens/" + call("POST /api/tokens", {"name": "brief", "role": "viewer"})["id"])
    upload = "/api/imports/" + call("POST /api/imports")["id"]
    call(f"PUT {upload}/files?path=a/a.jpg", jpeg(NEWCOMER), "image/jpeg")
    for path in ("/api/accounts", "/api/tokens", "/api/imports", upload, f"{upload}/outcomes", f"{upload}/report"):
        call(f"GET {path}")
    call(f"DELETE {upload}")


class Stopwatch:
    """Calls one server, and keeps each route's times."""

    def __init__(self, port: int, token: str) -> None:
        self.port, self.token = port, token
        self.times: dict[str, list[float]] = defaultdict(list)
        self.connect()

    def connect(self) -> None:
        """The server drops a connection that has been idle for five seconds."""
        self.client = Client(self.port, self.token)

    def __call__(self, route: str, *body: Any) -> Any:
        started = time.perf_counter()
        answer = self.client.checked(route.partition("#")[0], *body)
        name = re.sub(r"\b[0-9a-f]{8,32}\b|(?<=events/)[0-9]+", "ID", re.sub(r"\?[^#]*", "", route))
        self.times[name].append(time.perf_counter() - started)
        return answer


def exercise_sessions(call: Stopwatch) -> None:
    for last in (("PUT /api/session/password", {"current": PASSWORD, "new": PASSWORD}), ("DELETE /api/session",)):
        session = call("POST /api/session", {"name": "admin", "password": PASSWORD})
        call.client.headers = {"Cookie": call.client.cookie, CSRF_HEADER: session["csrf_token"]}
        call(*last)
        call.connect()


def exercise_fleet(call: Stopwatch, folder: Path, deaf_port: int) -> None:
    """No route needs the fleet's server, so its address is a port where nothing answers."""
    call.connect()
    with tempfile.TemporaryDirectory() as scratch, open_gallery(folder) as gallery:
        admin.init(gallery, Path(scratch), [f"127.0.0.1:{deaf_port}"])
        for route in ("POST /api/fleet/groups", "POST /api/fleet/groups/effect", "PUT /api/fleet/groups"):
            call(route, {"name": "all", "admits": None})
        with Registry(gallery) as registry:
            door = admin.Admin(registry).invite("front", "all", Path(scratch, "invitation"))
        wanted, unwanted = add_request(gallery), add_request(gallery)
        call("GET /api/fleet")
        call(f"POST /api/fleet/requests/{wanted}", {"groups": []})
        call(f"DELETE /api/people/{wanted}")
        call(f"DELETE /api/fleet/requests/{unwanted}")
        call(f"DELETE /api/fleet/doors/{door.id}")


def exercise_door(call: Stopwatch, folder: Path, rounds: int) -> None:
    with running_door(folder, Doorway()) as (_, call.port):
        call.connect()
        for _round in range(rounds):
            time.sleep(0.1)  # the live view is kept this long
            for path in ("/api/door", "/api/door/live", "/api/door/picture-check", "/api/screen"):
                call(f"GET {path}")
            call("POST /api/door/unlock")
            call("PUT /api/door/mode", {"mode": "normal"})
            call("DELETE /api/door/lockdown")
            call("POST /api/door/card", {"card": "1/1"})
        with open_gallery(folder) as gallery, AuditLog(gallery) as log:
            picture = RefusalPictures(gallery).keep(portraits()[NEWCOMER][:112, :112], None, days=1)
            log.append(Event(type="denied", reason="spoof", details={"picture": picture}))
        seq = call.client.checked("GET /api/events?reason=spoof")["events"][0]["seq"]
        call(f"GET /api/events/{seq}/picture")


def time_routes(galleries: dict[Path, int], rounds: int) -> list[dict[str, list[float]]]:
    """The galleries take turns, so that other work on the machine slows them alike."""
    with socket.socket() as deaf, ExitStack() as servers:
        deaf.bind(("127.0.0.1", 0))
        sites = []
        for folder, people in galleries.items():
            visitor = prepare(folder, people)
            call = Stopwatch(servers.enter_context(serving(folder)), "")
            call.client("GET /healthz")  # once it answers, it has made its own set-up token, which this one replaces
            with accounts_of(folder) as accounts:
                call("POST /api/setup", {"name": "admin", "password": PASSWORD, "token": accounts.new_set_up_token()})
            call.token = new_token(folder)
            sites.append((call, visitor, people))
        for call, visitor, people in sites * rounds:
            call.connect()
            exercise(call, visitor, people)
        for call, _, _ in sites:
            call.connect()
            exercise_sessions(call)
            call(f"POST /api/imports/{call('POST /api/imports')['id']}/run", {"dry_run": True})
            call("GET /api/events/export")
            call("GET /api/events/verify")
            call("POST /api/backup", {"passphrase": PASSWORD})
        for folder, (call, _, _) in zip(galleries, sites, strict=True):  # last, as a host starts a process to sync
            exercise_fleet(call, folder, deaf.getsockname()[1])
    for folder, (call, _, _) in zip(galleries, sites, strict=True):
        for path in folder.glob("gallery/fleet.db*"):
            path.unlink()
        exercise_door(call, folder, rounds)
    return [call.times for call, _, _ in sites]


def untimed(names: Iterable[str]) -> list[str]:
    called = [name.partition("#")[0].split() for name in names]
    return [
        f"{method} {route.path}"
        for router in ROUTERS
        for route in router.routes
        if isinstance(route, APIRoute)
        for method in route.methods or ()
        if not any(verb == method and route.path_regex.match(path) for verb, path in called)
    ]


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--people", default=100_000, show_default=True)
@click.option("--rounds", default=9, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the large gallery here, for the next run.")
def routes(people: int, rounds: int, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, large = time_routes({Path(scratch, "small"): 100, keep or Path(scratch, "large"): people}, rounds)
    rows = []
    for route in small:
        few, many = (1000 * statistics.median(times[route]) for times in (small, large))
        rows.append((route, f"{few:.1f}", f"{many:.1f}", f"{many / few:.1f}", f"{1000 * large[route][0]:.0f}"))
    print_table(("route", "100 people, ms", f"{people:,}, ms", "ratio", "first call, ms"), rows)
    if missed := untimed(small):
        raise click.ClickException(f"not timed: {', '.join(missed)}")


class Doorway(Camera):
    """A masked visitor comes and goes, at a camera's pace and in 720p. Like a camera, it drops frames that wait."""

    live, name, ended, fault = True, "doorway", False, None

    def __init__(self) -> None:
        bundle, portrait = Bundle(), portraits()[VISITOR]
        face = Analyzer(bundle, open_backend(bundle, "cpu", threads=1)).find_in_photo(portrait)[0]
        self._visitor = cv2.resize(wearing(portrait, face.landmarks, "mask")[:288], (1280, 720))
        self._wall, self._began = np.full_like(self._visitor, 128), time.monotonic()
        self.captured_at = self._began
        self.frame_times: list[float] = []  # from capture until the terminal is ready for the next, with a visitor
        self._number, self._occupied = 0, False

    def read(self, timeout: float | None = None) -> Frame:
        if self._occupied:
            self.frame_times.append(time.monotonic() - self.captured_at)
        self._number = max(self._number + 1, int((time.monotonic() - self._began) * FPS))
        self.captured_at = self._began + self._number / FPS
        time.sleep(max(self.captured_at - time.monotonic(), 0))
        self._occupied = self._number % 45 < 25
        return Frame(self._visitor if self._occupied else self._wall, self._number, self.captured_at)

    def close(self) -> None:
        pass


@contextmanager
def running_door(folder: Path, camera: Doorway, *, low_priority: bool = True) -> Iterator[tuple[Terminal, int]]:
    """A terminal at work, and the port of its web server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings: dict[str, Any] = {"gallery": folder / "gallery", "key_file": folder / "key"}
    settings |= {"web": {"port": port, "low_priority": low_priority}}
    settings |= {"access": {"factors": "face"}, "visit": {"leave_s": 0.5}, "metrics": {"enabled": False}}
    terminal = Terminal(config := msgspec.convert(settings, TerminalConfig), camera=camera)
    assert config.web is not None
    with terminal, server_process(terminal, config.web), ThreadPoolExecutor(1) as loop:
        loop.submit(terminal.run)
        try:
            yield terminal, port
        finally:
            terminal.stop()


def keep_busy(port: int, token: str, visitor: str, clients: int, seconds: float) -> Counter[int]:
    requests: list[tuple[Any, ...]] = [
        ("POST /api/identify", *form("photo", VISITOR)),
        ("POST /api/people", *form("photos", NEWCOMER, name=NEWCOMER, dry_run="true")),
        *((f"GET /api/{path}",) for path in ("people?q=filler", "events", "door/live", "door", "screen", "health")),
    ]
    deadline = time.monotonic() + seconds

    def work(seed: int) -> Counter[int]:
        client, chance, statuses = Client(port, token), random.Random(seed), Counter[int]()
        while time.monotonic() < deadline:
            edit = (f"PATCH /api/people/{visitor}", {"groups": [str(time.time())]})  # contends for both databases
            statuses[client(*chance.choice([*requests, edit]))[0]] += 1
        return statuses

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(work, range(clients)), Counter())


@main.command()
@click.option("--people", default=1000, show_default=True)
@click.option("--clients", default=20, show_default=True)
@click.option("--spells", default=4, show_default=True, help="Of each kind, 15 s each.")
@click.option("--same-priority", is_flag=True, help="Set web.low_priority = false.")
def door(people: int, clients: int, spells: int, same_priority: bool) -> None:
    camera, decisions = Doorway(), list[float]()
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    statuses: Counter[int] = Counter()

    def note(event: Event) -> None:
        if event.type == "granted":
            decisions.append(time.monotonic() - camera.captured_at)

    with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(1) as load:
        visitor, token = prepare(Path(scratch), people), new_token(Path(scratch))
        with running_door(Path(scratch), camera, low_priority=not same_priority) as (terminal, port):
            terminal.listen(note)
            load.apply(keep_busy, (port, token, visitor, 4, 10))  # the server loads its networks
            for busy in itertools.islice(itertools.cycle((False, True)), 2 * spells):
                decisions.clear()
                camera.frame_times.clear()
                statuses += load.apply(keep_busy, (port, token, visitor, clients, 15)) if busy else Counter()
                time.sleep(0 if busy else 15)
                times["decision", busy] += decisions
                times["frame", busy] += camera.frame_times
    rows = []
    for what, percentile in itertools.product(("decision", "frame"), (50, 95)):
        idle, loaded = (1000 * np.percentile(times[what, busy], percentile) for busy in (False, True))
        counts = f"{len(times[what, False])}, {len(times[what, True])}"
        rows.append((f"{what}, p{percentile}", f"{idle:.1f}", f"{loaded:.1f}", f"{loaded / idle:.2f}", counts))
    print_table(("from capture to the end of a", "idle, ms", f"{clients} clients, ms", "ratio", "samples"), rows)
    click.echo(f"replies by status: {dict(sorted(statuses.items()))}; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
