"""Makes a self-signed TLS certificate, and reads the names in any certificate."""

import ipaddress
import re
import ssl
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edge.errors import ConfigError
from edge.gallery.records import utc_now
from edge.system.files import replacing
from edge.terminal.config import WebSettings

VALID_DAYS = 825  # Apple's systems refuse a longer one
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def make_certificate(names: Sequence[str], certificate_file: Path, key_file: Path) -> str:
    """Returns its SHA-256 fingerprint, to compare with what a browser shows."""
    alternatives = [_general_name(name) for name in dict.fromkeys((*names, *LOOPBACK_NAMES))]
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"facelatch {names[0]}"[:64])])
    start = utc_now() - timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + timedelta(days=VALID_DAYS))
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    with replacing(certificate_file) as public, replacing(key_file) as private:
        public.write_bytes(certificate.public_bytes(pem))
        private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return certificate.fingerprint(hashes.SHA256()).hex(":").upper()


def certified_names(settings: WebSettings) -> list[str]:
    """Empty without TLS. Raises if the certificate and its key cannot be used."""
    if settings.certificate_file is None:
        return []
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.certificate_file, settings.certificate_key_file, password="")
        certificate = x509.load_pem_x509_certificate(Path(settings.certificate_file).read_bytes())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (OSError, ValueError, x509.ExtensionNotFound) as error:
        raise ConfigError(
            f"cannot use the certificate {settings.certificate_file} with the key {settings.certificate_key_file}: "
            f"{error}; `facelatch web certificate` makes a pair"
        ) from error
    return [str(name.value).lower() for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*", name):
            raise ConfigError(f"{name!r} is not a host name or an IP address") from None
        return x509.DNSName(name.lower())
