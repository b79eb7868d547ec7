import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.bundle.patterns import CLEAR, EYES, MOUTH
from edge.vision.embedding import unit
from export.adapt.centring import neutral_map
from export.adapt.choice import WORN, Validation, choose
from export.adapt.fitting import REJECT_WIDTH, TAIL_SHARPNESS, fit_together, mask_slope
from export.adapt.pairs import block_pairs, maps_of, worn_pairs
from export.adapt.presets import checked_trunk
from export.adapt.refitting import refitted_heads
from export.adapt.splits import Budget, split_people
from export.adapt.statistics import least_moved, median_change
from export.adapt.trials import UNCOVER, Bank, Trial
from export.assembly import Parts, draft
from export.dictionary import binarise
from export.draft import analyzer_of
from export.errors import ExportError
from export.evaluation.metrics import MISSED
from export.faces import FaceSet
from export.graphs.trunk import import_trunk, load_trunk

CENTRES = [(3, 2), (3, 3), (3, 4), (4, 2), (4, 3), (4, 4), (5, 2), (5, 3), (5, 4)]  # the cell under each block


@pytest.fixture(scope="module")
def faces(photos):
    return FaceSet(photos, np.repeat(np.arange(200), 3), np.zeros(600, int))


@pytest.fixture(scope="module")
def trunk(make_trunk, tmp_path_factory):
    return import_trunk(make_trunk(tmp_path_factory.mktemp("trunk") / "trunk.onnx"))


@pytest.fixture(scope="module")
def squares(trunk, tmp_path_factory):
    return analyzer_of(draft(Parts("squares", trunk, np.ones((9, 294), bool))))


@pytest.fixture(scope="module")
def blocks(squares, faces):
    return block_pairs(squares, faces, maps_of(squares, faces.crops, ""), 40, np.random.default_rng(0))


@pytest.fixture(scope="module")
def worn(squares, faces, blocks):
    return worn_pairs(squares, faces, blocks.bare, 600, np.random.default_rng(0))


@pytest.fixture(scope="module")
def validation(squares, faces):
    return Validation.of(squares, faces[:240], np.random.default_rng(1))


def assert_finds_each_block(means):
    for cells, centre in zip(means.reshape(9, 6, 7, 7).mean(1), CENTRES, strict=True):
        assert np.abs(np.subtract(np.unravel_index(cells.argmin(), (7, 7)), centre)).max() <= 1
        assert cells[centre] < cells[0].min()


def test_statistics_find_what_each_block_corrupts(blocks):
    assert_finds_each_block(least_moved(blocks))
    assert_finds_each_block(-np.stack([median_change(blocks, block) for block in range(9)]))


@pytest.mark.parametrize(("objective", "widest"), [("PAPER", 128), ("LABEL_FREE", 4)], ids=["paper", "grouped"])
def test_the_generators_learn_what_each_block_corrupts(blocks, trunk, tmp_path, monkeypatch, objective, widest):
    torch = pytest.importorskip("torch")
    from export.train import pdsn
    from export.train.loop import Plan

    monkeypatch.setattr(pdsn, "WIDEST_DENSE_MAP", widest)
    plan, cpu = Plan(40, 16, peak_rate=0.03), torch.device("cpu")
    means = pdsn.learn_mean_masks(blocks, trunk.head, (6, 7, 7), getattr(pdsn, objective), plan, cpu, tmp_path / "g.pt")
    assert_finds_each_block(means)


def test_the_slope_is_that_of_the_loss():
    rng, people = np.random.default_rng(0), np.arange(4)
    maps, head, mask, way = rng.normal(size=(8, 10)), rng.normal(size=(11, 5)), rng.random(10), rng.normal(size=10)

    def loss(mask):
        probes, enrolled = np.split(unit((maps * mask) @ head[:-1] + head[-1]), 2)
        scores = probes @ enrolled.T
        threshold = np.log(np.exp(TAIL_SHARPNESS * scores[people[:, None] != people]).mean() / 1e-3) / TAIL_SHARPNESS
        return (1 / (1 + np.exp((scores.diagonal() - threshold) / REJECT_WIDTH))).sum()

    maps[4:] = maps[:4] + 0.3 * maps[4:]
    measured = (loss(mask + 1e-6 * way) - loss(mask - 1e-6 * way)) / 2e-6
    assert abs(measured) > 0.01
    assert mask_slope(maps, mask, head, people) @ way == pytest.approx(measured, rel=1e-4)


def test_fitting_together_learns_from_a_random_start(validation, trunk, worn):
    start = np.random.default_rng(0).random((9, 294), np.float32)
    fitted = fit_together(worn, trunk.head, start, 400, np.random.default_rng(0))
    before, after = (validation.overall(trunk.head, binarise(means, 0.1)) for means in (start, fitted))
    assert after < 0.8 * min(before, validation.overall(trunk.head, None))


def test_good_masks_are_chosen_over_bad_ones(validation, trunk, worn):
    good = least_moved(worn)
    choice = choose(validation, trunk.head, {"backwards": 1 - good, "good": good})
    assert choice.method == "good"
    assert sum(choice.chosen.values()) < 0.7 * sum(choice.without.values())
    for pattern, error in choice.chosen.items():
        assert error == validation.error(pattern, trunk.head, choice.keep)
        assert error <= choice.without[pattern] or pattern not in WORN


def test_masks_that_only_do_harm_drop_nothing(validation, trunk):
    class Harmed(Validation):
        def error(self, pattern, head, masks):
            return 0.5 if masks is None else 0.5 + (pattern == EYES) - 0.4 * (pattern == MOUTH) + (pattern > MOUTH)

    choice = choose(Harmed(validation.trials), trunk.head, {"any": np.random.default_rng(0).random((9, 294))})
    assert choice.keep.all()


@pytest.mark.parametrize("discard", [0, 0.025])
def test_a_refitted_head_helps_covered_faces(validation, trunk, worn, discard):
    keep = binarise(least_moved(worn), discard) if discard else None
    refitted = next(refitted_heads(worn, trunk.head, keep))
    assert validation.error(MOUTH, refitted, keep) < validation.error(MOUTH, trunk.head, keep)


def test_the_neutral_map_is_nobodys_however_alike_the_people_are():
    rng = np.random.default_rng(0)
    head, offset = rng.normal(size=(61, 8)).astype("f4"), rng.normal(size=60).astype("f4") * 5
    head[-1] = -offset @ head[:-1]
    kinds = rng.normal(size=(8, 60)).astype("f4")
    maps = offset + (rng.normal(size=(500, 8)) + 1).astype("f4") @ kinds  # all of one kind
    error, plain = (np.linalg.norm(fill - offset) for fill in (neutral_map(maps, head), maps.mean(0)))
    assert error < 0.5 * plain


@given(st.integers(0, 511), st.booleans(), st.integers(0, 99))
def test_a_bank_embeds_as_masking_the_map_would(pattern, soft, seed):
    rng = np.random.default_rng(seed)
    maps, head, masks = (rng.random(shape, np.float32) for shape in ((5, 30), (31, 4), (9, 30)))
    masks = masks if soft else masks > 0.2
    mask = masks[[block for block in range(9) if pattern >> block & 1]].min(0, initial=1)
    found = Bank(maps).embed(head, masks, pattern, np.array([1, 3]))
    np.testing.assert_allclose(found, unit((maps * mask) @ head[:-1] + head[-1])[[1, 3]], atol=1e-5)


def test_missing_and_too_covered_faces_are_errors():
    maps, head, same = np.eye(3, dtype="f4"), np.eye(4, 3, dtype="f4"), np.eye(3, dtype=bool)
    probes = Bank(np.vstack([maps[:2], np.full(3, np.nan, "f4")]))
    trial = Trial(probes, np.array([CLEAR, UNCOVER, CLEAR]), Bank(maps), same, np.ones_like(same))
    assert trial.scores(head, np.ones((9, 3), bool)).diagonal().tolist() == [1, MISSED, MISSED]
    assert trial.accepts(trial.scores(head, None)).count == 2


@given(st.lists(st.integers(1, 14), min_size=150, max_size=260), st.integers(0, 99))
def test_no_person_is_in_two_splits(photos_each, seed):
    people = np.repeat(np.arange(len(photos_each)), photos_each)
    faces = FaceSet(np.arange(len(people)), people, np.zeros_like(people))
    if sum(count > 1 for count in photos_each) < 40:
        with pytest.raises(ExportError, match="40 of them in two photos"):
            split_people(faces, Budget(), np.random.default_rng(seed))
        return
    splits = split_people(faces, Budget(), np.random.default_rng(seed))
    sets = [set(part.people) for part in (splits.training, splits.validation, splits.report)]
    assert min(map(len, sets)) >= 20
    assert len(set.union(*sets)) == sum(map(len, sets))


def test_a_wrong_preset_gives_way_unless_it_was_declared(make_trunk, faces, tmp_path):
    path, said = make_trunk(tmp_path / "raw.onnx", mean=0, std=1), []
    guessed, source = import_trunk(path), load_trunk(path)
    used, separations = checked_trunk(guessed, source, faces, declared=False, say=said.append)
    assert (guessed.preset, used.preset[:3]) == ("arcface", "raw")
    assert separations[used.preset] > 1.5 * separations["arcface"]
    assert "so it is used" in said[0]
    with pytest.raises(ExportError, match="pass --preset raw"):
        checked_trunk(guessed, source, faces, declared=True, say=said.append)
