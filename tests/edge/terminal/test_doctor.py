import json
import shutil
import sys
from collections import namedtuple
from datetime import timedelta
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from edge.bundle import STARTER
from edge.cameras import connection
from edge.gallery.store import Gallery
from edge.terminal import board
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event, utc_now
from tests.edge.terminal.loop.doorway import EILEEN, scene


@pytest.fixture
def gallery(tmp_path, bundle):
    with Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space, key_file=tmp_path / "key") as made:
        yield made


@pytest.fixture
def doctor(facelatch, tmp_path, gallery):
    """Runs on a healthy config with `top` and `sections` added, and gives each part's findings as one text."""
    Image.new("RGB", (64, 48), "grey").save(tmp_path / "door.gif")

    def run(top="", sections="", source="door.gif", backend="cpu"):
        config = tmp_path / "terminal.toml"
        config.write_text(
            f'gallery = "gallery"\nkey_file = "key"\nbackend = "{backend}"\nthreads = 1\n{top}\n'
            f'[camera]\nsource = "{source}"\nsize = [64, 48]\n[access]\nclock = "always"\n{sections}'
        )
        config.chmod(0o644)
        result, parts = facelatch("doctor", "--config", config, "--json"), {}
        for found in map(json.loads, result.stdout.splitlines()):
            parts[found["part"]] = parts.get(found["part"], "") + "{status}: {message}; {cure}\n".format(**found)
        assert result.exit_code == any("failed:" in text for text in parts.values())
        return parts

    return run


def test_a_healthy_bench_fails_nothing_and_flags_the_starter(doctor):
    parts = doctor()
    assert not any("failed:" in text for text in parts.values())
    assert all(parts[part].startswith("ok") for part in ("config", "bundle", "gpu", "key", "audit", "clock", "camera"))
    assert "warning: this bundle is for evaluation only" in parts["bundle"]
    assert "warning: a photo" in parts["policy"]
    assert "gallery's own disk" in parts["key"] or "in memory only" in parts["key"]


def test_several_faults_are_all_named_in_one_run(doctor, tmp_path, monkeypatch):
    damaged = shutil.copytree(STARTER, tmp_path / "bundle") / "masks.bin"
    damaged.write_bytes(damaged.read_bytes()[::-1])
    (tmp_path / "key").unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1 << 20))
    parts = doctor('bundle = "bundle"', source="/dev/v4l/by-id/unplugged")
    assert "failed" in parts["bundle"] and "masks.bin does not match" in parts["bundle"]
    assert "failed" in parts["key"] and "is missing" in parts["key"]
    assert "failed: 1 MB free" in parts["disk"]
    assert "failed" in parts["camera"] and "no such device" in parts["camera"]
    assert parts["gpu"].startswith("skipped")


def test_missing_tensorrt_is_a_failure(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert "apt install nvidia-jetpack" in doctor(backend="tensorrt")["gpu"]


def test_a_clock_behind_the_log_is_doubted(doctor, gallery):
    with AuditLog(gallery) as log:
        log.append(Event(type="stopped", time=utc_now() + timedelta(days=2)))
    assert "warning: the clock is behind" in doctor()["clock"]


def test_a_bad_config_is_a_finding(doctor):
    assert "unknown field `galery`" in doctor("galery = 1")["config"]
    assert "choose from allowed, forbidden, logged, required" in doctor(sections='masks = "yes"')["config"]
    assert "choose from 26, 32, 34, 35, 37" in doctor(sections="[wiegand]\nd0 = 1\nd1 = 2\nbits = 27")["config"]


def test_pins_are_checked_without_moving_them(doctor, tmp_path, monkeypatch):
    gpiod = pytest.importorskip("gpiod", reason="needs the `doors` extra")
    from tests.fakes.gpiod import FakeChip

    chip = FakeChip(tmp_path / "gpiochip0", monkeypatch)
    info = namedtuple("Info", "used consumer")
    monkeypatch.setattr(gpiod._ext.Chip, "get_line_info", lambda _, line, watch: info(line == 2, "spi"), raising=False)
    sections = (
        f'[relay]\nchip = "{chip.path}"\nline = "PIN.1"\n[inputs]\nchip = "{chip.path}"\ncontact = 2\ntamper = "PQ.99"'
    )
    parts = doctor(sections=sections, source="/dev/v4l/by-id/unplugged")
    relay, contact, tamper = parts["pins"].splitlines()
    assert relay.startswith("ok") and "held by spi" in contact and "does not exist" in tamper
    assert "failed: with no liveness check" in parts["policy"]
    assert chip.changes() == []


def test_a_jetsons_own_traps_are_named(doctor, tmp_path, monkeypatch):
    (release := tmp_path / "release").write_text("# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic")
    (adapter := tmp_path / "usb/1-2").mkdir(parents=True)
    (adapter / "idVendor").write_text("1a86\n")
    monkeypatch.setattr(board, "RELEASE_FILE", release)
    monkeypatch.setattr(board, "USB_DEVICES", adapter.parent)
    pins = doctor(sections=f'[relay]\nchip = "{tmp_path}/chip"\nline = 1\nactive_low = true')["pins"]
    assert "energises this relay" in pins and "floats" in pins
    assert "`bias` does not reach" in doctor(sections='[inputs]\ncontact = 2\nbias = "pull_up"')["pins"]
    (tmp_path / "renderD128").touch()
    monkeypatch.setattr(board, "RENDER_NODES", tmp_path)
    monkeypatch.setattr(board, "os", SimpleNamespace(access=lambda *_: False, R_OK=4, W_OK=2))  # even for root
    assert f"--group-add {tmp_path.stat().st_gid}" in next(board.check_gpu_access()).cure
    assert "CH340" in doctor(sections=f'[osdp]\nport = "{tmp_path}/ttyUSB0"\nkey_file = "k"')["outputs"]


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda picture: picture, "ok: "),
        (lambda picture: np.rot90(picture, 1), "add 90 to `rotation`"),
        (lambda picture: np.rot90(picture, 2), "add 180 to `rotation`"),
        (lambda picture: picture[:, ::2], "squeezed"),
        (lambda picture: picture // 16, "add light"),
        (lambda picture: cv2.convertScaleAbs(picture, alpha=3), "washed out"),
        (lambda picture: np.full_like(picture, 99), "skipped: no face"),
    ],
    ids=["sound", "on its side", "upside down", "squeezed", "dark", "overexposed", "empty"],
)
def test_the_picture_is_judged_by_the_face_in_it(doctor, tmp_path, spoil, expected):
    cv2.imwrite(str(tmp_path / "still.png"), np.ascontiguousarray(spoil(cv2.resize(scene(EILEEN), (640, 480)))))
    assert expected in doctor(source="still.png")["picture"]


def test_without_a_config_it_checks_the_machine(facelatch, tmp_path):
    result = facelatch("doctor", "--source", tmp_path / "none.mp4")
    assert result.exit_code == 1
    assert "finds and describes" in result.stdout and "is not a video file" in result.stdout


@pytest.mark.parametrize(("pattern", "expected"), [("snow", "csi:0: 64x48 at"), ("black", "is black")])
def test_a_live_camera_is_watched(doctor, monkeypatch, pattern, expected):
    if not shutil.which("gst-launch-1.0"):
        pytest.skip("needs GStreamer; see docs/cameras.md")
    monkeypatch.setattr(connection, "csi_source", lambda _: ["videotestsrc", "is-live=true", f"pattern={pattern}"])
    assert expected in doctor(source="csi:0")["camera"]
