"""How much of the processor to use."""

import importlib
import os
import platform
import resource
from functools import cache
from pathlib import Path

from edge.errors import BackendError

MAX_DEFAULT_THREADS = 4  # the networks are too small to gain from more
_OFFLINE = Path("/sys/devices/system/cpu/offline")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_all_cores(work: str) -> None:
    """Call before importing ONNX Runtime: on Arm, some releases abort the process while cores are offline."""
    if platform.machine() == "aarch64" and _OFFLINE.exists() and _OFFLINE.read_text().strip() and _import_aborts():
        raise BackendError(
            f"{work} needs ONNX Runtime, which crashes while cores are offline, as they are in this power mode; "
            "choose a mode that has them all with `sudo nvpmodel -m`. A TensorRT door then runs in any mode"
        )


@cache
def _import_aborts() -> bool:
    if (child := os.fork()) == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            importlib.import_module("onnxruntime")
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])
