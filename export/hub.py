"""Makers' files, each pinned by its hash: found in a folder, or downloaded from where they are published."""

import os
from dataclasses import dataclass
from pathlib import Path

from export.download import digest_of, download
from export.errors import ExportError

_GITHUB = "https://raw.githubusercontent.com"
_HUGGING_FACE = "https://huggingface.co"


@dataclass(frozen=True)
class Release:
    repository: str
    revision: str
    path: str
    size: int
    sha256: str
    licence: str  # as its makers state it
    host: str = _HUGGING_FACE

    @property
    def file(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def origin(self) -> str:
        return f"{self.repository}/{self.file}"

    @property
    def url(self) -> str:
        if self.host == _HUGGING_FACE:
            mirror = (os.environ.get("HF_ENDPOINT") or self.host).rstrip("/")
            return f"{mirror}/{self.repository}/resolve/{self.revision}/{self.path}"
        return f"{self.host}/{self.repository}/{self.revision}/{self.path}"

    def get(self, folder: Path | None, option: str = "--models") -> Path:
        """From `folder` or a folder in it, under any name; with no folder, from its makers."""
        if folder is None:
            try:
                return download(self.url, self.file, self.size, self.sha256)
            except ExportError as error:
                raise ExportError(f"{error}; try again, or put that file in a folder and pass {option}") from error
        for path in sorted(folder.rglob("*")):
            if self.is_at(path):
                return path
        raise ExportError(f"no file under {folder} has the pinned SHA-256 of {self.file}; get it from {self.url}")

    def is_at(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == self.size and digest_of(path) == self.sha256


@dataclass(frozen=True)
class Source:
    """A network's file, and what a bundle records of it."""

    path: Path
    origin: str
    licence: str


def _sface(file: str, size: int, sha256: str) -> Release:
    revision = "3d7082438a6e4551e840c9b2bb60b71e8da4b524"
    return Release("opencv/face_recognition_sface", revision, file, size, sha256, "Apache-2.0")


def _minifasnet(file: str, size: int, sha256: str) -> Release:
    repository, revision = "minivision-ai/Silent-Face-Anti-Spoofing", "b6d5f04ad78778917853b25c778acef6d5626d15"
    return Release(repository, revision, f"resources/anti_spoof_models/{file}", size, sha256, "Apache-2.0", _GITHUB)


RELEASES = {
    "sface": _sface(
        "face_recognition_sface_2021dec.onnx",
        38_696_353,
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
    ),
    "sface-quantised": _sface(
        "face_recognition_sface_2021dec_int8bq.onnx",
        10_667_852,
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    ),
    "yunet": Release(
        "opencv/face_detection_yunet",
        "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
        "face_detection_yunet_2023mar.onnx",
        232_589,
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        "MIT",
    ),
    "mobilefacenet": Release(
        "espressif/esp-dl",
        "12c0616de145b704e1149c474b9a1e852e631d67",
        "models/human_face_recognition/models/p4/human_face_feat_mbf_s8_v1.espdl",
        3_522_832,
        "0cd2629f7111b821f419531d0d3ff33d81018391fa57039acd1022a4531cfd48",
        "MIT",
        _GITHUB,
    ),
    "minifasnet-near": _minifasnet(
        "2.7_80x80_MiniFASNetV2.pth", 1_849_453, "a5eb02e1843f19b5386b953cc4c9f011c3f985d0ee2bb9819eea9a142099bec0"
    ),
    "minifasnet-far": _minifasnet(
        "4_0_0_80x80_MiniFASNetV1SE.pth", 1_856_130, "84ee1d37d96894d5e82de5a57df044ef80a58be2b218b5ed7cdfd875ec2f5990"
    ),
    "fairface": Release(
        "datasets/HuggingFaceM4/FairFace",
        "54d573cdb8b5af490ba8da9da2799628f6e5c496",
        "0.25/validation-00000-of-00001-951dbd63c8724ee1.parquet",
        63_189_799,
        "d0cfac2888356b3d3fa3d837bc30961d8c860934e4c5df862e8cb87812bfa137",
        "CC BY 4.0",
    ),
}
_NAMES = {"trunk": "sface", "detector": "yunet"}  # the release that a stage's option takes in place of a file


def release_at(path: Path) -> Release | None:
    return next((release for release in RELEASES.values() if release.is_at(path)), None)


def locate(stage: str, name: str, licence: str, models: Path | None = None) -> Source:
    """`name` is a release or a file. `licence` is recorded for any file that is not one of the releases."""
    known = _NAMES.get(stage)
    if name == known:
        path = RELEASES[name].get(models)
    elif not (path := Path(name)).is_file():
        raise ExportError(f"there is no {stage} file {name}" + (f", nor is that the name {known}" if known else ""))
    release = release_at(path)
    return Source(path, release.origin, release.licence) if release else Source(path, path.name, licence)
