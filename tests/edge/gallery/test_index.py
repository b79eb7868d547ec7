import dataclasses
import math
import shutil
import subprocess
import sys
import threading
from contextlib import closing

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge.backends import open_backend
from edge.bundle import HEAD_FILE, MANIFEST_FILE, Bundle, encode_array, write_bundle
from edge.bundle.patterns import CLEAR, COMMON_PATTERNS, EYES, MOUTH, NOSE
from edge.errors import GalleryError
from edge.gallery import index as index_module
from edge.gallery.backup import back_up, restore
from edge.gallery.index import MaskedIndex, rare
from edge.gallery.index.cohort import NEAREST
from edge.gallery.index.sketches import JointHead
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery
from edge.vision.embedding import MaskedHead, unit

ROUNDING = 1e-3  # of a cosine, as the head multiplies in bfloat16
ONE_EYE = 0b1
RARE = (ONE_EYE, EYES | NOSE, EYES | MOUTH)
PATTERNS = (*COMMON_PATTERNS, *RARE)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """The starter, calibrated for just the patterns above."""
    starter = Bundle()
    folder = shutil.copytree(starter.folder, tmp_path_factory.mktemp("index") / "bundle")
    calibration = starter.manifest.calibration
    calibration = msgspec.structs.replace(
        calibration,
        scores=dict.fromkeys(PATTERNS, calibration.scores[CLEAR]),
        cohort=msgspec.structs.replace(
            calibration.cohort, scores=dict.fromkeys(PATTERNS, calibration.cohort.scores[0])
        ),
    )
    (folder / MANIFEST_FILE).write_bytes(msgspec.structs.replace(starter.manifest, calibration=calibration).to_bytes())
    return Bundle(folder)


class Site:
    """A gallery, and a plain copy of it to search by brute force."""

    def __init__(self, folder, bundle):
        self.bundle, self.head = bundle, MaskedHead.of(bundle)
        self.gallery = Gallery.open_or_create(folder, bundle.manifest.feature_space)
        self.random = np.random.default_rng(0)
        self.people = {}

    def face(self, like=0.0, noise=1.0):
        return like + noise * self.random.standard_normal(math.prod(self.bundle.manifest.map_shape), np.float32)

    def enrol(self, *maps, pattern=CLEAR):
        templates = [Template.from_map(one, pattern=pattern) for one in maps or [self.face()]]
        person = self.gallery.add_person(Person(name="Somebody"), templates)
        self.people[person.id] = templates
        return person.id

    def fill(self, count):
        with self.gallery.transaction():
            return [self.enrol() for _ in range(count)]

    def erase(self, person_id):
        self.gallery.erase(person_id)
        del self.people[person_id]

    def photo_of(self, person_id):
        return self.face(self.people[person_id][-1].map, 0.5)

    def index(self, bundle=None):
        bundle = bundle or self.bundle
        return closing(MaskedIndex(self.gallery, bundle, MaskedHead.of(bundle), open_backend(bundle, "cpu")))

    def brute_force(self, probe, pattern):
        """(score, person, pattern) of each person's best mean, falling."""
        ranking = []
        for person_id, templates in self.people.items():
            worn, scores = {one.pattern for one in templates}, []
            for barest in (one for one in worn if not any(other != one and other | one == one for other in worn)):
                if (both := self.bundle.manifest.calibration.widen(pattern | barest)) is not None:
                    counted = [
                        one for one in templates if one.pattern | both == both and one.pattern & barest == barest
                    ]
                    mean = unit(sum(self.head.embed(one.map, both) for one in counted))
                    scores.append((float(mean @ self.head.embed(probe, both)), person_id, both))
            ranking += sorted(scores)[-1:]
        return sorted(ranking, reverse=True)

    def check(self, index, probe, pattern):
        found, expected = index.search(probe, pattern), self.brute_force(probe, pattern)
        assert found.people == sum(map(bool, self.people.values()))
        if not expected:
            assert found.best is None
            return
        assert (found.best.score, found.best.person_id, found.best.pattern) == pytest.approx(expected[0], abs=ROUNDING)
        np.testing.assert_allclose(found.others, [score for score, _, _ in expected[1 : NEAREST + 1]], atol=0.006)


@pytest.fixture
def site(tmp_path, bundle):
    site = Site(tmp_path / "gallery", bundle)
    with site.gallery:
        yield site


@pytest.fixture
def maps_read(site, monkeypatch):
    read, templates = [], site.gallery.templates

    def counting(ids):
        found = templates(ids)
        read.extend(found)
        return found

    monkeypatch.setattr(site.gallery, "templates", counting)
    return read


@pytest.mark.parametrize("pattern", PATTERNS)
def test_agrees_with_brute_force(site, pattern):
    people = site.fill(300 if pattern in COMMON_PATTERNS else 100)
    with site.index() as index:
        for probe in (site.photo_of(people[7]), site.face()):
            site.check(index, probe, pattern)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from("++-ab"), st.sampled_from([CLEAR, CLEAR, ONE_EYE, MOUTH, 511])), max_size=12))
def test_follows_any_changes(tmp_path_factory, bundle, steps):
    site = Site(tmp_path_factory.mktemp("changes") / "gallery", bundle)
    with site.gallery, site.index() as index:
        for action, pattern in steps:
            somebody = next(iter(site.people), None)
            if action == "+" or somebody is None:
                site.enrol(site.face(), site.face(), pattern=pattern)
            elif action == "-":
                site.erase(somebody)
            elif action == "a":
                site.people[somebody].append(Template.from_map(site.face(), pattern=pattern))
                site.gallery.add_templates(somebody, site.people[somebody][-1:])
            elif site.people[somebody]:
                site.gallery.remove_template(site.people[somebody].pop(0).id)
            for probe_pattern in (CLEAR, NOSE | MOUTH, EYES | NOSE):
                site.check(index, site.face(), probe_pattern)
        with site.index() as restarted:
            site.check(restarted, site.face(), EYES)


def test_a_rare_pattern_is_shortlisted_until_its_index_is_built(site, maps_read):
    people = site.fill(600)
    with site.index() as index:
        maps_read.clear()
        probe = site.photo_of(people[-1])
        best = index.search(probe, ONE_EYE).best
        assert (best.score, best.person_id, best.pattern) == pytest.approx(
            site.brute_force(probe, ONE_EYE)[0], abs=ROUNDING
        )
        assert len(maps_read) == index_module.SHORTLIST
        for _ in range(math.ceil(600 / rare.SLICE)):
            index.search(probe, ONE_EYE)
        site.erase(people[3])
        newcomer = site.enrol()
        maps_read.clear()
        site.check(index, site.photo_of(newcomer), ONE_EYE)
        assert len(maps_read) < 5


def test_further_indexes_stay_within_their_room(site, monkeypatch):
    monkeypatch.setattr(rare, "CACHE_BYTES", 50 * site.bundle.manifest.embedding_size)
    monkeypatch.setattr(rare, "_IDLE_SEARCHES", 3)
    site.fill(40)
    with site.index() as index:
        held = []
        for pattern in (RARE[0], *[RARE[1]] * 4):
            site.check(index, site.face(), pattern)
            held.append(list(index._catalogue.partitions[CLEAR].rare))
        assert held == [[RARE[0]]] * 3 + [[RARE[1]]] * 2
        site.fill(20)
        site.check(index, site.face(), RARE[1])
        assert not index._catalogue.partitions[CLEAR].rare


def test_a_near_tie_is_scored_exactly(site):
    site.fill(40)
    face = site.face()
    site.enrol(site.face(face, 0.4))
    site.enrol(site.face(face, 0.5))
    with site.index() as index:
        assert index.search(face, CLEAR).others[0] == pytest.approx(site.brute_force(face, CLEAR)[1][0], abs=ROUNDING)
        # An INT8 row's score may be as near as that, so compare with a claim's too, which is always exact.
        claimed = index.search(face, CLEAR, site.brute_force(face, CLEAR)[1][1])
        assert index.search(face, CLEAR).others[0] == pytest.approx(claimed.best.score, abs=1e-6)


def test_more_photos_bring_a_person_nearer_and_count_as_one(site):
    site.fill(40)
    face = site.face()
    person = site.enrol(site.face(face))
    with site.index() as index:
        alone = index.search(probe := site.face(face), MOUTH)
        site.people[person] += (more := [Template.from_map(site.face(face)) for _ in range(30)])
        site.gallery.add_templates(person, more)
        together = index.search(probe, MOUTH)
        site.check(index, probe, MOUTH)
    assert together.best.score > alone.best.score + 0.1
    assert together.people == alone.people == 41


def test_learned_looks_help_under_their_own_cover_and_cannot_lead(site):
    person, stranger = site.enrol(face := site.face()), site.face()
    with site.index() as index:
        for _ in range(4):
            site.gallery.add_look(person, Template.from_map(stranger, pattern=MOUTH))
        bare, covered, own = index.search(stranger, CLEAR), index.search(stranger, MOUTH), index.search(face, MOUTH)
    with site.index() as restarted:
        assert restarted.search(stranger, MOUTH).best == covered.best
    assert (bare.best.covered_share, covered.best.covered_share) == pytest.approx((0, 1 / 3))
    alone = site.head.embed(site.people[person][0].map, MOUTH) @ site.head.embed(stranger, MOUTH)
    assert covered.best.score == pytest.approx(alone + 0.08, abs=ROUNDING)
    assert bare.best.score < 0.2 and own.best.score > 0.99


def test_nearness_is_to_the_cohort_and_the_site_on_both_sides(site):
    room = site.face()
    person, *others = [site.enrol(site.face(room, 1.5)) for _ in range(30)]
    probe, pattern = site.face(site.people[person][0].map, 0.5), NOSE | MOUTH
    bare, covered = unit(site.bundle.read_cohort()[COMMON_PATTERNS.index(pattern)].astype(np.float32))
    own, *rest = (site.head.embed(site.people[one][0].map, pattern) for one in (person, *others))

    def expected(rest):
        sides = ((site.head.embed(probe, pattern), bare), (own, covered))
        return np.mean([np.sort(np.vstack([cohort, *rest]) @ face)[-NEAREST:].mean() for face, cohort in sides])

    with site.index() as index:
        assert index.search(probe, pattern).best.nearness == pytest.approx(expected(rest), abs=0.003)
        for other in others:
            site.erase(other)
        assert index.search(probe, pattern).best.nearness == pytest.approx(expected([]), abs=0.003)
    assert expected(rest) > expected([]) + 0.05


def test_a_person_can_be_left_out(site):
    person, *_ = site.fill(20)
    probe = site.photo_of(person)
    with site.index() as index:
        assert index.search(probe, CLEAR, without=person).best.person_id == site.brute_force(probe, CLEAR)[1][1]


def test_a_claim_is_scored_even_when_somebody_else_is_nearer(site):
    visitor, claimed, *_ = site.fill(60)
    probe = site.photo_of(visitor)
    scores = {person_id: score for score, person_id, _ in site.brute_force(probe, EYES)}
    with site.index() as index:
        found = index.search(probe, EYES, claimed)
        assert (found.best.person_id, found.best.score) == (claimed, pytest.approx(scores[claimed], abs=ROUNDING))
        assert found.others[0] == pytest.approx(scores[visitor], abs=0.006)
        assert index.search(probe, EYES, "0" * 32).best is None


def test_both_faces_count(site):
    person = site.enrol(pattern=ONE_EYE)
    with site.index() as index:
        hits = [index.search(site.photo_of(person), pattern).best for pattern in (CLEAR, MOUTH, NOSE | MOUTH)]
    assert [hit and hit.pattern for hit in hits] == [ONE_EYE, EYES | MOUTH, None]


@pytest.mark.parametrize("pattern", [CLEAR, MOUTH, ONE_EYE])
def test_a_broken_probe_finds_nobody(site, pattern):
    person = site.enrol()
    with site.index() as index:
        for value in (np.nan, np.inf):
            probe = site.photo_of(person)
            probe[np.argmin(site.bundle.masks.compose(pattern))] = value  # even where the mask drops it
            assert index.search(probe, pattern).best is None
            assert index.search(probe, pattern, person).best is None
        assert index.search(np.zeros_like(probe), pattern).best is None


def test_a_suspended_person_stays_searchable(site):
    person = site.enrol()
    with site.index() as index:
        site.gallery.update_person(site.gallery.person(person).replace(suspended=True))
        site.check(index, site.photo_of(person), CLEAR)


def test_an_erasure_and_a_rotation_by_another_process_show_at_the_next_search(site):
    person, *_ = site.fill(3)
    probe = site.photo_of(person)
    script = "import sys; from edge.gallery.store import Gallery; g = Gallery.open(sys.argv[1])\n"
    with site.index() as index:
        assert index.search(probe, CLEAR).best.person_id == person
        command = [sys.executable, "-c", script + "g.erase(sys.argv[2]); g.rotate_key()", site.gallery.folder, person]
        subprocess.run(command, check=True)
        del site.people[person]
        site.check(index, probe, CLEAR)


def test_a_restore_is_followed_and_brings_nobody_erased_back(site, tmp_path):
    leaver, stayer = site.fill(2)
    back_up(site.gallery, tmp_path / "backup", "a long enough passphrase")
    latecomer = site.enrol()
    probes = [site.photo_of(person) for person in (leaver, stayer, latecomer)]
    with site.index() as index:
        site.erase(leaver)
        restore(tmp_path / "backup", site.gallery.folder, "a long enough passphrase", replace=True)
        del site.people[latecomer]
        for probe in probes:
            site.check(index, probe, CLEAR)


def test_an_erasure_in_the_middle_of_a_search_is_honoured(site, monkeypatch):
    person, *_ = site.fill(3)
    probe, templates = site.photo_of(person), site.gallery.templates

    def erase_first(ids):
        if person in site.people:
            site.erase(person)
        return templates(ids)

    with site.index() as index:
        monkeypatch.setattr(site.gallery, "templates", erase_first)
        site.check(index, probe, CLEAR)
        site.check(index, probe, CLEAR)


def test_an_undone_enrolment_never_reaches_the_index(site):
    face = site.face()
    with site.index() as index:
        with pytest.raises(KeyboardInterrupt), site.gallery.transaction():
            site.enrol(face)
            index.search(face, CLEAR)
            raise KeyboardInterrupt
        site.people.clear()
        site.enrol()
        site.check(index, face, CLEAR)


def test_a_bulk_import_is_taken_in_by_slices_after_the_removals(site, monkeypatch):
    monkeypatch.setattr(index_module, "CATCH_UP_SECONDS", 0)
    leaver = site.enrol()
    probe = site.photo_of(leaver)
    with site.index() as index:
        people = site.fill(800)
        site.erase(leaver)
        assert index.search(probe, CLEAR).best.person_id != leaver
        assert index.search(site.photo_of(people[-1]), CLEAR).best.person_id == people[-1]
        assert index.search(site.photo_of(people[0]), CLEAR, people[0]).best.score > 0.8
        assert index.people < 800
        index.refresh()
        assert index.people == 800


def test_a_second_start_reads_no_maps_unless_the_head_changed(site, maps_read, tmp_path):
    site.fill(20)
    with site.index():
        assert len(maps_read) == 20
    with site.index() as index:
        assert len(maps_read) == 20
        site.check(index, site.face(), MOUTH)
    folder = shutil.copytree(site.bundle.folder, tmp_path / "other")
    other = write_bundle(folder, site.bundle.manifest, {HEAD_FILE: encode_array(site.bundle.head[:, ::-1])})
    with site.index(other) as index:
        site.check(index, site.face(), MOUTH)


def test_searching_goes_on_while_the_disk_is_stuck_or_full(site, monkeypatch, caplog):
    released = threading.Event()

    def full_disk(*_):
        assert released.wait(10)
        raise GalleryError("database or disk is full")

    monkeypatch.setattr(site.gallery, "save_sketches", full_disk)
    with site.index() as index:
        for _ in range(3):
            site.check(index, site.photo_of(site.enrol()), CLEAR)
        released.set()
    assert caplog.text.count("disk is full") == 1


def test_misuse_is_refused(site):
    with site.index() as index, pytest.raises(ValueError, match="not calibrated"):
        index.search(site.face(), 511)
    with pytest.raises(GalleryError, match="closed"):
        index.search(site.face(), CLEAR)


@pytest.mark.parametrize("filled", [False, True])
def test_embedding_under_all_masks_at_once_equals_one_at_a_time(site, filled):
    bundle = Bundle()
    bundle.masks = dataclasses.replace(bundle.masks, fill=site.face() if filled else None)
    templates = [Template.from_map(site.face(noise=size)) for size in (0.1, 1, 7)]
    maps, head = np.stack([one.map for one in templates]), MaskedHead.of(bundle)
    expected = np.stack([head.embed(maps, pattern) for pattern in PATTERNS], axis=1)
    np.testing.assert_allclose(JointHead(bundle, PATTERNS).embed(templates), expected, atol=1e-5)
