"""`facelatch doctor`."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.options import FILE, FOLDER, backend_option, bundle_option, json_option, key_option, print_json
from edge.errors import ConfigError

if TYPE_CHECKING:
    from edge.terminal.readiness import Finding

COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}


@click.command()
@click.option("--config", "config_file", type=FILE, envvar="FACELATCH_CONFIG", help="terminal.toml.")
@click.option("--source", default="0", help="The camera [0].")
@click.option("--gallery", type=FOLDER, envvar="FACELATCH_GALLERY", help="Gallery folder.")
@key_option
@bundle_option
@backend_option
@json_option
def doctor(
    config_file: Path | None,
    source: str,
    gallery: Path | None,
    key: Path | None,
    bundle: Path | None,
    backend: str,
    as_json: bool,
) -> None:
    """Name what is wrong with the camera, GPU, bundle, clock, disk, key and pins, and its cure.

    With --config, the file says what to check; without it, the other options do. Exits with 1 if a check failed.
    """
    import msgspec

    from edge.cameras import CameraSettings
    from edge.terminal.config import TerminalConfig, load_config
    from edge.terminal.doctor import Doctor
    from edge.terminal.readiness import Finding

    def examine() -> Iterator[tuple[str, Finding]]:
        if config_file is None:
            config = TerminalConfig(
                gallery=gallery or Path(), key_file=key, bundle=bundle, camera=CameraSettings(source)
            )
            yield from Doctor(msgspec.structs.replace(config, backend=backend), has_gallery=bool(gallery)).examine()
            return
        try:
            config = load_config(config_file)
        except ConfigError as error:
            yield "config", Finding("failed", str(error))
            return
        yield "config", Finding("ok", str(config_file))
        if re.search("://.*:.*@", str(config.camera.source)) and config_file.stat().st_mode & 0o004:
            yield "config", Finding("warning", "any user can read the camera's password", "run `chmod o=` on the file")
        yield from Doctor(config).examine()

    failed = False
    for part, finding in examine():
        failed |= finding.status == "failed"
        if as_json:
            print_json({"part": part, **dataclasses.asdict(finding)})
        else:
            _show(part, finding)
    if failed:
        raise SystemExit(1)


def _show(part: str, finding: "Finding") -> None:
    click.echo(f"{click.style(f'{finding.status:<8}', fg=COLOURS[finding.status])} {part:<8} {finding.message}")
    if finding.cure:
        click.echo(f"{'':<17} cure: {finding.cure}")
