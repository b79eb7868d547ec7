"""The demo: enrol two portraits in a throw-away gallery, and try altered copies of them."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from edge.annotation import draw_matches
from edge.bundle import Bundle
from edge.enrolment import Applicant, Enroller, Photo
from edge.errors import FacelatchError
from edge.gallery.store import Gallery
from edge.recognizer import Match, Recognizer
from edge.samples import COVERS, portraits, wearing
from edge.vision.detection import Detection

TILE = 300
CAPTION = 30


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    is_enrolled: bool
    cover: str | None
    picture: NDArray[np.uint8]
    matches: list[Match]

    @property
    def caption(self) -> str:
        return f"{'enrolled' if self.is_enrolled else 'not yet enrolled'}, {self.cover or 'bare'}"


def run_trials(bundle: Path | None, backend: str) -> tuple[list[Trial], str]:
    """Returns the trials, and the back end's description. The second person tries before and after enrolling."""
    with tempfile.TemporaryDirectory() as parent:
        folder, key = Path(parent, "gallery"), Path(parent, "key")
        Gallery.open_or_create(folder, Bundle(bundle).manifest.feature_space, key_file=key).close()
        with (
            Recognizer(folder, bundle=bundle, backend=backend, key_file=key) as recognizer,
            Enroller(recognizer.gallery, [recognizer.analyzer]) as enroller,
        ):
            trials = []
            for number, (name, portrait) in enumerate(portraits().items()):
                if number:
                    trials += _try(recognizer, name, portrait, is_enrolled=False)
                enroller.enrol(Applicant(name, [Photo(name, portrait)]))
                trials += _try(recognizer, name, portrait, is_enrolled=True)
            return trials, recognizer.backend.description


def contact_sheet(trials: list[Trial]) -> Image.Image:
    columns = len(COVERS) + 1
    sheet = Image.new("RGB", (columns * TILE, len(trials) // columns * (TILE + CAPTION)), (24, 24, 28))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for number, trial in enumerate(trials):
        left, top = number % columns * TILE, number // columns * (TILE + CAPTION)
        sheet.paste(draw_matches(trial.picture, trial.matches), (left, top + CAPTION))
        pen.text((left + 8, top + CAPTION / 2), trial.caption, "white", font, anchor="lm")
    return sheet


def _try(recognizer: Recognizer, name: str, portrait: NDArray[np.uint8], *, is_enrolled: bool) -> list[Trial]:
    find = recognizer.analyzer.find_in_photo
    if not (faces := find(portrait)) or not (close := find(view := _close_up(portrait, faces[0]))):
        raise FacelatchError(f"this bundle's detector finds no face in the portrait of {name}")
    pictures = {None: view} | {cover: wearing(view, close[0].landmarks, cover) for cover in COVERS}
    return [Trial(name, is_enrolled, cover, shown, recognizer.identify(shown)[:1]) for cover, shown in pictures.items()]


def _close_up(portrait: NDArray[np.uint8], face: Detection) -> NDArray[np.uint8]:
    """Mirrored, tilted and dimmed, so that even the bare probe is not the enrolled picture."""
    transform = cv2.getRotationMatrix2D(face.centre.tolist(), 5, 0.52 * TILE / face.side)
    transform[:, 2] = transform[:, 2] + (TILE / 2, TILE * 0.45) - face.centre
    view = cv2.warpAffine(portrait, transform, (TILE, TILE), borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.convertScaleAbs(cv2.flip(view, 1), alpha=0.9), np.uint8)
