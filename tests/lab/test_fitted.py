import hashlib
import io
from dataclasses import dataclass
from typing import ClassVar

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.typing import NDArray

from facelatch_lab.methods import fitted
from facelatch_lab.methods.fitted import FitError

pytestmark = pytest.mark.companions


@dataclass
class Toy:
    KIND: ClassVar[str] = "toy"
    name: str
    values: NDArray[np.float32]


class Other(Toy):
    KIND: ClassVar[str] = "other"


TOY = Toy("Zoë", np.arange(6, dtype=np.float32).reshape(2, 3).T)


def load(folder, data, kind=Toy):
    (folder / "model").write_bytes(data)
    return fitted.load(folder / "model", kind)


def test_a_model_comes_back_as_it_went(tmp_path):
    found = load(tmp_path, fitted.encode(TOY))
    assert (found.name, found.values.dtype, found.values.tolist()) == ("Zoë", np.float32, TOY.values.tolist())


@given(st.integers(0, len(fitted.encode(TOY)) - 1), st.integers(1, 255))
def test_any_changed_or_missing_byte_is_refused(tmp_path_factory, at, change):
    data, folder = bytearray(fitted.encode(TOY)), tmp_path_factory.getbasetemp()
    data[at] ^= change
    for damaged in (data, data[:at]):
        with pytest.raises(FitError):
            load(folder, damaged)


def test_another_kind_a_later_format_and_a_nan_are_named(tmp_path):
    data = fitted.encode(TOY)
    with pytest.raises(FitError, match="facelatch fit other"):
        load(tmp_path, data, Other)
    with pytest.raises(FitError, match="has format 3"):
        load(tmp_path, data[:8] + b"\3" + data[9:])
    with pytest.raises(FitError, match="NaN"):
        load(tmp_path, fitted.encode(Toy("", np.array([np.nan]))))


def test_an_array_of_pickled_objects_is_refused(tmp_path):
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    body = msgspec.msgpack.encode({"name": "", "values": pickled.getvalue()})
    data = fitted.HEADER.pack(fitted.MAGIC, 1, b"toy") + body
    with pytest.raises(FitError, match="allow_pickle"):
        load(tmp_path, data + hashlib.sha256(data).digest())
