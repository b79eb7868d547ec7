"""Local binary features on a set marked as 300-W is."""

from collections.abc import Iterator

import numpy as np

from edge.vision.quality import head_pose
from export.evaluation.datasets import DatasetError
from facelatch_lab.evaluation.methods.common import MAIN, Measure, Trial, timed
from facelatch_lab.methods import fitted
from facelatch_lab.methods.lbf.cascade import Cascade
from facelatch_lab.methods.lbf.marked import read_marked
from facelatch_lab.methods.lbf.shapes import SHUT_BELOW, as_shapes, errors, eye_openness, five_points, pupil_distance

ERROR = "error over the pupils' distance"
MISSED_ERROR = 1.0


def helen(trial: Trial) -> Iterator[Measure]:
    cascade = fitted.load(trial.model_file(Cascade.KIND), Cascade)
    marked = list(read_marked(trial.folder, trial.subjects.analyzer))
    faces = [(face.picture, face.detection) for face in marked if face.detection]
    if not faces:
        raise DatasetError(f"found none of the marked faces in {trial.folder}")
    shapes, seconds = timed(cascade.locate, faces)
    found, true = np.array(shapes), np.array([face.shape for face in marked if face.detection])
    missed = np.full(len(marked) - len(faces), MISSED_ERROR)
    yield Measure.share("all", MAIN, "faces found", [face.detection is not None for face in marked])
    yield Measure.share("68 points", "LBF", ERROR, np.append(errors(found, true), missed))
    yield Measure("68 points", "LBF", "faces a CPU second, patches cut too", len(faces) / seconds, "/s", len(faces))
    wanted = as_shapes(np.array([five_points(shape) for shape in true]))
    poses = np.array([head_pose(five_points(shape)) for shape in true])
    for method, points in (("LBF", [*map(five_points, found)]), (MAIN, [face.landmarks for _, face in faces])):
        slips = np.abs(as_shapes(np.array(points)) - wanted).mean(1) / pupil_distance(true)
        yield Measure.share("5 points", method, ERROR, np.append(slips, missed))
        off = np.abs(np.array([head_pose(five) for five in points]) - poses).max(1)
        yield Measure.share("head pose", method, "within 5 degrees of the marks' pose", off < 5)
    said, is_shut = (eye_openness(shapes).mean(1) < SHUT_BELOW for shapes in (found, true))
    for condition, which in (("eyes marked shut", is_shut), ("eyes marked open", ~is_shut)):
        if which.any():
            yield Measure.share(condition, "LBF", "called shut", said[which])
