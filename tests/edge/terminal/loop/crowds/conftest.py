import numpy as np
import pytest

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.vision.analyzer import Analyzer
from tests.edge.terminal.loop.crowds.crowd import BUNDLE


@pytest.fixture(scope="session")
def analyzer():
    bundle = Bundle(BUNDLE)
    return Analyzer(bundle, open_backend(bundle, "cpu", threads=1))


@pytest.fixture(autouse=True)
def networks_run_once_on_each_picture(monkeypatch):
    def remembering(method):
        outputs = {}

        def run(analyzer, picture, *detections):
            key = id(picture), *(id(detection) for found in detections for detection in np.ravel(found))
            if key not in outputs:
                outputs[key] = method(analyzer, picture, *detections), picture, detections  # which keeps the ids taken
            return outputs[key][0]

        return run

    for name in ("find_in_frame", "find_again", "describe"):
        monkeypatch.setattr(Analyzer, name, remembering(getattr(Analyzer, name)))
