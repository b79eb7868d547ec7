import numpy as np
import pytest

from facelatch_lab.evaluation.methods.mixed_dictionary import macro_averages
from facelatch_lab.methods.fitted import FitError
from facelatch_lab.methods.linear import unit_columns
from facelatch_lab.methods.mixed_dictionary import classes
from facelatch_lab.methods.mixed_dictionary.model import MixedDictionary, Samples, Settings

pytestmark = pytest.mark.companions
LABELS = np.repeat(np.arange(6), 3)


def clusters():
    rng = np.random.default_rng(0)
    return unit_columns((rng.normal(size=(12, 6))[:, LABELS] + 0.6 * rng.normal(size=(12, 18))).astype(np.float32))


def test_the_fisher_matrix_gives_the_scatters_traces():
    codes = clusters()
    means = np.repeat(codes.reshape(12, 6, 3).mean(2), 3, 1)
    expected = ((codes - means) ** 2).sum() - ((means - codes.mean(1, keepdims=True)) ** 2).sum() + (codes**2).sum()
    assert np.trace(codes @ classes.fisher_matrix(LABELS) @ codes.T) == pytest.approx(expected, rel=1e-4)


def test_the_laplacian_joins_only_mutual_neighbours():
    laplacian = classes.laplacian_matrix(np.float32([[0, 1, 2, 3, 50]]))
    assert laplacian == pytest.approx(laplacian.T) and laplacian.sum(1) == pytest.approx(0, abs=1e-6)
    assert laplacian[0, 1] < laplacian[0, 2] < 0 and not laplacian[4].any()


@pytest.mark.parametrize("terms", [*classes.SCHEMES.values(), classes.FDDL])
def test_every_round_lowers_the_objective(terms):
    learned = classes.learn_classes(clusters(), LABELS, terms, 0.05, 0.5)
    assert len(learned.objectives) > 2 and (np.diff(learned.objectives) < 0).all()
    assert np.linalg.norm(learned.atoms, axis=0) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("scheme", classes.SCHEMES)
def test_variations_from_other_people_see_through_a_cover(scheme):
    rng = np.random.default_rng(0)
    faces, covers = rng.standard_normal((80, 30), np.float32), 5 * rng.standard_normal((80, 2), np.float32)
    gallery = Samples(faces[:, :20], [f"{person:02}" for person in range(20)])
    varied = np.hstack([faces[:, 20:], faces[:, 20:] + covers[:, :1], faces[:, 20:] + covers[:, 1:]])
    probes, settings = faces[:, :20] + covers[:, :1], Settings(classes.SCHEMES[scheme])

    def accuracy(others):
        return (MixedDictionary.fit(gallery, others, settings).code(probes).nearest(0.5) == np.arange(20)).mean()

    assert accuracy(Samples(varied, list("abcdefghij") * 3)) == 1
    assert accuracy(None) < 0.7


def covered_faces(faces, rng):
    """Each cover is far larger than a face, and like the others without being one of them."""
    covers = np.random.default_rng(1).standard_normal((400, 30)) / np.arange(1, 31)
    return (faces + covers @ rng.normal(0, 12, (30, faces.shape[1]))).astype(np.float32)


def test_large_covers_neither_hide_a_face_nor_send_it_to_whoever_has_the_most_unlike_photos():
    rng = np.random.default_rng(0)
    faces, unlikeness = rng.standard_normal((400, 40)), np.linspace(0, 3, 30)
    enrolled = np.hstack([faces[:, :30] + unlikeness * rng.standard_normal((400, 30)) for _ in range(2)])
    gallery = Samples(enrolled.astype(np.float32), [f"{person:02}" for person in range(30)] * 2)
    varied = np.hstack([faces[:, 30:].astype(np.float32), covered_faces(np.tile(faces[:, 30:], 8), rng)])
    model = MixedDictionary.fit(gallery, Samples(varied, list("abcdefghij") * 9), Settings())
    coded = model.code(covered_faces(faces[:, :30], rng))
    assert (coded.nearest(model.settings.code_weight) == np.arange(30)).all()
    assert coded.cosines.diagonal().min() > coded.cosines[~np.eye(30, dtype=bool)].max()


@pytest.mark.parametrize(
    ("values", "people", "others", "cause"),
    [
        (np.eye(3), "aaa", None, "two people"),
        (np.ones((3, 3)), "abc", None, "same"),
        (np.eye(3), "abc", "xyz", "two photos"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(values, people, others, cause):
    values = values.astype(np.float32)
    with pytest.raises(FitError, match=cause):
        MixedDictionary.fit(Samples(values, list(people)), others and Samples(values, list(others)), Settings())


def test_macro_averages_are_those_worked_by_hand():
    found = macro_averages(np.array(list("aaab") + [""] * 2), np.array(list("aabbcc")))
    assert found == pytest.approx({"precision": (2 / 3 + 1) / 3, "recall": 0.5, "F": (0.8 + 2 / 3) / 3})
