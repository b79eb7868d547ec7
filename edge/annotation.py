"""Draws faces, their covered blocks and their scores on a picture."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from edge.bundle.masks import BlockGeometry
from edge.bundle.patterns import blocks_of
from edge.recognizer import Match
from edge.vision.alignment import to_picture

ACCEPTED, REFUSED, COVERED = (22, 140, 70), (200, 40, 40), (255, 176, 0)


def draw_matches(picture: NDArray[np.uint8], matches: Sequence[Match]) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(picture[..., ::-1]))
    pen = ImageDraw.Draw(image, "RGBA")
    for match in matches:
        detection, colour = match.face.detection, ACCEPTED if match.accepted else REFUSED
        line = max(round(detection.side / 60), 1)
        for left, top, right, bottom in map(BlockGeometry().box, blocks_of(match.face.pattern)):
            corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
            pen.polygon(
                to_picture(corners, detection.landmarks).ravel().tolist(), (*COVERED, 50), COVERED, line // 2 or 1
            )
        left, top, width, height = detection.box.tolist()
        pen.rectangle((left, top, left + width, top + height), outline=colour, width=line)
        label = match.candidate.name if match.candidate and match.accepted else match.reason
        if match.score is not None:
            label += f"\n{match.score:.2f}, needs {match.threshold:.2f}"
        font = ImageFont.load_default(max(detection.side / 9, 11))
        _, _, text_width, text_height = pen.textbbox((0, 0), label, font)
        margin = 2 * line
        x = max(min(left, image.width - text_width - 2 * margin), 0)
        y = max(min(top + height, image.height - text_height - 2 * margin), 0)
        pen.rectangle((x, y, x + text_width + 2 * margin, y + text_height + 2 * margin), colour)
        pen.text((x + margin, y + margin), label, "white", font)
    return image


def save_new(image: Image.Image, folder: Path, stem: str) -> Path:
    """Never over another file: the folder may be the one that the originals are in."""
    folder.mkdir(parents=True, exist_ok=True)
    names = (folder / f"{stem}.faces{number if number > 1 else ''}.jpg" for number in itertools.count(1))
    path = next(name for name in names if not name.exists())
    image.save(path, quality=90)
    return path
