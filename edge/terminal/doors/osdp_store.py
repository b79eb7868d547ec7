"""What an OSDP panel may set and a restart must keep: the secure channel's key, the address and the speed."""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from edge.errors import ConfigError
from edge.system.files import replacing
from edge.system.secrets import read_secret
from edge.terminal.doors.settings import Address, Baud, OsdpSettings

DEFAULT_KEY = bytes(range(0x30, 0x40))  # SCBK-D, printed in the standard


class Comset(msgspec.Struct, frozen=True):
    format: Literal[1]
    address: Address
    baud: Baud
    replaces: tuple[int, int]  # the config's address and baud then; once those are edited, they win again


def load_key(settings: OsdpSettings) -> bytes | None:
    """None means install mode, which ends with the first key even if the setting is left on."""
    if settings.install_mode and not os.path.lexists(settings.key_file):
        if not os.access(Path(settings.key_file).parent, os.W_OK):
            raise ConfigError(f"osdp.key_file: install mode must be able to write {settings.key_file}")
        return None
    text = re.sub(r"[\s:]", "", read_secret(settings.key_file, "osdp.key_file"))
    if not re.fullmatch(r"[0-9a-fA-F]{32}", text):
        raise ConfigError(f"osdp.key_file: {settings.key_file} must hold 32 hex digits")
    if bytes.fromhex(text) == DEFAULT_KEY:
        raise ConfigError(f"osdp.key_file: {settings.key_file} holds OSDP's public default key; make a random one")
    return bytes.fromhex(text)


def save_key(settings: OsdpSettings, key: bytes) -> None:
    _replace(Path(settings.key_file), f"{key.hex()}\n".encode())


def load_comset(settings: OsdpSettings) -> tuple[int, int]:
    """The address and baud to use."""
    path, configured = _comset_path(settings), (settings.address, settings.baud)
    try:
        saved = msgspec.json.decode(path.read_bytes(), type=Comset)
    except FileNotFoundError:
        return configured
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(f"cannot read {path} ({error}); remove it to use the config's address and baud") from error
    return (saved.address, saved.baud) if saved.replaces == configured else configured


def save_comset(settings: OsdpSettings, address: int, baud: int) -> None:
    """Raises msgspec.ValidationError for a speed or address that OSDP does not have."""
    fields = {"format": 1, "address": address, "baud": baud, "replaces": (settings.address, settings.baud)}
    _replace(_comset_path(settings), msgspec.json.encode(msgspec.convert(fields, Comset)))


def _comset_path(settings: OsdpSettings) -> Path:
    return Path(f"{settings.key_file}.comset")


def _replace(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
