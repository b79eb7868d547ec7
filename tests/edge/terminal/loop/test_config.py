import re
import time
from pathlib import Path

import pytest
from msgspec.structs import asdict, replace

from edge.errors import ConfigError
from edge.system.clock import Clock
from edge.terminal.config import TerminalConfig, load_config
from tests.edge.terminal.loop.doorway import FakeTime

EXAMPLE = Path(__file__).parents[4] / "deploy/terminal.toml"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "terminal.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "terminal.toml")

    return load


def test_paths_start_from_the_files_folder(load, tmp_path):
    text = 'gallery = "g"\r\n[camera]\r\nsource = "a.mp4"\r\n[osdp]\r\nport = "/dev/ttyS0"\r\nkey_file = "k"'
    config = load(text, "utf-8-sig")
    assert [str(config.gallery), config.camera.source, config.osdp.key_file] == [
        str(tmp_path / name) for name in ("g", "a.mp4", "k")
    ]
    assert not config.doors.has_real_output
    assert load('gallery = "g"\n[camera]\nsource = "csi:0"').camera.source == "csi:0"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "`gallery`"),
        ("gallery = 3", "`gallery`"),
        ('gallery = ""', "`gallery`"),
        ('gallery = "g"\n[visit]\npause = 1', "unknown field `pause` - at `visit`"),
        ('gallery = "g"\n[visit]\npause_s = nan', "`visit.pause_s`"),
        ('gallery = "g"\n[visit]\nzone = [1, 0, 0, 1]', "left below right"),
        ('gallery = "g"\n[access]\nphotos_may_open_the_door = "no"', "Expected `bool`"),
        ('gallery = "g"\n[relay]\nline = 1\n[wiegand]\nd0 = 2\nd1 = 3', "only one of"),
        ("gallery = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 70_000, "larger than"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_are_named(load, text, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        load(text)


def test_the_example_shows_the_real_defaults_and_its_sections_load(load):
    example = load_config(EXAMPLE)
    defaults = TerminalConfig(gallery=example.gallery)
    assert replace(example, name="door", key_file=None) == defaults
    head, *sections = re.split(r"(?m)^(?=#?\[)", EXAMPLE.read_text())
    for section in sections:
        config = load(head + re.sub(r"(?m)^#(?=\S)", "", section))
        name = re.search(r"\[(\w+)\]", section)[1]
        assert getattr(config, name) is not None
        if name in ("access", "visit", "audit", "metrics", "camera"):
            with_defaults = {key: value for key, value in asdict(getattr(defaults, name)).items() if value is not None}
            assert asdict(getattr(config, name)).items() >= with_defaults.items()


def test_the_clock_needs_a_time_server_or_a_battery():
    assert "neither" in Clock(source=FakeTime(synchronised=False, rtc=[12.0])).doubt()
    assert Clock(source=FakeTime(synchronised=False, rtc=[12.0, time.time()])).doubt() is None
    assert Clock(trust="always", source=FakeTime(synchronised=False)).doubt() is None


def test_the_clock_outlasts_an_outage_but_not_a_jump():
    clock = Clock(source=(source := FakeTime()))
    assert clock.doubt() is None
    source.is_synchronised = False
    assert clock.doubt() is None
    source.ahead_s = 3600
    assert "jumped by +3,600 s" in clock.doubt()
    source.is_synchronised = True
    assert clock.doubt() is None
