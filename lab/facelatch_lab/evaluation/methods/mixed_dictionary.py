"""The mixed dictionary's experiments on AR and LFW, beside SRC, CRC and FDDL on the same features."""

import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from export.evaluation.datasets import Dataset, DatasetError, Labelled, photos_by_folder, read_ar
from facelatch_lab.evaluation.methods.common import (
    Measure,
    Trial,
    at_the_threshold,
    main_path,
    named_rightly,
    split_ar,
    timed,
    without_strangers,
)
from facelatch_lab.methods.framing import Framing
from facelatch_lab.methods.linear import Matrix, collaborative_classes, sparse_classes
from facelatch_lab.methods.matchers import PIXELS, DictionaryMatcher, FittedGallery, features
from facelatch_lab.methods.mixed_dictionary.classes import FDDL, SCHEMES
from facelatch_lab.methods.mixed_dictionary.model import MixedDictionary, Samples, Settings, reduce
from facelatch_lab.methods.photos import NamedFaces

CRC_RIDGE, SRC_SPARSITY = 0.01, 0.01
LFW_PEOPLE, LFW_ENROLLED, LFW_OTHERS = 139, 3, (19, 39, 59, 79)
WHOLE = replace(PIXELS, cropped=True)
SIZES = ((30, 40), (60, 80), (120, 165))
DIMENSIONS = range(100, 501, 50)
SECOND_NEUTRAL = re.compile(r"(?<!\d)0*14$")  # AR's photo 14 opens its second session
LAMBDAS = (0.001, 0.005, 0.01, 0.05, 0.1)


def ar(trial: Trial) -> Iterator[Measure]:
    dataset, others = both_sessions(trial.folder)
    photos_each = np.unique([photo.person for photo in dataset.references], return_counts=True)[1]
    yield Measure.share("neutral", "all", "people enrolled from both sessions", photos_each > 1)
    if trial.sweep:
        yield from _sweeps(trial, dataset, others)
        return
    for name, read, framing in (("pixels", trial.whole, WHOLE), ("embeddings", trial.aligned, None)):
        probes = {condition: read(photos) for condition, photos in dataset.probes.items()}
        yield from _compare(trial, name, framing, read(dataset.references), read(others), probes)
    yield from (main_path(trial, name, dataset.references, photos) for name, photos in dataset.probes.items())
    if trial.strangers:
        yield from _rejection(trial, dataset, others, trial.strangers)


def both_sessions(folder: Path) -> tuple[Dataset, list[Labelled]]:
    """The paper's split. Each session's neutral photo is enrolled; the probes are the rest of both."""
    dataset, others = split_ar(read_ar(folder))
    photos = [Labelled(person, path) for person, paths in photos_by_folder(folder).items() for path in paths]
    neutral = [photo for photo in photos if SECOND_NEUTRAL.search(photo.path.stem)]

    def extended(known: list[Labelled]) -> list[Labelled]:
        people = {photo.person for photo in known}
        return [*known, *(photo for photo in neutral if photo.person in people)]

    return replace(dataset, references=extended(dataset.references)), extended(others)


def lfw(trial: Trial) -> Iterator[Measure]:
    folders = photos_by_folder(trial.folder).items()
    people = [[Labelled(name, path) for path in paths[: 2 * LFW_ENROLLED]] for name, paths in folders]
    people = [photos for photos in people if len(photos) == 2 * LFW_ENROLLED]
    if len(people) < LFW_PEOPLE:
        raise DatasetError(
            f"this needs {LFW_PEOPLE} people with {2 * LFW_ENROLLED} photos, and there are {len(people)}"
        )
    people = random.Random(0).sample(people, LFW_PEOPLE)
    for count in LFW_OTHERS:
        condition, others = f"{count} other people", [photo for photos in people[:count] for photo in photos]
        enrolled = [photo for photos in people[count:] for photo in photos[:LFW_ENROLLED]]
        probes = [photo for photos in people[count:] for photo in photos[LFW_ENROLLED:]]
        faces = trial.aligned(enrolled), trial.aligned(others), {condition: trial.aligned(probes)}
        for name, framing in (("pixels", PIXELS), ("embeddings", None)):
            yield from _compare(trial, name, framing, *faces, macro=count == LFW_OTHERS[0])
        yield main_path(trial, condition, enrolled, probes)


def macro_averages(guesses: NDArray[np.str_], truth: NDArray[np.str_]) -> dict[str, float]:
    """Each person's precision, recall and F, averaged over the people. Somebody never named has a precision of 0."""
    said, real = (np.unique(truth)[:, None] == names for names in (guesses, truth))
    hits = (said & real).sum(1)
    parts = hits / said.sum(1).clip(1), hits / real.sum(1), 2 * hits / (said.sum(1) + real.sum(1))
    return {name: float(part.mean()) for name, part in zip(("precision", "recall", "F"), parts, strict=True)}


def _samples(trial: Trial, faces: NamedFaces, framing: Framing | None) -> Samples:
    """Embeddings, where there is no framing."""
    return Samples(
        features(faces.pictures, framing or PIXELS, None if framing else trial.subjects.analyzer), faces.names
    )


def _nearest(model: MixedDictionary, probes: Matrix) -> NDArray[np.intp]:
    return model.code(probes).nearest(model.settings.code_weight)


def _compare(
    trial: Trial,
    name: str,
    framing: Framing | None,
    enrolled: NamedFaces,
    others: NamedFaces,
    probes: Mapping[str, NamedFaces],
    macro: bool = False,
) -> Iterator[Measure]:
    gallery, varied = _samples(trial, enrolled, framing), _samples(trial, others, framing)
    models = {"FDDL": MixedDictionary.fit(gallery, None, Settings(FDDL))}
    for number, terms in SCHEMES.items():
        models[f"scheme {number}"], seconds = timed(MixedDictionary.fit, gallery, varied, Settings(terms))
    yield Measure("training", f"scheme 4, {name}", "CPU time", seconds, "s", len(gallery.people) + len(varied.people))
    space = models["FDDL"].space
    atoms = reduce(space, gallery.values)
    for condition, faces in probes.items():
        values = _samples(trial, faces, framing).values
        answers = {
            "CRC": collaborative_classes(atoms, gallery.labels, reduce(space, values), CRC_RIDGE),
            "SRC": sparse_classes(atoms, gallery.labels, reduce(space, values), SRC_SPARSITY),
        }
        for method, model in models.items():
            answers[method], seconds = timed(_nearest, model, values)
        yield Measure.each(condition, f"scheme 4, {name}", seconds, len(faces.names))
        for method, labels in answers.items():
            guesses, method = np.array(gallery.names)[labels], f"{method}, {name}"
            yield Measure.share(condition, method, "rank-1", named_rightly(guesses, faces))
            if macro:
                truth = np.array([*faces.names, *(path.parent.name for path in faces.missed)])
                for measure, value in macro_averages(np.append(guesses, [""] * len(faces.missed)), truth).items():
                    yield Measure(condition, method, f"macro {measure}", 100 * value, "%", len(truth))


def _rejection(trial: Trial, dataset: Dataset, others: list[Labelled], strangers: NamedFaces) -> Iterator[Measure]:
    analyzer, enrolled = trial.subjects.analyzer, trial.aligned(without_strangers(dataset))
    for name, embedder in (("pixels", None), ("embeddings", analyzer)):
        matcher = DictionaryMatcher.fit(enrolled, trial.aligned(others), Settings(), PIXELS, embedder)
        gallery = FittedGallery.calibrated(matcher, strangers.pictures, analyzer)
        yield from at_the_threshold(trial, gallery, f"scheme 4, {name}", dataset)


def _sweeps(trial: Trial, dataset: Dataset, others: list[Labelled]) -> Iterator[Measure]:
    """One setting at a time, on the photos of expression and light. They are reported, and choose nothing."""
    probes = trial.whole([*dataset.probes.get("expression", []), *dataset.probes.get("light", [])])
    sets = trial.whole(dataset.references), trial.whole(others), probes
    for size in SIZES:
        gallery, varied, asked = (_samples(trial, faces, Framing(*size, cropped=True)) for faces in sets)
        for dimensions in (count for count in DIMENSIONS if count < len(gallery.people) + len(varied.people)):
            where, base = f"{size[0]}x{size[1]}, {dimensions} dimensions", Settings(dimensions=dimensions)
            trials = {"defaults": base}
            is_swept = size == SIZES[0] and dimensions % 100 == 0
            if is_swept:
                trials |= {f"lambda 1 = {value}": replace(base, sparsity=value) for value in LAMBDAS}
                trials |= {f"lambda 2 = {value}": replace(base, discrimination=value) for value in LAMBDAS}
            for setting, settings in trials.items():
                coded = MixedDictionary.fit(gallery, varied, settings).code(asked.values)
                weights = {setting: settings.code_weight}
                if is_swept and settings is base:
                    weights |= {f"w = {tenths / 10}": tenths / 10 for tenths in range(1, 10)}
                for label, weight in weights.items():
                    right = named_rightly(np.array(gallery.names)[coded.nearest(weight)], probes)
                    yield Measure.share(where, label, "rank-1", right)
