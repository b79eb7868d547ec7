import msgspec
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.samples import portraits
from edge.terminal.audit import AuditLog
from edge.terminal.config import TerminalConfig
from edge.terminal.loop import Terminal
from export.graphs.liveness import LivenessModel, add_liveness
from tests.edge.terminal.loop.doorway import EILEEN, EMPTY, FakeTime, Networks, ScriptedCamera, scene, until
from tests.fakes.gpiod import FakeChip


class Site:
    """A gallery with Eileen Collins in it, and a terminal to run on it."""

    def __init__(self, folder, analyzer):
        self.folder, self._analyzer = folder, analyzer
        self.gallery = Gallery.open_or_create(folder, analyzer.bundle.manifest.feature_space)
        self.eileen = self.enrol(EILEEN, card="1/1")
        self.time, self.events = FakeTime(), []

    def enrol(self, name, photo=None, **fields):
        photo = portraits()[name] if photo is None else photo
        (face,) = self._analyzer.describe(photo, self._analyzer.find_in_photo(photo)[:1])
        return self.gallery.add_person(Person(name=name, **fields), [Template.from_map(face.map)])

    def amend(self, **changes):
        self.eileen = self.gallery.update_person(self.eileen.replace(**changes))

    def run(self, *script, live=False, **settings):
        """Play the parts of `script`, each a function or a series of pictures, and return the decisions."""
        settings = {"camera": {"source": 0 if live else "film.mp4"}, "metrics": {"port": 0}, **settings}
        settings |= {"gallery": self.folder, "backend": "cpu", "threads": 1}
        steps = (step for part in script for step in ([part] if callable(part) else part))
        self.camera, self.events = ScriptedCamera(steps, live), []
        config = msgspec.convert(settings, TerminalConfig)
        self.terminal = Terminal(config, camera=self.camera, time_source=self.time)
        self.terminal.listen(self.events.append)
        with self.terminal:
            self.terminal.run()
        return self.decisions

    def visit(self, name=EILEEN):
        """Stands there until the next decision, however busy this machine is, and while the relay follows."""
        before = len(self.decisions)
        yield from until(lambda: len(self.decisions) > before, scene(name))
        yield from [EMPTY] * 2

    @property
    def decisions(self):
        """The name for each grant, and the reason for each refusal."""
        return [(e.type == "granted" and e.name) or e.reason for e in self.events if e.type in ("granted", "denied")]

    def reasons(self, kind):
        return [event.reason for event in self.events if event.type == kind]

    def logged(self):
        with AuditLog(self.gallery) as audit:
            assert audit.verify().ok
            return [entry.event for entry in audit.entries() if entry.event.type != "admin"]


@pytest.fixture
def site(tmp_path, analyzer):
    site = Site(tmp_path / "gallery", analyzer)
    yield site
    site.gallery.close()


@pytest.fixture
def networks(monkeypatch):
    return Networks(monkeypatch)


@pytest.fixture
def chip(tmp_path, monkeypatch):
    return FakeChip(tmp_path / "gpiochip0", monkeypatch)


@pytest.fixture(scope="session")
def green_is_fake(tmp_path_factory):
    """A classifier that takes a face with green around it for an artefact."""
    weights = np.float32([[-0.5, 0, 0], [1, 0, 0], [-0.5, 0, 0]])  # class 0 rises with green over blue and red
    graph = helper.make_graph(
        [
            helper.make_node("GlobalAveragePool", ["input"], ["means"]),
            helper.make_node("Flatten", ["means"], ["flat"]),
            helper.make_node("Gemm", ["flat", "weights", "bias"], ["logits"]),
        ],
        "green",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["N", 3, 16, 16])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", 3])],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(np.float32([0, 40, 0]), "bias")],
    )
    path = tmp_path_factory.mktemp("model") / "green.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


@pytest.fixture(scope="session")
def live_bundle(tmp_path_factory, bundle, green_is_fake):
    return add_liveness(
        bundle, [LivenessModel(green_is_fake, 4.0)], tmp_path_factory.mktemp("live") / "b", "ours"
    ).folder
