"""A camera's settings. The source may hold a password, so only `name` is ever shown."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from edge.cameras.address import Address
from edge.errors import ConfigError
from edge.system.secrets import read_secret

Kind = Literal["usb", "rtsp", "csi", "file"]
Pixels = Annotated[int, msgspec.Meta(ge=32, le=8192)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=600)]

LEAST_ASPECT = 0.25


class CameraSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: str | int = 0  # 0, /dev/video0, /dev/v4l/by-id/..., csi:0, rtsp://..., or a video file
    rotation: Annotated[float, msgspec.Meta(ge=-360, le=360)] = 0  # degrees clockwise that make the picture upright
    size: tuple[Pixels, Pixels] = (1280, 720)  # asked of USB and CSI cameras, before rotation
    fps: Annotated[int, msgspec.Meta(ge=5, le=240)] = 30  # asked of USB and CSI cameras
    max_age_s: Seconds = 0.5  # an older frame is never handed out
    open_timeout_s: Seconds = 8.0  # from connecting to the first frame
    read_timeout_s: Seconds = 2.0  # without a frame, or with only black ones, before a fault
    frozen_timeout_s: Seconds = 5.0  # of identical frames before a fault
    pixel_aspect: Annotated[float, msgspec.Meta(ge=LEAST_ASPECT, le=1 / LEAST_ASPECT)] | None = None  # width / height
    fisheye_degrees: Annotated[float, msgspec.Meta(ge=60, le=220)] | None = None  # what the lens sees, side to side
    view_degrees: Annotated[float, msgspec.Meta(ge=20, le=160)] | None = None  # a flat view of a fisheye's middle
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None  # None: the system's authorities
    fingerprint: Annotated[str, msgspec.Meta(pattern=r"^([0-9A-Fa-f]{2}:?){32}\Z")] | None = None  # SHA-256

    def __post_init__(self) -> None:
        text = str(self.source)
        if not text or not text.isprintable():
            raise ConfigError("the camera's source is empty or holds a control character")
        if self.kind == "file" and "://" in text:
            raise ConfigError(f"cannot use {self.name}: a network camera's address starts with rtsp:// or rtsps://")
        if self.kind == "csi" and not re.fullmatch(r"csi:[0-9]{1,2}", text):
            raise ConfigError("a CSI camera is named by its sensor number, as in csi:0")
        if self.kind == "rtsp" and Address.parse(text) is None:
            raise ConfigError("a network camera's address is written as rtsp://host/path, or with user:password@host")
        if not -360 <= self.rotation <= 360:
            raise ConfigError(f"a camera's rotation is from -360 to 360 degrees, not {self.rotation}")
        if self.view_degrees and not self.fisheye_degrees:
            raise ConfigError("the camera's view_degrees needs fisheye_degrees")
        if (self.ca_file or self.fingerprint) and text.lower().startswith("rtsp://"):
            raise ConfigError("the camera's ca_file and fingerprint need an address that starts with rtsps://")

    def address(self) -> Address:
        """Of a network camera, with the login from `username` and `password_file` where those are set."""
        address = Address.parse(str(self.source))
        assert address is not None
        password = read_secret(self.password_file, "camera.password_file") if self.password_file else address.password
        if password and not (self.username or address.username):
            raise ConfigError("the camera's password needs a username")
        return replace(address, username=self.username or address.username, password=password)

    @property
    def kind(self) -> Kind:
        text = str(self.source)
        if re.fullmatch(r"[0-9]{1,3}", text) or (text.startswith("/dev/") and not Path(text).is_file()):
            return "usb"
        if text.lower().startswith(("rtsp://", "rtsps://")):
            return "rtsp"
        return "csi" if text.startswith("csi:") else "file"

    @property
    def live(self) -> bool:
        return self.kind != "file"

    @property
    def name(self) -> str:
        """The source without its secrets. Of an address only the host is kept: some makers put passwords in paths."""
        text = str(self.source)
        address = Address.parse(text)
        # Where the login's end is in doubt, what looks like the host might be part of a password.
        if address and "@" not in address.path and not re.match("[0-9]+[/?]", address.password):
            return f"{address.scheme}://{address.host}{f':{address.port}' if address.port else ''}"
        if re.search(r":.*@|:/", text) and not text.startswith("/"):
            return "(a hidden address)"
        return f"camera {text}" if text.isdigit() else text

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        for field in self.__struct_fields__:
            yield field, self.name if field == "source" else getattr(self, field)

    def __repr__(self) -> str:
        return f"CameraSettings({', '.join(f'{field}={value!r}' for field, value in self.__rich_repr__())})"
