import datetime
import ipaddress
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from edge.terminal.doors import Doors, DoorSettings
from tests.edge.terminal.doors.support import Recorder


@pytest.fixture
def chip(tmp_path, monkeypatch):
    pytest.importorskip("gpiod", reason="needs the `doors` extra")
    from tests.fakes.gpiod import FakeChip

    return FakeChip(tmp_path / "gpiochip0", monkeypatch)


@pytest.fixture
def seen():
    return Recorder()


@pytest.fixture
def open_doors(seen):
    with ExitStack() as stack:

        def open_doors(on_event=seen.events.append, **sections):
            settings = msgspec.convert({"name": "lobby"} | sections, DoorSettings)
            doors = Doors(
                settings,
                on_event=on_event,
                on_card=lambda card, _: seen.cards.append(card),
                on_key=lambda key, _: seen.keys.append(key),
                on_command=seen.commands.append,
            )
            return stack.enter_context(doors)

        yield open_doors


@pytest.fixture
def certificate(tmp_path):
    """Self-signed, for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    files = SimpleNamespace(cert=tmp_path / "cert.pem", key=tmp_path / "key.pem")
    files.cert.write_bytes(builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem))
    files.key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return files
