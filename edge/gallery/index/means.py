"""A person is matched by the mean of their templates."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from edge.bundle.patterns import CLEAR
from edge.gallery.records import TemplateEntry

LEARNED_WEIGHT = 0.5  # of all learned looks together, beside the enrolled photos', so that they cannot lead
MOST_LEARNED_GAIN = 0.08  # over the photos' own score, so that looks help only somebody who was nearly accepted

Group = tuple[TemplateEntry, ...]  # one person's templates. The first is a photo, and none is less covered than it


def groups_of(templates: Sequence[TemplateEntry]) -> list[Group]:
    """One for anybody who has a bare photo. Somebody enrolled only behind different covers has one for each."""
    if len(templates) == 1 and not templates[0].learned:
        return [(templates[0],)]
    photos = {one.pattern: one for one in templates if not one.learned}
    barest = [
        one
        for one in photos.values()
        if not any(_within(other, one.pattern) for other in photos.keys() - {one.pattern})
    ]
    return [
        (first, *(one for one in templates if one is not first and _within(first.pattern, one.pattern)))
        for first in barest
    ]


def weights_of(group: Group, pattern: int) -> list[tuple[TemplateEntry, float]]:
    """They sum to 1. A covered face counts only where the probe's mask drops its cover too."""
    counted = [one for one in group if _within(one.pattern, pattern)]
    looks = sum(one.learned for one in counted)
    photos, look = len(counted) - looks, min(LEARNED_WEIGHT * (len(counted) - looks) / max(looks, 1), 1)
    return [(one, (look if one.learned else 1) / (photos + look * looks)) for one in counted]


def covered_share(group: Group, pattern: int) -> float:
    if len(group) == 1:
        return float(group[0].pattern != CLEAR)
    return sum(weight for one, weight in weights_of(group, pattern) if one.pattern != CLEAR)


def mean_embeddings(
    groups: Sequence[Group], pattern: int, embed: Callable[[Sequence[TemplateEntry]], NDArray[np.float32]]
) -> NDArray[np.float32]:
    """For each group, the mean of its embeddings' directions, at the mean of their lengths."""
    if all(len(group) == 1 for group in groups):
        return embed([group[0] for group in groups])
    weighted = [weights_of(group, pattern) for group in groups]
    templates, shares = zip(*itertools.chain(*weighted), strict=True)
    embeddings, weights = embed(templates), np.array(shares, np.float32)[:, None]
    starts, lengths = np.cumsum([0, *map(len, weighted[:-1])]), np.linalg.norm(embeddings, axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        sums = np.add.reduceat(embeddings * (weights / lengths), starts)
        return sums * (np.add.reduceat(lengths * weights, starts) / np.linalg.norm(sums, axis=1, keepdims=True))


def _within(pattern: int, other: int) -> bool:
    return pattern & other == pattern
