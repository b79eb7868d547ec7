"""Passwords and keys that a config keeps in files of their own."""

from pathlib import Path

from edge.errors import ConfigError

_MAX_SECRET_BYTES = 4096


def read_secret(path: str, setting: str) -> str:
    try:
        with Path(path).open("rb") as file:
            data = file.read(_MAX_SECRET_BYTES + 1)
        secret = data.decode("utf-8-sig").strip()
    except OSError as error:
        raise ConfigError(f"{setting}: cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{setting}: {path} is not UTF-8 text") from None
    if not secret or len(data) > _MAX_SECRET_BYTES:
        raise ConfigError(f"{setting}: {path} must hold one secret of 1 to {_MAX_SECRET_BYTES} bytes")
    return secret
