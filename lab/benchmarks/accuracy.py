"""The figures of docs/accuracy.md: `python lab/benchmarks/accuracy.py DATA`. It takes about ten minutes of one core."""

from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.cli.options import EXISTING_FOLDER, backend_option, bundle_option
from edge.samples import wearing
from edge.vision.analyzer import Analyzer
from edge.vision.pictures import load_picture
from export.evaluation.datasets import Dataset, Labelled, photos_by_folder, read_ar, read_lfw, read_mfr2
from export.evaluation.metrics import Rate
from export.evaluation.subjects import Subject, Subjects
from export.occluders import Occluders
from facelatch_lab.evaluation.door import Attempt
from facelatch_lab.evaluation.protocols import Figure, at_the_door, matching, read_strangers


def show(title: str, figures: Iterable[Figure]) -> None:
    for figure in figures:
        on = figure.masks_on
        print(
            title,
            figure.condition,
            figure.measure,
            on,
            figure.masks_off or "",
            f"{on.count}/{on.total}",
            sep=" | ",
            flush=True,
        )


def seen_in(subjects: Subjects, picture: np.ndarray) -> Subject | None:
    face = subjects.face_in(np.ascontiguousarray(picture))
    return Subject(face.map, face.pattern) if face else None


def in_one_mask(subjects: Subjects, condition: str, photos: list[Labelled]) -> list[Attempt]:
    """The very same mask on everybody."""
    faces = subjects.faces([photo.path for photo in photos])
    return [
        Attempt(
            condition,
            photo.person,
            face and seen_in(subjects, wearing(load_picture(photo.path), face.detection.landmarks, "mask")),
        )
        for photo, face in zip(photos, faces, strict=True)
    ]


def covered(subjects: Subjects, data: Path, paths: list[Path]) -> list[Attempt]:
    """Masks, scarves and sunglasses in turn, with the cut-outs that training never saw."""
    occluders, rng = Occluders(data / "occluders", data / "scenes", "test"), np.random.default_rng(0)
    kinds = ("mask", "scarf", "sunglasses")
    pictures = (
        occluders.cover(load_picture(path)[..., ::-1].copy(), kinds[n % 3], rng)[0] for n, path in enumerate(paths)
    )
    return [Attempt("FairFace, covered", None, seen_in(subjects, picture[..., ::-1])) for picture in pictures]


@click.command(help=__doc__)
@click.argument("data", type=EXISTING_FOLDER)
@bundle_option
@backend_option
def main(data: Path, bundle: Path | None, backend: str) -> None:
    opened = Bundle(bundle)
    subjects = Subjects(Analyzer(opened, open_backend(opened, backend, threads=1)))
    groups = photos_by_folder(data / "strangers/test")
    fairface = [Labelled(str(path), path) for paths in groups.values() for path in paths]
    paths = [photo.path for photo in fairface]

    ar, mfr2, lfw = read_ar(data / "ar"), read_mfr2(data / "mfr2"), read_lfw(data / "lfw")
    show("AR", [*matching(subjects, ar), *at_the_door(subjects, ar, 100), *at_the_door(subjects, ar, 50)])
    show("MFR2", [*matching(subjects, mfr2), *at_the_door(subjects, mfr2, 100, distractors=paths)])
    real = photos_by_folder(data / "real_masks/test")
    for name, photos in (real | groups).items():
        show(
            "flagged",
            [Figure(name, "covered", Rate.of([bool(face and face.pattern) for face in subjects.faces(photos)]))],
        )
    show("LFW", matching(subjects, lfw))

    by_group = read_strangers(subjects, data / "strangers/test")
    strangers = [Attempt("FairFace, bare", None, attempt.subject) for attempt in by_group]
    strangers += covered(subjects, data, paths) + in_one_mask(subjects, "FairFace, one mask", fairface)
    strangers += [Attempt("real masks", None, subject) for subject in subjects.probes(real["masked"])]
    masked_lfw = in_one_mask(subjects, "LFW, one mask", lfw.probes["all"])
    fillers = [photos[0] for photos in photos_by_folder(data / "people").values()]
    for size in (1, 10, 100, 1000, 5000):
        extra = strangers + masked_lfw + (by_group if size >= 1000 else [])
        show("LFW gallery", at_the_door(subjects, lfw, size, extra, fillers))

    # The hardest case for fairness: strangers against a gallery of their own sex and origin.
    for group, photos in groups.items():
        own = Dataset(
            [Labelled(str(path), path) for path in photos], {group: [Labelled(str(path), path) for path in photos]}
        )
        show("one-group gallery", (f for f in at_the_door(subjects, own, 100) if f.measure.startswith("strangers")))


if __name__ == "__main__":
    main()
