import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle import MANIFEST_FILE, MASK_FILE, RANGES_FILE, STARTER, Bundle, write_bundle
from edge.bundle.masks import BlockGeometry, MaskDictionary
from edge.bundle.patterns import CLEAR, EYES, MOUTH, NOSE, blocks_of, pattern_of
from edge.errors import BundleError
from edge.vision.embedding import MaskedHead

patterns = st.integers(0, 511)


def random_masks(seed=0, shape=(3, 5, 7)):
    keep = np.random.default_rng(seed).random((9, np.prod(shape))) > 0.25
    return MaskDictionary(keep, shape, BlockGeometry(20, 30, 25), "ab" * 32)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STARTER, tmp_path / "bundle")


@given(st.integers(0, 99), st.tuples(*[st.integers(1, 9)] * 3))
def test_a_mask_file_reads_back_as_written(seed, shape):
    masks = random_masks(seed, shape)
    read = MaskDictionary.from_bytes(masks.to_bytes())
    assert np.array_equal(read.keep, masks.keep)
    assert (read.map_shape, read.geometry, read.trunk_hash) == (shape, masks.geometry, masks.trunk_hash)


@given(patterns)
def test_a_dropped_element_becomes_its_fill(pattern):
    rng = np.random.default_rng(0)
    fill, face, head = (rng.normal(size=size).astype(np.float32) for size in (105, 105, (106, 8)))
    masks = MaskDictionary.from_bytes(replace(random_masks(), fill=fill).to_bytes())
    expected = np.where(masks.compose(pattern), face, fill) @ head[:-1] + head[-1]
    assert MaskedHead(head, masks).project(face, pattern) == pytest.approx(expected, abs=1e-4)


def test_every_cut_and_every_flipped_byte_of_a_mask_file_is_refused():
    data = random_masks().to_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(BundleError, match="mask file"):
                MaskDictionary.from_bytes(damaged)


@given(patterns, patterns)
def test_masks_of_blocks_are_anded(first, second):
    masks = random_masks()
    assert np.array_equal(masks.compose(first | second), masks.compose(first) & masks.compose(second))
    assert masks.compose(CLEAR).all()
    assert np.array_equal(masks.compose(1 << 4), masks.keep[4])
    assert pattern_of(blocks_of(first)) == first


@given(patterns)
def test_widening_never_uncovers_a_block(bundle, pattern):
    calibration = bundle.manifest.calibration
    wider = calibration.widen(pattern)
    containing = [known for known in calibration.scores if known & pattern == pattern]
    assert wider in containing if containing else wider is None
    assert all(wider.bit_count() <= known.bit_count() for known in containing)


def test_the_starter_knows_the_common_patterns_and_not_eyes_with_mouth(bundle):
    widen = bundle.manifest.calibration.widen
    assert [widen(pattern) for pattern in (EYES, MOUTH, NOSE | MOUTH)] == [EYES, MOUTH, NOSE | MOUTH]
    assert widen(EYES | MOUTH) is None


@pytest.mark.parametrize("name", sorted(path.name for path in STARTER.iterdir()))
@pytest.mark.parametrize("fault", ["cut off", "missing"])
def test_a_cut_off_or_missing_file_is_refused_with_the_cure(copy, name, fault):
    path = copy / name
    path.unlink() if fault == "missing" else path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BundleError, match="facelatch-export bundle"):
        Bundle(copy)


def test_a_changed_graph_is_refused(copy):
    data = bytearray((copy / "trunk.onnx").read_bytes())
    data[len(data) // 2] ^= 1
    (copy / "trunk.onnx").write_bytes(data)
    with pytest.raises(BundleError, match=r"trunk\.onnx does not match its hash"):
        Bundle(copy).graph("trunk")


def test_masks_of_another_trunk_are_refused(copy, bundle):
    foreign = random_masks(shape=bundle.manifest.map_shape)
    with pytest.raises(BundleError, match="another trunk"):
        _ = write_bundle(copy, bundle.manifest, {MASK_FILE: foreign.to_bytes()}).masks


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda manifest: manifest.update(format=3), "format 3"),
        (lambda manifest: manifest["stages"].pop("occlusion"), "no occlusion stage"),
        (lambda manifest: manifest["calibration"]["scores"]["0"].reverse(), "rising"),
        (lambda manifest: manifest["files"].update({"../key": {"size": 1, "sha256": ""}}), "damaged"),
    ],
)
def test_a_wrong_manifest_is_refused(copy, edit, cause):
    manifest = json.loads((copy / MANIFEST_FILE).read_bytes())
    edit(manifest)
    (copy / MANIFEST_FILE).write_text(json.dumps(manifest))
    with pytest.raises(BundleError, match=cause):
        Bundle(copy)


def test_a_bundle_from_before_the_int8_ranges_opens(copy):
    manifest = json.loads((copy / MANIFEST_FILE).read_text())
    del manifest["files"][RANGES_FILE]
    (copy / MANIFEST_FILE).write_text(json.dumps(manifest))
    (copy / RANGES_FILE).unlink()
    assert Bundle(copy).ranges == {}


@pytest.mark.parametrize(
    "data", [b'{"format": 2, "stages": {}}', b'{"format": 1, "stages": {"trunk": {"x": [-1]}}}', b""]
)
def test_unreadable_int8_ranges_are_refused(copy, data):
    with pytest.raises(BundleError, match=r"cannot read its INT8 ranges.*facelatch-export bundle"):
        _ = write_bundle(copy, Bundle(copy).manifest, {RANGES_FILE: data}).ranges
