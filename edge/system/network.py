"""What the door's clients and servers ask of an address or a certificate."""

import ipaddress
import ssl

from edge.errors import ConfigError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def client_context(
    section: str, ca_file: str | None, cert_file: str | None = None, key_file: str | None = None
) -> ssl.SSLContext:
    """From the files that this section of the config names. Without `ca_file`, it trusts the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")  # never prompt
    except OSError as error:
        files = ", ".join(filter(None, [ca_file, cert_file, key_file]))
        raise ConfigError(f"[{section}]: cannot load {files}: {error}") from error
    return context
