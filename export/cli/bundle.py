"""`facelatch-export bundle`."""

from pathlib import Path

import click

from edge.cli.options import EXISTING_FILE, EXISTING_FOLDER, FOLDER


@click.command()
@click.option("--trunk", type=EXISTING_FILE, required=True, help="The recognition network, as ONNX.")
@click.option("--dictionary", type=EXISTING_FILE, required=True, help="Its nine mean masks, as .npy.")
@click.option("--detector", type=EXISTING_FILE, help="The face detector, as ONNX [the starter's].")
@click.option("--fcn", type=EXISTING_FILE, help="The occlusion network, as ONNX [the starter's].")
@click.option("--faces", type=EXISTING_FOLDER, help="Faces to calibrate on: a folder for each person.")
@click.option(
    "--strangers", type=EXISTING_FOLDER, help="Or, better: a folder for each sex and origin, a photo a person."
)
@click.option("--out", type=FOLDER, required=True, help="The bundle's folder.")
@click.option("--discard", type=click.FloatRange(0, 0.9), default=0.25, show_default=True, help="Share a block drops.")
@click.option("--name", help="What to call the bundle [its folder's name].")
@click.option("--licence", default="not stated", help="The terms of the networks given here.")
@click.option("--commercial", is_flag=True, help="Those terms allow commercial use.")
@click.option("--int8/--no-int8", default=True, help="Add INT8 graphs for the CPU.")
@click.option("--whiten/--no-whiten", default=True, help="Damp the directions that many faces share.")
def bundle(
    trunk: Path,
    dictionary: Path,
    detector: Path | None,
    fcn: Path | None,
    faces: Path | None,
    strangers: Path | None,
    out: Path,
    discard: float,
    name: str | None,
    licence: str,
    commercial: bool,
    int8: bool,
    whiten: bool,
) -> None:
    """Write a bundle: manifest, ONNX graphs, mask file and calibrated thresholds."""
    from export.assembly import Parts, build_bundle
    from export.dictionary import binarise, read_mean_masks
    from export.graphs.networks import import_detector, import_occlusion
    from export.graphs.surgery import Preprocessing
    from export.graphs.trunk import import_trunk

    imported = import_trunk(trunk, Preprocessing())
    paths = {stage: path for stage, path in (("detector", detector), ("occlusion", fcn), ("trunk", trunk)) if path}
    parts = Parts(
        name=name or out.resolve().name,
        trunk=imported,
        keep=binarise(read_mean_masks(dictionary, imported.map_shape), discard),
        detector=import_detector(detector) if detector else None,
        occlusion=import_occlusion(fcn) if fcn else None,
        sources={stage: path.name for stage, path in paths.items()},
        licences=dict.fromkeys(paths, licence),
        commercial=commercial,
    )
    build_bundle(parts, out, people=faces, strangers=strangers, int8=int8, whiten=whiten, say=click.echo)
    click.echo(f"wrote {out}; on a GPU, build its engines with `facelatch-export engines --bundle {out}`")
