import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge.errors import PictureError
from edge.samples import portraits
from edge.vision import pictures
from edge.vision.pictures import decode_picture, load_picture

BGR = np.ascontiguousarray(portraits()["Eileen Collins"][40:200, 160:288])
RGB = Image.fromarray(BGR[..., ::-1])
GREY = np.asarray(RGB.convert("L"))
# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def saved(image, form, **options):
    file = io.BytesIO()
    if form == "HEIF":
        pillow_heif.register_heif_opener()
    image.save(file, form, **options)
    return file.getvalue()


def error(picture, expected):
    assert picture.dtype == np.uint8
    assert picture.shape == BGR.shape
    return np.abs(picture.astype(int) - expected).mean()


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_upright(form, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(RGB)))
    assert error(load_picture(saved(stored, form, exif=exif.tobytes())), BGR) < 6


@pytest.mark.parametrize(
    ("mode", "form"),
    [("P", "PNG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGBA", "WEBP"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "BMP")],
)
def test_colour_modes(mode, form):
    assert error(load_picture(saved(RGB.quantize() if mode == "P" else RGB.convert(mode), form)), BGR) < 6


@pytest.mark.parametrize(
    ("levels", "form"),
    [
        (GREY, "JPEG"),
        (GREY, "PPM"),
        (np.dstack([GREY, np.full_like(GREY, 255)]), "PNG"),
        (GREY.astype(np.uint16) * 257, "PNG"),
        (GREY.astype(np.uint16) * 257, "PPM"),
        (GREY.astype(np.uint16) * 16, "TIFF"),
        (GREY.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_grey_of_any_depth(levels, form):
    assert error(load_picture(saved(Image.fromarray(levels), form)), GREY[..., None]) < 4


def test_what_hides_under_transparency_stays_hidden():
    cut_out = RGB.copy()
    cut_out.putalpha(0)
    assert (load_picture(saved(cut_out, "PNG")) == 255).all()


def test_content_decides_the_format(tmp_path):
    (tmp_path / "photo.jpg").write_bytes(saved(RGB, "PNG"))
    assert error(load_picture(tmp_path / "photo.jpg"), BGR) == 0


def test_a_reduced_decode_keeps_enough_and_the_default_keeps_all():
    data = saved(RGB.resize((1600, 2000)), "JPEG")
    assert decode_picture(data, enough=300).shape == (500, 400, 3)
    assert load_picture(data).shape == (2000, 1600, 3)


def png_claiming(side):
    data = saved(RGB, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a JPEG"),
        (saved(RGB, "EPS"), "not a JPEG"),
        (saved(RGB, "JPEG")[:2000], "cut off"),
        (saved(RGB, "PNG")[:2000], "cut off"),
        (saved(RGB, "HEIF")[:-300], "damaged"),
        (png_claiming(12_000), "megapixels"),
        (png_claiming(60_000), "megapixels"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, data, cause):
    (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(PictureError, match=rf"bad\.jpg.*{cause}"):
        load_picture(tmp_path / "bad.jpg")


def test_missing_files_folders_and_huge_files(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_BYTES", 100)
    (tmp_path / "big").write_bytes(bytes(101))
    for name, cause in [("gone", "No such file"), (".", "folder"), ("big", "larger than"), ("a\0b", "null")]:
        with pytest.raises(PictureError, match=cause):
            load_picture(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "GIF"]), st.dictionaries(st.integers(0, 300), st.integers(0, 255))
)
def test_damage_gives_a_picture_or_a_picture_error(form, damage):
    data = bytearray(saved(RGB, form))
    for place, value in damage.items():
        data[place] = value
    try:
        picture = load_picture(bytes(data))
    except PictureError as refusal:
        assert str(refusal).startswith("cannot read the picture")
    else:
        assert (picture.dtype, picture.shape[2]) == (np.uint8, 3)
