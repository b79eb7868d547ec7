"""The fleet's own certificate authorities."""

import ipaddress
import secrets
import ssl
import tempfile
from collections.abc import Sequence
from datetime import datetime, timezone

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edge.fleet.wire import Credentials

SERVER_NAME = "server.facelatch.invalid"  # in every server's certificate, so that its address may change
SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH

# A door whose clock has lost its battery must still connect. Access ends with `revoke-door`, not with a date.
_ALWAYS = datetime(1969, 1, 1, tzinfo=timezone.utc), datetime(9999, 12, 31, tzinfo=timezone.utc)


def user_name(user: str) -> str:
    return f"{user}.facelatch.invalid"


class Authority:
    def __init__(self, seed: bytes, name: str) -> None:
        self._key, self._name = Ed25519PrivateKey.from_private_bytes(seed), name

    @property
    def certificate(self) -> str:
        builder = self._builder(self._name, self._key.public_key())
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        may_sign_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
        return self._signed(builder.add_extension(may_sign_certificates, critical=True))

    def issue(self, names: Sequence[str], *uses: x509.ObjectIdentifier) -> str:
        """A certificate and its new key, as PEM."""
        key = Ed25519PrivateKey.generate()
        builder = self._builder(names[0][:64], key.public_key())
        builder = builder.add_extension(x509.SubjectAlternativeName(map(_alternative_name, names)), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
        return self._signed(builder) + secret.decode()

    def _builder(self, name: str, key: Ed25519PublicKey) -> x509.CertificateBuilder:
        subject, issuer = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)]) for text in (name, self._name))
        return (
            x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number(), *_ALWAYS)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def _signed(self, builder: x509.CertificateBuilder) -> str:
        return builder.sign(self._key, None).public_bytes(Encoding.PEM).decode()


def client_context(credentials: Credentials) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=credentials.authority)
    # `ssl` reads a key from a file only, so it gets one under a password that is then forgotten.
    pem, password = credentials.certificate_and_key.encode(), secrets.token_hex(32).encode()
    key = serialization.load_pem_private_key(pem, None)
    with tempfile.NamedTemporaryFile() as file:
        file.write(x509.load_pem_x509_certificate(pem).public_bytes(Encoding.PEM))
        file.write(
            key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.BestAvailableEncryption(password))
        )
        file.flush()
        context.load_cert_chain(file.name, password=password)
    return context


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
