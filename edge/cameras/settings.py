"""A camera's settings. The source may hold a password, so only `name` is ever shown."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from edge.errors import ConfigError

Kind = Literal["usb", "rtsp", "csi", "file"]
Pixels = Annotated[int, msgspec.Meta(ge=32, le=8192)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=600)]

_ADDRESS = re.compile(r"(?P<scheme>[a-z][a-z0-9+]*)://(?:[^/?#]*@)?(?P<host>[\w.\-]+|\[[\w:.]+\])(?P<port>:\d+)?", re.I)


class CameraSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: str | int = 0  # 0, /dev/video0, /dev/v4l/by-id/..., csi:0, rtsp://..., or a video file
    rotation: Literal[0, 90, 180, 270] = 0  # degrees clockwise that make the picture upright
    size: tuple[Pixels, Pixels] = (1280, 720)  # asked of USB and CSI cameras, before rotation
    fps: Annotated[int, msgspec.Meta(ge=5, le=240)] = 30  # asked of USB and CSI cameras
    max_age_s: Seconds = 0.5  # an older frame is never handed out
    open_timeout_s: Seconds = 8.0  # from connecting to the first frame
    read_timeout_s: Seconds = 2.0  # without a frame, or with only black ones, before a fault
    frozen_timeout_s: Seconds = 5.0  # of identical frames before a fault

    def __post_init__(self) -> None:
        text = str(self.source)
        if not text or not text.isprintable():
            raise ConfigError("the camera's source is empty or holds a control character")
        if self.kind == "file" and "://" in text:
            raise ConfigError(f"cannot use {self.name}: a network camera's address starts with rtsp:// or rtsps://")
        if self.kind == "csi" and not re.fullmatch(r"csi:[0-9]{1,2}", text):
            raise ConfigError("a CSI camera is named by its sensor number, as in csi:0")
        if self.rotation not in (0, 90, 180, 270):
            raise ConfigError(f"a camera's rotation is 0, 90, 180 or 270, not {self.rotation}")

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
        address = _ADDRESS.match(text)
        if address and "@" not in text[address.end() :] and text[address.end() :][:1] in ("", "/", "?"):
            return f"{address['scheme']}://{address['host']}{address['port'] or ''}"
        if re.search(r":.*@|:/", text) and not text.startswith("/"):
            return "(a hidden address)"
        return f"camera {text}" if text.isdigit() else text

    def __rich_repr__(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        for field in self.__struct_fields__:
            yield field, self.name if field == "source" else getattr(self, field)

    def __repr__(self) -> str:
        return f"CameraSettings({', '.join(f'{field}={value!r}' for field, value in self.__rich_repr__())})"
