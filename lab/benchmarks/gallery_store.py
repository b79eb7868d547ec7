"""What the gallery's store costs at scale, beside a plain, unencrypted SQLite table of the same bytes.

    python lab/benchmarks/gallery_store.py [--people 100000] [--folder DIR]

Each person has one template of random bytes, the size of the starter's, and a 1 KB sketch. Times are CPU time
with the files in the page cache, so they leave out the wait for the disk.
"""

import os
import random
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import click

from edge.gallery.backup import back_up, restore
from edge.gallery.integrity import find_damage
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery

MAP_BYTES = 6272
PASSPHRASE = "only a benchmark"


def timed(label: str, work: Callable[[], object], *, repeats: int = 1, items: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    seconds = (time.process_time() - start) / repeats / items
    print(f"{label:<44}{seconds * 1e3:12.3f} ms", flush=True)
    return seconds


def fill(gallery: Gallery, people: int) -> None:
    for first in range(0, people, 1000):
        with gallery.transaction():
            for number in range(first, min(first + 1000, people)):
                template = Template(data=os.urandom(MAP_BYTES), shape=(128, 7, 7), scale=0.1)
                gallery.add_person(Person(name=f"Person {number}", card=str(number)), [template])
                gallery.save_sketches("benchmark", {template.id: os.urandom(1024)})


def plain_read(path: Path, ids: list[str]) -> float:
    with closing(sqlite3.connect(path)) as sql:
        with sql:
            sql.execute("CREATE TABLE maps (id TEXT UNIQUE, map BLOB)")
            sql.executemany("INSERT INTO maps VALUES (?, randomblob(?))", ((name, MAP_BYTES) for name in ids))
        query = "SELECT map FROM maps WHERE id = ?"
        seconds = timed(
            "  the same from plain SQLite",
            lambda: sql.execute(query, (random.choice(ids),)).fetchone(),
            repeats=10_000,
        )
    path.unlink()
    return seconds


@click.command(help=__doc__)
@click.option("--people", default=100_000, type=click.IntRange(100))
@click.option("--folder", type=click.Path(exists=True, file_okay=False), help="Needs 30 KB a person.")
def main(people: int, folder: str | None) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        with Gallery.open_or_create(work / "gallery", "benchmark", key_file=work / "key") as gallery:
            timed("add a person, in batches", lambda: fill(gallery, people), items=people)
            print(f"{'on disk':<44}{gallery.database.path.stat().st_size / 1e6:12.0f} MB")
            timed("open", lambda: Gallery.open(gallery.folder, key_file=work / "key").close(), repeats=20)
            timed("ask for the revision", gallery.revision, repeats=10_000)
            timed("stream everybody with their sketches", lambda: sum(1 for _ in gallery.changes(0, "benchmark")))
            ids = [change.templates[0].id for change in gallery.changes()]
            ours = timed(
                "read a map, 100 at a time", lambda: gallery.templates(random.sample(ids, 100)), repeats=100, items=100
            )
            print(f"{'  ratio':<44}{ours / plain_read(work / 'plain.db', ids):12.1f} x")
            timed("find by card", lambda: gallery.person_by_card(str(random.randrange(people))), repeats=2000)
            timed("first search by name", lambda: gallery.search("person 77"))
            timed("later searches", lambda: gallery.search("person 77"), repeats=10)
            leavers = iter(gallery.search(limit=20).people)
            timed("erase a person", lambda: gallery.erase(next(leavers).id), repeats=20)
            timed("rotate the key", gallery.rotate_key)
            timed("check", lambda: find_damage(gallery))
            timed("back up", lambda: back_up(gallery, work / "backup", PASSPHRASE))
        timed("restore", lambda: restore(work / "backup", work / "restored", PASSPHRASE, key_file=work / "key"))


if __name__ == "__main__":
    main()
