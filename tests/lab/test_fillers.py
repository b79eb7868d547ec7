import numpy as np

from edge.gallery.store import Gallery
from facelatch_lab.bench.fillers import Fillers


def test_fillers_have_the_mean_and_covariance_of_their_examples():
    random = np.random.default_rng(0)
    shared = random.standard_normal((300, 3)) @ random.standard_normal((3, 20))
    examples = (5 + shared + 0.5 * random.standard_normal((300, 20))).astype(np.float32)
    drawn = Fillers.like(examples, rank=3).draw(50_000, random)
    np.testing.assert_allclose(drawn.mean(axis=0), examples.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(examples.T, bias=True), atol=0.2)


def test_filling_tops_a_gallery_up_with_new_faces(tmp_path, bundle):
    with Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space) as gallery:
        for size in (5, 10, 3):
            Fillers.plain(bundle).fill(gallery, size)
        maps = [template.data for person in gallery.people() for template in gallery.templates_of(person.id)]
    assert len(maps) == len(set(maps)) == 10
