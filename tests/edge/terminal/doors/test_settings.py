import sys

import msgspec
import pytest

from edge.errors import ConfigError
from edge.system.secrets import read_secret
from edge.terminal.doors import DoorError, DoorSettings

WIEGAND = "[wiegand]\nd0 = 1\nd1 = 2\n"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[relay]\nline = 1\nunlock = 5", "unknown field `unlock`"),
        ("[relay]\nline = 1\nunlock_s = nan", "relay.unlock_s"),
        ("[relay]\nline = 1\nunlock_s = inf", "relay.unlock_s"),
        ("[relay]\nline = 1\n[inputs]\ncontact = 1", "relay.line and inputs.contact are both line 1"),
        ("[relay]\nline = 7\n" + WIEGAND, "only one of"),
        (WIEGAND + "pulse_us = 500", "wiegand.pulse_us"),
        (WIEGAND + "[inputs]\ncontact = 0", "wire the door contact and the exit button to the panel"),
        ("[inputs]\npanel_led = 0", "needs a .wiegand. section"),
        ("[osdp]\nport = 'x'\nkey_file = 'relative.key'", "osdp.key_file"),
        ("[osdp]\nport = 'x'\nkey_file = '/k'\naddress = 127", "osdp.address"),
        ("[mqtt]\nhost = 'h'\ntls = false\nremote_unlock = true", "remote_unlock needs tls"),
        ("[mqtt]\nhost = 'h'\nremote_unlock = true", "set password_file or cert_file"),
        ("[mqtt]\nhost = 'h'\ntopic = 'doors/#'", "mqtt.topic"),
        ("[webhook]\nurl = 'file:///x'\nsecret_file = '/s'", "webhook.url"),
        ("[webhook]\nurl = 'http://hooks.example'\nsecret_file = '/s'", "clear text"),
        ("[webhook]\nurl = 'https://hooks.example:99999'\nsecret_file = '/s'", "Port out of range"),
        ("[webhook]\nurl = 'https://a:hunter2@hooks.example'\nsecret_file = '/s'", "no user or password"),
    ],
)
def test_wrong_settings_are_named(toml, message):
    with pytest.raises(msgspec.ValidationError, match=message) as error:
        msgspec.toml.decode(toml, type=DoorSettings)
    assert "hunter2" not in str(error.value)


def test_only_outputs_count_as_real():
    assert not msgspec.toml.decode("[inputs]\ncontact = 1", type=DoorSettings).has_real_output
    for toml in ["[relay]\nline = 0", WIEGAND, "[mqtt]\nhost = 'h'", "[osdp]\nport = 'x'\nkey_file = '/k'"]:
        assert msgspec.toml.decode(toml, type=DoorSettings).has_real_output


def test_a_token_in_the_webhook_url_is_not_printed():
    settings = msgspec.toml.decode(
        "[webhook]\nurl='https://hooks.example/hunter2'\nsecret_file='/s'", type=DoorSettings
    )
    assert settings.has_real_output
    assert "hunter2" not in repr(settings)


def test_secret_files(tmp_path):
    path = tmp_path / "secret"
    with pytest.raises(ConfigError, match="password: cannot read"):
        read_secret(str(path), "password")
    path.write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    assert read_secret(str(path), "password") == "open sesame"
    for content in [b"\n", b"x" * 5000, b"\xff\xfe"]:
        path.write_bytes(content)
        with pytest.raises(ConfigError, match="password"):
            read_secret(str(path), "password")


def test_a_missing_library_names_the_extra(open_doors, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gpiod", None)
    with pytest.raises(DoorError, match=r"pip install .\.\[doors\]"):
        open_doors(relay={"chip": str(tmp_path), "line": 1})
