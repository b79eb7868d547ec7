"""Fits the nine masks together, as the door uses them: ANDed, and on both faces. It needs no PyTorch."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit

from edge.bundle.patterns import BLOCKS, CLEAR, blocks_of, widen
from edge.progress import track
from export.adapt.pairs import Pairs
from export.calibration import PATTERNS

BATCH, FEWEST_PAIRS = 96, 16
SCALE, MARGIN = 20, 0.3
RATE = 0.03
FIRST_LOGIT = 2  # an average element starts nearly kept


def fit_together(
    pairs: Pairs, head: NDArray[np.float32], start: NDArray[np.float32], steps: int, rng: Generator
) -> NDArray[np.float32]:
    """Mean masks whose product best lets an occluded face find its owner among other people."""
    patterns = np.array([widen(p, PATTERNS) or CLEAR for p in (pairs.teaches @ (1 << np.arange(BLOCKS))).tolist()])
    usable = (patterns != CLEAR) & (np.bincount(patterns)[patterns] >= FEWEST_PAIRS)
    if not usable.any():
        return start
    logits = FIRST_LOGIT + (start - start.mean(1, keepdims=True)) / (start.std(1, keepdims=True) + np.float32(1e-12))
    momentum, energy = np.zeros_like(logits), np.zeros((BLOCKS, 1), np.float32)
    for pattern in track(rng.choice(patterns[usable], steps).tolist(), "Fitting the masks together"):
        blocks, rows = blocks_of(pattern), rng.permutation(np.flatnonzero(patterns == pattern))[:BATCH]
        people = pairs.people[pairs.sources[rows]]
        enrolled = [rng.choice(np.flatnonzero(pairs.people == person)) for person in people]
        maps, masks = np.concatenate([pairs.occluded[rows], pairs.bare[enrolled]]), expit(logits[blocks])
        slopes = mask_slope(maps, masks.prod(0), head, people) * masks.prod(0) * (1 - masks)
        # Adam with one scale for each block, so that an element that hardly matters hardly moves.
        momentum[blocks] += 0.1 * (slopes - momentum[blocks])
        energy[blocks] += 0.01 * (np.square(slopes).mean(1, keepdims=True) - energy[blocks])
        logits[blocks] -= RATE * momentum[blocks] / (np.sqrt(energy[blocks]) + 1e-12)
    return expit(logits)


def mask_slope(
    maps: NDArray[np.float32], mask: NDArray[np.float32], head: NDArray[np.float32], people: NDArray[np.int64]
) -> NDArray[np.float32]:
    """By each element of the mask, the slope of CosFace's loss. `maps` holds probes, then an enrolled face of each."""
    embeddings = (maps * mask) @ head[:-1] + head[-1]
    lengths = np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-12
    directions, same = embeddings / lengths, (people[:, None] == people).astype(maps.dtype)
    probes, enrolled = np.split(directions, 2)
    odds = np.exp(SCALE * (probes @ enrolled.T - MARGIN * same))
    errors = SCALE * (odds / odds.sum(1, keepdims=True) - same / same.sum(1, keepdims=True))
    pulls = np.concatenate([errors @ enrolled, errors.T @ probes])
    pulls = (pulls - directions * (pulls * directions).sum(1, keepdims=True)) / lengths
    return np.einsum("ij,ij->i", maps.T @ pulls, head[:-1])
