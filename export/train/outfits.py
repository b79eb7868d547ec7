"""What a training face wears: spectacles, headwear and occluders, in the order in which they are put on."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from export.occluders import Occluders
from export.occluders.shapes import SIZE
from export.train.camera import wobble

MOST_LAYERS = 16_000  # 1 GB
_KINDS = {"mask": 0.34, "scarf": 0.2, "sunglasses": 0.26, "object": 0.15, "side": 0.05}


class Outfits:
    """Drawing takes as long as a training step on the result, so each layer is drawn once and varied cheaply."""

    def __init__(self, occluders: Occluders, rng: Generator, layers: int) -> None:
        few = range(layers // 10 + 1)
        self._covers = [occluders.draw(kind, rng) for kind in rng.choice(list(_KINDS), layers, p=[*_KINDS.values()])]
        self._spectacles = [occluders.spectacles(rng) for _ in few]
        self._caps = [occluders.headwear("cap", rng) for _ in few]
        self._headscarves = [occluders.headwear("headscarf", rng) for _ in few]

    def choose(
        self, face: np.ndarray, rng: Generator, covered: float, *, spectacles: bool = True
    ) -> Iterator[tuple[np.ndarray, bool]]:
        """RGBA layers for an aligned face, each with whether it counts as cover. `covered` is an occluder's chance.

        A cap counts and a headscarf does not: a door may ask for the one to be lifted, and never for the other.
        """
        head = rng.random()
        if head < 0.1:
            yield vary(self._headscarves, face, rng), False
        if spectacles and rng.random() < 0.12:
            yield vary(self._spectacles, face, rng), False
        if rng.random() < covered:
            for _ in range(2 if rng.random() < 0.12 else 1):
                yield vary(self._covers, face, rng), True
        if head > 0.86:
            yield vary(self._caps, face, rng), True


def vary(layers: Sequence[np.ndarray], face: np.ndarray, rng: Generator) -> np.ndarray:
    """Any layer, moved a little and mostly lit about as brightly as the face."""
    layer = layers[int(rng.integers(len(layers)))]
    layer = cv2.warpAffine(layer, wobble(rng, 0.02), (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
    # A dark face may be dark skin in good light, under a mask as white as any.
    light = 1 if rng.random() < 0.35 else min(1.1, 0.3 + cv2.mean(face[40:100, 30:82])[0] / 200)
    gain = light * rng.uniform(0.75, 1.1)
    return cv2.transform(layer, np.diag([gain, gain, gain, 1]))
