"""`facelatch door`: commissioning without a face, and locking after a crash."""

import queue
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.options import EXISTING_FILE
from edge.errors import ConfigError

if TYPE_CHECKING:
    from edge.terminal.config import TerminalConfig
    from edge.terminal.doors import Doors
    from edge.terminal.events import Event

CONNECT_S = 10.0
INPUT_WORDS = {
    "contact": ("shut", "open"),
    "exit_button": ("released", "pressed"),
    "tamper": ("intact", "tampered with"),
    "panel_led": ("dark", "lit"),
}

config_option = click.option("--config", "config_file", type=EXISTING_FILE, required=True, help="terminal.toml.")


@click.group()
def door() -> None:
    """Test the wiring, force the lock shut, or print a sample config."""


@door.command("config")
def sample_config() -> None:
    """Print a terminal.toml with every setting and its default."""
    click.echo(files("edge.terminal").joinpath("terminal.toml").read_text("utf-8"), nl=False)


@door.command()
@config_option
def lock(config_file: Path) -> None:
    """Force the relay to locked. The service runs this after every stop, a crash included."""
    from edge.terminal.config import load_config
    from edge.terminal.doors.lock import hold_locked

    if relay := load_config(config_file).relay:
        hold_locked(relay).close()
    click.echo("locked" if relay else "no relay is configured")


@door.command()
@config_option
@click.option("--card", help="A card to send to the panel, such as 123/45678. Without it, none is sent.")
@click.option("--pulse", type=click.FloatRange(0, 30), default=1.0, show_default=True, help="Seconds to unlock for.")
@click.option("--watch", type=click.FloatRange(0, 3600), default=10.0, show_default=True, help="Seconds to listen for.")
@click.option("--yes", is_flag=True, help="Do not ask before opening the door.")
def test(config_file: Path, card: str | None, pulse: float, watch: float, yes: bool) -> None:
    """Pulse the relay or send a test card, post a test event, and show the inputs as they change.

    Stop the service first: it holds the pins. `--pulse 0` leaves the relay alone. Exits 1 if anything failed.
    """
    from edge.terminal.config import load_config
    from edge.terminal.doors import Card, Doors, Grant
    from edge.terminal.events import Event

    config = load_config(config_file)
    if not (config.has_real_output or config.pins()):
        raise ConfigError(f"{config_file} wires nothing to the door, so there is nothing to test")
    if card is not None:
        if not config.panel:
            raise ConfigError("--card needs a [wiegand] or [osdp] section")
        Card.parse(card).frame(config.panel.bits)
    opens = bool(card or (config.relay and pulse))
    if opens and not yes:
        click.confirm(f"This may open the door {config.name!r}. Go on?", abort=True)

    events: list[Event] = []
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def on_event(event: Event) -> None:
        events.append(event)
        parts = [event.type, event.details.get("part"), event.details.get("message") or event.reason]
        lines.put(": ".join(str(part) for part in parts if part))

    def on_card(read: Card, _at: float) -> None:
        lines.put(f"card read: {read}")

    with Doors(config, on_event=on_event, on_card=on_card, on_key=lambda key, _: lines.put(f"key: {key}")) as doors:
        view = _View(doors, lines)
        view.show_until(lambda: not any(doors.health().values()), CONNECT_S)
        notice = Event(type="admin", door=config.name, reason="door_test", details={"opens": opens})
        _log(config, notice)
        doors.publish(notice)
        if card and config.panel:
            click.echo(f"sending card {card}")
            doors.grant(Grant(card=card))
            outcomes = ("panel_granted", "panel_denied", "panel_silent", "undelivered")
            view.show_until(lambda: any(event.type in outcomes for event in events), config.panel.verdict_s + CONNECT_S)
        elif opens:
            doors.grant(Grant(unlock_s=pulse))
        view.show_until(lambda: False, max(watch, pulse + 0.2 if opens and config.relay else 0))
        if config.webhook:  # time to connect, and time to answer
            view.show_until(lambda: not doors.webhook_busy, 2 * config.webhook.timeout_s + 1)
        health = doors.health()
        if doors.webhook_busy and not health["webhook"]:
            health["webhook"] = "no answer"
    view.show()

    if doors.wiegand_timing:
        click.echo(f"wiegand timing: {doors.wiegand_timing}")
    for part, problem in health.items():
        click.echo(f"{part}: {click.style(problem or 'ok', fg='red' if problem else 'green')}")
    failures = [event for event in events if event.type in ("fault", "undelivered") or event.reason == "no_answer"]
    if failures or any(health.values()):
        raise SystemExit(1)


class _View:
    """Prints the door's events, and each input and the relay whenever they change."""

    def __init__(self, doors: "Doors", lines: "queue.SimpleQueue[str]") -> None:
        self._doors = doors
        self._lines = lines
        self._shown: dict[str, str] = {}

    def show(self) -> None:
        states: dict[str, str] = {name: INPUT_WORDS[name][active] for name, active in self._doors.inputs.items()}
        if self._doors.settings.relay:
            states["relay"] = "unlocked" if self._doors.status().unlocked else "locked"
        for name, state in states.items():
            if self._shown.get(name) != state:
                click.echo(f"{name} is {state}")
        self._shown = states
        while not self._lines.empty():
            click.echo(self._lines.get())

    def show_until(self, done: Callable[[], bool], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        self.show()
        while not done() and time.monotonic() < deadline:
            time.sleep(0.02)
            self.show()


def _log(config: "TerminalConfig", notice: "Event") -> None:
    """If there is a log and it cannot be written, the door stays shut."""
    from msgspec.structs import replace

    from edge.gallery.store import Gallery
    from edge.terminal.audit import AuditLog

    if not Gallery.exists(config.gallery):
        click.echo("there is no gallery yet, so this test is in no audit log", err=True)
        return
    with Gallery.open(config.gallery, key_file=config.key_file) as gallery, AuditLog(gallery) as audit:
        audit.append(replace(notice, details=notice.details | {"actor": gallery.actor}))
