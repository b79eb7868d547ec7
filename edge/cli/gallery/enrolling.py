"""What `add` and `import` share: the gate's options, and how outcomes are shown."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from edge.cli.options import backend_option, bundle_option, gallery_option, json_option, key_option
from edge.system.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from edge.enrolment import Outcome

_OVERRIDES = {
    "already_enrolled": "for twins, --allow-lookalike REASON",
    "occluded": "for an eyepatch or a dressing, --allow-occluded REASON",
    "unlike_other_photos": "if it is them, --allow-unlike REASON",
    "namesake": "for another person, --new; if it is them, give their id in place of the name",
    "gallery_full": "if the door has a card reader and everybody a card, --allow-large",
}
large_option = click.option("--allow-large", is_flag=True, help="Go past the most people who can enter by face alone.")
_OPTIONS = (
    gallery_option,
    click.option("--dry-run", is_flag=True, help="Report what would happen; write and create nothing."),
    click.option("--keep-crops", is_flag=True, help="Keep encrypted face crops from now on, as a new gallery does."),
    click.option("--allow-occluded", metavar="REASON", help="Take partly covered faces. The reason is logged."),
    click.option("--allow-lookalike", metavar="REASON", help="Take a face that matches somebody else's, as a twin's."),
    click.option("--allow-unlike", metavar="REASON", help="Take a face that is unlike the person's other photos."),
    click.option("--min-size", type=click.FloatRange(0), help="Fewest pixels between the eyes [12]."),
    click.option("--min-sharpness", type=click.FloatRange(0), help="A sharp face has about 0.55 [0.27]."),
    click.option(
        "--max-yaw", type=click.FloatRange(0), help="Largest turn of the head; a profile reads about 45 [38]."
    ),
    large_option,
    json_option,
    key_option,
    bundle_option,
    backend_option,
)


def enrolment_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the gate's options as `rules`, and the rest as `opener`, which takes `threads` and gives an enroller."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        from edge.enrolment import Rules, open_enroller
        from edge.vision.quality import QualityLimits

        limits = {name: options.pop(name) for name in ("min_size", "min_sharpness", "max_yaw")}
        rules = Rules(
            QualityLimits(**{name: value for name, value in limits.items() if value is not None}),
            **{
                name: options.pop(name) for name in ("allow_occluded", "allow_lookalike", "allow_unlike", "allow_large")
            },
        )
        opener = functools.partial(
            open_enroller,
            options.pop("gallery"),
            key_file=options.pop("key"),
            create=not options["dry_run"],
            **{name: options.pop(name) for name in ("bundle", "backend", "keep_crops")},
        )
        command(opener=opener, rules=rules, **options)

    for option in reversed(_OPTIONS):
        run = option(run)
    return run


def describe(outcome: "Outcome", *, dry_run: bool) -> list[str]:
    """A line for the person, then one for each change, refused photo and warning."""

    def explain(reason: str | None, detail: str | None) -> str:
        override = f" ({_OVERRIDES[reason]})" if reason in _OVERRIDES else ""
        return f"{str(reason).replace('_', ' ')}: {detail}{override}"

    who = outcome.name + (f" (id {outcome.external_id})" if outcome.external_id else "")
    if outcome.status == "refused":
        place = outcome.source or ", ".join(photo.source for photo in outcome.photos[:1])
        lines = [f"refused {who} [{place}]: {explain(outcome.reason, outcome.detail)}"]
    elif outcome.status == "skipped":
        lines = [f"skipped {who}: {outcome.detail}"]
    else:
        added = sum(photo.status == "added" for photo in outcome.photos)
        verb = {"added": "would add", "updated": "would update"}.get(outcome.status) if dry_run else None
        photos = f": {added} photo{'s' * (added > 1)}" if added else ""
        lines = [f"{verb or outcome.status} {who}{photos}" + (f" [{outcome.id}]" if outcome.id else "")]
    lines += [f"  {change}" for change in outcome.changes]
    refused = [photo for photo in outcome.photos if photo.status == "refused"]
    if outcome.status != "refused" or len({photo.detail for photo in refused} | {outcome.detail}) > 1:
        lines += [f"  refused {photo.source}: {explain(photo.reason, photo.detail)}" for photo in refused]
    lines += [f"  warning: {warning}" for warning in outcome.warnings]
    return [printable(line) for line in lines]


def progress_bar() -> "Progress":
    """On standard error, and only on a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
