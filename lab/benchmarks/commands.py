"""Times every command that ends by itself, each in a new process: python lab/benchmarks/commands.py FOLDER

FOLDER keeps a small and a large gallery for the next run, and needs 4 GB. The large one has a long audit log.
Commands that take no gallery get a few made-up pictures, so their figure is mostly start-up.
Run `python -m compileall edge export` first if Python is set not to write bytecode.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import click
import cv2
import numpy as np
from audit import fill as fill_log
from web import NEWCOMER, PASSWORD, VISITOR, add_request, jpeg, open_gallery, prepare

import edge.cli
from edge.backends import open_backend
from edge.bundle import STARTER, Bundle
from edge.cli.options import print_table
from edge.gallery.store import Gallery
from edge.samples import portraits
from edge.terminal.audit import AuditLog
from edge.vision.analyzer import Analyzer
from facelatch_lab.methods.lbf.shapes import EYES, MOUTH_CORNERS, NOSE_TIP

ENDLESS = {"serve", "fleet sync"}
ENTRIES_EACH = 3  # in the audit log for each person, their enrolment included


class Stopwatch:
    """Runs commands in a folder of their own, and keeps each one's wall and CPU seconds. A `#` names a variant."""

    def __init__(self, scratch: Path, site: Path | None = None) -> None:
        self.scratch, self.site = scratch, site
        self.times: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def __call__(self, name: str, *arguments: object, typed: str = "", may_fail: bool = False) -> str:
        words = name.partition("#")[0].split()
        package = "export" if words[0] == "facelatch-export" else "edge"
        command = [sys.executable, "-c", f"from {package}.cli import main; main()", *words[package == "export" :]]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("FACELATCH_")}
        if self.site:
            environment |= {"FACELATCH_GALLERY": str(self.site / "gallery"), "FACELATCH_KEY": str(self.site / "key")}
        before, started = os.times(), time.perf_counter()
        done = subprocess.run(
            [*command, *map(str, arguments)],
            input=typed,
            capture_output=True,
            text=True,
            cwd=self.scratch,
            env=environment,
            start_new_session=True,  # with no terminal, a password is read from standard input
        )
        wall, after = time.perf_counter() - started, os.times()
        if done.returncode not in ((0, 1) if may_fail else (0,)) or "Traceback" in done.stderr:
            raise click.ClickException(f"{name}: exit {done.returncode}: {done.stdout[-500:]}{done.stderr[-500:]}")
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        self.times[name].append((wall, cpu))
        return done.stdout

    def open(self) -> Gallery:
        assert self.site is not None
        return open_gallery(self.site)


def prepare_site(folder: Path, people: int) -> None:
    prepare(folder, people)
    with open_gallery(folder) as gallery, AuditLog(gallery) as log:
        passing = list(itertools.islice(gallery.people(), 5000))
        fill_log(log, passing, log.head().seq, ENTRIES_EACH * people, timedelta(days=300) / people)


def write_inputs(folder: Path) -> None:
    (folder / "visitor.jpg").write_bytes(jpeg(VISITOR))
    (folder / "new" / NEWCOMER).mkdir(parents=True)
    (folder / "new" / NEWCOMER / "a.jpg").write_bytes(jpeg(NEWCOMER))
    (folder / "passphrase").write_text(PASSWORD)
    (folder / "terminal.toml").write_text('gallery = "none"\n')
    video = cv2.VideoWriter(str(folder / "door.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (640, 480))
    for _ in range(10):
        video.write(cv2.resize(portraits()[VISITOR][:384], (640, 480)))
    video.release()


def everyday(run: Stopwatch) -> None:
    """They leave the people as they were."""
    visitor = json.loads(run("gallery show#by name", VISITOR, "--json"))["id"]
    run("gallery show", visitor)
    for _ in range(3):
        run("identify", "visitor.jpg")
    run("verify", "visitor.jpg", visitor)
    run("run#ten frames", "--source", "door.avi")
    run("doctor", "--source", "door.avi", may_fail=True)
    run("gallery list")
    run("gallery list --json")
    run("gallery search", "filler", 77)
    run("gallery export", visitor)

    newcomer = json.loads(run("gallery add", NEWCOMER, f"new/{NEWCOMER}/a.jpg", "--json"))["id"]
    run("gallery edit", newcomer, "--add-group", "staff")
    run("gallery rename", newcomer, "G. Hopper")
    run("gallery suspend", newcomer)
    run("gallery reinstate", newcomer)
    with run.open() as gallery:
        template = gallery.template_entries(newcomer)[0].id
    run("gallery remove-template", template, "--yes")
    run("gallery remove", newcomer, "--yes")
    newcomer = json.loads(run("gallery import#one photo", "new", "--allow-removed", "--json"))["id"]
    run("gallery remove", newcomer, "--yes")

    run("gallery schedule set", "days", "daily 08:00-18:00", "--zone", "UTC")
    run("gallery schedule list")
    run("gallery schedule remove", "days")
    run("gallery keep-crops", "off", "--yes")
    run("gallery purge")
    run("gallery rotate-key")
    run("audit list")
    run("audit list#of a person", "--person", visitor)
    run("audit head")
    run("web setup-token")
    run("web token", "benchmark", "--role", "viewer", "--days", 1)
    run("web reset-admin", "admin", typed=f"{PASSWORD}\n" * 2)


def whole(run: Stopwatch) -> None:
    """Those that read everything, and then on a restored copy those that cannot be undone."""
    run("gallery check")
    run("audit verify")
    run("audit export", "--output", "log.csv")
    run("gallery backup", "backup", "--passphrase-file", "passphrase")
    run.site = run.scratch / "copy"
    run("gallery restore", "backup", "--passphrase-file", "passphrase")
    (run.scratch / "backup").unlink()
    with run.open() as gallery, AuditLog(gallery) as log:
        tenth = log.head().seq // 10
    run("audit prune#a tenth", "--keep-days", 36500, "--through", tenth, "--yes")
    run("gallery re-embed#nothing to do")
    fleet(run)
    with run.open() as gallery, gallery.session(write=True) as session:
        session.sql.execute("DELETE FROM sketches")
    run("identify#no cached index", "visitor.jpg")


def fleet(run: Stopwatch) -> None:
    """None of these needs a server. The door is a new one, with nobody in it yet."""
    run("fleet init", "servers", "--server", "127.0.0.1")
    run("fleet group set", "all", "--everybody")
    run("fleet group list")
    run("fleet invite", "front", "--group", "all", "--output", "invitation")
    run("fleet max-age", 3)
    with run.open() as gallery:
        wanted, unwanted = add_request(gallery), add_request(gallery)
    run("fleet status", may_fail=True)
    run("fleet requests")
    run("fleet approve", wanted)
    run("fleet reject", unwanted)
    run("fleet revoke-door", "front", "--yes")
    run("fleet group remove", "all")
    door = ("--gallery", "door/gallery", "--key", "door/key")
    run("fleet join", "invitation", *door)
    run("fleet retrunk", "--yes", *door)


def without_a_gallery(run: Stopwatch) -> None:
    run("--help")
    run("facelatch-export --help")
    run("facelatch-export inspect", STARTER)
    run("demo", "--out", "demo")
    run("bench", "--case", "enrolled-100", "--seconds", 0)
    run("web certificate", "localhost")
    run("door lock", "--config", "terminal.toml")
    run("door test#only --help: it waits for the wiring", "--help")

    write_sets(run.scratch)
    run("eval", "folder", "portraits")
    for method in ("dictionary", "srdanet"):
        options = ("--on", "pixels") if method == "dictionary" else ()
        run(f"fit {method}", "people", "--strangers", "strangers", "--cropped", *options, "--out", method)
    run("match", "people/0/0.png", "--model", "dictionary")
    run("fit expression", "people", "--cropped", "--out", "expression")
    run("expression", "people/0/0.png", "--model", "expression")
    for method in ("occlusion", "landmarks"):
        run(f"fit {method}", "portraits", "--out", method, *(("--starts", 1) if method == "landmarks" else ()))
        run(method, "visitor.jpg", "--model", method)


def write_sets(folder: Path) -> None:
    random = np.random.default_rng(0)

    def save(name: str, picture: np.ndarray) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), picture)

    for number in range(170):
        texture = cv2.resize(random.integers(256, size=(16, 16, 3), dtype=np.uint8), (48, 48))
        save(f"people/{number}/0.png" if number < 20 else f"strangers/all/{number}.png", texture)
    with closing(open_backend(bundle := Bundle(), "cpu", threads=1)) as backend:
        for name, portrait in portraits().items():
            marks = Analyzer(bundle, backend).find_in_photo(portrait)[0].landmarks
            for number in range(20):
                points = random.dirichlet(np.ones(5), 68) @ marks
                points[EYES] = marks[:2, None] + random.normal(0, 2, (2, 6, 2))
                points[[NOSE_TIP, *MOUTH_CORNERS]] = marks[2:]
                save(f"portraits/{name}/{number}.jpg", cv2.convertScaleAbs(portrait, alpha=1 - number / 60))
                lines = "".join(f"{x} {y}\n" for x, y in points)
                (folder / f"portraits/{name}/{number}.pts").write_text(f"version: 1\nn_points: 68\n{{\n{lines}}}\n")


def command_names(group: click.Group) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from (f"{name} {rest}" for rest in command_names(command)) if isinstance(command, click.Group) else [name]


PARTS: dict[str, Callable[[Stopwatch], None]] = {"everyday": everyday, "whole": whole, "other": without_a_gallery}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--people", default=100_000, type=click.IntRange(101), show_default=True, help="In the large gallery.")
@click.option("--part", "parts", type=click.Choice(list(PARTS)), multiple=True, help="Only these; may repeat.")
def main(folder: Path, people: int, parts: tuple[str, ...]) -> None:
    folder, timings = folder.absolute(), []
    for size in (100, people):
        prepare_site(folder / str(size), size)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            run = Stopwatch(Path(scratch), folder / str(size))
            write_inputs(run.scratch)
            for name, part in PARTS.items():
                if name in (parts or PARTS) and (size == 100 or part is not without_a_gallery):
                    part(run)
            timings.append(run.times)

    def cells(name: str) -> Iterator[str]:
        for times in timings:
            yield from (f"{seconds:.2f}" for seconds in np.median(times[name], axis=0)) if name in times else ("", "")

    rows = [(name.replace("#", ", "), *cells(name)) for name in timings[0]]
    print_table(("command", "100 people, s", "CPU", f"{people:,}, s", "CPU"), rows)
    timed = {name.partition("#")[0] for name in timings[0]}
    if not parts and (missed := set(command_names(edge.cli.main)) - timed - ENDLESS):
        raise click.ClickException(f"not timed: {', '.join(sorted(missed))}")


if __name__ == "__main__":
    main()
