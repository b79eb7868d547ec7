"""Chooses a back end, and imports only that one."""

import importlib.util
from pathlib import Path

from edge.backends.base import Backend
from edge.backends.cores import require_all_cores
from edge.bundle import Bundle
from edge.bundle.manifest import Precision
from edge.errors import BackendError

JETSON_SIGNS = (Path("/etc/nv_tegra_release"), Path("/dev/nvmap"))


def open_backend(
    bundle: Bundle, name: str = "auto", *, threads: int | None = None, precision: Precision | None = None
) -> Backend:
    """`auto` means TensorRT where it is installed and on any Jetson, so that a broken install fails visibly."""
    if name == "auto":
        expects_gpu = any(sign.exists() for sign in JETSON_SIGNS) or importlib.util.find_spec("tensorrt")
        name = "tensorrt" if expects_gpu else "cpu"
    if name == "cpu":
        require_all_cores("the CPU back end")
        from edge.backends.cpu import CpuBackend

        return CpuBackend(bundle, threads, precision)
    if name == "tensorrt":
        from edge.backends.trt import TensorRtBackend

        return TensorRtBackend(bundle, precision)
    if name == "plain-tensorrt":  # the benchmark's peer
        from edge.backends.trt.plain import PlainTensorRtBackend

        return PlainTensorRtBackend(bundle, precision)
    raise BackendError(f"unknown back end {name!r}; choose auto, tensorrt or cpu")
