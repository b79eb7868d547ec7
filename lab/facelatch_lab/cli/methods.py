"""`facelatch landmarks`, `expression`, `occlusion` and `match`: fitted companion methods on your own photos."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.options import (
    EXISTING_FILE,
    announce_backend,
    backend_option,
    bundle_option,
    json_option,
    print_json,
    rate_option,
)
from edge.errors import PictureError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from edge.vision.analyzer import Analyzer
    from edge.vision.detection import Detection

    Picture = NDArray[np.uint8]

Findings = list[tuple[str, dict[str, Any]]]  # for each face: a line for people, and fields for programs


def _on_pictures(command: Callable[..., None]) -> click.Command:
    model = click.option("--model", type=EXISTING_FILE, required=True, help="A file from `facelatch fit`.")
    pictures = click.argument("pictures", nargs=-1, required=True, type=click.Path(path_type=Path))
    return click.command()(pictures(model(bundle_option(backend_option(json_option(command))))))


@contextmanager
def open_analyzer(bundle: Path | None, backend: str) -> "Iterator[Analyzer]":
    from edge.backends import open_backend
    from edge.bundle import Bundle
    from edge.vision.analyzer import Analyzer

    opened = Bundle(bundle)
    with closing(open_backend(opened, backend)) as runtime:
        announce_backend(runtime.description)
        yield Analyzer(opened, runtime)


@_on_pictures
def landmarks(pictures: tuple[Path, ...], model: Path, bundle: Path | None, backend: str, as_json: bool) -> None:
    """Find 68 points on each face, its head pose, whether its eyes are open, and what the quality gate says of it."""
    from dataclasses import replace

    from edge.vision.quality import QualityLimits, measure_quality
    from facelatch_lab.methods import fitted
    from facelatch_lab.methods.lbf.cascade import Cascade
    from facelatch_lab.methods.lbf.shapes import SHUT_BELOW, as_points, eye_openness, five_points
    from facelatch_lab.methods.photos import aligned

    def look(picture: "Picture", detections: "list[Detection]") -> Findings:
        findings = []
        for face, shape in zip(detections, cascade.locate([(picture, face) for face in detections]), strict=True):
            face = replace(face, landmarks=five_points(shape))
            quality = measure_quality(aligned(picture, [face])[0], face, analyzer.bundle.masks.geometry)
            flaw, openness = QualityLimits().flaw(quality), eye_openness(shape)
            pose = {
                name: round(angle, 1) for name, angle in asdict(quality).items() if name in ("yaw", "pitch", "roll")
            }
            eyes = "shut" if openness.mean() < SHUT_BELOW else "open"
            words = [*(f"{name} {angle:.0f}" for name, angle in pose.items()), f"eyes {eyes}", *(flaw or ())[1:]]
            points = {"points": _rounded(as_points(shape)), "landmarks": _rounded(face.landmarks)}
            states = {"eyes": eyes, "eye_openness": _rounded(openness), "flaw": flaw and flaw[0]}
            findings.append((", ".join(words), points | pose | states))
        return findings

    cascade = fitted.load(model, Cascade)
    with open_analyzer(bundle, backend) as analyzer:
        _report(pictures, analyzer, look, as_json)


@_on_pictures
def expression(pictures: tuple[Path, ...], model: Path, bundle: Path | None, backend: str, as_json: bool) -> None:
    """Name each face's expression, even if it is partly covered. Offline only: no terminal runs or logs this."""
    from facelatch_lab.methods import fitted
    from facelatch_lab.methods.robust_coding_expression import Expressions

    def look(picture: "Picture", detections: "list[Detection] | None") -> Findings:
        residuals = known.residuals(known.framing.greys(_faces(picture, detections)))
        rows = [(known.names[row.argmin()], dict(zip(known.names, _rounded(row), strict=True))) for row in residuals]
        return [(name, {"expression": name, "residuals": row}) for name, row in rows]

    known = fitted.load(model, Expressions)
    with open_analyzer(bundle, backend) as analyzer:
        _report(pictures, None if known.framing.cropped else analyzer, look, as_json)


@_on_pictures
def occlusion(pictures: tuple[Path, ...], model: Path, bundle: Path | None, backend: str, as_json: bool) -> None:
    """Find each face's covered blocks from robust coding's weights, with no FCN."""
    from edge.bundle.patterns import blocks_of, describe
    from edge.vision.occlusion import block_coverage, covered_patterns
    from facelatch_lab.methods import fitted
    from facelatch_lab.methods.photos import aligned
    from facelatch_lab.methods.robust_coding_occlusion import OcclusionFinder

    def look(picture: "Picture", detections: "list[Detection]") -> Findings:
        coverage = block_coverage(finder.segment(aligned(picture, detections)), analyzer.bundle.masks.geometry)
        return [
            (describe(pattern), {"occluded_blocks": blocks_of(pattern), "coverage": _rounded(shares)})
            for pattern, shares in zip(covered_patterns(coverage).tolist(), coverage, strict=True)
        ]

    finder = fitted.load(model, OcclusionFinder)
    with open_analyzer(bundle, backend) as analyzer:
        _report(pictures, analyzer, look, as_json)


@_on_pictures
@rate_option
def match(
    pictures: tuple[Path, ...], model: Path, bundle: Path | None, backend: str, as_json: bool, false_accept_rate: float
) -> None:
    """Say who is in each picture, with a file from `facelatch fit dictionary` or `fit srdanet`. It opens no door."""
    from edge.gallery.thresholds import Thresholds
    from facelatch_lab.methods import fitted
    from facelatch_lab.methods.matchers import FittedGallery

    def look(picture: "Picture", detections: "list[Detection] | None") -> Findings:
        findings = []
        for verdict in gallery.judge(_faces(picture, detections), analyzer, false_accept_rate):
            line: str = verdict.reason
            if verdict.person_id is not None:
                line += (
                    f"; nearest is {verdict.person_id!r} at {verdict.score:.3f}, and {verdict.threshold:.3f} is needed"
                )
            nearest = {"candidate": verdict.person_id, "score": verdict.score, "threshold": verdict.threshold}
            findings.append((line, nearest | {"accepted": verdict.matched, "reason": verdict.reason}))
        return findings

    gallery = fitted.load(model, FittedGallery)
    if Thresholds(gallery.calibration, false_accept_rate).largest_gallery() < len(gallery.matcher.names):
        click.echo("warning: too few strangers were calibrated on for this rate; the threshold is a guess", err=True)
    with open_analyzer(bundle, backend) as analyzer:
        _report(pictures, None if gallery.matcher.framing.cropped else analyzer, look, as_json)


def _faces(picture: "Picture", detections: "list[Detection] | None") -> "list[Picture]":
    from facelatch_lab.methods.photos import aligned

    return [picture] if detections is None else list(aligned(picture, detections))


def _report(paths: Sequence[Path], analyzer: "Analyzer | None", look: Callable[..., Findings], as_json: bool) -> None:
    """With no analyzer, each picture is one face. Exits 1 if a picture cannot be read."""
    from edge.vision.pictures import load_picture

    unread = 0
    for path in paths:
        try:
            picture = load_picture(path)
        except PictureError as error:
            unread += 1
            print_json({"source": str(path), "error": str(error)}) if as_json else click.echo(
                f"Error: {error}", err=True
            )
            continue
        detections = analyzer.find_in_photo(picture) if analyzer else None
        boxes = [[0, 0, *picture.shape[1::-1]]] if detections is None else [_rounded(face.box) for face in detections]
        findings = look(picture, detections) if boxes else []
        if as_json:
            faces = [{"box": box, **fields} for box, (_, fields) in zip(boxes, findings, strict=True)]
            print_json({"source": str(path), "faces": faces})
        else:
            for line in [line for line, _ in findings] or ["no face"]:
                click.echo(f"{click.format_filename(path)}: {line}")
    if unread:
        raise SystemExit(1)


def _rounded(values: "NDArray[np.floating]") -> Any:
    return values.astype(float).round(3).tolist()
