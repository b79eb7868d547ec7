"""Engines on disk: which ones a bundle needs, their file format, and whether they fit this machine."""

import hashlib
import os
import shlex
from pathlib import Path
from typing import Literal

import msgspec
import platformdirs
from msgspec import Struct

from edge.backends.trt.gpu import Gpu
from edge.bundle import RANGES_FILE, STARTER, Bundle
from edge.bundle.manifest import Precision
from edge.errors import BackendError, BundleError
from edge.system.files import replacing

MAGIC = b"FLENGINE"
FORMAT = 1
BATCHES = (1, 4, 16)  # each is an engine to build and to hold in memory, so there are few
InputShape = tuple[int, int, int]  # batch, height, width
EnginePrecision = Literal["int8", "fp16", "fp32"]


class BuildOptions(Struct, frozen=True):
    recipe: int = 1  # raise it when a change to the builder should replace old engines
    workspace_mib: int = 512  # the default is all device memory, which on a Jetson is the system's RAM


class EngineKey(Struct, frozen=True):
    """All that an engine depends on."""

    stage: str
    shape: InputShape
    graph: str  # the SHA-256 of the float ONNX file
    tensorrt: str
    gpu: str
    options: BuildOptions
    ranges: str = ""  # the SHA-256 of the bundle's ranges, for an INT8 engine

    @property
    def label(self) -> str:
        return f"{self.stage} {'x'.join(map(str, self.shape))}"


class EngineFile(Struct, frozen=True):
    key: EngineKey
    precision: EnginePrecision
    error: float  # its largest relative difference from ONNX Runtime, when it was accepted
    plan: bytes


class UnusableEngineError(BundleError):
    """Building the engine again mends it."""


class EngineCache:
    """One bundle's engines for this GPU. They live outside the bundle, which may be read-only or shared."""

    def __init__(self, bundle: Bundle, gpu: Gpu, precision: Precision | None = None) -> None:
        self._bundle, self._gpu = bundle, gpu
        self._int8_stages = set(bundle.ranges if precision == "int8" else ())
        if precision == "int8" and not self._int8_stages:
            raise BackendError(
                f"{bundle.folder} has no INT8 ranges for TensorRT; make them with `facelatch-export bundle`, "
                "or leave the precision unset"
            )
        default = platformdirs.user_cache_path("facelatch") / "engines"
        self.folder = Path(os.environ.get("FACELATCH_ENGINES") or default).expanduser()
        machine = hashlib.sha256(f"{gpu.trt.__version__} {gpu.model}".encode()).hexdigest()
        self._timings = self.folder / f"{machine[:16]}.timings"

    def needed(self, stage: str | None = None) -> list[EngineKey]:
        """The engines that a stage needs, or that the whole bundle does."""
        manifest, gpu = self._bundle.manifest, self._gpu
        keys = []
        for name in manifest.stages if stage is None else [stage]:
            needs = manifest.stages[name]
            if (graph := manifest.files.get(needs.graphs.get("float", ""))) is None:
                raise BundleError(f"the {name} stage has no float network; rebuild it with `facelatch-export bundle`")
            ranges = manifest.files[RANGES_FILE].sha256 if name in self._int8_stages else ""
            keys += [
                EngineKey(name, (batch, *size), graph.sha256, gpu.trt.__version__, gpu.model, BuildOptions(), ranges)
                for size in manifest.sizes(name)
                for batch in (*(batch for batch in BATCHES if batch < needs.max_batch), needs.max_batch)
            ]
        return keys

    def path(self, key: EngineKey) -> Path:
        """The name leaves out the machine, so that an upgrade's engines replace the old ones."""
        network = hashlib.sha256(f"{key.stage} {key.graph}{key.ranges}".encode()).hexdigest()
        return self.folder / f"{network[:16]}-{'x'.join(map(str, key.shape))}.engine"

    def read(self, key: EngineKey) -> EngineFile:
        try:
            file = msgspec.msgpack.decode(_unseal(self.path(key).read_bytes()), type=EngineFile)
        except FileNotFoundError as error:
            raise self.refusal(key, "has not been built") from error
        except OSError as error:
            raise self.refusal(key, f"cannot be read ({error.strerror})") from error
        except (ValueError, msgspec.DecodeError) as error:
            raise self.refusal(key, f"cannot be used ({error})") from error
        if file.key != key:
            raise self.refusal(key, f"is stale ({_difference(file.key, key)})")
        return file

    def probe(self, key: EngineKey) -> EngineFile:
        """Read an engine, and make sure that TensorRT loads it."""
        file = self.read(key)
        with self._gpu.current():
            try:
                self._gpu.deserialize(file.plan)
            except BackendError as error:
                raise self.refusal(key, f"does not load ({error})") from error
        return file

    def write(self, file: EngineFile) -> None:
        _write_sealed(self.path(file.key), msgspec.msgpack.encode(file))

    def read_timings(self) -> bytes:
        """TensorRT's timings of its kernels. They only shorten builds, so unreadable ones count as none."""
        try:
            return _unseal(self._timings.read_bytes())
        except (OSError, ValueError):
            return b""

    def write_timings(self, timings: bytes) -> None:
        _write_sealed(self._timings, timings)

    def refusal(self, key: EngineKey, problem: str) -> UnusableEngineError:
        folder = self._bundle.folder
        command = "facelatch-export engines" + ("" if folder == STARTER else f" --bundle {shlex.quote(str(folder))}")
        command += " --precision int8" if self._int8_stages else ""
        return UnusableEngineError(f"the engine for {key.label} in {self.folder} {problem}; run `{command}`")


def _difference(found: EngineKey, wanted: EngineKey) -> str:
    if found.tensorrt != wanted.tensorrt:
        return f"it was built by TensorRT {found.tensorrt}, and this is {wanted.tensorrt}"
    if found.gpu != wanted.gpu:
        return f"it was built on {found.gpu}, and this is {wanted.gpu}"
    if found.options != wanted.options:
        return "it was built by another release of facelatch"
    return "it was built from another network or for another shape"


def _header(payload: bytes) -> bytes:
    return MAGIC + FORMAT.to_bytes(4, "little") + hashlib.sha256(payload).digest()


def _unseal(data: bytes) -> bytes:
    """TensorRT trusts a plan, and may crash on a damaged one."""
    payload = data[len(_header(b"")) :]
    if not data.startswith(_header(payload)):
        raise ValueError(f"it is cut off, damaged or not in format {FORMAT}")
    return payload


def _write_sealed(path: Path, payload: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(_header(payload) + payload)
        draft.chmod(0o644)  # a service runs what its installer built
