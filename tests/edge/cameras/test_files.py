import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from edge.cameras import CameraError, CameraSettings, open_camera


def picture(number):
    """Brighter with each frame, with a red top left corner."""
    image = np.full((48, 64, 3), 20 + number * 2, np.uint8)
    image[:16, :16] = (0, 0, 255)
    return image


def write_video(path, frames=12, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), 10, (64, 48))
    for number in range(frames):
        writer.write(picture(number))
    writer.release()
    return path


def read_all(source):
    with open_camera(source) as camera:
        frames = list(camera)
        assert camera.ended and not camera.live and camera.fault is None
    return frames


def test_every_frame_comes_in_order_with_its_time(tmp_path, monkeypatch):
    write_video(tmp_path / "tür 12:30.mp4", 30)
    monkeypatch.chdir(tmp_path)
    frames = read_all("tür 12:30.mp4")
    assert [frame.number for frame in frames] == list(range(30))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(30) / 10)
    assert [frame.image[40, 40, 1] for frame in frames] == pytest.approx(20 + 2 * np.arange(30), abs=5)


def test_a_gif_keeps_its_uneven_times(tmp_path):
    first, *rest = (Image.fromarray(picture(number * 20)[..., ::-1]) for number in range(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[100, 300, 100])
    frames = read_all(tmp_path / "a.gif")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1, 0.4])
    assert frames[0].image[0, 0].tolist() == [0, 0, 255]


def test_a_phones_rotation_equals_the_setting(tmp_path):
    plain = write_video(tmp_path / "plain.mp4")
    data = bytearray(plain.read_bytes())
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 36] = struct.pack(">9i", 0, 1 << 16, 0, -(1 << 16), 0, 0, 0, 0, 1 << 30)
    (tmp_path / "phone.mov").write_bytes(data)
    turned = read_all(tmp_path / "phone.mov")[0].image
    assert turned.shape == (64, 48, 3) and turned[4, -4, 2] > 200
    assert np.array_equal(turned, read_all(CameraSettings(str(plain), rotation=90))[0].image)


def test_closing_early_ends_the_file(tmp_path):
    with open_camera(write_video(tmp_path / "a.mp4", 50)) as camera:
        assert camera.read().number == 0
    assert camera.ended and camera.read() is None


def test_a_file_that_was_cut_off_says_so(tmp_path):
    path = write_video(tmp_path / "a.avi", 100, "MJPG")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with open_camera(path) as camera:
        assert 0 < len(list(camera)) < 60
        assert "cut off" in camera.fault


@pytest.mark.parametrize(("content", "message"), [(None, "not a video file"), (b"", "damaged"), (b"words", "damaged")])
def test_what_is_not_a_video_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(CameraError, match=message):
        open_camera(tmp_path / "a.mp4")
