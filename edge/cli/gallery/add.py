"""`facelatch gallery add`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.gallery.changes import detail_options, edit_from
from edge.cli.gallery.enrolling import describe, enrolment_options
from edge.cli.options import announce_backend, print_json

if TYPE_CHECKING:
    from edge.enrolment import Enroller, Photo, Rules

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")


@click.command()
@click.argument("name")
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--camera", "--video", metavar="SOURCE", help="0, /dev/video0, csi:0, rtsp://..., or a video file.")
@click.option("--seconds", type=click.FloatRange(0.2, 600), help="How long to watch [5; 120 of a file].")
@click.option("--new", "namesake", is_flag=True, help="Another person, even if somebody has this name.")
@click.option("--group", "groups", multiple=True, help="May be repeated.")
@detail_options
@enrolment_options
def add(
    opener: Callable[[], AbstractContextManager["Enroller"]],
    rules: "Rules",
    name: str,
    files: tuple[Path, ...],
    camera: str | None,
    seconds: float | None,
    namesake: bool,
    external_id: str | None,
    dry_run: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Enrol a person from photos, videos or a camera.

    If somebody has this id, or this NAME and this face, the faces are added to theirs. Somebody who enters
    --without-face needs no photo. Exits 1 if anything was refused.
    """
    from edge.enrolment import Applicant, Photo
    from edge.enrolment.folders import photos_in
    from edge.gallery.records import Person

    if not files and camera is None and fields["without_face"] in (None, "no"):
        raise click.UsageError("give photos, a video or --camera")
    details = edit_from(fields).details()
    Person(name=name, external_id=external_id, **details)  # a mistake is reported before anybody poses
    rules = replace(rules, allow_removed=True, update=True)  # naming one person is deliberate
    with opener() as enroller:
        announce_backend(enroller.backend_description)
        photos = [] if camera is None else _film(enroller, camera, rules, seconds)
        for path in files:
            if path.suffix.lower() in VIDEO_SUFFIXES:
                photos += _film(enroller, path, rules, seconds)
            else:
                photos += photos_in(path) if path.is_dir() else [Photo.at(path)]
        applicant = Applicant(name, photos, external_id, details, namesake=namesake)
        gallery = None if namesake else enroller.gallery
        if gallery and (person := gallery.person(name) or gallery.person_by_external_id(name)):
            applicant = replace(applicant, name=person.name, person_id=person.id)
        outcome = enroller.enrol(applicant, rules, dry_run=dry_run)
    if as_json:
        print_json(outcome.to_json())
    else:
        click.echo("\n".join(describe(outcome, dry_run=dry_run)))
    if not outcome.complete:
        raise SystemExit(1)


def _film(enroller: "Enroller", source: Path | str, rules: "Rules", seconds: float | None) -> list["Photo"]:
    from edge.cameras import open_camera
    from edge.enrolment.video import best_frames

    with open_camera(source) as camera:
        if camera.live:
            click.echo("look at the camera, and turn your head a little to each side", err=True)
        return best_frames(enroller, camera, rules, seconds=seconds)
