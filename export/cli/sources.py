"""The options that name a bundle's networks, which `bundle` and `adapt` share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.options import EXISTING_FILE, EXISTING_FOLDER, FOLDER
from export.hub import RELEASES, locate
from export.presets import PRESETS

if TYPE_CHECKING:
    from onnx import ModelProto

    from export.assembly import Parts

_OPTIONS = (
    click.option("--trunk", required=True, metavar="FILE|sface", help="The recognition network: ONNX, .pt2 or .pt."),
    click.option("--preset", type=click.Choice(list(PRESETS)), help="Its input [raw if it scales it, else arcface]."),
    click.option("--detector", metavar="FILE|yunet", help="YuNet, SCRFD or the starter's kind [the starter's]."),
    click.option("--fcn", type=EXISTING_FILE, help="The occlusion network, as ONNX [facelatch's own]."),
    click.option("--models", type=EXISTING_FOLDER, help="Take sface and yunet from here, not from Hugging Face."),
    click.option("--licence", default="not stated", help="The terms of the networks given as files."),
    click.option("--detector-licence", help="The detector's terms, where they differ."),
    click.option("--commercial", is_flag=True, help="Those terms allow commercial use."),
    click.option("--out", type=FOLDER, required=True, help="The bundle's folder."),
    click.option("--name", help="What to call the bundle [its folder's name]."),
    click.option("--int8/--no-int8", default=True, help="Add INT8 graphs for the CPU."),
    click.option("--trust-int8", is_flag=True, help="Make the trunk's INT8 the default: you have measured its cost."),
)
strangers_option = click.option(
    "--strangers",
    type=click.Path(exists=True, path_type=Path),
    help="To calibrate on: a folder for each sex and origin, a photo each [FairFace, downloaded].",
)


def strangers_or_fairface(given: Path | None) -> Path:
    """Thresholds from any one site's or source's faces let in several times the stated rate."""
    return given or RELEASES["fairface"].get(None, "--strangers")


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `int8`, and the fields of `Sources`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class Sources:
    trunk: str
    preset: str | None
    detector: str | None
    fcn: Path | None
    models: Path | None
    licence: str
    detector_licence: str | None
    commercial: bool
    out: Path
    name: str | None
    trust_int8: bool

    def load(self) -> tuple["Parts", "ModelProto"]:
        """The parts, with masks that drop nothing, and the trunk as its file has it."""
        import numpy as np

        from edge.bundle.patterns import BLOCKS
        from export.assembly import Parts
        from export.graphs.networks import import_detector, import_occlusion
        from export.graphs.trunk import load_trunk, split_trunk

        given: dict[str, Any] = {"detector": self.detector, "occlusion": self.fcn, "trunk": self.trunk}
        terms = dict.fromkeys(given, self.licence) | {"detector": self.detector_licence or self.licence}
        found = {stage: locate(stage, str(name), terms[stage], self.models) for stage, name in given.items() if name}
        source = load_trunk(found["trunk"].path, self.preset)
        trunk = split_trunk(source, self.preset)
        click.echo(trunk.summary())
        parts = Parts(
            name=self.name or self.out.resolve().name,
            trunk=trunk,
            keep=np.ones((BLOCKS, len(trunk.head) - 1), bool),
            detector=import_detector(found["detector"].path) if self.detector else None,
            occlusion=import_occlusion(self.fcn) if self.fcn else None,
            sources={stage: network.origin for stage, network in found.items()},
            licences={stage: network.licence for stage, network in found.items()},
            commercial=self.commercial,
            trust_int8=self.trust_int8,
        )
        return parts, source


def announce(out: Path) -> None:
    click.echo(f"wrote {out}; on a GPU, build its engines with `facelatch-export engines --bundle {out}`")
