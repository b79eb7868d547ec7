import os
import sys
from pathlib import Path

import pytest

from tests.deploy.support import DEPLOY, need, rooted, run


@pytest.mark.parametrize("script", ["install.sh", "facelatch-key", "container-start"])
def test_shellcheck_passes(script):
    need("shellcheck")
    result = run("shellcheck", DEPLOY / script)
    assert result.returncode == 0, result.stdout


def test_systemd_accepts_the_units(tmp_path):
    need("systemd-analyze")
    release = tmp_path / "opt/facelatch/current"
    release.mkdir(parents=True)
    (release / "bin").symlink_to(Path(sys.executable).parent)
    (release / "deploy").symlink_to(DEPLOY)
    units = [tmp_path / unit.name for unit in DEPLOY.glob("*.service")]
    for unit in units:
        unit.write_text(rooted(unit.name, tmp_path))
    result = run("systemd-analyze", "verify", *units)
    assert result.returncode == 0, result.stderr
    assert "facelatch" not in result.stderr  # an unknown setting is only a warning
    parsed = run(
        "systemd-analyze", "verify", tmp_path / "facelatch.service", env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    )
    assert "After: nvpmodel.service" in parsed.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frobnicate"], "unknown argument"),
        (["--wheels"], "needs a value"),
        (["rollback"], "no earlier release"),
        (["--cpu", "--wheels", "."], "must hold one wheel"),
    ],
)
def test_the_installer_refuses_and_leaves_no_release(tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("PYTHON", sys.executable)
    result = run(DEPLOY / "install.sh", "--root", tmp_path, *arguments, cwd=tmp_path)
    assert result.returncode == 1 and message in result.stderr
    assert not list(tmp_path.glob("opt/facelatch/releases/*"))


def test_a_damaged_wheel_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    for name in ("facelatch-1.whl", "pip-1.whl"):
        (tmp_path / name).touch()
    (tmp_path / "SHA256SUMS").write_text(f"{'0' * 64}  pip-1.whl\n")
    assert "is damaged" in run(DEPLOY / "install.sh", "--root", tmp_path, "--cpu", "--wheels", tmp_path).stderr
