"""OpenCV's releases, by name: from Hugging Face or from a folder, and always checked against a pinned hash."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from export.errors import ExportError


@dataclass(frozen=True)
class Release:
    stage: str
    repository: str
    file: str
    sha256: str
    licence: str


@dataclass(frozen=True)
class Source:
    """A network's file, and what a bundle records of it."""

    path: Path
    origin: str
    licence: str


RELEASES = {
    "sface": Release(
        "trunk",
        "opencv/face_recognition_sface",
        "face_recognition_sface_2021dec.onnx",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        "Apache-2.0",
    ),
    "yunet": Release(
        "detector",
        "opencv/face_detection_yunet",
        "face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        "Apache-2.0",
    ),
}


def locate(stage: str, name: str, licence: str, models: Path | None = None) -> Source:
    """`name` is a release or a file. `licence` is recorded for any file that is not one of the releases."""
    named = {key: release for key, release in RELEASES.items() if release.stage == stage}
    if release := named.get(name):
        path = _find(release, models) if models else _download(release)
    elif not (path := Path(name)).is_file():
        raise ExportError(f"there is no {stage} file {name}" + "".join(f", nor is that the name {n}" for n in named))
    digest = _digest(path)
    if release and digest != release.sha256:
        raise ExportError(f"{path} is not the pinned {release.file}: its SHA-256 is {digest}; delete it and try again")
    for known in named.values():
        if digest == known.sha256:
            return Source(path, f"{known.repository}/{known.file}", known.licence)
    return Source(path, path.name, licence)


def _find(release: Release, folder: Path) -> Path:
    for path in sorted(folder.glob("*.onnx")):
        if _digest(path) == release.sha256:
            return path
    raise ExportError(
        f"no file in {folder} has the pinned SHA-256 of {release.repository}/{release.file}; "
        f"to use another build, give its path to --{release.stage}"
    )


def _download(release: Release) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(release.repository, release.file, token=False, library_name="facelatch"))
    except Exception as error:  # its own and its HTTP library's share no base class
        raise ExportError(
            f"cannot get {release.file} from {release.repository} on Hugging Face ({type(error).__name__}); "
            "if the hub is out of reach, put that file in a folder and pass --models FOLDER"
        ) from error


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
