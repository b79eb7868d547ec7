"""Reads the layouts of LFW, AR, MFR2 and any folder-per-person set as references and probes."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from edge.enrolment.folders import PHOTO_SUFFIXES
from edge.errors import FacelatchError

AR_CONDITIONS = {"expression": range(2, 5), "light": range(5, 8), "sunglasses": range(8, 11), "scarf": range(11, 14)}
AR_SESSION = 13  # photos


class DatasetError(FacelatchError):
    """A set of photos is not laid out as its protocol needs."""


@dataclass(frozen=True)
class Labelled:
    person: str
    path: Path


@dataclass(frozen=True)
class Dataset:
    references: list[Labelled]  # bare faces; a person's first is the one that a gallery enrols
    probes: dict[str, list[Labelled]]  # by condition
    folds: list[list[tuple[Labelled, Labelled]]] = field(default_factory=list)  # of verification pairs


def photos_by_folder(root: Path) -> dict[str, list[Path]]:
    def is_photo(path: Path) -> bool:
        return path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith(".")

    folders = sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    found = {folder.name: photos for folder in folders if (photos := sorted(filter(is_photo, folder.rglob("*"))))}
    if not found:
        raise DatasetError(f"{root} has no folders with photos in them")
    return found


def read_people(root: Path) -> Dataset:
    """Each person's first photo is the reference, and the rest are probes."""
    people = photos_by_folder(root)
    references = [Labelled(person, paths[0]) for person, paths in people.items()]
    probes = [Labelled(person, path) for person, paths in people.items() for path in paths[1:]]
    if len(references) < 2 or not probes:
        raise DatasetError(f"{root} needs at least two people, and somebody with two photos")
    return Dataset(references, {"all": probes})


def with_references(dataset: Dataset, photos: int) -> Dataset:
    """In a set of bare faces, each person's first probes become references too, until they have this many."""
    held = Counter(photo.person for photo in dataset.references)
    references, probes = list(dataset.references), list[Labelled]()
    for photo in dataset.probes.get("all", ()):
        held[photo.person] += 1
        (references if held[photo.person] <= photos else probes).append(photo)
    return Dataset(references, {"all": probes}, dataset.folds) if "all" in dataset.probes else dataset


def read_lfw(root: Path) -> Dataset:
    def photo(person: str, number: str) -> Labelled:
        return Labelled(person, root / person / f"{person}_{int(number):04}.jpg")

    def pair(words: list[str]) -> tuple[Labelled, Labelled]:
        first, one, second, other = words if len(words) == 4 else (*words[:2], words[0], *words[2:])
        return photo(first, one), photo(second, other)

    try:
        header, *lines = (line.split() for line in _lines(root / "pairs.txt"))
        size, pairs = 2 * int(header[1]), [pair(words) for words in lines]
    except (ValueError, IndexError) as error:
        raise DatasetError(f"{root / 'pairs.txt'} is not LFW's ten-fold list of pairs") from error
    people = read_people(root)
    return Dataset(people.references, people.probes, [pairs[at : at + size] for at in range(0, len(pairs), size)])


def read_ar(root: Path) -> Dataset:
    """A folder for each person, with file names that end in AR's numbers. Photo 1 is the reference."""
    numbered = [
        (int(found[0]), Labelled(person, path))
        for person, paths in photos_by_folder(root).items()
        for path in paths
        if (found := re.search(r"\d+$", path.stem))
    ]
    references = [photo for number, photo in numbered if number == 1]
    if not references:
        raise DatasetError(f"{root} has no neutral photos: AR's are numbered 01")
    probes = {
        condition: [photo for number, photo in numbered if (number - 1) % AR_SESSION + 1 in numbers]
        for condition, numbers in AR_CONDITIONS.items()
    }
    return Dataset(references, {condition: photos for condition, photos in probes.items() if photos})


def read_mfr2(root: Path) -> Dataset:
    """Every bare photo is a reference, and every masked one a probe."""
    bare: list[Labelled] = []
    masked: list[Labelled] = []
    for line in _lines(root / "mfr2_labels.txt"):
        try:
            person, number, mask = (word.strip() for word in line.split(","))
            photo = Labelled(person, root / person / f"{person}_{int(number):04}.jpg")
        except ValueError as error:
            raise DatasetError(f"mfr2_labels.txt: expected a name, a number and a mask, got {line!r}") from error
        (bare if mask == "no-mask" else masked).append(photo)
    return Dataset(bare, {"masked": masked})


def _lines(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8-sig", "replace").splitlines() if line.strip()]


READERS: dict[str, Callable[[Path], Dataset]] = {
    "lfw": read_lfw,
    "ar": read_ar,
    "mfr2": read_mfr2,
    "folder": read_people,
}
