"""A bundle's manifest: what each network needs, what each file hashes to, and the impostor calibration."""

import itertools
import math
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from edge.bundle.patterns import CLEAR, widen
from edge.errors import BundleError

FORMAT = 2
Precision = Literal["float", "int8"]
Positive = Annotated[int, Meta(gt=0)]
FileName = Annotated[str, Meta(pattern=r"^[\w-][\w.-]*$")]
Shape = tuple[Positive, Positive]
GLANCE: Shape = (96, 96)  # the canvas on which any detector finds a known face again


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class File(Record, frozen=True):
    size: int
    sha256: str


class Stage(Record, frozen=True, omit_defaults=True):
    """One network. Its graphs take `image`, uint8 BGR (N, H, W, 3), and give `output`, float32 (N, ...)."""

    graphs: dict[Precision, FileName]
    inputs: list[Shape]  # each (H, W) that it was prepared for
    max_batch: Positive
    source: str
    licence: str
    int8_on_request: bool = False  # its INT8 graph may lose too much accuracy to be the default

    @property
    def default_precision(self) -> Precision:
        """On a CPU."""
        return "int8" if "int8" in self.graphs and not self.int8_on_request else "float"


class DetectorSettings(Record, frozen=True):
    decoder: str  # how to read the output: a key of edge.vision.detection.DECODERS
    min_score: float


class CohortCalibration(Record, frozen=True):
    """For the score that is a cosine less both faces' nearness to other people, among impostors of one group."""

    scores: dict[int, list[float]]  # by pattern, rising
    covered_margins: dict[int, float]  # by common pattern, what they rise by when the enrolled face is covered too
    group_size: Annotated[float, Meta(gt=0)]  # the cohort's faces of one sex and origin


class Calibration(Record, frozen=True, omit_defaults=True):
    """For each pattern, the scores that impostor pairs exceed at each rate."""

    log_rates: list[float]  # log10 of the share of pairs, falling
    scores: dict[int, list[float]]  # by pattern, rising: cosines, or in format 1 cosines times both faces' strengths
    pairs: int  # impostor pairs scored for each common pattern
    lowest_rate: float  # the fitted tail is not trusted below this
    source: str
    cohort: CohortCalibration | None = None  # format 1 has none
    weak_below: dict[int, Annotated[float, Meta(gt=0)]] = {}  # format 1: by pattern, a weak embedding's length

    def __post_init__(self) -> None:
        if CLEAR not in self.scores:
            raise ValueError("the clear pattern is not calibrated")
        if self.scores.keys() - (self.cohort.scores if self.cohort else self.weak_below).keys():
            raise ValueError("a calibrated pattern has neither cohort scores nor `weak_below`")
        if self.cohort and not self.cohort.covered_margins:
            raise ValueError("the cohort has no margin for covered enrolments")
        for pattern, scores in (*self.scores.items(), *(self.cohort.scores.items() if self.cohort else ())):
            rising = all(low <= high for low, high in itertools.pairwise(scores))
            if len(scores) != len(self.log_rates) or not rising or not all(map(math.isfinite, scores)):
                raise ValueError(f"pattern {pattern} needs {len(self.log_rates)} rising scores")

    def widen(self, pattern: int) -> int | None:
        """The smallest calibrated pattern that contains this one, or None if the face is too covered."""
        return widen(pattern, self.scores)


class Manifest(Record, frozen=True):
    format: int
    name: str
    evaluation_only: bool
    feature_space: str  # source weights, preprocessing, alignment and the map's place; not precision, head or masks
    map_shape: tuple[Positive, Positive, Positive]
    embedding_size: Positive
    stages: dict[str, Stage]  # detector, occlusion, trunk, and any optional ones
    detector: DetectorSettings
    calibration: Calibration
    files: dict[FileName, File]
    liveness: dict[str, Annotated[float, Meta(ge=1, le=10)]] = {}  # by stage, how much its crop grows the face box

    def __post_init__(self) -> None:
        if missing := {"detector", "occlusion", "trunk"} - self.stages.keys():
            raise ValueError(f"no {' or '.join(sorted(missing))} stage")

    def sizes(self, stage: str) -> list[Shape]:
        """Every (H, W) that the runtime feeds a stage."""
        return sorted({*self.stages[stage].inputs, *([GLANCE] if stage == "detector" else [])})

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> "Manifest":
        try:
            if (found := msgspec.json.decode(data, type=_Versioned).format) not in range(1, FORMAT + 1):
                raise BundleError(f"the manifest has format {found}, and this release reads up to {FORMAT}")
            return msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BundleError(f"the manifest is damaged: {error}") from error


class _Versioned(Struct):
    format: int
