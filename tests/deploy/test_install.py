"""Runs the installer for real under a temporary root. FACELATCH_TEST_KIT names a kit, to save making one."""

import os
import shlex
import socket
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from edge.samples import portraits
from tests.deploy.support import DEPLOY, run

pytestmark = pytest.mark.slow

SYSTEMCTL = """#!/bin/sh
case $1 in
    is-active) echo active ;;
    show) echo 4242 ;;
    restart) readlink {root}/opt/facelatch/current >> {root}/restarts
        ! rm {root}/fail-once 2> /dev/null && [ ! -e {root}/fail-always ] ;;
esac
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    if made := os.environ.get("FACELATCH_TEST_KIT"):
        return Path(made)
    folder = tmp_path_factory.mktemp("kit") / "kit"
    subprocess.run([DEPLOY / "install.sh", "kit", folder, "--cpu"], check=True)
    return folder


def unit_commands(root, setting):
    lines = (root / "etc/systemd/system/facelatch.service").read_text().splitlines()
    return [shlex.split(line.partition("=")[2]) for line in lines if line.startswith(f"{setting}=")]


def run_as_systemd_would(root):
    (root / "run/facelatch").mkdir(parents=True)
    for command in unit_commands(root, "ExecStartPre"):
        subprocess.run(command, check=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(root / "notify"))
        manager.settimeout(120)
        environment = os.environ | {"NOTIFY_SOCKET": str(root / "notify"), "WATCHDOG_USEC": "1000000"}
        with subprocess.Popen(*unit_commands(root, "ExecStart"), env=environment) as terminal:
            try:
                heard = set()
                while not heard >= {b"READY=1", b"WATCHDOG=1"}:
                    heard.add(manager.recv(256))
            finally:
                terminal.terminate()
    assert terminal.returncode == 0
    subprocess.run(*unit_commands(root, "ExecStopPost"), check=True)


def test_install_enrol_run_update_and_roll_back(kit, tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("r")
    monkeypatch.chdir(root)
    current, config = root / "opt/facelatch/current", root / "etc/facelatch/terminal.toml"

    def install(*arguments):
        return run(DEPLOY / "install.sh", "--root", root, "--cpu", "--wheels", kit / "wheels", *arguments)

    def facelatch(*arguments):
        result = run(root / "usr/local/bin/facelatch", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    result = install()
    assert result.returncode == 0, result.stderr
    first = current.resolve()
    assert config.stat().st_mode & 0o777 == 0o640
    edited = (
        config.read_text().replace("#source = 0", 'source = "/dev/v4l/by-id/none"').replace("#port = 9464", "port = 0")
    )
    config.write_text(edited)
    assert facelatch("door", "config") == (DEPLOY / "terminal.toml").read_text()  # from the wheel
    assert "door bundle" in run(root / "usr/local/bin/facelatch-export", "fetch", "--help").stdout
    (root / "photos/Grace").mkdir(parents=True)
    Image.fromarray(portraits()["Grace Hopper"][..., ::-1]).save(root / "photos/Grace/1.png")
    facelatch("gallery", "import", root / "photos")
    assert (root / "var/lib/facelatch/keys/gallery.key").is_file()
    run_as_systemd_would(root)
    assert all(word in facelatch("audit", "list") for word in ("Grace", "started", "stopped"))

    (root / "systemctl").write_text(SYSTEMCTL.format(root=root))
    (root / "systemctl").chmod(0o755)
    monkeypatch.setenv("SYSTEMCTL", str(root / "systemctl"))
    monkeypatch.setenv("SETTLE_S", "0")
    (root / "fail-once").touch()
    assert "the old one is back" in install().stderr
    tried, restored = (root / "restarts").read_text().split()
    assert Path(restored) == current.resolve() == first and not Path(tried).exists()

    (root / "fail-always").touch()
    assert "the new one stays" in install().stderr and current.resolve() != first
    (root / "fail-always").unlink()
    assert install("rollback").returncode == 0

    assert install().returncode == 0
    assert current.resolve() != first
    assert install("rollback").returncode == 0
    assert current.resolve() == first and config.read_text() == edited
    assert "Grace" in facelatch("gallery", "list")
