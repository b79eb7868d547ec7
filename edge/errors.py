"""Errors that a user can act on. The command line prints these as one line; anything else is a bug."""


class FacelatchError(Exception):
    """The message names the cause and, where there is one, the command that mends it."""


class BundleError(FacelatchError):
    """A bundle, mask file or engine is missing, damaged or does not fit the rest."""


class BackendError(FacelatchError):
    """TensorRT, CUDA or ONNX Runtime is missing or failed."""


class PictureError(FacelatchError):
    """A picture or video cannot be read."""


class GalleryError(FacelatchError):
    """A gallery, its key or a change to it is refused."""


class ConfigError(FacelatchError):
    """A setting is missing, unknown or unsafe."""
