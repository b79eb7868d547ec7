import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.vision.liveness import Liveness, surroundings
from export.cli import main


def export(*arguments):
    return CliRunner().invoke(main, ["liveness", *map(str, arguments)], catch_exceptions=False)


@given(
    st.tuples(st.floats(-300, 600), st.floats(-300, 600), st.floats(0.5, 900), st.floats(0.5, 900)), st.floats(1, 10)
)
def test_the_crop_is_never_empty_and_keeps_the_boxs_shape(box, scale):
    crop = surroundings(np.zeros((240, 320, 3), np.uint8), np.float32(box), scale)
    grown = min(scale, 320 / box[2], 240 / box[3])
    assert crop.size and crop.shape[:2] == pytest.approx((box[3] * grown, box[2] * grown), abs=1.01)


def test_the_stage_gives_what_the_source_network_does(models, data, tmp_path, analyzer):
    import onnxruntime

    source = models / "minifasnet_v2.onnx"
    assert export("--model", f"{source}:2.7", "--out", tmp_path / "b").exit_code == 0
    bundle, picture = Bundle(tmp_path / "b"), cv2.imread(str(data / "spoof/image_F1.jpg"))
    box = analyzer.find_in_photo(picture)[0].box
    planes = cv2.resize(surroundings(picture, box, 2.7), (80, 80)).transpose(2, 0, 1)[None].astype(np.float32)
    odds = np.exp(onnxruntime.InferenceSession(source).run(None, {"input": planes})[0][0])
    score = Liveness(bundle, open_backend(bundle, "cpu", threads=1)).score(picture, box)
    assert score == pytest.approx(odds[1] / odds.sum(), rel=1e-3)


def test_exporting_again_replaces_the_stages_and_keeps_the_feature_space(green_is_fake, bundle, tmp_path):
    export("--model", f"{green_is_fake}:2", "--model", f"{green_is_fake}:4", "--out", tmp_path / "two")
    export("--model", f"{green_is_fake}:3", "--bundle", tmp_path / "two", "--out", tmp_path / "one")
    manifest = Bundle(tmp_path / "one").manifest
    assert (manifest.liveness, manifest.feature_space) == ({"liveness1": 3}, bundle.manifest.feature_space)
    assert manifest.files.keys() - bundle.manifest.files.keys() == {"liveness1.onnx"}


def test_bad_models_are_refused_and_nothing_is_written(green_is_fake, bundle, tmp_path):
    for arguments, cause in [
        (["--model", green_is_fake], "a colon"),
        (["--model", f"{green_is_fake}:nan"], "scale"),
        (["--model", f"{green_is_fake}:2", "--live-class", 3], "classes 0 to 2"),
        (["--model", f"{bundle.folder / 'trunk.onnx'}:2"], "fixed size"),
        (["--model", f"{tmp_path / 'none.onnx'}:2"], "No such file"),
    ]:
        result = export(*arguments, "--out", tmp_path / "new")
        assert (result.exit_code, cause in result.stderr, list(tmp_path.iterdir())) == (2, True, [])
    assert "already exists" in export("--model", f"{green_is_fake}:2", "--out", tmp_path).stderr
