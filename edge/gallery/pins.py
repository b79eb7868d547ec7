"""PINs, which are stored only as salted hashes, inside their owner's encrypted record."""

import hmac
import os
import re

from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from edge.errors import GalleryError

_SALT_BYTES = 16


def hash_pin(pin: str) -> bytes:
    if not re.fullmatch(r"[0-9]{4,12}", pin):
        raise GalleryError("a PIN has 4 to 12 digits")
    if len(set(pin)) == 1 or pin in "01234567890" or pin in "09876543210":
        raise GalleryError("that PIN is among the first that anybody would try; choose another")
    return _hashed(pin, os.urandom(_SALT_BYTES))


def pin_matches(pin: str, stored: bytes | None) -> bool:
    """It takes some tens of milliseconds. The caller limits the number of tries."""
    return stored is not None and hmac.compare_digest(_hashed(pin, stored[:_SALT_BYTES]), stored)


def _hashed(pin: str, salt: bytes) -> bytes:
    return salt + Scrypt(salt, 32, n=1 << 14, r=8, p=1).derive(pin.encode(errors="replace"))
