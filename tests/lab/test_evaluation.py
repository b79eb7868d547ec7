import csv
import json
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.stats import binomtest

from edge.samples import portraits, wearing
from export.evaluation.datasets import Dataset, read_ar, read_lfw, read_mfr2
from export.evaluation.metrics import MISSED, Rate, cross_validated_accuracy, rank_one, true_accepts
from export.evaluation.subjects import Subjects
from facelatch_lab.evaluation.protocols import at_the_door


def figures(result):
    lines = map(json.loads, result.stdout.splitlines())
    return {(line["condition"], line["measure"]): line for line in lines}


@pytest.mark.parametrize(("count", "total"), [(0, 50), (7, 9), (300, 300), (5950, 6000)])
def test_intervals_are_wilsons(count, total):
    assert Rate(count, total).interval == pytest.approx(tuple(binomtest(count, total).proportion_ci(method="wilson")))


def test_true_accepts_let_through_no_more_impostors_than_asked():
    impostors, genuine = np.arange(1000) / 1000, [0.9985, 0.9975, 0.9999, MISSED]
    assert true_accepts(np.r_[impostors, genuine], np.arange(1004) >= 1000, 1e-3) == Rate(2, 4)


def test_a_missed_face_is_always_an_error():
    assert rank_one(np.array([[0.9, 0.1], [MISSED, MISSED]]), np.eye(2, dtype=bool)) == Rate(1, 2)
    fold = np.array([0.9, 0.1, MISSED, MISSED]), np.array([True, False, True, False])
    assert cross_validated_accuracy([fold, fold]) == Rate(4, 8)


def test_a_fold_is_judged_at_the_other_folds_threshold():
    truth = np.array([True, False])
    assert cross_validated_accuracy([(np.array([0.9, 0.8]), truth), (np.array([0.2, 0.1]), truth)]) == Rate(2, 4)


def test_eval_on_a_folder_counts_a_photo_without_a_face_against_us(facelatch, analyzer, tmp_path):
    for name, portrait in portraits().items():
        (tmp_path / name).mkdir()
        masked = wearing(portrait, analyzer.find_in_photo(portrait)[0].landmarks, "mask")
        for number, picture in enumerate([portrait, masked, np.zeros_like(portrait)]):
            cv2.imwrite(str(tmp_path / name / f"{number}.jpg"), picture)
    found = figures(
        facelatch("eval", "folder", tmp_path, "--json", "--enrolled", 1, "--failures", tmp_path / "wrong.csv")
    )
    wrong = list(csv.DictReader((tmp_path / "wrong.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["error"], row["reason"], Path(row["photo"]).name) for row in wrong] == [
        ("false reject", "no_face", "2.jpg")
    ] * 2
    assert found["all", "rank-1"]["masks_on"]["rate"] == found["all", "rank-1"]["masks_off"]["rate"] == 0.5
    assert found["all", "right people accepted, 1 enrolled"]["masks_on"]["rate"] == 0.5
    strangers = found["all", "strangers accepted, 1 enrolled"]["masks_on"]
    assert (strangers["count"], strangers["total"]) == (0, 2)


@pytest.mark.parametrize(
    ("protocol", "cause"), [("lfw", "pairs.txt"), ("mfr2", "mfr2_labels.txt"), ("ar", "no folders")]
)
def test_a_wrong_folder_is_named(facelatch, tmp_path, protocol, cause):
    result = facelatch("eval", protocol, tmp_path)
    assert result.exit_code == 2 and cause in result.stderr


def test_the_public_sets_are_read_whole(data):
    assert [len(fold) for fold in read_lfw(data / "lfw").folds] == [600] * 10
    assert {len(photos) for photos in read_ar(data / "ar").probes.values()} == {300}
    mfr2 = read_mfr2(data / "mfr2")
    assert sum(bare.person == masked.person for bare in mfr2.references for masked in mfr2.probes["masked"]) == 323


def test_the_starter_recognises_real_masks(facelatch, data):
    found = figures(facelatch("eval", "mfr2", data / "mfr2", "--json"))
    assert found["masked", "true accepts at FAR 1e-3"]["masks_on"]["rate"] >= 0.8
    assert found["masked", "flagged as covered"]["masks_on"]["rate"] >= 0.95


def test_a_second_photo_admits_more_masked_people(analyzer, data):
    subjects, mfr2 = Subjects(analyzer), read_mfr2(data / "mfr2")
    twice = {person for person, count in Counter(photo.person for photo in mfr2.references).items() if count > 1}
    same = Dataset(mfr2.references, {"masked": [photo for photo in mfr2.probes["masked"] if photo.person in twice]})
    one, two = (next(at_the_door(subjects, same, 53, photos=photos)).masks_on for photos in (1, 2))
    assert one.total == two.total > 50 and two.share > one.share + 0.05


@pytest.mark.parametrize("enrolled", [3, 50])
def test_strangers_from_the_same_room_stay_out(ar_subjects, data, enrolled):
    rates = [f.masks_on for f in at_the_door(ar_subjects, read_ar(data / "ar"), enrolled) if "strangers" in f.measure]
    assert sum(rate.total for rate in rates) >= 1200
    assert sum(rate.count for rate in rates) <= 0.002 * sum(rate.total for rate in rates)


@pytest.fixture(scope="module")
def ar_subjects(analyzer):
    return Subjects(analyzer)
