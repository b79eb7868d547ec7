"""What visitors are told of their masks and headwear, by the real occlusion network. `-m slow -s` prints the counts."""

import itertools
from collections import Counter

import cv2
import numpy as np
import pytest

from edge.vision.alignment import TEMPLATE, similarity
from edge.vision.occlusion import BROW
from export.occluders import Occluders, paste
from tests.edge.terminal.loop.crowds.crowd import BUNDLE, albums, enrol, framed, granted, mfr2, play

REQUIRED = {"access": {"masks": "required"}, "visit": {"patience_s": 1}}
UNDER_THE_NOSE = round(TEMPLATE[2, 1]) + 7  # a row of the aligned face

sizes = pytest.mark.parametrize("count", [8, pytest.param(45, marks=pytest.mark.slow)])


def wearing(analyzer, path, layer):
    picture = framed(path)
    to_face = similarity(analyzer.find_in_frame(picture)[0].landmarks)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return paste(picture, cv2.warpAffine(layer, to_face, picture.shape[1::-1], flags=flags))


@sizes
def test_a_mask_below_the_nose_is_told_to_go_up(site, data, analyzer, count):
    people, rng = albums(data, 2)[:count], np.random.default_rng(0)
    enrol(site, analyzer, [album[0] for album in people])
    masks = [Occluders().draw("mask", rng) for _ in people]
    for mask in masks:
        mask[:UNDER_THE_NOSE, :, 3] = 0
    pictures = [wearing(analyzer, album[1], mask) for album, mask in zip(people, masks, strict=True)]
    outcomes = play(site, [[(picture, 2)] for picture in pictures], **REQUIRED)
    grants, hints = sum(bool(granted(seen)) for seen in outcomes), Counter(site.reasons("hint"))
    print(f"masks below the nose: {grants} of {count} granted; told {dict(hints)}")
    assert grants <= 0.15 * count and hints["cover_nose"] >= 0.6 * count


@sizes
def test_a_real_mask_satisfies_a_door_that_requires_one(site, data, count):
    play(site, [[(masked[0], 2)] for _, masked in mfr2(data)[:count]], **REQUIRED)
    hints = Counter(site.reasons("hint"))
    print(f"real masks: of {count}, told {dict(hints)}")
    assert site.reasons("denied").count("unknown") >= 0.7 * count  # they got as far as the search


@pytest.mark.skipif(BUNDLE is None, reason="the starter knows no caps; name a fetched bundle in FACELATCH_TEST_BUNDLE")
@sizes
def test_a_cap_down_to_the_brow_is_told_from_a_headscarf(site, data, analyzer, count):
    strangers, rng, asked = albums(data, 2)[:count], np.random.default_rng(0), {}
    for kind in ("cap", "headscarf"):
        drawn = (Occluders().headwear(kind, rng) for _ in itertools.count())
        layers = (layer for layer in drawn if kind == "headscarf" or layer[BROW[3] - 4, 56, 3] > 200)
        pictures = [wearing(analyzer, album[1], next(layers)) for album in strangers]
        play(site, [[(picture, 2.4)] for picture in pictures])
        asked[kind] = site.reasons("hint").count("lift_cap")
    print(f"of {count} strangers, asked to lift a cap: {asked}")
    assert asked["cap"] >= 0.6 * count and asked["headscarf"] <= 0.15 * count
