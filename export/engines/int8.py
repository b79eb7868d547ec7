"""TensorRT's INT8 graphs on a CPU: the reference for its engines, and the judge of which stages can bear INT8."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edge.backends.cpu import CpuBackend, CpuRunner
from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR
from edge.bundle.ranges import Ranges, StageRanges
from edge.vision.embedding import MaskedHead
from export.engines.graph import specialise
from export.errors import ExportError
from export.graphs.symmetric import measure_ranges

MAX_DETECTOR_ERROR = 0.05  # of its output's size


class QdqRunner(CpuRunner):
    """Runs Q/DQ nodes one by one. ONNX Runtime's fused kernels saturate on 8-bit weights where there is no VNNI."""

    def __init__(self, graph: bytes, ranges: StageRanges) -> None:
        self._graph, self._ranges = graph, ranges
        self._sessions: dict[tuple[int, int], onnxruntime.InferenceSession] = {}

    def run(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        if (size := (images.shape[1], images.shape[2])) not in self._sessions:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 3
            options.add_session_config_entry("session.disable_quant_qdq", "1")
            model = specialise(self._graph, (1, *size), self._ranges).SerializeToString()
            self._sessions[size] = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return np.concatenate([self._sessions[size].run(["output"], {"image": image[None]})[0] for image in images])


class QdqBackend(CpuBackend):
    """Computes what `--backend tensorrt --precision int8` should."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle, threads=1, precision="float")

    def load(self, stage: str) -> CpuRunner:
        ranges = self._bundle.ranges.get(stage)
        return QdqRunner(self._bundle.graph(stage), ranges) if ranges else super().load(stage)


def int8_ranges(
    bundle: Bundle,
    samples: Mapping[str, Sequence[NDArray[np.uint8]]],
    lowest_cosine: float,
    say: Callable[[str], None],
) -> Ranges:
    """Calibrate each stage on half of its batches, and keep its ranges if it agrees with float on the other half."""
    stages = {}
    for stage, batches in samples.items():
        ranges = measure_ranges(bundle.graph(stage), batches[::2])
        try:
            is_close, finding = _judge(bundle, stage, ranges, batches[1::2], lowest_cosine)
        except ExportError as error:
            is_close, finding = False, f"cannot be built ({error})"
        say(f"in TensorRT's INT8 the {stage} {finding}" + ("" if is_close else ", so it stays in FP16 there"))
        if is_close:
            stages[stage] = ranges
    return Ranges(1, stages)


def _judge(
    bundle: Bundle, stage: str, ranges: StageRanges, batches: Sequence[NDArray[np.uint8]], lowest_cosine: float
) -> tuple[bool, str]:
    runners = (CpuRunner(graph := bundle.graph(stage)), QdqRunner(graph, ranges))
    exact, quick = (np.concatenate([runner.run(batch) for batch in batches]) for runner in runners)
    if stage == "trunk":
        head = MaskedHead.of(bundle)
        cosine = float((head.embed(exact, CLEAR) * head.embed(quick, CLEAR)).sum(1).mean())
        return cosine >= lowest_cosine, f"agrees with float at cosine {cosine:.4f}"
    error = float(np.linalg.norm(quick - exact) / np.linalg.norm(exact))
    return error <= MAX_DETECTOR_ERROR, f"is {error:.1%} from float"
