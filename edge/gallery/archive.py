"""Format 1 of a backup: a ZIP of databases, and a manifest that holds their hashes and key under a passphrase."""

import hashlib
import os
import shutil
import unicodedata
import zipfile
from pathlib import Path
from typing import Annotated

import msgspec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from edge.errors import GalleryError
from edge.gallery.crypto import KEY_BYTES, DamagedError, Sealer
from edge.system.files import replacing

FORMAT = 1
MIN_PASSPHRASE = 12
SCRYPT_LOG2_COST = 17  # 128 MiB, and a third of a second
_MANIFEST = "backup.json"
_MAX_MANIFEST_BYTES = 1 << 20


class Member(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"^[^/\x00]+\.db$")]
    size: int
    sha256: str


class Origin(msgspec.Struct):
    """Where a restore on the same machine finds what has changed since."""

    folder: bytes
    key_file: bytes


class Contents(msgspec.Struct):
    gallery_id: str
    key: bytes  # the master key of the copy, which is not the live gallery's
    members: list[Member]
    origin: Origin | None = None


class _Version(msgspec.Struct):
    format: int


class _Manifest(_Version):
    scrypt_log2_cost: Annotated[int, msgspec.Meta(ge=1, le=20)]
    salt: bytes
    contents: bytes


def check_passphrase(passphrase: str) -> None:
    if len(passphrase) < MIN_PASSPHRASE:
        raise GalleryError(f"a backup's passphrase needs at least {MIN_PASSPHRASE} characters")


def pack(path: Path, files: list[Path], gallery_id: str, key: bytes, origin: Origin, passphrase: str) -> None:
    contents = Contents(
        gallery_id, key, [Member(file.name, file.stat().st_size, _sha256(file)) for file in files], origin
    )
    salt = os.urandom(16)
    sealed = _sealer(passphrase, salt, SCRYPT_LOG2_COST).seal(msgspec.json.encode(contents), "backup")
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
        archive.writestr(
            zipfile.ZipInfo(_MANIFEST), msgspec.json.encode(_Manifest(FORMAT, SCRYPT_LOG2_COST, salt, sealed))
        )
        for file in files:
            archive.write(file, file.name)


def read_contents(path: Path, passphrase: str) -> Contents:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_MANIFEST) as file:
            text = file.read(_MAX_MANIFEST_BYTES)
        if (version := msgspec.json.decode(text, type=_Version).format) != FORMAT:
            raise GalleryError(f"{path} has format {version} and this release reads {FORMAT}; upgrade")
        manifest = msgspec.json.decode(text, type=_Manifest)
        plain = _sealer(passphrase, manifest.salt, manifest.scrypt_log2_cost).unseal(manifest.contents, "backup")
        return msgspec.json.decode(plain, type=Contents)
    except DamagedError:
        raise GalleryError(f"the passphrase does not open {path}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError, msgspec.DecodeError):
        raise GalleryError(f"{path} is not a facelatch backup, or is damaged or cut off") from None


def unpack(path: Path, contents: Contents, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in contents.members:
                if archive.getinfo(member.name).file_size != member.size:
                    raise ValueError(f"{member.name} has another size")
                target = folder / member.name
                target.touch(0o600)
                with archive.open(member.name) as source, target.open("wb") as sink:
                    shutil.copyfileobj(source, sink, 1 << 20)
                if _sha256(target) != member.sha256:
                    raise ValueError(f"{member.name} has another hash")
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError) as error:
        raise GalleryError(f"{path} is damaged or was altered: {error}") from None


def _sealer(passphrase: str, salt: bytes, log2_cost: int) -> Sealer:
    typed = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
    return Sealer(Scrypt(salt, KEY_BYTES, n=1 << log2_cost, r=8, p=1).derive(typed))


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
