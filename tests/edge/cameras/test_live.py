import hashlib
import os
import shutil
import signal
import ssl
import subprocess
import time
from pathlib import Path

import pytest

from edge.cameras import CameraSettings, connection, open_camera
from tests.edge.terminal.doors.conftest import certificate  # noqa: F401

SYSTEM_PYTHON = "/usr/bin/python3"
PATIENCE_S = 30  # only a failing test waits this long
PASSWORD = "s3cret-pw"


def need_elements(*names):
    for name in names:
        if not shutil.which("gst-inspect-1.0") or subprocess.run(["gst-inspect-1.0", "--exists", name]).returncode:
            pytest.skip(f"needs GStreamer's tools and its {name} element; see docs/cameras.md")


class Server:
    def __init__(self):
        self.port, self.process = 0, None

    def start(self, pattern="snow", *password):
        command = [SYSTEM_PYTHON, Path(__file__).with_name("rtsp_server.py"), str(self.port), pattern, *password]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def camera(self, login="", path="door", scheme="rtsp", **settings):
        address = f"{scheme}://{login}127.0.0.1:{self.port}/{path}"
        return open_camera(CameraSettings(address, open_timeout_s=PATIENCE_S, **settings))


@pytest.fixture
def server():
    need_elements("videotestsrc", "x264enc", "rtph264pay")
    probe = [SYSTEM_PYTHON, "-c", "import gi; gi.require_version('GstRtspServer', '1.0')"]
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Debian's python3-gi and gir1.2-gst-rtsp-server-1.0")
    server = Server()
    yield server
    server.stop()


@pytest.fixture
def sensor(monkeypatch):
    """Real GStreamer, with a test pattern in place of the Jetson's sensor."""
    need_elements("videotestsrc", "fdsink")

    def open_sensor(source, **settings):
        monkeypatch.setattr(connection, "csi_source", lambda _: ["videotestsrc", "is-live=true", *source.split()])
        return open_camera(CameraSettings("csi:0", size=(66, 48), open_timeout_s=PATIENCE_S, **settings))

    return open_sensor


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def children():
    listed = (path.read_text().split() for path in Path("/proc/self/task").glob("*/children"))
    return {int(pid) for pids in listed for pid in pids}


def test_rtsp_survives_a_restart_of_the_server(server):
    server.start("snow", PASSWORD)
    others = children()
    with server.camera(f"admin:{PASSWORD}@", rotation=90) as camera:
        first = camera.read(PATIENCE_S)
        assert (first.image.shape, camera.live, camera.fault) == ((160, 120, 3), True, None)
        (reader,) = children() - others
        assert PASSWORD.encode() not in b"".join(
            Path(f"/proc/{reader}/{f}").read_bytes() for f in ("cmdline", "environ")
        )
        server.stop()
        wait_for(lambda: "refuses the connection" in (camera.fault or ""))
        time.sleep(0.5)
        assert camera.read(0) is None and not camera.ended
        restarted = time.monotonic()
        server.start("snow", PASSWORD)
        others = others | {server.process.pid}
        later = camera.read(PATIENCE_S)
        assert later.time > restarted and later.number > first.number
        assert camera.fault is None
    assert camera.ended and camera.read() is None
    assert children() <= others


def test_a_server_that_hangs_is_a_fault_until_it_goes_on(server):
    server.start()
    with server.camera(read_timeout_s=1) as camera:
        assert camera.read(PATIENCE_S)
        server.process.send_signal(signal.SIGSTOP)
        assert "no fresh frames" in wait_for(lambda: camera.fault)
        server.process.send_signal(signal.SIGCONT)
        assert camera.read(PATIENCE_S)


def test_frames_that_queued_on_the_socket_are_dropped(server):
    server.start()
    others = children()
    with server.camera(max_age_s=0.3, read_timeout_s=PATIENCE_S) as camera:
        assert camera.read(PATIENCE_S)
        (reader,) = children() - others
        os.kill(reader, signal.SIGSTOP)
        stopped = time.monotonic()
        time.sleep(0.3)
        before = camera.read(0) or camera.read(0.1)
        time.sleep(1.5)
        count = camera._count
        resumed = time.monotonic()
        os.kill(reader, signal.SIGCONT)
        after = camera.read(PATIENCE_S)
    assert before is None or before.time < stopped + 0.1
    assert after.time > resumed - 0.3
    # 36 frames piled up at 20 a second; only those of the last 0.3 s may be passed on.
    assert after.number - count <= (after.time - resumed + 0.3) * 20 + 2


@pytest.mark.parametrize(
    ("login", "path", "cause"),
    [(f"admin:not-{PASSWORD}@", "door", "user name or password"), (f"admin:{PASSWORD}@", PASSWORD, "no stream")],
)
def test_a_refusal_is_named_without_the_password(server, capfd, login, path, cause):
    server.start("snow", PASSWORD)
    with server.camera(login, path) as camera:
        fault = wait_for(lambda: camera.fault)
        assert cause in fault
        assert PASSWORD not in f"{fault} {camera!r} {capfd.readouterr()}"


def test_a_password_may_hold_any_sign_or_come_from_a_file(server, tmp_path):
    server.start("snow", password := "a#b/c?d%e@f")
    (file := tmp_path / "password").write_text(f"{password}\r\n")
    for login, settings in [(f"admin:{password}@", {}), ("", {"username": "admin", "password_file": str(file)})]:
        with server.camera(login, **settings) as camera:
            assert camera.read(PATIENCE_S)


def test_rtsps_needs_a_certificate_that_verifies(server, certificate, tmp_path):  # noqa: F811
    (pem := tmp_path / "server.pem").write_text(certificate.cert.read_text() + certificate.key.read_text())
    server.start("snow", PASSWORD, pem)
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.cert.read_text())).digest().hex(":").upper()
    for trust, cause in [({}, "does not verify"), ({"fingerprint": "00" * 32}, "does not have the fingerprint")]:
        with server.camera(f"admin:{PASSWORD}@", scheme="rtsps", **trust) as camera:
            assert cause in wait_for(lambda: camera.fault) and camera.read(0) is None
    for trust in [{"fingerprint": fingerprint}, {"ca_file": str(certificate.cert)}]:
        with server.camera(f"admin:{PASSWORD}@", scheme="rtsps", **trust) as camera:
            assert camera.read(PATIENCE_S)


def test_a_streams_declared_pixel_shape_is_honoured(server):
    server.start("snow ! video/x-raw,pixel-aspect-ratio=2/1 ! identity")
    with server.camera() as camera:
        assert camera.read(PATIENCE_S).image.shape == (120, 320, 3)


def test_the_sensor_is_not_told_of_a_display(sensor, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    others = children()
    with sensor("pattern=snow") as camera:
        assert camera.read(PATIENCE_S)
        (reader,) = children() - others
        assert b"DISPLAY=:0" not in Path(f"/proc/{reader}/environ").read_bytes()


def test_csi_frames_are_bgr(sensor):
    with sensor("pattern=ball background-color=0xffff0000") as camera:
        frame = camera.read(PATIENCE_S)
    assert frame.image.shape == (48, 66, 3)
    assert frame.image[0, 0].tolist() == [0, 0, 255]


def test_a_slow_reader_gets_the_newest_frame(sensor):
    with sensor("pattern=snow") as camera:
        first = camera.read(PATIENCE_S)
        time.sleep(1)
        asked = time.monotonic()
        second = camera.read(PATIENCE_S)
    assert second.number > first.number + 1
    assert second.time >= asked - 0.5


@pytest.mark.parametrize(("pattern", "symptom"), [("black", "is black"), ("white", "is frozen")])
def test_a_useless_picture_is_a_fault(sensor, pattern, symptom):
    with sensor(f"pattern={pattern}", frozen_timeout_s=0.3, read_timeout_s=1) as camera:
        assert symptom in wait_for(lambda: camera.fault)
        time.sleep(0.6)
        assert camera.read(0) is None
        assert symptom in camera.fault


def test_missing_hardware_and_programs_are_named(tmp_path, monkeypatch):
    with open_camera("/dev/v4l/by-id/no-such-camera") as camera:
        assert "no such device" in wait_for(lambda: camera.fault)
    monkeypatch.setenv("PATH", str(tmp_path))
    with open_camera("csi:0") as camera:
        assert "cannot start gst-launch-1.0" in wait_for(lambda: camera.fault)
