"""Errors that a user can act on. The command line prints these as one line; anything else is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager


class FacelatchError(Exception):
    """The message names the cause and, where there is one, the command that mends it."""

    field: str | None = None  # the field of a record or form that is at fault, if it is one

    def __init__(self, *args: object, field: str | None = None) -> None:
        super().__init__(*args)
        self.field = field


@contextmanager
def about(field: str) -> Iterator[None]:
    """An error in this block is about this field."""
    try:
        yield
    except FacelatchError as error:
        error.field = error.field or field
        raise


class BundleError(FacelatchError):
    """A bundle, mask file or engine is missing, damaged or does not fit the rest."""


class BackendError(FacelatchError):
    """TensorRT, CUDA or ONNX Runtime is missing or failed."""


class PictureError(FacelatchError):
    """A picture or video cannot be read."""


class GalleryError(FacelatchError):
    """A gallery, its key or a change to it is refused."""


class ConfirmationError(GalleryError):
    """Nothing was changed, because the change would shut others out. It can be repeated once it is confirmed."""


class ConfigError(FacelatchError):
    """A setting is missing, unknown or unsafe."""
