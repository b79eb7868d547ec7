"""Many visits through the real terminal loop, from public test photos. The networks run once on each photo.

FACELATCH_TEST_BUNDLE names a bundle to measure in the starter's place. Its liveness check is off unless a test
asks for it, since these pictures are stills.
"""

import itertools
import os
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from edge.cameras import Frame
from edge.gallery.records import Person, Template
from tests.edge.terminal.loop.doorway import EMPTY, FPS, HEIGHT, WIDTH

BUNDLE = Path(folder) if (folder := os.environ.get("FACELATCH_TEST_BUNDLE")) else None


def albums(data, fewest, most=10_000):
    found = (sorted(folder.glob("*.jpg")) for folder in sorted((data / "lfw").iterdir()))
    return [album for album in found if fewest <= len(album) <= most]


def mfr2(data):
    """Each person's first bare photo, and their masked ones."""
    labels = [line.split(", ") for line in (data / "mfr2/mfr2_labels.txt").read_text().splitlines()]
    people = {}
    for name, number, cover in labels:
        path = sorted((data / "mfr2" / name).iterdir())[int(number) - 1]
        people.setdefault(name, ([], []))[cover.strip() != "no-mask"].append(path)
    return [(bare[0], masked) for bare, masked in people.values() if bare and masked]


@cache
def framed(path):
    """The same array comes back each time."""
    return centred(cv2.imread(str(path)))


def centred(photo):
    """The photo in the middle of a camera's picture."""
    picture = EMPTY.copy()
    height, width = photo.shape[:2]
    top, left = (HEIGHT - height) // 2, (WIDTH - width) // 2
    picture[top : top + height, left : left + width] = photo
    return picture


def enrol(site, analyzer, photos):
    """Makes the gallery hold these people and no others, named after their photos' folders, with cards from 1."""
    with site.gallery.transaction():
        for person in list(site.gallery.people()):
            site.gallery.erase(person.id)
        for number, path in enumerate(photos, 1):
            for face in analyzer.describe(framed(path), analyzer.find_in_frame(framed(path))[:1]):
                face_map = analyzer.enrolment_maps(face.crop[None])[0]
                person = Person(name=path.parent.name, card=str(number))
                site.gallery.add_person(person, [Template.from_map(face_map)])


def play(site, visits, apart_s=100.0, before=lambda visit: None, **settings):
    """Each visit is a list of (photo, seconds). Returns each visit's decisions, as (event, index of its photo)."""
    showing, numbers = [], itertools.count()

    def frames():
        now_s = 0.0
        for visit, looks in enumerate(visits):
            before(visit)
            for look, (photo, seconds) in enumerate(looks):
                picture = photo if isinstance(photo, np.ndarray) else framed(photo)
                for _ in range(round(seconds * FPS)):
                    showing.append((visit, look))
                    yield Frame(picture, next(numbers), now_s := now_s + 1 / FPS)
            if apart_s:
                showing.append((visit, len(looks) - 1))
                yield Frame(EMPTY, next(numbers), now_s := now_s + apart_s)

    site.run(frames(), bundle=BUNDLE, **{"liveness": {"enabled": False}} | settings)
    outcomes = [[] for _ in visits]
    for event in site.events:
        if event.type in ("granted", "denied"):
            visit, look = showing[event.frame]
            outcomes[visit].append((event, look))
    return outcomes


def granted(outcome, from_look=0):
    return [event.name for event, look in outcome if event.type == "granted" and look >= from_look]
