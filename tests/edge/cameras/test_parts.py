import io
import math
from urllib.parse import quote

import cv2
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.pretty import pretty_repr

from edge.cameras import CameraSettings
from edge.cameras.capture import HEADER, CaptureClock, send_frames
from edge.cameras.health import BLACK, FROZEN, Health
from edge.errors import ConfigError


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (0, "usb"),
        ("2", "usb"),
        ("/dev/v4l/by-id/x", "usb"),
        ("csi:1", "csi"),
        ("RTSP://a/b", "rtsp"),
        ("0.mp4", "file"),
    ],
)
def test_the_source_says_what_kind_it_is(source, kind):
    assert CameraSettings(source).kind == kind


@pytest.mark.parametrize(
    "table", [{"rotation": 450}, {"fsp": 30}, {"source": ""}, {"source": "csi:0 ! filesink"}, {"max_age_s": math.nan}]
)
def test_bad_settings_are_refused(table):
    with pytest.raises((ConfigError, msgspec.ValidationError)):
        msgspec.convert(table, CameraSettings)


@given(
    st.text("@:/?#%1 a", max_size=4),
    st.text("@:/?#%1 a", max_size=4),
    st.sampled_from(
        [
            "rtsp://admin:{}@camera:554/door",
            "rtsp://camera/user=admin_password={}_channel=1",
            "rtsp://camera:554/password=@{}",
            "rtsp://camera?password={}",
            "http://admin:{}@camera/",
            "rtsp:/admin:{}@camera/",
            "admin:{}@camera/door",
        ]
    ),
)
def test_no_password_is_ever_shown(before, after, template):
    try:
        settings = CameraSettings(template.format(f"{before}hunter2{after}"))
        shown = f"{settings.name} {settings} {pretty_repr(settings)}"
    except ConfigError as error:
        shown = str(error)
    assert "hunter2" not in shown


@pytest.mark.parametrize("host", ["10.0.0.5:554", "camera", "[fd00::5]"])
@pytest.mark.parametrize("password", ["a#b", "12/34", "why?", "100%", "50%off", "p@ss/word", "x%12", "a:b c"])
def test_a_password_is_read_as_typed_or_encoded(host, password):
    for written in (password, quote(password, safe="")):
        address = CameraSettings(f"rtsp://admin:{written}@{host}/door?channel=1").address()
        assert address.url == f"rtsp://admin:{quote(password, safe='')}@{host}/door?channel=1"


def test_an_at_sign_in_the_path_is_no_login():
    for url in ("rtsp://10.0.0.5:554/door@1", "rtsp://admin:pw@10.0.0.5/door@1"):
        assert CameraSettings(url).address().url == url


def noise(seed, top=256):
    return np.random.default_rng(seed).integers(0, top, (120, 160, 3), np.uint8)


def test_silence_is_a_fault_without_the_readers_help():
    health = Health(CameraSettings(), now=100)
    assert health.fault(107) is None and health.fault(108)
    assert health.accept(noise(0), 109)
    assert health.fault(110.9) is None and health.fault(111)


def test_a_frozen_picture_faults_and_one_changed_pixel_mends_it():
    health, image = Health(CameraSettings(), now=100), noise(0)
    assert [health.accept(image, now) for now in (100, 101, 104)] == [True, False, False]
    assert (health.fault(104.9), health.fault(105)) == (None, FROZEN)
    image[1, 1, 0] ^= 1
    assert health.accept(image, 106) and health.fault(106) is None


def test_a_covered_lens_faults_despite_its_clock_and_a_dim_face_does_not():
    health, covered, dim = Health(CameraSettings(), now=100), noise(0, 12), noise(1, 12)
    covered[:4, :40] = 255
    dim[40:80, 60:90] = 40
    assert not health.accept(covered, 101)
    assert health.fault(102) == BLACK
    assert health.accept(dim, 103) and health.fault(103) is None


def test_reconnecting_to_the_same_frozen_picture_does_not_clear_the_fault():
    health = Health(CameraSettings(), now=100)
    health.accept(noise(0), 100)
    health.lost("the connection was lost")
    assert not health.accept(noise(0), 101) and health.fault(101) == FROZEN


def test_a_backlog_is_skipped_at_first_and_dated_later():
    clock = CaptureClock()
    assert [clock.date(frame / 10, 50 + frame / 1000) for frame in range(10)] == [None] * 10
    assert [clock.date(1 + frame / 10, 50.109 + frame / 10) for frame in range(3)][-1] == pytest.approx(
        50.309, abs=1e-3
    )
    assert clock.date(1.3, 53.0) == pytest.approx(50.409, abs=0.001)


@pytest.mark.parametrize("stall_s", [0, 0.2])
def test_a_repeated_timestamp_or_a_stall_does_not_pass_a_backlog_off_as_fresh(stall_s):
    """FFmpeg gives an RTSP stream's first two frames the same time. Here they are a second old on arrival."""
    clock, timestamps = CaptureClock(), [0, *(frame / 20 for frame in range(60))]
    dates = [clock.date(time, max(time, 1 + stall_s * (at > 4))) for at, time in enumerate(timestamps)]
    assert dates[-1] is not None
    assert all(
        date is None or date == pytest.approx(time, abs=0.02) for date, time in zip(dates, timestamps, strict=True)
    )


@pytest.mark.parametrize("rate", [0, 0.9995, 1.0005, 2])
def test_a_drifting_or_absent_timestamp_does_not_age_frames(rate):
    clock = CaptureClock()
    dates = [clock.date(second * rate, second) for second in range(10_000)]
    assert dates[-1] == pytest.approx(9999, abs=0.01)


def test_a_usb_camera_is_asked_for_its_mode_and_believed_about_its_size(monkeypatch):
    asked, frames = {}, iter(range(5))

    class Driver:
        def __init__(self, device, api):
            asked["device"] = device, api

        def set(self, key, value):
            asked[key] = value

        def get(self, key):
            return 0

        def grab(self):
            return next(frames, None) is not None

        def retrieve(self):
            return True, noise(0)

    monkeypatch.setattr(cv2, "VideoCapture", Driver)
    pipe = io.BytesIO()
    send_frames(CameraSettings("/dev/null", size=(640, 480), fps=15), pipe)
    assert asked["device"] == ("/dev/null", cv2.CAP_V4L2)
    assert (asked[cv2.CAP_PROP_FRAME_WIDTH], asked[cv2.CAP_PROP_FPS]) == (640, 15)
    assert HEADER.unpack_from(pipe.getvalue())[:2] == (160, 120)
    assert pipe.getvalue().endswith(noise(0).tobytes())
