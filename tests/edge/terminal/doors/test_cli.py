import socket

import pytest
from click.testing import CliRunner

from edge.cli import main
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog


@pytest.fixture
def door(tmp_path, chip):
    def door(sections, *arguments, **options):
        config = tmp_path / "terminal.toml"
        config.write_text(f"gallery = 'gallery'\nkey_file = 'master.key'\n{sections}".replace("CHIP", repr(chip.path)))
        return CliRunner().invoke(
            main, ["door", *arguments, "--config", str(config)], catch_exceptions=False, **options
        )

    return door


RELAY = "[relay]\nchip = CHIP\nline = 7\n[inputs]\nchip = CHIP\ncontact = 1\n"
WIEGAND = "[wiegand]\nchip = CHIP\nd0 = 4\nd1 = 5\n"
QUICK = ["test", "--pulse", "0.3", "--watch", "0"]


def test_lock_relocks_a_line_left_energised(door, chip):
    chip.set(7, 1)
    assert door(RELAY, "lock").exit_code == 0 and chip.level(7) == 0
    assert door(WIEGAND, "lock").exit_code == 0


def test_the_relay_is_pulsed_only_once_agreed_and_logged(door, chip, tmp_path):
    Gallery.open_or_create(tmp_path / "gallery", "space", key_file=tmp_path / "master.key").close()
    assert door(RELAY, *QUICK, input="n\n").exit_code == 1 and not chip.history(7)

    result = door(RELAY, *QUICK, "--yes")
    assert result.exit_code == 0 and [level for _, level in chip.history(7)] == [0, 1, 0]
    assert "contact is shut" in result.output and "relay is unlocked\nrelay is locked" in result.output
    with Gallery.open(tmp_path / "gallery", key_file=tmp_path / "master.key") as gallery, AuditLog(gallery) as audit:
        assert "door_test" in repr(audit.last())

    (tmp_path / "master.key").unlink()
    assert door(RELAY, *QUICK, "--yes").exit_code == 2 and len(chip.history(7)) == 3


def test_a_test_card_is_sent_and_timed(door, chip):
    refused = door(WIEGAND, *QUICK, "--yes", "--card", "999/1")
    assert refused.exit_code == 2 and "does not fit 26 bits" in refused.output and not chip.changes()
    assert "wiegand timing: pulses of" in door(WIEGAND, *QUICK, "--yes", "--card", "1/1").output
    assert sum(level == 0 for _, _, level in chip.changes()) == 26


def test_a_failing_output_fails_the_test(door, tmp_path):
    (tmp_path / "secret").write_text("0123456789abcdef")
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        result = door(f"[webhook]\nurl = '{url}'\nsecret_file = 'secret'\ntimeout_s = 0.1", *QUICK)
    assert result.exit_code == 1 and "webhook: cannot post" in result.output
    assert door("", *QUICK).exit_code == 2
