import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MODEL = Path(__file__).with_name("site_model.py")
SOAK = [pytest.param(seed, 1000, marks=pytest.mark.slow) for seed in range(100, 110)]


@pytest.mark.parametrize(("seed", "steps"), [(0, 400), *SOAK])
def test_no_history_admits_the_barred_or_erases_the_rest(tmp_path, seed, steps):
    """Where no small disk can be mounted, everything but the full disk is tried."""
    (disk := tmp_path / "disk").mkdir()
    mounting = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=24m none "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*mounting, "true"], capture_output=True).returncode:
        mounting = []
    command = [*mounting, sys.executable, MODEL, disk, tmp_path, str(seed), str(steps)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-3000:]
    done = json.loads(result.stdout)
    assert min(done[step] for step in ("admitted", "staff_list", "restore", "damage", "jump_the_clock")) > 0
    assert bool(done["taken away on a full disk"]) == bool(mounting)
