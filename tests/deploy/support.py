import re
import shutil
import subprocess
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)


def rooted(name, root):
    """A file of deploy/ with its paths under `root`, as `install.sh --root` makes it."""
    return re.sub(r"/(opt|etc|run|var/lib|var/cache)/facelatch", rf"{root}\g<0>", (DEPLOY / name).read_text())
