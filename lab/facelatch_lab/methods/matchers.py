"""Small galleries matched by a companion method, and judged by the same calibration and `Thresholds` as the main path.

Such a gallery is one file of biometric data. It is no part of the encrypted gallery, and erasure does not reach it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from edge.bundle.manifest import Calibration
from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE
from edge.gallery.matches import Hit, Neighbours
from edge.gallery.thresholds import Thresholds, Verdict
from edge.samples import wearing
from edge.vision.alignment import TEMPLATE
from edge.vision.analyzer import Analyzer
from edge.vision.occlusion import covered_patterns
from export.tails import LOG_RATES, fit_tail, never_lower
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.framing import Framing, as_columns
from facelatch_lab.methods.linear import Matrix
from facelatch_lab.methods.mixed_dictionary.model import MixedDictionary, Samples, Settings
from facelatch_lab.methods.photos import NamedFaces
from facelatch_lab.methods.srdanet.network import Histograms, Trunk, bare_blocks, similarities

Pictures = Sequence[NDArray[np.uint8]]

# What strangers wear to calibrate each pattern.
COVERS = {CLEAR: None, MOUTH: "scarf", NOSE | MOUTH: "mask", EYES: "sunglasses", EYES | NOSE: "sunglasses"}
FEWEST_STRANGERS = 150
RUNNERS_UP = 32
PIXELS = Framing(60, 80)


@dataclass(frozen=True, eq=False)
class DictionaryMatcher:
    names: list[str]
    dictionary: MixedDictionary
    framing: Framing
    embeddings: str | None  # the feature space of the embeddings that it codes; None for pixels

    @classmethod
    def fit(
        cls,
        gallery: NamedFaces,
        others: NamedFaces | None,
        settings: Settings,
        framing: Framing,
        embedder: Analyzer | None,
    ) -> "DictionaryMatcher":
        def samples(faces: NamedFaces) -> Samples:
            return Samples(features(faces.pictures, framing, embedder), faces.names)

        people = samples(gallery)
        dictionary = MixedDictionary.fit(people, samples(others) if others else None, settings)
        return cls(people.names, dictionary, framing, embedder.bundle.manifest.feature_space if embedder else None)

    def compare(self, pictures: Pictures, pattern: int, analyzer: Analyzer) -> tuple[Matrix, NDArray[np.intp]]:
        """Scores (pictures, people), and each picture's candidate. The variations deal with what is covered."""
        if self.embeddings not in (None, analyzer.bundle.manifest.feature_space):
            raise FitError("this dictionary was fitted on another trunk's embeddings; use that bundle, or fit it again")
        coded = self.dictionary.code(features(pictures, self.framing, analyzer if self.embeddings else None))
        return coded.cosines.T, coded.nearest(self.dictionary.settings.code_weight)


@dataclass(frozen=True, eq=False)
class HistogramMatcher:
    names: list[str]
    trunk: Trunk
    enrolled: Histograms  # person by person
    starts: NDArray[np.intp]  # where each person's begin

    @classmethod
    def fit(cls, gallery: NamedFaces, trunk: Trunk) -> "HistogramMatcher":
        order = np.argsort(gallery.names, kind="stable")
        names, starts = np.unique(np.array(gallery.names)[order], return_index=True)
        return cls(names.tolist(), trunk, trunk.histograms(trunk.framing.greys(gallery.pictures)[order]), starts)

    @property
    def framing(self) -> Framing:
        return self.trunk.framing

    def compare(self, pictures: Pictures, pattern: int, analyzer: Analyzer) -> tuple[Matrix, NDArray[np.intp]]:
        """Scores (pictures, people), and each picture's candidate. Covered blocks drop out of both faces."""
        kept = bare_blocks(self.framing.covered(pattern, analyzer.bundle.masks.geometry))
        scores = similarities(self.trunk.histograms(self.framing.greys(pictures)), self.enrolled, kept)
        best = np.maximum.reduceat(scores, self.starts, axis=1)
        return best, best.argmax(1)


def features(pictures: Pictures, framing: Framing, embedder: Analyzer | None) -> Matrix:
    """(values, N). Pixels are taken by their square roots, which evens out light and shade."""
    if embedder:
        return embedder.head.embed(embedder.maps(np.stack(pictures)), CLEAR).T
    return np.sqrt(as_columns(framing.greys(pictures)))


@dataclass(frozen=True, eq=False)
class FittedGallery:
    KIND: ClassVar[str] = "matcher"

    calibration: Calibration
    dictionary: DictionaryMatcher | None = None
    histograms: HistogramMatcher | None = None

    @classmethod
    def calibrated(
        cls, matcher: DictionaryMatcher | HistogramMatcher, strangers: Pictures, analyzer: Analyzer
    ) -> "FittedGallery":
        """Score strangers against every person, bare and under each cover, and fit the tails."""
        if len(strangers) < FEWEST_STRANGERS:
            raise FitError(f"calibration needs {FEWEST_STRANGERS} faces of strangers, and there are {len(strangers)}")
        tails = {}
        for pattern, cover in ({CLEAR: None} if matcher.framing.cropped else COVERS).items():
            worn = [wearing(face, TEMPLATE.astype(np.float32), cover) for face in strangers] if cover else strangers
            tails[pattern] = fit_tail(matcher.compare(worn, pattern, analyzer)[0].ravel())
        pairs = len(strangers) * len(matcher.names)
        calibration = Calibration(
            log_rates=LOG_RATES.tolist(),
            scores=never_lower(tails),
            weak_below=dict.fromkeys(tails, 1.0),
            pairs=pairs,
            lowest_rate=10.0 ** -math.floor(math.log10(pairs) + 1),
            source=f"{len(strangers):,} strangers",
        )
        return cls(calibration, matcher) if isinstance(matcher, DictionaryMatcher) else cls(calibration, None, matcher)

    @property
    def matcher(self) -> DictionaryMatcher | HistogramMatcher:
        if matcher := self.dictionary or self.histograms:
            return matcher
        raise FitError("the file holds no matcher")

    def judge(self, pictures: Pictures, analyzer: Analyzer, false_accept_rate: float) -> list[Verdict]:
        """A verdict's `person_id` is the person's name. In whole pictures, the face is taken to be bare."""
        thresholds, names = Thresholds(self.calibration, false_accept_rate), self.matcher.names
        patterns = [CLEAR] * len(pictures)
        if len(pictures) and not self.matcher.framing.cropped:
            patterns = covered_patterns(analyzer.coverage(np.stack(pictures))).tolist()
        widened, verdicts = (
            [self.calibration.widen(pattern) for pattern in patterns],
            [Verdict("uncover")] * len(pictures),
        )
        for pattern in {pattern for pattern in widened if pattern is not None}:
            places = [place for place, other in enumerate(widened) if other == pattern]
            compared = self.matcher.compare([pictures[place] for place in places], pattern, analyzer)
            for place, scores, best in zip(places, *compared, strict=True):
                others = np.sort(np.delete(scores, best))[::-1][:RUNNERS_UP]
                hit = Hit(names[best], float(scores[best]), pattern, probe_length=1.0, enrolled_length=1.0)
                verdicts[place] = thresholds.judge(Neighbours(hit, others, len(names)))
        return verdicts
