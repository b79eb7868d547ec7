"""The door's sections of terminal.toml. Secrets stay in files of their own, so settings are safe to print."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from edge.errors import ConfigError
from edge.system.network import is_loopback
from edge.terminal.doors.cards import FrameSize
from edge.terminal.doors.records import MAX_UNLOCK_S

DEFAULT_CHIP = "/dev/gpiochip0"
DEFAULT_UNLOCK_S = 5.0

Line = Annotated[int, Meta(ge=0, le=65535)] | Annotated[str, Meta(min_length=1)]  # an offset, or a name like "PQ.05"
File = Annotated[str, Meta(pattern=r"^/")]  # absolute, as a service's working folder is not the installer's
Topic = Annotated[str, Meta(pattern=r"^[\w-]+(/[\w-]+)*\Z", max_length=200)]
Baud = Literal[9600, 19200, 38400, 57600, 115200, 230400]
Address = Annotated[int, Meta(ge=0, le=126)]
Bias = Literal["as_is", "pull_up", "pull_down", "disabled"]


class SettingError(ConfigError, ValueError):
    """Also a ValueError, so that msgspec adds the setting's place in the file."""


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class RelaySettings(Section, frozen=True, kw_only=True):
    """An energised relay unlocks; an idle one means locked."""

    line: Line
    chip: str = DEFAULT_CHIP
    active_low: bool = False
    unlock_s: Annotated[float, Meta(gt=0, le=MAX_UNLOCK_S)] = DEFAULT_UNLOCK_S


class InputSettings(Section, frozen=True, kw_only=True):
    """Switches go to ground against a pull-up, so by default a cut wire is an open door or a tamper, never an exit."""

    chip: str = DEFAULT_CHIP
    contact: Line | None = None
    contact_open_when: Literal["high", "low"] = "high"
    exit_button: Line | None = None
    exit_pressed_when: Literal["high", "low"] = "low"
    exit_unlocks: bool = False
    tamper: Line | None = None
    tamper_when: Literal["high", "low"] = "high"
    panel_led: Line | None = None  # a Wiegand panel's green LED wire: its only way to say yes
    panel_led_on_when: Literal["high", "low"] = "low"
    bias: Bias = "as_is"
    debounce_ms: Annotated[int, Meta(ge=0, le=1000)] = 30
    held_s: Annotated[float, Meta(gt=0, le=86400)] = 30.0


class WiegandSettings(Section, frozen=True, kw_only=True):
    d0: Line
    d1: Line
    chip: str = DEFAULT_CHIP
    bits: FrameSize = 26
    inverted: bool = False  # true behind a transistor driver, where a high pin pulls the wire low
    pulse_us: Annotated[int, Meta(ge=20, le=100)] = 50
    interval_us: Annotated[int, Meta(ge=200, le=20_000)] = 2000
    verdict_s: Annotated[float, Meta(gt=0, le=30)] = 2.0


class WiegandReaderSettings(Section, frozen=True, kw_only=True):
    d0: Line
    d1: Line
    chip: str = DEFAULT_CHIP
    inverted: bool = False
    bias: Bias = "as_is"


class OsdpSettings(Section, frozen=True, kw_only=True):
    port: str
    key_file: File  # 32 hex digits; in install mode, the panel's key is written here
    address: Address = 0
    baud: Baud = 9600
    bits: FrameSize = 26
    install_mode: bool = False
    verdict_s: Annotated[float, Meta(gt=0, le=30)] = 2.0


class MqttSettings(Section, frozen=True, kw_only=True):
    host: Annotated[str, Meta(min_length=1, max_length=253)]
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # 8883 with TLS, else 1883
    tls: bool = True
    ca_file: File | None = None  # None: the system's authorities
    cert_file: File | None = None
    key_file: File | None = None
    username: str | None = None
    password_file: File | None = None
    topic: Topic | None = None  # None: facelatch/<the door's name>
    discovery: bool = True
    discovery_prefix: Topic = "homeassistant"
    remote_unlock: bool = False

    def __post_init__(self) -> None:
        if self.remote_unlock and not self.tls:
            raise SettingError("remote_unlock needs tls = true")
        if self.remote_unlock and not (self.password_file or self.cert_file):
            raise SettingError("remote_unlock needs a broker that knows its clients: set password_file or cert_file")
        if not self.tls and (self.ca_file or self.cert_file):
            raise SettingError("ca_file and cert_file need tls = true")
        if self.key_file and not self.cert_file:
            raise SettingError("key_file needs cert_file")
        if self.password_file and not self.username:
            raise SettingError("password_file needs username")


class WebhookSettings(Section, frozen=True, kw_only=True):
    url: Annotated[str, Meta(pattern=r"^https?://[!-~]+\Z", max_length=2000)]
    secret_file: File
    ca_file: File | None = None
    allow_http: bool = False  # events name people, so plain HTTP beyond this machine must be asked for
    timeout_s: Annotated[float, Meta(gt=0, le=30)] = 2.0

    def __post_init__(self) -> None:
        url = urlsplit(self.url)
        if not url.hostname or url.port == 0:
            raise SettingError("the webhook's url needs a host, and a port from 1 to 65535 or none")
        if url.username is not None:
            raise SettingError("the webhook's url must hold no user or password; the receiver checks the signature")
        if url.scheme == "http" and not (self.allow_http or is_loopback(url.hostname)):
            raise SettingError("the webhook would send names in clear text; use https, or set allow_http = true")

    def __repr__(self) -> str:
        return f"WebhookSettings(host={urlsplit(self.url).hostname!r})"  # some receivers put a token in the path


class DoorSettings(Section, frozen=True, kw_only=True):
    """With no section set, the door is simulated. A subclass's `__post_init__` must call this one."""

    name: Annotated[str, Meta(min_length=1, max_length=100)] = "door"
    relay: RelaySettings | None = None
    inputs: InputSettings | None = None
    wiegand: WiegandSettings | None = None
    wiegand_reader: WiegandReaderSettings | None = None
    osdp: OsdpSettings | None = None
    mqtt: MqttSettings | None = None
    webhook: WebhookSettings | None = None

    def __post_init__(self) -> None:
        if sum(section is not None for section in (self.relay, self.wiegand, self.osdp)) > 1:
            raise SettingError("set only one of [relay], [wiegand] and [osdp]: either the terminal or a panel decides")
        inputs = self.inputs or InputSettings()
        if self.panel and (inputs.contact is not None or inputs.exit_button is not None):
            raise SettingError("the panel drives this lock, so wire the door contact and the exit button to the panel")
        if inputs.panel_led is not None and self.wiegand is None:
            raise SettingError("panel_led needs a [wiegand] section")
        if inputs.exit_unlocks and inputs.exit_button is None:
            raise SettingError("exit_unlocks needs exit_button")
        owners: dict[tuple[str, int | str], str] = {}
        for setting, pin in self.pins().items():
            if owners.setdefault(pin, setting) != setting:
                raise SettingError(f"{owners[pin]} and {setting} are both line {pin[1]} of {pin[0]}")

    @property
    def panel(self) -> WiegandSettings | OsdpSettings | None:
        """If set, a grant only sends the person's card: say "welcome" on `panel_granted`, not before."""
        return self.wiegand or self.osdp

    @property
    def has_real_output(self) -> bool:
        return any(section is not None for section in (self.relay, self.panel, self.mqtt, self.webhook))

    def pins(self) -> dict[str, tuple[str, int | str]]:
        """The chip and line of each GPIO setting in use, by the setting's name."""
        uses = {
            "relay": ["line"],
            "inputs": ["contact", "exit_button", "tamper", "panel_led"],
            "wiegand": ["d0", "d1"],
            "wiegand_reader": ["d0", "d1"],
        }
        return {
            f"{name}.{key}": (section.chip, line)
            for name, keys in uses.items()
            if (section := getattr(self, name)) is not None
            for key in keys
            if (line := getattr(section, key)) is not None
        }
