"""`facelatch-export adapt`."""

from pathlib import Path
from typing import Any

import click

from edge.cli.options import EXISTING_FOLDER
from export.cli.sources import Sources, announce, source_options, strangers_option, strangers_or_fairface
from export.train.options import device_option, seed_option


@click.command()
@source_options
@click.option("--faces", type=EXISTING_FOLDER, required=True, help="A folder for each person; 150 people or more.")
@strangers_option
@click.option("--tests", type=EXISTING_FOLDER, help="Holds any of ar, mfr2 and strangers/test, only to report on.")
@click.option(
    "--effort", type=click.FloatRange(0.1, 20), default=1, show_default=True, help="Scales the faces and steps used."
)
@device_option
@seed_option
def adapt(
    faces: Path,
    strangers: Path | None,
    tests: Path | None,
    effort: float,
    device: str,
    seed: int,
    int8: bool,
    **given: Any,
) -> None:
    """Make any trunk robust to occlusion: import it, learn its masks, calibrate a bundle and write a report."""
    from export.adapt import pipeline
    from export.draft import REPORT_FILE

    sources = Sources(**given)
    loaded, strangers = sources.load(), strangers_or_fairface(strangers)
    settings = pipeline.Settings(faces, strangers, tests, sources.preset is not None, int8, effort, device, seed)
    pipeline.adapt(*loaded, sources.out, settings, click.echo)
    click.echo(f"the report is {sources.out / REPORT_FILE}")
    announce(sources.out)
