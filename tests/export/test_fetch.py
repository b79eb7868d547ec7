import json
import shutil
import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from edge import Recognizer
from edge.bundle import Bundle
from edge.bundle.installed import bundles_folder
from edge.enrolment.portraits import upright
from edge.gallery.store import Gallery
from edge.samples import portraits, wearing
from export import fetch
from export.cli import main
from export.draft import analyzer_of
from export.hub import RELEASES


def export(*args):
    return CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)


@pytest.fixture(scope="module")
def fetched(models, data, tmp_path_factory):
    """`sface` from few faces, installed in a data folder of its own; and what the command said."""
    folder = tmp_path_factory.mktemp("fetched")
    for group in ("black_female", "white_male"):
        (folder / "faces" / group).mkdir(parents=True)
        for photo in sorted((data / "strangers/train" / group).iterdir())[:90]:
            shutil.copy(photo, folder / "faces" / group)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(folder))
        patch.setitem(sys.modules, "torch", None)
        patch.setattr("export.fetch.LEARNING_PAIRS", 100)
        patch.setattr("export.assembly.SAMPLE_FACES", 16)
        patch.setattr("export.covering.DRAWN_OF_EACH_KIND", 40)
        result = export("fetch", "--models", models, "--faces", folder / "faces")
        assert result.exit_code == 0, result.output
        return Bundle(bundles_folder() / "sface"), result.output


@pytest.fixture
def installed(fetched):
    bundles_folder().mkdir(parents=True)
    (bundles_folder() / "sface").symlink_to(fetched[0].folder)
    return fetched[0]


def test_a_site_may_use_every_part_and_is_told_their_terms(fetched):
    bundle, said = fetched
    assert not bundle.manifest.evaluation_only and len(bundle.manifest.liveness) == 2
    assert not any(
        "evaluation" in stage.licence or "not stated" in stage.licence for stage in bundle.manifest.stages.values()
    )
    assert all(
        f"{RELEASES[part].file}: stated to be" in said for part in ("sface-quantised", "yunet", "minifasnet-far")
    )
    assert json.loads(export("inspect", bundle.folder, "--json").stdout)["template_bytes"] <= 16_000


def test_a_new_gallery_takes_the_installed_bundle_and_an_old_one_keeps_its_own(fetched, facelatch, tmp_path, request):
    for name, portrait in portraits().items():
        (tmp_path / "staff" / name).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "staff" / name / "photo.png"), portrait)
    assert facelatch("gallery", "import", tmp_path / "staff", "--gallery", tmp_path / "old").exit_code == 0
    installed = request.getfixturevalue("installed")
    assert facelatch("gallery", "import", tmp_path / "staff", "--gallery", tmp_path / "new").exit_code == 0
    for gallery, bundle in (("old", "starter"), ("new", "sface")):
        with Recognizer(tmp_path / gallery, threads=1) as recognizer:
            masked = wearing(
                mirrored := portrait[:, ::-1].copy(), recognizer.analyzer.find_in_photo(mirrored)[0].landmarks, "mask"
            )
            [match] = recognizer.identify(masked)
            assert (recognizer.bundle.manifest.name, match.accepted, match.candidate.name) == (bundle, True, name)
            assert match.face.pattern
    assert facelatch("gallery", "re-embed", "--gallery", tmp_path / "old", "--yes").exit_code == 0
    with Gallery.open(tmp_path / "old") as moved:
        assert moved.feature_space == installed.manifest.feature_space


def test_yunet_finds_real_masks_at_a_doors_distance_and_turns_a_photo_upright(fetched, data):
    analyzer, photos = analyzer_of(fetched[0]), sorted((data / "real_masks/test/masked").iterdir())[::8]
    faces = (cv2.resize(cv2.imread(str(photo)), (130, 130)) for photo in photos)
    frames = (cv2.copyMakeBorder(face, 175, 175, 255, 255, cv2.BORDER_CONSTANT, value=[120] * 3) for face in faces)
    assert sum(bool(analyzer.find_in_frame(frame)) for frame in frames) >= 0.9 * len(photos)
    for quarters in range(4):
        portrait = portraits()["Grace Hopper"]
        assert np.array_equal(upright(analyzer, np.rot90(portrait, quarters).copy())[0], portrait)


def test_the_feature_spaces_are_those_that_galleries_hold(models):
    files = {part: RELEASES[part].get(models) for part in ("sface-quantised", "mobilefacenet", "yunet")}
    duo = fetch._parts("duo", files)
    del files["mobilefacenet"]
    assert (
        fetch._parts("sface", files).trunk.feature_space
        == "4f843bc539d599c0a66cef402605f2c3796cfb1b57dcac6df0b67a581a90688a"
    )
    assert duo.trunk.feature_space == "47fdefd3176999cc8dfb7394f725e97fd660c56901fd82ded2b7a3c35625ed81"
    assert not duo.commercial and len(duo.trunk.head) <= 16_000


def test_a_missing_model_is_named_and_nothing_is_installed(tmp_path):
    result = export("fetch", "duo", "--models", tmp_path, "--faces", tmp_path)
    assert result.exit_code == 2 and RELEASES["sface-quantised"].file in result.stderr
    assert not any(bundles_folder().iterdir())
