"""`facelatch fit`: fits a companion method on the CPU, with no gradient training."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.options import EXISTING_FOLDER, FILE, backend_option, bundle_option
from facelatch_lab.cli.methods import open_analyzer

if TYPE_CHECKING:
    from edge.vision.analyzer import Analyzer
    from facelatch_lab.methods.fitted import Fitted
    from facelatch_lab.methods.photos import NamedFaces

BIOMETRIC = ("expression", "matcher")  # kinds of file from which faces or their templates can be read

cropped_option = click.option(
    "--cropped", is_flag=True, help="The pictures are already cut to the face, all alike: use them whole."
)
strangers_option = click.option(
    "--strangers", type=EXISTING_FOLDER, required=True, help="Folders of 150 or more faces of others, to calibrate on."
)


@click.group()
def fit() -> None:
    """Fit a companion method on your own pictures, and write it to one file."""


def _fitting(make: "Callable[..., Fitted]") -> click.Command:
    """A command that takes a folder, and saves what `make` returns."""

    @fit.command()
    @click.argument("folder", type=EXISTING_FOLDER)
    @click.option("--out", type=FILE, required=True, help="The file to write. Only you may read it.")
    @click.option("--force", is_flag=True, help="Replace the file if it exists.")
    @bundle_option
    @backend_option
    @wraps(make)
    def command(out: Path, force: bool, bundle: Path | None, backend: str, **options: Any) -> None:
        from edge.system.files import replacing
        from facelatch_lab.methods.fitted import FitError, encode

        if out.exists() and not force:
            raise FitError(f"{out} exists; add --force to replace it")
        with replacing(out) as draft, open_analyzer(bundle, backend) as analyzer:
            model = make(analyzer, **options)
            size = draft.write_bytes(encode(model))
        click.echo(f"wrote {click.format_filename(out)}, {size / 1e6:.1f} MB")
        if model.KIND in BIOMETRIC:
            click.echo("It is biometric data, unencrypted. Erasing a person from a gallery does not reach it.")

    return command


def read_faces(folder: Path, analyzer: "Analyzer", cropped: bool = False) -> "NamedFaces":
    from export.evaluation.datasets import photos_by_folder
    from facelatch_lab.methods.photos import NamedFaces

    faces = NamedFaces.read(photos_by_folder(folder), None if cropped else analyzer)
    for path in faces.missed:
        click.echo(f"left out {click.format_filename(path)}: no face", err=True)
    return faces


@_fitting
@click.option("--stages", type=click.IntRange(1, 20), help="Stages of the cascade [5].")
@click.option("--starts", type=click.IntRange(1, 100), help="First guesses to learn from for each face [10].")
def landmarks(analyzer: "Analyzer", folder: Path, **changes: int | None) -> "Fitted":
    """Local binary features, from photos with their 68 points in a .pts file beside each."""
    import numpy as np

    from facelatch_lab.methods.lbf.marked import patches_of, read_marked
    from facelatch_lab.methods.lbf.training import Settings, train

    given: dict[str, Any] = {name: value for name, value in changes.items() if value}
    patches, shapes = patches_of(read_marked(folder, analyzer))
    cascade = train(patches, shapes, Settings(**given), np.random.default_rng(0))
    click.echo(f"{len(patches):,} faces; radii {', '.join(str(stage.radius) for stage in cascade.stages)}")
    return cascade


@_fitting
@cropped_option
def expression(analyzer: "Analyzer", folder: Path, cropped: bool) -> "Fitted":
    """Robust coding of expressions, from a folder of bare faces for each expression."""
    from facelatch_lab.methods.framing import Framing
    from facelatch_lab.methods.robust_coding_expression import SIDE, Expressions

    faces, framing = read_faces(folder, analyzer, cropped), Framing(SIDE, SIDE, cropped)
    return Expressions.fit(framing.greys(faces.pictures), faces.names, framing)


@_fitting
def occlusion(analyzer: "Analyzer", folder: Path) -> "Fitted":
    """Robust coding of occlusion, from folders of bare faces."""
    import numpy as np

    from facelatch_lab.methods.robust_coding_occlusion import OcclusionFinder

    return OcclusionFinder.fit(np.stack(read_faces(folder, analyzer).pictures))


@_fitting
@strangers_option
@click.option("--others", type=EXISTING_FOLDER, help="A folder each for other people: a plain photo, then varied ones.")
@click.option("--on", type=click.Choice(["embeddings", "pixels"]), default="embeddings", show_default=True)
@click.option("--scheme", type=click.IntRange(1, 4), default=4, help="1 plain, 2 Fisher, 3 Laplacian, 4 both [4].")
@cropped_option
def dictionary(
    analyzer: "Analyzer", folder: Path, strangers: Path, others: Path | None, on: str, scheme: int, cropped: bool
) -> "Fitted":
    """A sparse mixed dictionary, from a folder of one or two photos for each person."""
    from dataclasses import replace

    from facelatch_lab.methods.matchers import PIXELS, DictionaryMatcher, FittedGallery
    from facelatch_lab.methods.mixed_dictionary.classes import SCHEMES
    from facelatch_lab.methods.mixed_dictionary.model import Settings

    if cropped and on != "pixels":
        raise click.UsageError("embeddings need aligned faces; with --cropped, add --on pixels")
    _keep_apart(folder, strangers, others)
    matcher = DictionaryMatcher.fit(
        read_faces(folder, analyzer, cropped),
        read_faces(others, analyzer, cropped) if others else None,
        Settings(SCHEMES[scheme]),
        replace(PIXELS, cropped=cropped),
        analyzer if on == "embeddings" else None,
    )
    return FittedGallery.calibrated(matcher, read_faces(strangers, analyzer, cropped).pictures, analyzer)


@_fitting
@strangers_option
@click.option("--filters", type=click.Choice(["srda", "pca"]), default="srda", show_default=True)
@cropped_option
def srdanet(analyzer: "Analyzer", folder: Path, strangers: Path, filters: Any, cropped: bool) -> "Fitted":
    """An SRDANet trunk and its gallery, from a folder of photos for each person."""
    from facelatch_lab.methods.framing import Framing
    from facelatch_lab.methods.matchers import FittedGallery, HistogramMatcher
    from facelatch_lab.methods.srdanet.network import HEIGHT, WIDTH, Settings, Trunk

    _keep_apart(folder, strangers)
    faces, framing = read_faces(folder, analyzer, cropped), Framing(WIDTH, HEIGHT, cropped)
    matcher = HistogramMatcher.fit(
        faces, Trunk.fit(framing.greys(faces.pictures), faces.names, framing, Settings(filters))
    )
    return FittedGallery.calibrated(matcher, read_faces(strangers, analyzer, cropped).pictures, analyzer)


def _keep_apart(*folders: Path | None) -> None:
    given = [folder.resolve() for folder in folders if folder]
    if len(set(given)) < len(given):
        raise click.UsageError("a threshold holds only if the strangers are new faces; give each option its own folder")
