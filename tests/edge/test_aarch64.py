"""The runtime on a board's own Python and wheels, under QEMU. `.ci/board` makes them."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import cv2
import pytest

from edge.samples import portraits, wearing

pytestmark = pytest.mark.aarch64

ROOT = Path(__file__).parents[2]
BOARD, LIBC = Path(sys.prefix) / "board", Path("/usr/aarch64-linux-gnu/lib")
CORE = "processor\t: {}\nFeatures\t: fp asimd atomics fphp asimdhp cpuid asimdrdm asimddp\nCPU implementer\t: 0x41\n"
CORE += "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd42\nCPU revision\t: 1\n\n"


@pytest.fixture
def board(tmp_path):
    """Runs Python on an Orin NX, of whose eight cores `online` are. QEMU looks for each file under `root` first."""
    if not (shutil.which("qemu-aarch64") and LIBC.is_dir() and BOARD.is_dir()):
        pytest.skip("needs qemu-user, libc6-arm64-cross and the Python that .ci/board makes")
    root, cpus = tmp_path / "root", tmp_path / "root/sys/devices/system/cpu"
    for folder in (cpus, root / "proc", tmp_path / "packages"):
        folder.mkdir(parents=True)
    (root / "lib").symlink_to(LIBC)
    (tmp_path / "packages/facelatch_portraits").symlink_to(next(files("facelatch_portraits").iterdir()).parent)

    def run(script, *arguments, online=8):
        ranges = {"possible": "0-7", "present": "0-7", "kernel_max": "255", "online": f"0-{online - 1}"}
        for name, text in (ranges | {"offline": f"{online}-7" if online < 8 else ""}).items():
            (cpus / name).write_text(f"{text}\n")
        (root / "proc/cpuinfo").write_text("".join(map(CORE.format, range(online))))
        settings = [f"LD_LIBRARY_PATH={BOARD}/lib", f"PYTHONPATH={ROOT}:{tmp_path}/packages", "OPENBLAS_NUM_THREADS=1"]
        qemu = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", root, "-E", ",".join(settings), BOARD / "bin/python3.10"]
        return subprocess.run([*qemu, "-c", script, *arguments], capture_output=True, text=True, cwd=tmp_path)

    return run


FACELATCH = "from edge.cli import main; main()"


def test_the_demo_runs(board):
    result = board(FACELATCH, "demo")
    assert result.returncode == 0, result.stderr
    assert "accepted as Eileen Collins" in result.stdout and "refused (unknown)" in result.stdout


def test_a_door_admits_a_masked_person_who_was_enrolled_on_another_processor(board, facelatch, analyzer, tmp_path):
    portrait = portraits()["Grace Hopper"]
    cv2.imwrite(str(tmp_path / "photo.png"), portrait[:, ::-1])
    assert (
        facelatch("gallery", "add", "Grace Hopper", tmp_path / "photo.png", "--gallery", tmp_path / "site").exit_code
        == 0
    )
    frame = wearing(portrait, analyzer.find_in_photo(portrait)[0].landmarks, "mask")[:480]
    video = cv2.VideoWriter(str(tmp_path / "visit.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 8, frame.shape[1::-1])
    for _ in range(7):
        video.write(frame)
    video.release()
    result = board(FACELATCH, "run", "--source", "visit.avi", "--gallery", "site", "--json")
    assert result.returncode == 0, result.stderr
    assert [event["name"] for event in map(json.loads, result.stdout.splitlines()) if event["type"] == "granted"] == [
        "Grace Hopper"
    ]


def test_with_cores_offline_a_tensorrt_door_loads_and_the_cpu_says_why_it_cannot(board):
    modules = "edge.cli.run, edge.terminal.loop, edge.backends.trt, export.engines"
    result = board(f"import {modules}; print('loaded'); {FACELATCH}", "demo", online=4)
    assert (result.returncode, result.stdout.splitlines()[0]) == (2, "loaded")
    assert "nvpmodel" in result.stderr
