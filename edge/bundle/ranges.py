"""A bundle's optional INT8 ranges: what calibration on faces found, for a board that has none."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from edge.bundle.manifest import Record
from edge.errors import BundleError


class Ranges(Record, frozen=True):
    format: Literal[1]
    # By stage, then by tensor of its float graph: the size that INT8's 127 stands for.
    stages: dict[str, dict[str, Annotated[float, Meta(gt=0)]]]

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> "Ranges":
        try:
            return msgspec.json.decode(data, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BundleError(f"this release cannot read its INT8 ranges: {error}") from error
