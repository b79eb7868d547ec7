"""Reads photos as people bring them. Pillow does all the decoding, and a file's content decides its format."""

import io
import stat
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from edge.errors import PictureError

MAX_BYTES = 200_000_000
MAX_PIXELS = 120_000_000  # a phone's largest ordinary mode has 108 million
# Pillow knows many more, and hands some, such as EPS, to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
BACKDROP = (255, 255, 255, 255)  # behind a cut-out portrait

Photo = Path | str | bytes | Image.Image | NDArray[np.uint8]


def as_picture(photo: Photo) -> NDArray[np.uint8]:
    """An array is taken to be an upright BGR picture already."""
    if isinstance(photo, np.ndarray):
        return photo
    if isinstance(photo, Image.Image):
        return _upright(photo.copy())
    if not isinstance(photo, Path | str | bytes):
        raise PictureError(f"expected a path, a file's bytes, a Pillow image or an array; got {type(photo).__name__}")
    return load_picture(photo)


def load_picture(source: Path | str | bytes) -> NDArray[np.uint8]:
    """A file or its bytes as an upright BGR picture, at full size."""
    return decode_picture(source) if isinstance(source, bytes) else decode_picture(read_photo(source), str(source))


def read_photo(path: Path | str) -> bytes:
    try:
        status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode):
            raise PictureError(f"cannot read {path}: it is a folder")
        if status.st_size <= MAX_BYTES:
            with Path(path).open("rb") as file:
                return file.read(status.st_size or MAX_BYTES + 1)  # a pipe has no size
    except (OSError, ValueError) as error:  # the second for a NUL in the path
        raise PictureError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    raise PictureError(f"cannot read {path}: it is larger than {MAX_BYTES // 10**6} MB")


def decode_picture(data: bytes, name: str = "the picture", *, enough: int | None = None) -> NDArray[np.uint8]:
    """With `enough`, a JPEG is decoded at 1/2, 1/4 or 1/8 size if both its sides stay at least that long."""
    try:
        return _decode(data, enough)
    except UnidentifiedImageError as error:
        known = "JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP, GIF or PNM"
        raise PictureError(f"cannot read {name}: it is not a {known} picture, or its start is damaged") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise PictureError(f"cannot read {name}: it has more than {MAX_PIXELS // 10**6} megapixels") from error
    except PictureError as error:
        raise PictureError(f"cannot read {name}: {error}") from None
    except Exception as error:  # on damaged files, Pillow's decoders raise nearly every built-in exception
        raise PictureError(f"cannot read {name}: it is cut off or damaged ({str(error).strip()})") from error


def _decode(data: bytes, enough: int | None) -> NDArray[np.uint8]:
    if not data:
        raise PictureError("it is empty")
    if len(data) > MAX_BYTES:
        raise PictureError(f"it is larger than {MAX_BYTES // 10**6} MB")
    # HEIC and AVIF are ISO media files. The plug-in is slow to load, so other formats go without it.
    formats = _media_formats() if data[4:8] == b"ftyp" else FORMATS[:-2]
    with Image.open(io.BytesIO(data), formats=formats) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if enough:
            image.draft(None, (enough, enough))
        image.load()
        return _upright(image)


def _upright(image: Image.Image) -> NDArray[np.uint8]:
    # Pillow turns the pixels first and then rewrites the other tags, which fails on some cameras' EXIF.
    with suppress(TypeError, ValueError, SyntaxError, struct.error):
        ImageOps.exif_transpose(image, in_place=True)
    return _to_bgr(image)


@cache
def _media_formats() -> tuple[str, ...]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in FORMATS[-2:] if name in Image.OPEN)  # AVIF came with Pillow 11.3


def _to_bgr(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255. Sensors fill 10 to 16 bits, so the brightest pixel sets the range.
        levels = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(0)
        full_scale = 2 ** max(int(np.ceil(levels.max())).bit_length(), 1) - 1
        image = Image.fromarray((levels * (255 / full_scale)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKDROP), image.convert("RGBA"))
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), np.uint8)
