"""Other pipelines from frame to match, each detecting at our input size with our number of threads."""

import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.bundle.manifest import Shape

OPENCV_FILES = ("yunet_2023mar.onnx", "sface.onnx")
INSIGHTFACE_FILES = ("scrfd_500m_kps.onnx", "mobilefacenet.onnx")
Pipeline = Callable[[NDArray[np.uint8]], int]  # a frame in, the number of faces that it matched out


class Peer(Protocol):
    name: str

    def pipeline(self, frame_size: tuple[int, int], canvas: Shape, enrolled: int) -> Pipeline: ...


class OpenCvPair:
    name = "OpenCV YuNet + SFace"

    def __init__(self, models: Path) -> None:
        detector, trunk = (str(models / file) for file in OPENCV_FILES)
        self._detector = cv2.FaceDetectorYN.create(detector, "", (320, 240), 0.6)
        self._trunk = cv2.FaceRecognizerSF.create(trunk, "")

    def pipeline(self, frame_size: tuple[int, int], canvas: Shape, enrolled: int) -> Pipeline:
        scale = min(canvas[1] / frame_size[0], canvas[0] / frame_size[1])
        size, gallery = (round(frame_size[0] * scale), round(frame_size[1] * scale)), random_embeddings(enrolled, 128)
        self._detector.setInputSize(size)

        def run(frame: NDArray[np.uint8]) -> int:
            _, faces = self._detector.detect(cv2.resize(frame, size))
            if faces is None:
                return 0
            embeddings = np.vstack([self._trunk.feature(self._trunk.alignCrop(frame, face / scale)) for face in faces])
            return len(_nearest(gallery, np.asarray(embeddings, np.float32)))

        return run


class InsightFace:
    """Its detector and recogniser alone, which is quicker than its FaceAnalysis."""

    name = "InsightFace SCRFD-500M + MobileFaceNet"

    def __init__(self, models: Path, threads: int) -> None:
        from insightface.model_zoo.arcface_onnx import ArcFaceONNX

        from edge.backends.cpu import open_session

        self._detector_file, self._threads = models / INSIGHTFACE_FILES[0], threads
        trunk = models / INSIGHTFACE_FILES[1]
        self._trunk = ArcFaceONNX(str(trunk), open_session(trunk.read_bytes(), threads))

    def pipeline(self, frame_size: tuple[int, int], canvas: Shape, enrolled: int) -> Pipeline:
        from insightface.model_zoo.scrfd import SCRFD
        from insightface.utils.face_align import norm_crop

        from edge.backends.cpu import open_session

        session = open_session(_with_free_sides(self._detector_file), self._threads)
        detector = SCRFD(session=session, static_shape_sessions=False)
        gallery = random_embeddings(enrolled, self._trunk.output_shape[1])

        def run(frame: NDArray[np.uint8]) -> int:
            _, landmarks = detector.detect(frame, input_size=canvas[::-1])
            if not len(landmarks):
                return 0
            return len(_nearest(gallery, np.vstack([self._trunk.get_feat(norm_crop(frame, one)) for one in landmarks])))

        return run


def _with_free_sides(path: Path) -> bytes:
    """An SCRFD file may be fixed at 640x640, and would then have more to do than we have."""
    import onnx

    from export.graphs.networks import free_upsampling

    model = free_upsampling(onnx.load(path))
    del model.graph.value_info[:]
    for side in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        side.dim_param = "?"
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[-2].dim_param = "cells"
    return model.SerializeToString()


def cpu_peers(models: Path | None, threads: int, say: Callable[[str], None]) -> Iterator[Peer]:
    def has(files: tuple[str, str]) -> bool:
        return models is not None and all((models / file).exists() for file in files)

    if models and has(OPENCV_FILES):
        yield OpenCvPair(models)
    else:
        say(f"without {OpenCvPair.name}: it needs --models with {' and '.join(OPENCV_FILES)}")
    if models and has(INSIGHTFACE_FILES) and importlib.util.find_spec("insightface"):
        yield InsightFace(models, threads)
    else:
        say(f"without {InsightFace.name}: it needs its package, and --models with {' and '.join(INSIGHTFACE_FILES)}")


def flat_search(enrolled: int, size: int, threads: int) -> Callable[[object], int] | None:
    """FAISS's exact index, unmasked, if it is installed."""
    if not importlib.util.find_spec("faiss"):
        return None
    import faiss

    faiss.omp_set_num_threads(threads)
    index, probe = faiss.IndexFlatIP(size), random_embeddings(1, size)
    index.add(random_embeddings(enrolled, size))
    return lambda _: len(index.search(probe, 2)[0])


def random_embeddings(count: int, size: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((count, size), np.float32) / np.float32(size**0.5)


def _nearest(gallery: NDArray[np.float32], embeddings: NDArray[np.float32]) -> NDArray[np.intp]:
    return (gallery @ (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).T).argmax(0)
