"""Pictures of refused faces, for a site that chooses to keep them: encrypted, and gone within days."""

import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.gallery.crypto import DamagedError, Sealer
from edge.gallery.vault import UnknownPersonError, Vault

MAX_PICTURES = 2000  # any passer-by can cause one
_NAME = re.compile(r"([0-9]+)-([0-9]+)-[0-9a-f]{16}")  # when it was taken, when it expires


class RefusalPictures:
    """A picture of somebody who was recognised is under their own key, so erasing them destroys it."""

    def __init__(self, gallery: Vault) -> None:
        self._gallery, self._folder = gallery, gallery.folder / "refusals"
        self._sealer = Sealer(gallery.subkey("refusal pictures"))

    def keep(self, crop: NDArray[np.uint8], person_id: str | None, days: float) -> str:
        """Returns its name, for the log."""
        now_s = int(time.time())
        name = f"{now_s}-{now_s + round(days * 86_400)}-{secrets.token_hex(8)}"
        jpeg = cv2.imencode(".jpg", crop)[1].tobytes()
        sealed = self._sealer.seal(self._gallery.seal_for(person_id, jpeg) if person_id else jpeg, name)
        self._folder.mkdir(0o700, exist_ok=True)
        (self._folder / name).write_bytes(sealed)
        return name

    def read(self, name: str, person_id: str | None) -> bytes | None:
        """The JPEG of an entry's `picture` detail and `person_id`, or None once it is gone."""
        if not _is_current(name):
            return None
        with suppress(FileNotFoundError, DamagedError, UnknownPersonError):
            inner = self._sealer.unseal((self._folder / name).read_bytes(), name)
            return self._gallery.unseal_for(person_id, inner) if person_id else inner
        return None

    def drop_expired(self, days: float | None = None) -> None:
        """With `days`, also those older than that, since the site may have shortened its choice."""
        paths: list[Path] = sorted(self._folder.glob("*"), reverse=True)
        for count, path in enumerate(paths):
            if count >= MAX_PICTURES or not _is_current(path.name, days):
                path.unlink(missing_ok=True)


def _is_current(name: str, days: float | None = None) -> bool:
    """A clock that has gone back does not lengthen a picture's life."""
    if (match := _NAME.fullmatch(name)) is None:
        return False
    taken_s, expires_s = map(int, match.groups())
    return taken_s - 3600 <= time.time() < (expires_s if days is None else min(expires_s, taken_s + days * 86_400))
