"""Real footage, which is test data: no default was chosen on it."""

from itertools import islice

import pytest

from edge.cameras import open_camera
from export.graphs.liveness import LivenessModel, add_liveness

pytestmark = pytest.mark.slow

CLIPS = ["masked_woman.mp4", "putting_on_mask.mp4", "unmasked_man.mp4"]
MASK_IS_ON = 60  # the frame of putting_on_mask.mp4


def frames(path, start=0, stop=None):
    with open_camera(path) as video:
        yield from islice(video, start, stop)


def first_frame(path):
    (frame,) = frames(path, stop=1)
    return frame.image


def test_enrolled_bare_faced_she_gets_in_masked_once(site, data):
    clip = data / "videos/putting_on_mask.mp4"
    site.enrol("her", first_frame(clip))
    assert site.run(frames(clip, MASK_IS_ON), access={"masks": "required"}) == ["her"]
    assert site.run(frames(clip)) == ["her"]


@pytest.mark.parametrize("clip", CLIPS)
def test_strangers_are_refused(site, data, clip):
    for other in set(CLIPS) - {clip, "masked_woman.mp4"}:
        site.enrol(other, first_frame(data / "videos" / other))
    assert site.run(frames(data / "videos" / clip)) == ["unknown"]


def test_people_in_the_corridor_cause_no_decision(site, data):
    assert site.run(frames(data / "videos/face-demographics-walking.gif")) == []


def test_the_live_video_is_granted_and_its_replay_only_with_liveness_off(site, data, models, bundle, tmp_path):
    minifasnet = [LivenessModel(models / "minifasnet_v2.onnx", 2.7), LivenessModel(models / "minifasnet_v1se.onnx", 4)]
    checked = add_liveness(bundle, minifasnet, tmp_path / "bundle", "Apache-2.0").folder
    real, fake = data / "spoof/real.mp4", data / "spoof/fake.mp4"
    site.enrol("him", first_frame(real))
    assert site.run(frames(real), bundle=checked) == ["him"]
    assert set(site.run(frames(fake), bundle=checked)) == {"spoof"}
    assert site.run(frames(fake), bundle=checked, liveness={"enabled": False}) == ["him"]
