"""A bundle: the folder of networks, masks and thresholds that the export makes and the runtime reads."""

import hashlib
import io
import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.bundle.manifest import File, Manifest, Precision
from edge.bundle.masks import MaskDictionary
from edge.bundle.patterns import COMMON_PATTERNS
from edge.bundle.ranges import Ranges, StageRanges
from edge.errors import BundleError

STARTER = Path(__file__).parent.parent / "starter"
MANIFEST_FILE = "manifest.json"
MASK_FILE = "masks.bin"
HEAD_FILE = "head.npy"
RANGES_FILE = "ranges.json"
COHORT_FILE = "cohort.npy"


class Bundle:
    """Opening checks every file's size; a file's hash is checked when it is read."""

    def __init__(self, folder: Path | str | None = None) -> None:
        self.folder = STARTER if folder is None else Path(folder)
        try:
            self.manifest = Manifest.from_bytes((self.folder / MANIFEST_FILE).read_bytes())
            sizes = {name: (self.folder / name).stat().st_size for name in self.manifest.files}
        except OSError as error:
            raise self._refusal(f"{Path(error.filename).name}: {error.strerror}") from error
        except BundleError as error:
            raise self._refusal(str(error)) from error
        for name, file in self.manifest.files.items():
            if sizes[name] != file.size:
                raise self._refusal(f"{name} has {sizes[name]:,} bytes, and the manifest says {file.size:,}")

    def read(self, name: str) -> bytes:
        if name not in self.manifest.files:
            raise self._refusal(f"the manifest does not list {name}")
        data = (self.folder / name).read_bytes()
        if _describe(data) != self.manifest.files[name]:
            raise self._refusal(f"{name} does not match its hash in the manifest")
        return data

    def graph(self, stage: str, precision: Precision = "float") -> bytes:
        """The stage's ONNX file."""
        return self.read(self.manifest.stages[stage].graphs[precision])

    @cached_property
    def masks(self) -> MaskDictionary:
        data = self.read(MASK_FILE)
        try:
            masks = MaskDictionary.from_bytes(data)
        except BundleError as error:
            raise self._refusal(str(error)) from error
        if (masks.trunk_hash, masks.map_shape) != (self.manifest.feature_space, self.manifest.map_shape):
            raise self._refusal(f"{MASK_FILE} was made for another trunk")
        return masks

    @cached_property
    def head(self) -> NDArray[np.float32]:
        """(map elements + 1, embedding size): the linear head's weights, then its bias as the last row."""
        head = np.load(io.BytesIO(self.read(HEAD_FILE)))
        expected = (math.prod(self.manifest.map_shape) + 1, self.manifest.embedding_size)
        if head.shape != expected:
            raise self._refusal(f"{HEAD_FILE} has shape {head.shape}, and the trunk needs {expected}")
        return np.ascontiguousarray(head, np.float32)

    def read_cohort(self) -> NDArray[np.int8]:
        """Strangers' embeddings under each common mask: (patterns, enrolled bare or seen covered, N, size)."""
        cohort, size = np.load(io.BytesIO(self.read(COHORT_FILE))), self.manifest.embedding_size
        if cohort.dtype != np.int8 or (*cohort.shape[:2], *cohort.shape[3:]) != (len(COMMON_PATTERNS), 2, size):
            raise self._refusal(f"{COHORT_FILE} holds {cohort.dtype} {cohort.shape}, which is not this trunk's cohort")
        return cohort

    @cached_property
    def ranges(self) -> dict[str, StageRanges]:
        """For each stage that TensorRT may run in INT8, its tensors' ranges. Older bundles have none."""
        if RANGES_FILE not in self.manifest.files:
            return {}
        data = self.read(RANGES_FILE)
        try:
            return Ranges.from_bytes(data).stages
        except BundleError as error:
            raise self._refusal(str(error)) from error

    def _refusal(self, cause: str) -> BundleError:
        cure = "copy it again, or rebuild it with `facelatch-export bundle`"
        if self.folder == STARTER:
            cure = "reinstall facelatch with `pip install --force-reinstall .`"
        return BundleError(f"cannot use the bundle {self.folder}: {cause}; {cure}")


def encode_array(values: NDArray[np.generic]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def write_bundle(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> Bundle:
    """Write `files`, then the manifest with their hashes added to those that it already lists."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    listed = manifest.files | {name: _describe(data) for name, data in files.items()}
    (folder / MANIFEST_FILE).write_bytes(msgspec.structs.replace(manifest, files=listed).to_bytes())
    return Bundle(folder)


def _describe(data: bytes) -> File:
    return File(size=len(data), sha256=hashlib.sha256(data).hexdigest())
