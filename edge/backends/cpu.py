"""The ONNX Runtime back end."""

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edge.backends.cores import MAX_DEFAULT_THREADS, usable_cores
from edge.backends.cpu_matrix import CpuMatrix
from edge.backends.scores import HostMatrix
from edge.bundle import Bundle
from edge.bundle.manifest import Precision
from edge.errors import BackendError


def open_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Each network has a pool of its own, and one left spinning would take cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no base class
        raise BackendError(f"ONNX Runtime cannot load the network: {error}") from error


class CpuRunner:
    def __init__(self, graph: bytes, threads: int = 1) -> None:
        self._session = open_session(graph, threads)

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        try:
            return self._session.run(["output"], {"image": images})[0]
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed on a batch of shape {images.shape}: {error}") from error


class CpuBackend:
    """Runs each stage in the bundle's default precision, or in the one asked for where the stage has it."""

    accelerator = None

    def __init__(self, bundle: Bundle, threads: int | None = None, precision: Precision | None = None) -> None:
        stages = bundle.manifest.stages
        if precision == "int8" and not any("int8" in stage.graphs for stage in stages.values()):
            raise BackendError(f"{bundle.folder} has no INT8 networks; make them with `facelatch-export bundle`")
        self._bundle = bundle
        wanted = {name: precision or stage.default_precision for name, stage in stages.items()}
        self._precisions: dict[str, Precision] = {
            name: wanted[name] if wanted[name] in stage.graphs else "float" for name, stage in stages.items()
        }
        mix = "float"
        if "int8" in self._precisions.values():
            mix = "int8" if self._precisions["trunk"] == "int8" else "int8 with a float trunk"
        self._threads = threads or min(usable_cores(), MAX_DEFAULT_THREADS)
        threading = "1 thread" if self._threads == 1 else f"{self._threads} threads"
        self.description = f"cpu (ONNX Runtime {onnxruntime.__version__}, {mix}, {threading})"

    def load(self, stage: str) -> CpuRunner:
        return CpuRunner(self._bundle.graph(stage, self._precisions[stage]), self._threads)

    def matrix(self, columns: int) -> HostMatrix:
        return HostMatrix(CpuMatrix(columns))

    def close(self) -> None:
        """Nothing to release: sessions hold only host memory."""
