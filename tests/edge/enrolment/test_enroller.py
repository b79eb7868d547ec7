import json
from datetime import timedelta

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.enrolment import Applicant, Enroller, Photo, Rules
from edge.enrolment.agreement import odd_ones
from edge.errors import GalleryError
from edge.gallery.records import Consent, utc_now
from edge.gallery.store import Gallery
from edge.vision.alignment import to_picture
from facelatch_lab.bench.fillers import Fillers


@pytest.fixture
def applicant(shots):
    def make(name, *takes, **fields):
        """A take is like "collins2"."""
        return Applicant(name, [Photo(take, shots.jpeg(take[:-1], int(take[-1]))) for take in takes], **fields)

    return make


def reasons(outcome):
    return [photo.reason or photo.status for photo in outcome.photos]


def last_note(gallery):
    entry = gallery.journal()[-1]
    return json.loads(gallery.unseal_for(entry.person_id, entry.sealed)).get("note")


def test_files_bytes_and_arrays_go_in_and_bad_ones_are_named(enroller, gallery, shots, tmp_path):
    photos = [
        Photo.at(shots.save(tmp_path / "a.jpg", "collins")),
        Photo("upload", shots.jpeg("collins", 1)),
        Photo("array", shots.picture("collins", 2)),
        Photo("copy", shots.jpeg("collins")),
        Photo("cut", shots.jpeg("collins")[:900]),
        Photo("floats", shots.picture("collins") / 255),
    ]
    outcome = enroller.enrol(Applicant("Collins", photos, "007", {"card": "1/2"}), actor="alice")
    assert reasons(outcome) == ["added", "added", "added", "skipped", "unreadable", "unreadable"]
    assert not outcome.complete
    assert gallery.person_by_card("1/2").external_id == "007"
    assert [template.crop[:4] for template in gallery.templates_of(outcome.id)] == [b"\x89PNG"] * 3
    assert gallery.journal()[-1].actor == "alice"


def test_a_face_cannot_go_in_under_a_second_name(enroller, gallery, applicant):
    first, second = enroller.enrol_all([applicant("Collins", "collins0"), applicant("Alias", "collins1")])
    assert (first.status, second.reason, second.id) == ("added", "already_enrolled", None)
    assert "Collins" in second.detail
    twin = enroller.enrol(applicant("Twin", "collins1"), Rules(allow_lookalike="her twin"))
    assert twin.status == "added"
    assert last_note(gallery) == "look-alike allowed: her twin"


@pytest.mark.parametrize("has_gallery", [True, False])
def test_a_dry_run_forgets_its_faces(gallery, analyzer, applicant, has_gallery):
    both = [applicant("Collins", "collins0"), applicant("Alias", "collins1")]
    with Enroller(gallery if has_gallery else None, [analyzer]) as enroller:
        assert [one.reason for one in enroller.enrol_all(both, dry_run=True)] == [None, "already_enrolled"]
        assert enroller.enrol(both[1], dry_run=not has_gallery).status == "added"


def test_changes_from_elsewhere_are_seen(enroller, gallery, analyzer, applicant):
    enroller.enrol(applicant("Hopper", "hopper0"))
    with Gallery.open(gallery.folder) as elsewhere, Enroller(elsewhere, [analyzer]) as other:
        collins = other.enrol(applicant("Collins", "collins0"))
        assert enroller.enrol(applicant("Alias", "collins1")).reason == "already_enrolled"
        elsewhere.erase(collins.id)
    assert enroller.enrol(applicant("Alias", "collins1")).status == "added"


def test_the_odd_photo_is_refused_even_if_it_comes_first(enroller, gallery, applicant):
    mixed = applicant("Collins", "hopper0", "collins0", "collins1")
    assert reasons(enroller.enrol(mixed)) == ["unlike_other_photos", "added", "added"]
    assert reasons(enroller.enrol(mixed)) == ["unlike_other_photos", "unchanged", "unchanged"]
    assert enroller.enrol(mixed, Rules(allow_unlike="after surgery")).status == "updated"
    assert last_note(gallery) == "unlike photo allowed: after surgery"


def test_a_misfiled_photo_does_not_shut_out_the_rest(enroller, applicant):
    enroller.enrol(applicant("Hopper", "hopper0"))
    assert reasons(enroller.enrol(applicant("Collins", "hopper1", "collins0"))) == ["already_enrolled", "added"]


@given(st.integers(0, 2**32), st.integers(1, 12))
def test_a_second_run_refuses_the_same_photos(seed, count):
    faces = np.random.default_rng(seed).normal(size=(count, 12)).astype(np.float32)
    faces /= np.linalg.norm(faces, axis=1, keepdims=True)
    odd = np.array(odd_ones(faces, 0, 0.2, 0.35))
    assert not odd.all()
    assert all(odd_ones(np.concatenate([faces[~odd], faces[odd]]), (~odd).sum(), 0.2, 0.35))


def test_an_occluded_face_needs_a_journalled_override(enroller, gallery, analyzer, shots):
    picture = shots.picture("collins")
    outline = np.array([[16, 68], [56, 62], [96, 68], [90, 104], [56, 118], [22, 104]])
    corners = to_picture(outline, analyzer.find_in_photo(picture)[0].landmarks)
    masked = Applicant("Collins", [Photo("masked", cv2.fillPoly(picture, [corners.astype(np.int32)], (225, 190, 130)))])
    assert enroller.enrol(masked).reason == "occluded"
    outcome = enroller.enrol(masked, Rules(allow_occluded="a dressing"))
    assert gallery.templates_of(outcome.id)[0].pattern >> 6 == 0b111
    assert last_note(gallery) == "occluded photo allowed: a dressing"
    with pytest.raises(GalleryError, match="reason for an override"):
        Rules(allow_occluded=" ")


def test_a_second_run_undoes_nothing_that_an_administrator_did(enroller, gallery, applicant):
    roster = [
        applicant("Collins", "collins0", "collins1", details={"groups": ("lab",)}),
        applicant("Hopper", "hopper0"),
    ]
    collins, hopper = enroller.enrol_all(roster)
    edited = gallery.update_person(gallery.person(collins.id).replace(name="E. Collins", suspended=True, groups=()))
    gallery.remove_template(gallery.templates_of(collins.id)[0].id)
    gallery.erase(hopper.id)
    revision = gallery.revision()

    collins, hopper = enroller.enrol_all(roster)
    assert (collins.status, reasons(collins), hopper.reason) == ("unchanged", ["removed", "unchanged"], "removed")
    assert gallery.revision() == revision
    assert enroller.enrol(applicant("Hopper", "hopper0", "hopper1")).reason == "removed"

    collins, hopper = enroller.enrol_all(roster, Rules(allow_removed=True, update=True))
    assert (collins.status, hopper.status) == ("updated", "added")
    assert gallery.person(edited.id).suspended
    assert gallery.person(edited.id).groups == ("lab",)


def test_withdrawn_consent_is_not_written_over(enroller, gallery, applicant):
    given = Consent(given_at=utc_now())
    person = gallery.person(enroller.enrol(applicant("Collins", "collins0")).id)
    gallery.update_person(person.replace(consent=Consent(given_at=utc_now(), withdrawn_at=utc_now())))
    outcome = enroller.enrol(applicant("Collins", "collins1", details={"consent": given}), Rules(update=True))
    assert outcome.reason == "no_consent"
    assert gallery.template_count() == 1


def test_namesakes_stay_two_people(enroller, gallery, applicant):
    smiths = [
        applicant("John Smith", "collins0", external_id="007"),
        applicant("John Smith", "hopper0", external_id="7"),
    ]
    assert [outcome.status for outcome in enroller.enrol_all(smiths)] == ["added", "added"]
    assert enroller.enrol(applicant("John Smith", "hopper1")).reason == "conflict"
    added = enroller.enrol(applicant("John Smith", "hopper1", external_id="7"))
    assert len(gallery.templates_of(added.id)) == 2


def test_a_mistyped_id_does_not_take_over_a_record(enroller, gallery, applicant):
    enroller.enrol(applicant("Collins", "collins0", external_id="1"))
    typo = applicant("Hopper", "hopper0", external_id="1", details={"card": "5"})
    assert enroller.enrol(typo, Rules(update=True)).status == "refused"
    assert gallery.person_by_card("5") is None


def test_a_later_csv_gives_its_id_to_somebody_from_a_folder(enroller, gallery, applicant):
    first = enroller.enrol(applicant("Collins", "collins0"))
    enroller.enrol(applicant("Collins", "collins0", external_id="007"), Rules(update=True))
    assert gallery.person_by_external_id("007").id == first.id


def test_a_dry_run_tells_what_the_real_one_does(enroller, gallery, applicant):
    roster = [
        applicant("Collins", "collins0", details={"card": "1/2"}),
        applicant("Alias", "collins1"),
        applicant("Same card", "hopper0", details={"card": "65538"}),
        applicant("Nights", "hopper0", details={"schedule": "nights"}),
        applicant("Gone", "hopper0", details={"retain_until": utc_now() - timedelta(1)}),
        applicant("Bell\a", "hopper0"),
        applicant("Nobody"),
        applicant("Hopper", "hopper0"),
    ]
    expected = [None, "already_enrolled", "conflict", "invalid", "invalid", "invalid", "no_photo", None]
    revision = gallery.revision()
    assert [outcome.reason for outcome in enroller.enrol_all(roster, dry_run=True)] == expected
    assert gallery.revision() == revision
    assert [outcome.reason for outcome in enroller.enrol_all(roster)] == expected


def test_a_failed_commit_leaves_no_ghost(enroller, gallery, applicant, monkeypatch):
    def add_person(person, *args, **kwargs):
        if person.name == "Hopper":
            raise GalleryError("the disk is full")
        Gallery.add_person(gallery, person, *args, **kwargs)

    monkeypatch.setattr("edge.enrolment.enroller.BATCH_SECONDS", 60)
    monkeypatch.setattr(gallery, "add_person", add_person)
    with pytest.raises(GalleryError):
        list(enroller.enrol_all([applicant("Collins", "collins0"), applicant("Hopper", "hopper0")]))
    assert gallery.count() == 0
    assert enroller.enrol(applicant("Eileen", "collins0")).status == "added"


def test_photos_beyond_the_limit_are_skipped(enroller, applicant, monkeypatch):
    monkeypatch.setattr("edge.enrolment.photo_review.MAX_TEMPLATES", 2)
    outcome = enroller.enrol(applicant("Collins", "collins0", "collins1", "collins2"))
    assert sorted(reasons(outcome)) == ["added", "added", "skipped"]
    assert outcome.complete


def test_a_new_process_knows_faces_from_their_sketches(enroller, gallery, applicant, analyzer, monkeypatch):
    Fillers.plain(analyzer.bundle).fill(gallery, 60)
    collins = enroller.enrol(applicant("Collins", "collins0"))
    enroller.close()
    read, templates = [], gallery.templates
    monkeypatch.setattr(gallery, "templates", lambda ids: read.extend(ids) or templates(ids))
    with Enroller(gallery, [analyzer]) as later:
        assert later.enrol(applicant("Alias", "collins1")).reason == "already_enrolled"
        assert read == [gallery.template_entries(collins.id)[0].id]
        assert reasons(later.enrol(applicant("Collins", "hopper0"))) == ["namesake"]
        assert later.enrol(applicant("Hopper", "hopper0")).status == "added"
