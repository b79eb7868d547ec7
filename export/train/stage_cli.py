"""The commands of `facelatch-export train` that make a network or a dictionary."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.options import EXISTING_FILE, EXISTING_FOLDER, FILE, FOLDER
from export.cli.bundle import shares_by_block
from export.presets import PRESETS
from export.train.options import device_option, fairface_option, seed_option

if TYPE_CHECKING:
    import numpy as np

    from export.faces import FaceSet
    from export.train.run import Run
    from export.train.teacher import Teacher

Command = Callable[..., None]
_OUTSIDE_INPUTS = {"out", "device", "workers", "teacher_on_cpu", "steps", "batch", "seed", "rate"}


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _out_option(suffix: str, help: str) -> Callable[[Command], Command]:
    def check(context: click.Context, option: click.Parameter, out: Path) -> Path:
        if out.suffix != suffix or not out.parent.is_dir():
            raise click.BadParameter(f"{out} must end in {suffix}, in a folder that exists")
        return out

    return click.option("--out", type=FILE, required=True, callback=check, help=help)


def _run_options(steps: int, batch: int, rate: float, suffix: str = ".onnx") -> Callable[[Command], Command]:
    return _together(
        _out_option(suffix, f"The {suffix} file to write. The run's checkpoint is beside it, as .pt."),
        click.option("--steps", type=click.IntRange(1), default=steps, show_default=True),
        click.option("--batch", type=click.IntRange(2, 4096), default=batch, show_default=True),
        click.option("--rate", type=click.FloatRange(1e-7, 1), default=rate, show_default=True, help="At its peak."),
        seed_option,
        device_option,
    )


def _teacher_options(required: bool) -> Callable[[Command], Command]:
    return _together(
        click.option("--teacher", type=EXISTING_FILE, required=required, help="A trunk to learn from, as ONNX."),
        click.option("--preset", type=click.Choice(list(PRESETS)), help="The teacher's input, as for `bundle`."),
        click.option("--teacher-on-cpu", is_flag=True, help="Keep the teacher in ONNX Runtime while a GPU trains."),
    )


_faces_option = click.option(
    "--faces", type=EXISTING_FOLDER, required=True, multiple=True, help="Folders of faces, in a folder. May repeat."
)
_workers_option = click.option(
    "--workers", type=click.IntRange(0, 256), help="Processes that make batches [0 on a CPU, else the spare cores]."
)
_start_option = click.option("--start", type=EXISTING_FILE, help="A checkpoint to train on from [new weights].")
_width_option = click.option("--width", type=click.IntRange(2, 128), help="Channels of a new trunk's first layer [32].")
_cover_options = _together(
    click.option("--occluders", type=EXISTING_FOLDER, help="Cut-outs, to use beside the drawn occluders."),
    click.option("--masked", type=EXISTING_FOLDER, help="Aligned faces in real masks, which others will then wear."),
)


@click.command()
@click.argument("kind", type=click.Choice(["faces", "photos", "scenes"]))
@click.argument("source", type=EXISTING_FOLDER)
@click.option("--out", type=FOLDER, required=True, help="A new folder.")
@click.option("--detector", metavar="FILE|yunet", help="The labeller [the starter's detector].")
@click.option("--except", "held_out", type=EXISTING_FOLDER, multiple=True, help="Skip photos named as any in here.")
@click.option("--limit", type=click.IntRange(1), help="Look at only this many photos, chosen at random.")
@seed_option
def prepare(
    kind: str, source: Path, out: Path, detector: str | None, held_out: Sequence[Path], limit: int | None, seed: int
) -> None:
    """Make a training set from the photos under SOURCE: aligned faces, labelled photos, or scenes with no face."""
    import random

    from export.hub import locate
    from export.train import prepare as sets

    taken = {path.stem for folder in held_out for path in sets.find_photos(folder)}
    paths = [path for path in sets.find_photos(source) if path.stem not in taken]
    paths = sorted(random.Random(seed).sample(paths, min(limit or len(paths), len(paths))))
    labeller = sets.open_labeller(locate("detector", detector, "").path if detector else None)
    kept, unreadable = sets.prepare(kind, source, paths, out, labeller)
    click.echo(f"wrote {kept:,} of {len(paths):,} photos to {out}; {unreadable:,} were unreadable")


@click.command()
@_faces_option
@_start_option
@_width_option
@_run_options(steps=30_000, batch=512, rate=4e-3)
@_workers_option
def cosface(**given: Any) -> None:
    """Train a trunk with the large-margin cosine loss. --faces holds a folder for each person."""
    _train_trunk(given)


@click.command()
@_faces_option
@_teacher_options(required=True)
@_start_option
@_width_option
@_run_options(steps=20_000, batch=512, rate=4e-3)
@_workers_option
def distil(**given: Any) -> None:
    """Train a trunk to embed faces as a teacher does. It needs no labels."""
    _train_trunk(given)


@click.command()
@_faces_option
@click.option("--start", type=EXISTING_FILE, required=True, help="The trunk's checkpoint.")
@click.option("--dictionary", type=click.Path(exists=True, path_type=Path), help="Its mean masks [train with none].")
@click.option("--discard", default="0.25", show_default=True, callback=shares_by_block, help="As for `bundle`.")
@_teacher_options(required=False)
@_cover_options
@click.option("--scenes", type=EXISTING_FOLDER, help="Pictures with no face, as textures for occluders.")
@_run_options(steps=10_000, batch=512, rate=2.5e-3)
@_workers_option
def finetune(**given: Any) -> None:
    """Fine-tune a trunk on occluded faces under its binary masks: from a teacher if given, else with CosFace."""
    _train_trunk(given)


@click.command()
@click.option("--trunk", type=EXISTING_FILE, required=True, help="The frozen trunk, as ONNX.")
@click.option("--preset", type=click.Choice(list(PRESETS)), help="Its input, as for `bundle`.")
@_faces_option
@click.option("--labels", is_flag=True, help="Use the paper's loss, which needs a folder for each person.")
@click.option("--pairs", type=click.IntRange(2), default=4000, show_default=True, help="For each block.")
@_run_options(steps=160, batch=256, rate=1e-2, suffix=".npy")
def dictionary(trunk: Path, preset: str | None, labels: bool, pairs: int, **given: Any) -> None:
    """Learn a trunk's nine mean masks, for `finetune` and `bundle`."""
    from export.graphs.trunk import import_trunk
    from export.train.mean_masks import write_mean_masks

    run = _run(given)
    write_mean_masks(import_trunk(trunk, preset), _faces(given["faces"]), pairs, run, labels=labels)
    click.echo(f"wrote {run.out}")


@click.command()
@click.option("--photos", type=EXISTING_FOLDER, required=True, multiple=True, help="From `prepare`. May repeat.")
@click.option("--scenes", type=EXISTING_FOLDER, required=True, help="Pictures with no face.")
@_cover_options
@_start_option
@click.option("--side", type=click.Choice(range(96, 513, 32)), metavar="N", default=256, help="Of a scene [256].")
@_run_options(steps=20_000, batch=128, rate=5e-3)
@_workers_option
def detector(photos: Sequence[Path], start: Path | None, side: int, **given: Any) -> None:
    """Train the detector on labelled photos, pasted into scenes and partly occluded."""
    from export.occluders.library import read_scenes
    from export.train.detector import train_detector
    from export.train.networks import DetectorNet, read_as
    from export.train.photos import read_photos

    run = _run(given)
    network = read_as(DetectorNet, start) if start else DetectorNet()
    labelled = [photo for folder in photos for photo in read_photos(folder)]
    train_detector(network, labelled, read_scenes(given["scenes"], "all"), _covers(given, run), side, run)
    click.echo(f"wrote {run.out}")


@click.command()
@click.option("--photos", type=EXISTING_FOLDER, required=True, multiple=True, help="From `prepare`. May repeat.")
@_run_options(steps=8000, batch=256, rate=4e-3)
@_workers_option
def landmarks(photos: Sequence[Path], **given: Any) -> None:
    """Train the landmark network on labelled photos, dressed in drawn occluders and headwear."""
    from export.occluders import Occluders
    from export.train.landmarks import train_landmarks
    from export.train.photos import corners, read_photos

    run = _run(given)
    labelled = [photo for folder in photos for photo in read_photos(folder)]
    train_landmarks(labelled, Occluders(textures=corners(labelled)), run)
    click.echo(f"wrote {run.out}")


@click.command()
@click.argument("data", type=EXISTING_FOLDER, required=False)
@fairface_option
@_run_options(steps=8000, batch=256, rate=6e-3)
@_workers_option
def occlusion(data: Path | None, fairface: Path | None, **given: Any) -> None:
    """Train the occlusion network on FairFace, on the sets in DATA, or on both."""
    from export.occluders import Occluders
    from export.train.occlusion import train_occlusion
    from export.train.occlusion_faces import read_faces
    from export.train.photos import corners, read_photos

    run, faces = _run(given), read_faces(data, "train", fairface)
    click.echo(", ".join(f"{len(found):,} {sort}" for sort, found in faces.items()), err=True)
    cloth = [face[76:104, 40:72] for face in faces.get("masked", [])[::3]]
    cloth += corners(read_photos(fairface)) if fairface else []
    cutouts, scenes = (data / "occluders", data / "scenes") if data else (None, None)
    train_occlusion(faces, Occluders(cutouts, scenes, "train", textures=cloth), run)
    click.echo(f"wrote {run.out}")


@click.command("onnx")
@click.argument("checkpoint", type=EXISTING_FILE)
@_out_option(".onnx", "The ONNX file to write.")
def to_onnx(checkpoint: Path, out: Path) -> None:
    """Write the trunk or detector in CHECKPOINT as ONNX, whether or not its run has ended."""
    from export.train.networks import read_network, write_onnx

    write_onnx(read_network(checkpoint), out)
    click.echo(f"wrote {out}")


COMMANDS = (prepare, cosface, distil, dictionary, finetune, detector, landmarks, occlusion, to_onnx)


def _train_trunk(given: dict[str, Any]) -> None:
    from export.dictionary import binarise, read_mean_masks
    from export.train.networks import STARTER_WIDTH, TrunkNet, read_as
    from export.train.trunk import Occlusion, train_trunk

    start, width, keep = given["start"], given.get("width"), None
    if start and width:
        raise click.UsageError("--width is for a new trunk; the one in --start has its own")
    run = _run(given)
    network = read_as(TrunkNet, start) if start else TrunkNet(width or STARTER_WIDTH)
    if given.get("dictionary"):
        keep = binarise(read_mean_masks(given["dictionary"], network.map_shape), given["discard"])
    faces = _faces(given["faces"])
    teacher = _teacher(given, faces, run) if given.get("teacher") else None
    occlusion = Occlusion(_covers(given, run), keep) if "occluders" in given else None
    train_trunk(network, faces, run, is_new=not start, teacher=teacher, occlusion=occlusion)
    click.echo(f"wrote {run.out}")


def _run(given: dict[str, Any]) -> "Run":
    """Also seeds PyTorch, so call it before making a network."""
    import torch

    from edge.backends.cores import usable_cores
    from export.train.loop import choose_device
    from export.train.run import Run, StagePlan

    context, device, workers = click.get_current_context(), choose_device(given["device"]), given.get("workers")
    inputs = {name: value for name, value in sorted(context.params.items()) if name not in _OUTSIDE_INPUTS and value}
    if given["out"].resolve() in [value.resolve() for value in inputs.values() if isinstance(value, Path)]:
        raise click.BadParameter(f"{given['out']} is also an input", param_hint="--out")
    if workers is None:
        workers = usable_cores() - 1 if device.type == "cuda" else 0
    words = " ".join([str(context.command.name), *(f"{name}={_spelt(value)}" for name, value in inputs.items())])
    torch.manual_seed(given["seed"])
    torch.backends.cudnn.benchmark = True
    click.echo(f"on {device}", err=True)
    plan = StagePlan(given["steps"], given["batch"], given["seed"], given["rate"], words)
    return Run(plan, given["out"], device, workers)


def _spelt(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(_spelt, value))
    return str(value.resolve() if isinstance(value, Path) else value)


def _faces(folders: Sequence[Path]) -> "FaceSet":
    """Two folders share no person. People are numbered from 0, with no gaps."""
    import numpy as np

    from edge.bundle import Bundle
    from export.draft import analyzer_of
    from export.faces import FaceSet, load_people

    analyzer = analyzer_of(Bundle())
    sets = [load_people(folder, analyzer) for folder in folders]
    owners = np.concatenate([faces.people + (number << 32) for number, faces in enumerate(sets)])
    people = np.unique(owners, return_inverse=True)[1]
    skipped = sum(faces.skipped for faces in sets)
    click.echo(f"{len(people):,} faces in {people.max() + 1:,} folders; {skipped:,} photos skipped", err=True)
    return FaceSet(np.concatenate([faces.crops for faces in sets]), people, np.zeros_like(people))


def _teacher(given: dict[str, Any], faces: "FaceSet", run: "Run") -> "Teacher":
    from export.graphs.trunk import import_trunk
    from export.train.teacher import runtime_teacher, torch_teacher

    trunk = import_trunk(given["teacher"], given["preset"])
    if run.device.type == "cpu" or given["teacher_on_cpu"]:
        return runtime_teacher(trunk, run.device)
    return torch_teacher(trunk, run.device, faces.crops[:8, ..., ::-1].copy())


def _covers(given: dict[str, Any], run: "Run") -> list["np.ndarray"]:
    import numpy as np

    from export.occluders import Occluders
    from export.train.covers import draw_covers
    from export.train.occlusion_faces import read_face
    from export.train.prepare import find_photos

    masked = [read_face(path) for path in find_photos(given["masked"])] if given["masked"] else []
    occluders = Occluders(given["occluders"], given["scenes"], "train")
    return draw_covers(occluders, masked, np.random.default_rng(run.plan.seed), run.variety(12_000))
