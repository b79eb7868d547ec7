"""What a server is started with, and the socket that it listens on."""

import importlib.util
import ipaddress
import socket

import msgspec

from edge.errors import ConfigError
from edge.gallery.thresholds import DEFAULT_FALSE_ACCEPT_RATE
from edge.system.network import is_loopback
from edge.terminal.config import AccessSettings, LivenessSettings, WebSettings
from edge.web.certificate import certified_names

_PACKAGES = ("argon2", "fastapi", "python_multipart", "uvicorn")


class ServerSettings(msgspec.Struct, frozen=True, kw_only=True):
    """Plain values, so that it can be handed to another process."""

    gallery: str
    key_file: str | None = None
    bundle: str | None = None
    backend: str = "auto"
    false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE
    access: AccessSettings | None = None  # the door's, as is `liveness`
    liveness: LivenessSettings | None = None
    web: WebSettings = WebSettings()


def check_installed() -> None:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise ConfigError(f"the web server needs {missing[0]}; run `pip install '.[web]'`")


def listen(settings: WebSettings) -> socket.socket:
    """Every mistake in the settings is reported here, before anything is started or created."""
    check_installed()
    if not certified_names(settings) and not is_loopback(settings.host):
        raise ConfigError(
            f"without TLS, passwords and faces would cross the network in the clear, so {settings.host} is refused; "
            "make a certificate with `facelatch web certificate`, or listen on 127.0.0.1"
        )
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=256)
    except OSError as error:
        raise ConfigError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from error
    # Connections inherit it. Without it, each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(settings: WebSettings, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    names = certified_names(settings)
    if ipaddress.ip_address(host).is_unspecified:
        host = names[0]
    return f"{'https' if names else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
