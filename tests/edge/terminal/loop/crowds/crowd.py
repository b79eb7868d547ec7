"""Many visits through the real terminal loop, from public test photos. The networks run once on each photo."""

import itertools
from functools import cache

import cv2

from edge.cameras import Frame
from edge.gallery.records import Person, Template
from edge.vision.analyzer import Analyzer
from tests.edge.terminal.loop.doorway import EMPTY, FPS, HEIGHT, WIDTH


@cache
def framed(path):
    """The photo in the middle of a camera's picture. The same array comes back each time."""
    photo, picture = cv2.imread(str(path)), EMPTY.copy()
    height, width = photo.shape[:2]
    top, left = (HEIGHT - height) // 2, (WIDTH - width) // 2
    picture[top : top + height, left : left + width] = photo
    return picture


def remember_networks(monkeypatch):
    def remembering(method):
        outputs = {}

        def run(analyzer, picture, *detections):
            key = id(picture), *(id(detection) for found in detections for detection in found)
            if key not in outputs:
                outputs[key] = method(analyzer, picture, *detections), picture, detections  # which keeps the ids taken
            return outputs[key][0]

        return run

    for name in ("find_in_frame", "describe"):
        monkeypatch.setattr(Analyzer, name, remembering(getattr(Analyzer, name)))


def enrol(site, analyzer, photos):
    """Makes the gallery hold these people and no others, each named after their photo's folder."""
    with site.gallery.transaction():
        for person in list(site.gallery.people()):
            site.gallery.erase(person.id)
        for path in photos:
            for face in analyzer.describe(framed(path), analyzer.find_in_frame(framed(path))[:1]):
                face_map = analyzer.enrolment_maps(face.crop[None])[0]
                site.gallery.add_person(Person(name=path.parent.name), [Template.from_map(face_map)])


def play(site, visits, apart_s=100.0, **settings):
    """Each visit is a list of (photo, seconds). Returns each visit's decisions, as (event, index of its photo)."""
    showing, numbers = [], itertools.count()

    def frames():
        now_s = 0.0
        for visit, looks in enumerate(visits):
            for look, (path, seconds) in enumerate(looks):
                for _ in range(round(seconds * FPS)):
                    showing.append((visit, look))
                    yield Frame(framed(path), next(numbers), now_s := now_s + 1 / FPS)
            if apart_s:
                showing.append((visit, len(looks) - 1))
                yield Frame(EMPTY, next(numbers), now_s := now_s + apart_s)

    site.run(frames(), **settings)
    outcomes = [[] for _ in visits]
    for event in site.events:
        if event.type in ("granted", "denied"):
            visit, look = showing[event.frame]
            outcomes[visit].append((event, look))
    return outcomes


def granted(outcome, from_look=0):
    return [event.name for event, look in outcome if event.type == "granted" and look >= from_look]
