"""AES-256-GCM with a random nonce. Each ciphertext is bound to a context, so it cannot be moved to another row."""

import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from edge.errors import GalleryError

KEY_BYTES = 32
_NONCE_BYTES = 12
WRAPPED_KEY_BYTES = _NONCE_BYTES + KEY_BYTES + 16


class DamagedError(GalleryError):
    """Stored bytes are not what was written."""


def new_key() -> bytes:
    return os.urandom(KEY_BYTES)


def derive(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(errors="surrogatepass"), "sha256")


class Sealer:
    __slots__ = ("_cipher",)

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def seal(self, plain: bytes, context: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, context.encode())

    def unseal(self, sealed: bytes, context: str) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], context.encode())
        except (InvalidTag, ValueError, TypeError):  # altered, cut short, or not bytes at all
            raise DamagedError(f"{context} is damaged or was altered; run `facelatch gallery check`") from None
