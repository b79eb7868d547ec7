"""What only a fresh process can show: start-up time and peak memory."""

import subprocess
import sys
from collections.abc import Sequence

from edge.errors import FacelatchError

# The kernel's own record of this program's peak. getrusage would also count the parent that forked it.
_WITH_PEAK = """
import sys
from pathlib import Path
from edge.cli import main
main(sys.argv[1:], standalone_mode=False)
if (status := Path("/proc/self/status")).exists():
    print(status.read_text().split("VmHWM:")[1].split()[0])
"""


def run_command(arguments: Sequence[object]) -> float | None:
    """Run `facelatch` with these arguments. Returns its peak resident memory in MB, where the system tells."""
    done = subprocess.run([sys.executable, "-c", _WITH_PEAK, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise FacelatchError(f"`facelatch {arguments[0]}` failed: {done.stderr.strip().splitlines()[-1]}")
    last = done.stdout.split()[-1]
    return int(last) * 1024 / 1e6 if last.isdigit() else None
