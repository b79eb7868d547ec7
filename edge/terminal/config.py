"""terminal.toml. The door's own sections are in `doors.settings`, the camera's in `cameras.settings`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, inspect

from edge.cameras.settings import CameraSettings
from edge.errors import ConfigError
from edge.system.clock import Trust
from edge.terminal.doors.records import MAX_UNLOCK_S
from edge.terminal.doors.settings import DoorSettings, Section, SettingError
from edge.terminal.screen import TEXTS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 1 << 16

Share = Annotated[float, Meta(ge=0, le=1)]
MaskPolicy = Literal["allowed", "required", "logged", "forbidden"]


class AccessSettings(Section, frozen=True, kw_only=True):
    factors: Literal["auto", "face", "card_and_face"] = "auto"  # auto: the face alone while the gallery is small enough
    masks: MaskPolicy = "allowed"
    false_accept_rate: Annotated[float, Meta(ge=1e-6, le=1e-2)] = 1e-3  # of strangers' visits
    photos_may_open_the_door: bool = False
    long_unlock_s: Annotated[float, Meta(gt=0, le=MAX_UNLOCK_S)] = 15.0
    clock: Trust = "checked"
    learn_looks: bool = True


class VisitSettings(Section, frozen=True, kw_only=True):
    zone: tuple[Share, Share, Share, Share] = (0.1, 0.0, 0.9, 1.0)  # left, top, right, bottom; for the face's centre
    min_face: Annotated[float, Meta(gt=0, le=1)] = 0.12  # the face's width over the picture's shorter side
    pause_s: Annotated[float, Meta(ge=0.3, le=5)] = 0.5
    attempts: Annotated[int, Meta(ge=1, le=10)] = 3
    retry_s: Annotated[float, Meta(ge=0.2, le=10)] = 0.8
    patience_s: Annotated[float, Meta(ge=1, le=60)] = 4.0
    leave_s: Annotated[float, Meta(ge=0.5, le=60)] = 2.0
    card_s: Annotated[float, Meta(ge=1, le=60)] = 15.0
    backoff_after: Annotated[int, Meta(ge=1, le=20)] = 3
    backoff_s: Annotated[float, Meta(ge=1, le=600)] = 15.0

    def __post_init__(self) -> None:
        left, top, right, bottom = self.zone
        if left >= right or top >= bottom:
            raise SettingError("zone is [left, top, right, bottom], with left below right and top below bottom")


class LivenessSettings(Section, frozen=True, kw_only=True):
    enabled: bool | None = None  # None: if the bundle has it
    threshold: Annotated[float, Meta(ge=0.1, lt=1)] = 0.5


class AuditSettings(Section, frozen=True, kw_only=True):
    retention_days: Annotated[int, Meta(ge=0, le=36500)] = 365  # 0: for ever
    refusal_picture_days: Annotated[float, Meta(ge=0, le=14)] = 0  # 0: none is kept


class MetricsSettings(Section, frozen=True, kw_only=True):
    enabled: bool = True
    host: Annotated[str, Meta(min_length=1, max_length=253)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 9464


class WebSettings(Section, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1, max_length=253)] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    certificate_file: str | None = None
    certificate_key_file: str | None = None
    names: tuple[str, ...] = ()  # host names to answer to, besides the certificate's
    low_priority: bool = True

    def __post_init__(self) -> None:
        if (self.certificate_file is None) != (self.certificate_key_file is None):
            raise SettingError("TLS needs both a certificate and its key")


class TerminalConfig(DoorSettings, frozen=True, kw_only=True):
    gallery: Path
    key_file: Path | None = None
    bundle: Path | None = None
    backend: Literal["auto", "tensorrt", "cpu"] = "auto"
    threads: Annotated[int, Meta(ge=1, le=64)] | None = None
    camera: CameraSettings = CameraSettings()
    access: AccessSettings = AccessSettings()
    visit: VisitSettings = VisitSettings()
    liveness: LivenessSettings = LivenessSettings()
    audit: AuditSettings = AuditSettings()
    metrics: MetricsSettings = MetricsSettings()
    web: WebSettings | None = None
    screen: dict[str, Annotated[str, Meta(max_length=200)]] = msgspec.field(default_factory=dict)  # replaces TEXTS

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := self.screen.keys() - TEXTS.keys():
            raise SettingError(f"[screen] has no message `{min(unknown)}`; choose from {', '.join(TEXTS)}")

    @property
    def screen_texts(self) -> dict[str, str]:
        return TEXTS | self.screen

    @property
    def doors(self) -> DoorSettings:
        """What may be driven. A video file never drives anything."""
        if not self.camera.live:
            return DoorSettings(name=self.name)
        return DoorSettings(**{field: getattr(self, field) for field in DoorSettings.__struct_fields__})


def load_config(path: Path | str) -> TerminalConfig:
    """Relative paths in the file start from its folder."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ConfigError(f"larger than {MAX_BYTES:,} bytes")
        table = tomllib.loads(data.decode("utf-8-sig"))
        _anchor_paths(table, path.absolute().parent)
        return msgspec.convert(table, TerminalConfig, dec_hook=_decode_path)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from error
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"{path}: {str(error).replace('$.', '')}{_choices(str(error))}") from error


def _choices(message: str) -> str:
    """What may stand where msgspec found a wrong choice or an unknown key."""
    if not message.startswith(("Invalid enum value", "Object contains unknown field")):
        return ""
    kind = inspect.type_info(TerminalConfig)
    for key in re.findall(r"\.(\w+)", message.rpartition(" - at ")[2] if " - at " in message else ""):
        kind = next(field.type for field in getattr(kind, "fields", ()) if field.name == key)
        kind = kind.types[0] if isinstance(kind, inspect.UnionType) else kind  # the other is None
    choices = getattr(kind, "values", None) or [field.name for field in getattr(kind, "fields", ())]
    return f"; choose from {', '.join(map(str, choices))}"


def _anchor_paths(table: dict[str, Any], folder: Path) -> None:
    for section in (table, *(value for value in table.values() if isinstance(value, dict))):
        for key, value in section.items():
            if not isinstance(value, str):
                continue
            is_video = key == "source" and not CameraSettings(value).live
            if is_video or key in ("gallery", "bundle") or key.endswith("_file"):
                if not value.strip() or "\0" in value:
                    raise ConfigError(f"`{key}` must name a file or folder")
                section[key] = str(folder / Path(value).expanduser())


def _decode_path(kind: type, value: object) -> Path:
    if not isinstance(value, str):
        raise TypeError(f"Expected a path in quotes, got `{type(value).__name__}`")
    return Path(value)
