"""The figures of docs/accuracy.md: `python lab/benchmarks/accuracy.py DATA [PART...]`."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import click
import cv2
import numpy as np

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.bundle.patterns import CLEAR
from edge.cli.options import EXISTING_FOLDER, backend_option, bundle_option
from edge.enrolment.portraits import examine
from edge.enrolment.records import Portrait, Rules
from edge.gallery.records import Template
from edge.gallery.thresholds import Thresholds
from edge.samples import wearing
from edge.terminal.inspection import LIMITS
from edge.vision.alignment import similarity
from edge.vision.analyzer import Analyzer, Face
from edge.vision.pictures import load_picture
from edge.vision.quality import measure_quality
from export.evaluation.datasets import Dataset, Labelled, photos_by_folder, read_ar, read_lfw, read_mfr2
from export.evaluation.metrics import Rate
from export.evaluation.subjects import Subject, Subjects
from export.occluders import Occluders, paste
from facelatch_lab.evaluation.door import Attempt, Failure, Tally, try_gallery
from facelatch_lab.evaluation.protocols import Figure, at_the_door, matching

DRESSED_PEOPLE, DARK_OF_A_GROUP, CROWD = 200, 40, 10_000


def show(title: str, figures: Iterable[Figure]) -> None:
    for figure in figures:
        on, off = figure.masks_on, figure.masks_off or ""
        print(title, figure.condition, figure.measure, on, off, f"{on.count}/{on.total}", sep=" | ", flush=True)


def figures_of(tally: Tally) -> Iterator[Figure]:
    return (Figure(condition, measure, rate) for measure, condition, rate in tally.rates())


def subject_of(face: Face | None) -> Subject | None:
    return Subject(face.map, face.pattern) if face else None


class Study:
    def __init__(self, data: Path, analyzer: Analyzer, judge: Analyzer | None, crowd: Path | None) -> None:
        self.data, self.analyzer, self.subjects, self.crowd_folder = data, analyzer, Subjects(analyzer), crowd
        self.judge = judge and Subjects(judge)
        self.groups, self.lfw = photos_by_folder(data / "strangers/test"), read_lfw(data / "lfw")
        self.fairface = [path for paths in self.groups.values() for path in paths]

    def members(self) -> None:
        ar, mfr2 = read_ar(self.data / "ar"), read_mfr2(self.data / "mfr2")
        show("AR", [*matching(self.subjects, ar), *at_the_door(self.subjects, ar, 100)])
        show("MFR2", matching(self.subjects, mfr2))
        for photos in (1, 2):
            show("MFR2", at_the_door(self.subjects, mfr2, 100, distractors=self.fairface, photos=photos))
        for size in (100, 1000):
            show("LFW", at_the_door(self.subjects, self.lfw, size))

    def pairs(self) -> None:
        show("LFW", matching(self.subjects, self.lfw))

    def strangers(self) -> None:
        ar, real = read_ar(self.data / "ar"), photos_by_folder(self.data / "real_masks/test")["masked"]
        others = [*self.visitors, *(Attempt("real masks", None, one) for one in self.subjects.probes(real))]
        for size in (1, 10, 100, 1000):
            show("LFW gallery", strangers_only(at_the_door(self.subjects, self.lfw, size, others)))
        for size in (1, 10, 25, 50):
            show("one room", pooled(strangers_only(at_the_door(self.subjects, ar, size))))
        for size in (1, 10, 100):
            figures, failures = list[Figure](), list[Failure]()
            for paths in self.groups.values():
                group = set(paths)  # here a visitor may be enrolled, and is then no stranger
                own = [replace(one, person=str(one.photo)) for one in self.visitors if one.photo in group]
                people = Dataset([Labelled(str(path), path) for path in paths], {"": [Labelled("", paths[0])]})
                figures += at_the_door(self.subjects, people, size, own, failures=failures)
            self.show_strangers("one group", [f for f in strangers_only(figures) if f.condition], failures)

    def crowd(self) -> None:
        """The largest gallery, of people from the strangers' own source."""
        taken = {path.stem for path in self.data.glob("strangers/*/*/*")}
        paths = [path for path in sorted((self.crowd_folder or Path()).glob("*.jpg")) if path.stem not in taken]
        enrolled = ((str(path), self.subjects.templates([path])) for path in paths)
        members = dict(itertools.islice(((name, [one]) for name, [one] in enrolled if one), CROWD))
        for size in (1000, len(members)):
            try_gallery(self.analyzer, dict(itertools.islice(members.items(), size)), self.visitors, tally := Tally())
            self.show_strangers(f"{size:,} of FairFace", list(figures_of(tally)), tally.failures)

    def clothing(self) -> None:
        """Drawn clothes on LFW. Enrolled as they dress, a person wears other such clothes and no mask."""
        probes = list({photo.person: photo for photo in reversed(self.lfw.probes["all"])}.values())[:DRESSED_PEOPLE]
        firsts, occluders = {one.person: one.path for one in self.lfw.references}, Occluders()
        outfits: dict[str, Callable[[np.random.Generator], list[np.ndarray]]] = {
            "mask alone": lambda rng: [],
            "spectacles": lambda rng: [occluders.spectacles(rng)],
            "cap": lambda rng: [occluders.headwear("cap", rng)],
            "headscarf": lambda rng: [occluders.headwear("headscarf", rng)],
        }
        for name, outfit in outfits.items():
            rng, tallies = np.random.default_rng(0), {"enrolled bare": Tally(), "enrolled so dressed too": Tally()}
            for part in (probes[:100], probes[100:]):
                worn = [self.dressed(photo.path, outfit(rng), masked=True) for photo in part]
                seen = zip(part, map(self.subjects.face_in, worn), strict=True)
                attempts = [Attempt(name, photo.person, subject_of(face)) for photo, face in seen]
                bare = {one.person: list(filter(None, self.subjects.templates([firsts[one.person]]))) for one in part}
                try_gallery(self.analyzer, bare, attempts, tallies["enrolled bare"])
                for person, templates in bare.items():
                    found = examine(self.analyzer, self.dressed(firsts[person], outfit(rng)), Rules())
                    templates += [Template.from_map(found.map)] if isinstance(found, Portrait) else []
                try_gallery(self.analyzer, bare, attempts, tallies["enrolled so dressed too"])
            for title, tally in tallies.items():
                show(title, figures_of(tally))

    def dark(self) -> None:
        """Each FairFace stranger is enrolled, and comes back in the same photo: mirrored, at 15% and with noise."""
        rng, tally, geometry = np.random.default_rng(0), Tally(), self.analyzer.bundle.masks.geometry
        for group, paths in self.groups.items():
            usable = ((str(path), self.subjects.templates([path])) for path in paths)
            members = dict(itertools.islice(((name, [one]) for name, [one] in usable if one), DARK_OF_A_GROUP))
            attempts = []
            for name in members:
                face = cv2.resize(load_picture(name)[:, ::-1], (168, 168))
                frame = cv2.copyMakeBorder(face, 156, 156, 236, 236, cv2.BORDER_CONSTANT, value=(110, 110, 110))
                frame = (0.15 * frame + rng.normal(0, 1, (480, 640, 1))).round().clip(0, 255).astype(np.uint8)
                seen = self.subjects.central_face(frame, self.analyzer.find_in_frame(frame))
                is_fit = seen and not LIMITS.flaw(measure_quality(seen.crop, seen.detection, geometry, seen.pattern))
                attempts.append(Attempt(group.rpartition("_")[0], name, subject_of(seen) if is_fit else None))
            try_gallery(self.analyzer, members, attempts, tally)
        show("15% brightness", figures_of(tally))

    @cached_property
    def visitors(self) -> list[Attempt]:
        """FairFace's strangers, bare and all in the very same mask."""
        masked = (self.subjects.face_in(self.dressed(path, [], masked=True)) for path in self.fairface)
        views = {"FairFace, bare": self.subjects.faces(self.fairface), "FairFace, one mask": masked}
        seen = ((name, *pair) for name, faces in views.items() for pair in zip(faces, self.fairface, strict=True))
        return [Attempt(name, None, subject_of(face), path) for name, face, path in seen]

    def dressed(self, path: Path, layers: Sequence[np.ndarray], *, masked: bool = False) -> np.ndarray:
        picture, [face] = load_picture(path), self.subjects.faces([path])
        if face is None:
            return picture
        inverse, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, picture.shape[1::-1]
        for layer in layers:
            matrix = similarity(face.detection.landmarks)
            picture = paste(picture, cv2.warpAffine(layer, matrix, size, None, inverse, cv2.BORDER_REPLICATE))
        return wearing(picture, face.detection.landmarks, "mask") if masked else picture

    def show_strangers(self, title: str, figures: list[Figure], failures: list[Failure]) -> None:
        """FairFace has some people twice. The judge, another bundle, says which accepts those are."""
        wrong = [one for one in failures if one.error == "false accept" and one.condition]
        repeats = Counter(one.condition for one in wrong if self.judge and one_person(self.judge, one))
        for condition in dict.fromkeys(figure.condition for figure in figures):
            [all_of] = pooled(figure for figure in figures if figure.condition == condition)
            rest = Rate(all_of.masks_on.count - repeats[condition], all_of.masks_on.total - repeats[condition])
            show(
                title, [Figure(condition, all_of.measure, all_of.masks_on), Figure(condition, "without repeats", rest)]
            )


def one_person(judge: Subjects, failure: Failure) -> bool:
    photos = judge.references([Path(failure.photo), Path(failure.nearest or "")])
    bar = Thresholds(judge.analyzer.bundle.manifest.calibration).calibrated(CLEAR, 1)
    return bool(judge.scores(photos[:1], photos[1:], masks=True)[0, 0] >= bar)


def strangers_only(figures: Iterable[Figure]) -> list[Figure]:
    return [figure for figure in figures if figure.measure.startswith("strangers")]


def pooled(figures: Iterable[Figure]) -> list[Figure]:
    rates = [(last := figure).masks_on for figure in figures]
    return [Figure("all", last.measure, Rate(sum(r.count for r in rates), sum(r.total for r in rates)))]


@click.command(help=__doc__)
@click.argument("data", type=EXISTING_FOLDER)
@click.argument("parts", nargs=-1, type=click.Choice(["members", "pairs", "strangers", "crowd", "clothing", "dark"]))
@click.option("--judge", type=EXISTING_FOLDER, help="Another bundle, to tell which strangers are enrolled people.")
@click.option("--crowd", type=EXISTING_FOLDER, help="FairFace's train folder, for the part `crowd`.")
@bundle_option
@backend_option
def main(
    data: Path, parts: Sequence[str], judge: Path | None, crowd: Path | None, bundle: Path | None, backend: str
) -> None:
    def analyzer_of(folder: Path | None) -> Analyzer:
        return Analyzer(opened := Bundle(folder), open_backend(opened, backend, threads=1))

    if "crowd" in parts and not crowd:
        raise click.UsageError("the part `crowd` needs --crowd")
    study = Study(data, analyzer_of(bundle), analyzer_of(judge) if judge else None, crowd)
    for part in parts or ("members", "strangers", "clothing", "dark"):
        getattr(study, part)()


if __name__ == "__main__":
    main()
