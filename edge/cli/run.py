"""`facelatch run`."""

import re
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from edge.cli.options import (
    EXISTING_FILE,
    FOLDER,
    announce_backend,
    backend_option,
    bundle_option,
    json_option,
    key_option,
    print_json,
)

if TYPE_CHECKING:
    from edge.fleet.sync_process import SyncProcess
    from edge.terminal.config import TerminalConfig
    from edge.terminal.events import Event
    from edge.terminal.loop import Terminal

COLOURS = {"granted": "green", "denied": "red", "fault": "yellow", "forced": "red", "held": "red", "tamper": "red"}


@click.command()
@click.option("--config", "config_file", type=EXISTING_FILE, help="terminal.toml. Without it, the door is simulated.")
@click.option("--source", help="A video file, a camera's number, /dev/video*, csi:N or rtsp://...")
@click.option("--gallery", type=FOLDER, envvar="FACELATCH_GALLERY", help="Gallery folder.")
@key_option
@bundle_option
@backend_option
@click.option("--liveness/--no-liveness", default=None, help="Check that faces are live [if the bundle can].")
@click.option("--real-time", is_flag=True, help="Play a video file at its own speed, not as fast as possible.")
@click.option("--port", type=click.IntRange(0, 65535), help="Serve the console and the HTTP API on this port.")
@click.option(
    "--card",
    "cards",
    multiple=True,
    metavar="CARD[#PIN][@SECONDS]",
    help="Give a simulated door this card, and type this PIN, this far into the run [at once]. Repeatable.",
)
@json_option
def run(
    config_file: Path | None,
    liveness: bool | None,
    real_time: bool,
    cards: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Run a door terminal, printing its events. A video file never drives a real output.

    Options take precedence over the config file.
    """
    import msgspec

    from edge.terminal.loop import Terminal

    config = _configure(config_file, liveness, **options)
    terminal = Terminal(config)
    for card in cards:
        _rehearse(terminal, card)
    reader_gone = False

    def show(event: "Event") -> None:
        nonlocal reader_gone
        try:
            print_json(msgspec.to_builtins(event)) if as_json else click.echo(_describe(event))
        except BrokenPipeError:  # a replay has lost its purpose; a door has not
            reader_gone = True
            if not config.camera.live:
                terminal.stop()

    terminal.listen(show)
    handlers = {stop: signal.signal(stop, lambda *_: terminal.stop()) for stop in (signal.SIGTERM, signal.SIGINT)}
    try:
        with terminal, ExitStack() as children:
            if config.web:
                from edge.web.launcher import server_process

                children.enter_context(server_process(terminal, config.web))
            if config.camera.live:
                children.enter_context(_syncing(terminal))
            announce_backend(terminal.recognizer.backend.description)
            if not config.doors.has_real_output:
                click.echo("door: simulated", err=True)
            terminal.run(real_time=real_time)
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    if reader_gone:
        raise BrokenPipeError(32, "Broken pipe")


def _rehearse(terminal: "Terminal", text: str) -> None:
    from edge.terminal.doors import Card

    if (parts := re.fullmatch(r"([^#@]+)(?:#([0-9]{1,12}))?(?:@([0-9]{1,6}(?:\.[0-9]+)?))?", text)) is None:
        raise click.BadParameter("write it as 123/45678, 123/45678@2.5 or 123/45678#2580@2.5", param_hint="--card")
    terminal.rehearse_card(Card.parse(parts[1]), float(parts[3] or 0), parts[2])


def _syncing(terminal: "Terminal") -> "SyncProcess":
    from edge.fleet.sync_process import SyncProcess, Vitals

    def vitals() -> Vitals:
        problems = {part: problem for part, problem in terminal.health().items() if problem}
        return Vitals(terminal.recognizer.bundle.manifest.name, problems)

    return SyncProcess(terminal.recognizer.gallery, vitals)


def _configure(config_file: Path | None, liveness: bool | None, port: int | None, **options: Any) -> "TerminalConfig":
    from msgspec.structs import asdict, replace

    from edge.cameras import CameraSettings
    from edge.terminal.config import MetricsSettings, TerminalConfig, WebSettings, load_config

    if config_file:
        config = load_config(config_file)
        typed = click.get_current_context().get_parameter_source
        # The environment only fills gaps: a variable left in a shell must not swap what a config names.
        gaps = {"key": config.key_file is None, "bundle": config.bundle is None, "backend": config.backend == "auto"}
        options = {
            name: options[name] for name in options if typed(name) is ParameterSource.COMMANDLINE or gaps.get(name)
        }
    elif options["source"] is None or options["gallery"] is None:
        raise click.UsageError("give --config, or both --source and --gallery")
    else:
        config = TerminalConfig(gallery=options["gallery"], metrics=MetricsSettings(enabled=False))
    changes = {{"key": "key_file"}.get(name, name): value for name, value in options.items() if value is not None}
    if (source := changes.pop("source", None)) is not None:
        changes["camera"] = CameraSettings(**asdict(config.camera) | {"source": source})
    if liveness is not None:
        changes["liveness"] = replace(config.liveness, enabled=liveness)
    if port is not None:
        changes["web"] = replace(config.web or WebSettings(), port=port)
    return replace(config, **changes)


def _describe(event: "Event") -> str:
    moment = f"{event.time.astimezone():%H:%M:%S}"
    parts = [event.name, event.reason.replace("_", " "), event.details.get("message")]
    if event.details.get("cause") not in (None, "no_match"):
        parts.append(f"hindered by {event.details['cause']}")
    if "score" in event.details:
        parts.append(f"score {event.details['score']:.2f} against {event.details['threshold']:.2f}")
    if event.frame is not None:
        parts.append(f"frame {event.frame}")
    kind = click.style(f"{event.type:<10}", fg=COLOURS.get(event.type))
    return f"{moment}  {kind}  {', '.join(str(part) for part in parts if part)}".rstrip()
