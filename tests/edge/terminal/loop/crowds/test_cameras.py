"""Faces put through what cameras do to them: whom the door admits, and what `doctor` says. `-m slow -s` prints it."""

import math

import cv2
import numpy as np
import pytest

from edge.cameras import CameraSettings
from edge.cameras.geometry import straightened, turned, with_square_pixels
from edge.terminal.aim import examine_picture
from tests.edge.terminal.loop.crowds.crowd import albums, enrol, framed, granted, play

pytestmark = pytest.mark.slow


def in_frame(path):
    return cv2.resize(framed(path), (640, 480))


def squeezed(width):
    return lambda picture: cv2.resize(picture, None, fx=width, fy=1, interpolation=cv2.INTER_AREA)


def off_centre_in_a_fisheye(picture):
    """The picture as a flat scene 85 degrees wide, whose middle is 55 degrees off the axis of a 150-degree lens."""
    ys, xs = np.mgrid[:480, :640] - np.array([239.5, 319.5])[:, None, None]
    radius, turn = np.hypot(xs, ys), math.radians(55)
    off_axis = radius / 320 * math.radians(75)
    x, y, z = np.sin(off_axis) * xs / radius, np.sin(off_axis) * ys / radius, np.cos(off_axis)
    across, depth = x * math.cos(turn) - z * math.sin(turn), np.maximum(x * math.sin(turn) + z * math.cos(turn), 1e-3)
    places = np.float32([320 + 350 * across / depth, 240 + 350 * y / depth])
    return cv2.remap(picture, *places, cv2.INTER_LINEAR, borderValue=(128, 128, 128))


CAMERAS = {
    "squeezed to 0.75": (squeezed(0.75), {"pixel_aspect": 4 / 3}, "squeezed"),
    "squeezed to 0.5": (squeezed(0.5), {"pixel_aspect": 2}, "squeezed"),
    "fisheye": (off_centre_in_a_fisheye, {"fisheye_degrees": 150}, None),
    "leaning 45 degrees": (lambda picture: turned(picture, -45), {"rotation": 45}, "rotation"),
    "on its side": (lambda picture: turned(picture, -90), {"rotation": 90}, "add 90"),
    "upside down": (lambda picture: turned(picture, 180), {"rotation": 180}, "add 180"),
}


def test_settings_undo_what_a_camera_does_and_doctor_names_it(site, data, analyzer):
    people = albums(data, 2)[:45]
    enrol(site, analyzer, [album[0] for album in people])
    sound = [in_frame(album[1]) for album in people]

    def admitted(pictures):
        outcomes = play(site, [[(picture, 2.4)] for picture in pictures])
        return sum(granted(seen) == [album[0].parent.name] for album, seen in zip(people, outcomes, strict=True))

    def told(pictures, words):
        findings = (examine_picture(analyzer, picture) for picture in pictures)
        return sum(any(words in f"{one.status} {one.message} {one.cure}" for one in found) for found in findings)

    best = admitted(sound)
    print(f"sound: {best} of {len(people)} admitted; doctor has no complaint of {told(sound, 'upright and well lit')}")
    for name, (spoil, settings, words) in CAMERAS.items():
        camera, spoilt = CameraSettings(**settings), [spoil(picture) for picture in sound]
        corrected = admitted(
            [straightened(with_square_pixels(one, camera.pixel_aspect or 1), camera) for one in spoilt]
        )
        named = told(spoilt, words) if words else None
        print(f"{name}: {admitted(spoilt)} admitted, {corrected} with the setting; doctor names it for {named}")
        assert corrected >= 0.85 * best
