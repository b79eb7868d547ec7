"""fitted-0.2.0.zip has a file of each kind as that release wrote it, with its answers. Never write it again.

Every picture is a random texture, and the frames and the cascade were made small.
"""

import json
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

from facelatch_lab.methods import fitted
from facelatch_lab.methods.lbf.cascade import Cascade
from facelatch_lab.methods.robust_coding_occlusion import OcclusionFinder

pytestmark = pytest.mark.companions


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    with zipfile.ZipFile(Path(__file__).with_name("fitted-0.2.0.zip")) as archive:
        archive.extractall(folder)
    return folder


def enlarged(folder, times):
    return np.stack([cv2.imread(str(path)) for path in sorted(folder.iterdir())]).repeat(times, 1).repeat(times, 2)


@pytest.mark.parametrize(
    ("command", "kind"), [("match", "dictionary"), ("match", "srdanet"), ("expression", "expression")]
)
def test_an_old_file_gives_the_same_decisions(facelatch, old, command, kind):
    result = facelatch(command, *sorted((old / "probes").iterdir()), "--model", old / f"{kind}.fit", "--json")
    found = [json.loads(line)["faces"][0] for line in result.stdout.splitlines()]
    for face, before in zip(found, json.loads((old / f"{kind}.json").read_text()), strict=True):
        assert face == {field: pytest.approx(value, abs=0.002) for field, value in before.items()}


def test_an_old_file_finds_the_same_covers(old):
    covered = fitted.load(old / "occlusion.fit", OcclusionFinder).segment(enlarged(old / "probes", 7))
    assert (covered == np.load(old / "occlusion.npy")).all()


def test_an_old_file_finds_the_same_landmarks(old):
    points = fitted.load(old / "landmarks.fit", Cascade).in_patches(enlarged(old / "probes", 10)[..., 0])
    assert points == pytest.approx(np.load(old / "landmarks.npy"), abs=0.01)
