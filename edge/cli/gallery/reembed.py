"""`facelatch gallery re-embed`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edge.cli.gallery.common import confirm, with_gallery, yes_option
from edge.cli.gallery.enrolling import large_option, progress_bar
from edge.cli.options import announce_backend, backend_option, bundle_option

if TYPE_CHECKING:
    from edge.gallery.store import Gallery


@click.command("re-embed")
@bundle_option
@backend_option
@click.option("--drop-uncropped", is_flag=True, help="Delete the templates that have no crop, instead of stopping.")
@large_option
@yes_option
@with_gallery
def re_embed(gallery: "Gallery", bundle: Path | None, backend: str, yes: bool, **options: bool) -> None:
    """Move the gallery to a bundle with another trunk.

    It needs the crops that the gallery kept, and changes everything or nothing.
    """
    from edge.backends import open_backend
    from edge.bundle.installed import chosen_bundle
    from edge.enrolment import reembedding
    from edge.vision.analyzer import Analyzer

    target = chosen_bundle(bundle)
    if gallery.feature_space == target.manifest.feature_space:
        click.echo("the gallery fits this bundle already")
        return
    if options["drop_uncropped"]:
        confirm("Delete for good every template that has no crop?", yes)
    with closing(open_backend(target, backend)) as opened:
        announce_backend(opened.description)
        with progress_bar() as progress:
            task = progress.add_task("people", total=gallery.count())
            faceless = reembedding.re_embed(
                gallery, Analyzer(target, opened), advance=lambda: progress.advance(task), **options
            )
    click.echo(f"templates re-embedded: {gallery.template_count():,}; restart the doors with this bundle")
    for person in faceless:
        click.echo(f"needs new photos: {person.name} ({person.id})")
