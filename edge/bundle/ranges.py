"""A bundle's optional INT8 ranges: what calibration on faces found, for a board that has none."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from edge.bundle.manifest import Record
from edge.errors import BundleError

StageRanges = dict[str, list[Annotated[float, Meta(ge=0)]]]  # by tensor of the float graph, each channel's size


class Ranges(Record, frozen=True):
    format: Literal[1]
    stages: dict[str, StageRanges]

    def to_bytes(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ranges":
        try:
            return msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BundleError(f"this release cannot read its INT8 ranges: {error}") from error
