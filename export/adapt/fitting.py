"""Fits the nine masks together, as the door uses them: ANDed, and on both faces. It needs no PyTorch."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit, logsumexp

from edge.bundle.patterns import BLOCKS, CLEAR, blocks_of
from edge.progress import track
from export.adapt.pairs import Pairs
from export.adapt.trials import FALSE_ACCEPT_RATE

BATCH, FEWEST_PAIRS = 128, 16
TAIL_SHARPNESS = 30  # of the soft maximum over impostors' scores
REJECT_WIDTH = 0.06  # of the step from accepted to rejected, in cosine
PEAK_RATE = 0.04  # falls to zero; any higher, and the masks learn the training people by heart
FIRST_LOGIT = 2  # an average element starts nearly kept


def fit_together(
    pairs: Pairs, head: NDArray[np.float32], start: NDArray[np.float32], steps: int, rng: Generator
) -> NDArray[np.float32]:
    """Mean masks whose product lets the most occluded faces match another photo of their owner."""
    patterns, people = pairs.patterns, pairs.people[pairs.sources]
    usable = (patterns > CLEAR) & (np.bincount(pairs.people)[people] > 1)
    known, counts = np.unique(patterns[usable], return_counts=True)
    chances = np.sqrt(counts) * (counts >= FEWEST_PAIRS)  # else sunglasses alone would shape the eyes' blocks
    if not chances.any():
        return start
    logits = FIRST_LOGIT + (start - start.mean(1, keepdims=True)) / (start.std(1, keepdims=True) + np.float32(1e-12))
    momentum, (energy, visits) = np.zeros_like(logits), np.zeros((2, BLOCKS, 1), np.float32)
    # Centred, or the masks would learn to cancel what these people share, which other people do not.
    centre, head = pairs.bare.mean(0), np.vstack([head[:-1], 0 * head[-1]])
    drawn = rng.choice(known, steps, p=chances / chances.sum()).tolist()
    for step, pattern in enumerate(track(drawn, "Fitting the masks together")):
        blocks, rows = blocks_of(pattern), rng.permutation(np.flatnonzero(usable & (patterns == pattern)))[:BATCH]
        enrolled = [_another_photo(pairs.people, source, rng) for source in pairs.sources[rows]]
        maps, masks = np.concatenate([pairs.occluded[rows], pairs.bare[enrolled]]), expit(logits[blocks])
        maps -= centre
        slopes = mask_slope(maps, masks.prod(0), head, people[rows]) * masks.prod(0) * (1 - masks)
        # Adam with one scale for each block, so that an element that hardly matters hardly moves.
        visits[blocks] += 1
        momentum[blocks] += 0.1 * (slopes - momentum[blocks])
        energy[blocks] += (np.square(slopes).mean(1, keepdims=True) - energy[blocks]) / visits[blocks]
        logits[blocks] -= PEAK_RATE * (1 - step / steps) * momentum[blocks] / (np.sqrt(energy[blocks]) + 1e-12)
    return expit(logits)


def mask_slope(
    maps: NDArray[np.float32], mask: NDArray[np.float32], head: NDArray[np.float32], people: NDArray[np.int64]
) -> NDArray[np.float32]:
    """By each element of the mask, the slope of a smooth count of false rejects.

    `maps` holds probes, then another photo of each. The count is bounded, so a mislabelled pair pulls on nothing.
    """
    impostors = people[:, None] != people
    if not impostors.any():
        return np.zeros_like(mask)
    embeddings = maps @ (head[:-1] * mask[:, None]) + head[-1]
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-12
    directions = embeddings / lengths
    probes, enrolled = np.split(directions, 2)
    scores = probes @ enrolled.T
    sharpened = np.where(impostors, TAIL_SHARPNESS * scores, -np.inf)
    total = logsumexp(sharpened)
    threshold = (total - math.log(FALSE_ACCEPT_RATE * impostors.sum())) / TAIL_SHARPNESS
    rejected = expit((threshold - scores.diagonal()) / REJECT_WIDTH)
    steepness = rejected * (1 - rejected) / REJECT_WIDTH
    errors = (steepness.sum() * np.exp(sharpened - total) - np.diag(steepness)).astype(maps.dtype)
    pulls = np.concatenate([errors @ enrolled, errors.T @ probes])
    pulls = (pulls - directions * (pulls * directions).sum(1, keepdims=True)) / lengths
    return np.einsum("ij,ij->i", maps.T @ pulls, head[:-1])


def _another_photo(people: NDArray[np.int64], face: int, rng: Generator) -> int:
    photos = np.flatnonzero(people == people[face])
    return rng.choice(photos[photos != face])
