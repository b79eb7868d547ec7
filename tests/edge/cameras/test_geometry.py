import math
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from edge.cameras import CameraSettings, open_camera
from edge.cameras.geometry import straightened


def extent(image):
    """The width and height of what is bright."""
    return cv2.boundingRect((image[..., 0] > 128).astype(np.uint8))[2:]


@pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer; see docs/cameras.md")
@pytest.mark.parametrize(("declared", "setting", "shape"), [("2/1", None, (96, 128)), ("1/1", 1.5, (96, 96))])
def test_a_files_pixel_shape_is_its_own_or_the_settings(tmp_path, declared, setting, shape):
    caps = f"video/x-raw,format=I420,width=64,height=96,pixel-aspect-ratio={declared}"
    pipeline = f"videotestsrc num-buffers=3 ! {caps} ! x264enc ! mp4mux ! filesink location=squeezed.mp4"
    subprocess.run(["gst-launch-1.0", "-q", *pipeline.split()], cwd=tmp_path, check=True)
    with open_camera(CameraSettings(str(tmp_path / "squeezed.mp4"), pixel_aspect=setting)) as video:
        assert video.read().image.shape[:2] == shape


def through_fisheye(is_lit, lens_degrees=150):
    """What an equidistant lens shows of the directions (x, y, z) that are lit."""
    ys, xs = np.mgrid[:480, :640] - np.array([239.5, 319.5])[:, None, None]
    radius = np.hypot(xs, ys)
    off_axis = radius / 320 * math.radians(lens_degrees / 2)
    lit = is_lit(np.sin(off_axis) * xs / radius, np.sin(off_axis) * ys / radius, np.cos(off_axis))
    return np.repeat(lit[..., None], 3, axis=2).astype(np.uint8) * 255


def test_a_head_at_a_fisheyes_edge_is_round_again():
    side = math.radians(62)
    ball = through_fisheye(lambda x, _, z: x * math.sin(side) + z * math.cos(side) > math.cos(math.radians(10)))
    width, height = extent(ball)
    assert width / height < 0.85
    width, height = extent(straightened(ball, CameraSettings(fisheye_degrees=150)))
    assert width / height == pytest.approx(1, abs=0.03)


def test_a_flat_view_of_a_fisheye_has_straight_lines():
    beam = through_fisheye(lambda _, y, z: abs(y / z - 0.5) < 0.02)
    assert extent(beam)[1] > 50
    assert extent(straightened(beam, CameraSettings(fisheye_degrees=150, view_degrees=100)))[1] < 14


@pytest.mark.parametrize("degrees", [45, -30, 90, 200])
def test_any_turn_is_undone(degrees):
    level = np.zeros((200, 200, 3), np.uint8)
    level[60:64, 60:140] = 255
    mounted = cv2.warpAffine(level, cv2.getRotationMatrix2D((100, 100), degrees, 1), (200, 200))
    upright = straightened(mounted, CameraSettings(rotation=degrees))
    assert extent(upright) == pytest.approx((80, 4), abs=1) and upright[61:63, 100].min() > 128
