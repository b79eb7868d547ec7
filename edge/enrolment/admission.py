"""Decides what becomes of one applicant and each of their photos, and stores it."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from edge.bundle.patterns import CLEAR
from edge.enrolment import details
from edge.enrolment.likeness import Likeness
from edge.enrolment.lookup import Lookup
from edge.enrolment.photos import CheckedPhoto
from edge.enrolment.records import Applicant, Outcome, PhotoOutcome, Portrait, Refusal, RefusedError, Rules, Status
from edge.errors import GalleryError
from edge.gallery.capacity import TOO_MANY
from edge.gallery.editor import Editor
from edge.gallery.records import MAX_TEMPLATES, Person, Template, utc_now
from edge.gallery.store import Gallery

ANOTHER_FACE = ("already_enrolled", "unlike_other_photos", "namesake")


@dataclass
class Run:
    """What the applicants of one enrolment or import share."""

    gallery: Gallery | None
    lookup: Lookup
    likeness: Likeness
    rules: Rules
    dry_run: bool
    room: int | None = None  # how many more people can have a face before the door asks everybody for a card


class Admission:
    """Photos start as candidates, and each check settles some. Those left at the end are stored."""

    def __init__(self, applicant: Applicant, photos: Sequence[CheckedPhoto], run: Run) -> None:
        self._applicant, self._photos, self._run = applicant, photos, run
        self._lookup, self._likeness, self._rules = run.lookup, run.likeness, run.rules
        self._stored: Person | None = None
        self._by_name = False  # nothing but the name says that the applicant is the stored person
        self._candidates: dict[int, Portrait] = {}  # by position in `photos`
        self._settled: dict[int, PhotoOutcome] = {}
        self._refusals: list[Refusal] = []
        self._warnings: list[str] = []
        self._overrides: dict[str, str] = {}

    def decide(self) -> Outcome:
        try:
            return self._admit()
        except RefusedError as error:
            refusal = error.refusal
        for index in range(len(self._photos)):
            if index not in self._settled:
                self._refuse(index, refusal)
        return self._outcome(self._restrict(), "refused", refusal)

    def _admit(self) -> Outcome:
        applicant, row = self._applicant, self._applicant.row
        stored = self._identify()
        if stored is None and row and row.inactive and not applicant.refusal:
            return self._outcome(None, "skipped")
        enrolled = self._lookup.digests(stored) if stored else []
        self._sort_photos(enrolled)
        if stored and self._by_name:
            stored = self._check_namesake(stored)
        if applicant.refusal and not (stored and applicant.refusal.reason == "no_consent"):
            raise RefusedError(applicant.refusal.reason, applicant.refusal.detail)
        draft = details.draft_person(applicant)
        if stored is None and not self._rules.allow_removed and self._was_removed():
            raise RefusedError("removed", "they were removed from this gallery; --allow-removed enrols them again")
        person = self._amended(stored, draft) if stored else draft
        if row and (row.inactive or row.refuses_consent):  # no more of their face is wanted
            self._skip(list(self._candidates), "they have left, or do not consent")
        self._check_record(person)
        self._compare_faces(person)
        self._keep_best(MAX_TEMPLATES - len(enrolled) if stored else MAX_TEMPLATES)
        if not self._candidates and not self._stands_without_photo(person):
            first = next(iter(self._refusals), Refusal("no_photo", "there is no photo"))
            raise RefusedError(first.reason, first.detail)
        if not self._candidates and person == stored:
            return self._outcome(stored, "unchanged")
        if self._candidates and not (stored and enrolled):
            self._take_room()
        self._store(person)
        return self._outcome(person, "updated" if stored else "added")

    def _identify(self) -> Person | None:
        applicant = self._applicant
        try:
            draft = Person(name=applicant.name or "-", external_id=applicant.external_id)
        except GalleryError:  # it is refused below, with the rest of the record
            return None
        if found := self._lookup.find(applicant, draft, [photo.digest for photo in self._photos if photo.digest]):
            self._stored, self._by_name = found.person, found.by_name and not self._rules.trust_names
        return self._stored

    def _check_namesake(self, stored: Person) -> Person | None:
        """Under a name alone, a face is added only if the door would take it for that person."""
        strangers = [index for index, face in self._candidates.items() if not self._likeness.matches(face, stored.id)]
        self._by_name = len(strangers) == len(self._candidates)
        if self._by_name and self._applicant.external_id and strangers:  # their id tells the two apart
            self._warnings.append(f"another {stored.name} is enrolled, with no id and another face")
            self._stored, self._by_name = None, False
        elif strangers and self._rules.allow_unlike:
            self._overrides["unlike photo"], self._by_name = self._rules.allow_unlike, False
        else:
            detail = f"the face does not match that of the {stored.name} who is enrolled ({stored.id})"
            for index in strangers:
                self._refuse(index, Refusal("namesake", detail))
        return self._stored

    def _was_removed(self) -> bool:
        return any(photo.digest and self._lookup.receipt(self._applicant, photo.digest) for photo in self._photos)

    def _amended(self, stored: Person, draft: Person) -> Person:
        applicant, rules = self._applicant, self._rules
        changes = details.differences(applicant, draft, stored)
        returning = (
            applicant.row and not applicant.row.inactive and (stored.suspension or "").startswith(details.BY_LIST)
        )
        if returning and rules.update and applicant.row and applicant.row.says_active:
            changes["suspended"] = False
        elif stored.suspended and not (applicant.row and applicant.row.inactive):
            self._warnings.append("they are suspended, and stay so")
        restricted = details.restricted(stored, applicant, update=rules.update)
        changes = {field: value for field, value in changes.items() if getattr(restricted, field) != value}
        if self._by_name and self._all_refused():
            raise RefusedError(self._refusals[0].reason, self._refusals[0].detail)
        if changes and not rules.update:
            self._warnings.append(f"the gallery has another {', '.join(changes)}, which stays; --update changes it")
            return restricted
        if changes and self._by_name:
            detail = f"only the name says that this is the enrolled {stored.name}; add their id or a photo of them"
            raise RefusedError("conflict", f"{detail}, or pass --trust-names")
        try:
            return restricted.replace(**changes)
        except GalleryError as error:
            raise RefusedError("invalid", str(error)) from None

    def _restrict(self) -> Person | None:
        """What restricts access is applied even though the rest of a staff list's row is refused."""
        stored, applicant, gallery = self._stored, self._applicant, self._run.gallery
        if stored is None or gallery is None or applicant.row is None:
            return stored
        if self._by_name and any(refusal.reason in ANOTHER_FACE for refusal in self._refusals):
            return stored
        person = details.restricted(stored, applicant, update=self._rules.update and not self._by_name)
        if self._rules.update:
            with_hours = {group for schedule in gallery.schedules() for group in schedule.groups}
            person = details.without_groups(person, applicant, with_hours)
        if person != stored:
            self._store(person)
        return person

    def _sort_photos(self, enrolled: Sequence[str | None]) -> None:
        offered: set[str | None] = set()
        for index, photo in enumerate(self._photos):
            if photo.digest and photo.digest in enrolled:
                self._settled[index] = PhotoOutcome(photo.source, "unchanged")
            elif photo.result is None:
                self._refuse(index, Refusal("removed", "this photo was removed; --allow-removed adds it again"))
            elif isinstance(photo.result, Refusal):
                self._refuse(index, photo.result)
            elif photo.digest in offered:
                self._skip([index], "a copy of an earlier photo")
            else:
                self._candidates[index] = photo.result
                offered.add(photo.digest)

    def _check_record(self, person: Person) -> None:
        """Refuse what the gallery would, so that a dry run tells the same story."""
        stored, gallery = self._stored, self._run.gallery
        if self._candidates and person.withdrew_consent:
            raise RefusedError("no_consent", "they have withdrawn their consent")
        if not self._candidates and person == stored:
            return
        if person.retain_until and person.retain_until <= utc_now():
            raise RefusedError("invalid", "the retention date has passed")
        if person.schedule and not (gallery and gallery.schedule(person.schedule)):
            raise RefusedError(
                "invalid", f"no schedule is called {person.schedule!r}; see `facelatch gallery schedule`"
            )
        if person.card and (holder := self._lookup.card_holder(person.card)) and holder.id != person.id:
            raise RefusedError("conflict", f"the card belongs to {holder.name}")
        if stored and gallery and not self._run.dry_run and gallery.is_the_fleets(stored.id):
            raise RefusedError(
                "invalid", "this door has them from its fleet: make the change at the administration host"
            )

    def _compare_faces(self, person: Person) -> None:
        self._compare_rows()
        found = {index: self._likeness.nearest_other(face, person.id) for index, face in self._candidates.items()}
        lookalikes = {index: other for index, other in found.items() if other}
        names = {other.person_id: self._name_of(other.person_id) for other in lookalikes.values()}
        duplicates = {index: other for index, other in lookalikes.items() if other.is_duplicate}
        if duplicates and self._rules.allow_lookalike:
            self._overrides["look-alike"] = self._rules.allow_lookalike
        elif duplicates:
            other_id, count = Counter(other.person_id for other in duplicates.values()).most_common(1)[0]
            # Refusing only the photos that match would let the same person in again by their poorest one.
            if self._stored is None and 2 * count > len(self._candidates):
                raise RefusedError("already_enrolled", f"this is the face of {names[other_id]}")
            for index, other in duplicates.items():
                self._refuse(index, Refusal("already_enrolled", f"this is the face of {names[other.person_id]}"))

        odd = self._likeness.odd_ones(list(self._candidates.values()), person.id)
        if any(odd) and self._rules.allow_unlike:
            self._overrides["unlike photo"] = self._rules.allow_unlike
        else:
            for index in [index for index, is_odd in zip(self._candidates, odd, strict=True) if is_odd]:
                self._refuse(index, Refusal("unlike_other_photos", "the face is unlike their other photos"))
        confusable = {names[other.person_id] for index, other in lookalikes.items() if index in self._candidates}
        self._warnings += [f"looks like {name}; check that they are two people" for name in sorted(confusable)]

    def _compare_rows(self) -> None:
        """Rows that share only a name are one person if their faces say so."""
        rows: dict[str, list[Portrait]] = {}
        for index, face in self._candidates.items():
            rows.setdefault(self._applicant.photos[index].joined_from or self._applicant.source, []).append(face)
        (first, faces), *others = list(rows.items()) or [("", [])]
        for source, theirs in others:
            if not (self._rules.trust_names or self._likeness.any_same(faces, theirs)):
                detail = f"{first} and {source} have the same name and different faces; give each person an id"
                raise RefusedError("conflict", detail)
            faces += theirs

    def _keep_best(self, room: int) -> None:
        ranked = sorted(self._candidates, key=lambda index: -self._candidates[index].quality.score)
        self._skip(ranked[room:], f"a person can have {MAX_TEMPLATES} templates")

    def _stands_without_photo(self, person: Person) -> bool:
        """Whether the details count although no face is added."""
        stored = self._stored
        if not self._all_refused():
            return stored is not None or bool(person.without_face and person.card)
        if stored is None or person == stored or self._applicant.row is None:
            return False
        # A row with a mistyped id must not rename the person who has that id, or give them its card.
        return person.name == stored.name and not any(refusal.reason in ANOTHER_FACE for refusal in self._refusals)

    def _take_room(self) -> None:
        if self._run.room == 0 and not self._rules.allow_large:
            raise RefusedError("gallery_full", TOO_MANY)
        if self._run.room is not None:
            self._run.room -= 1

    def _store(self, person: Person) -> None:
        gallery, faces = self._run.gallery, {str(self._photos[i].digest): face for i, face in self._candidates.items()}
        if self._rules.allow_occluded and any(face.pattern != CLEAR for face in faces.values()):
            self._overrides["occluded photo"] = self._rules.allow_occluded
        if self._run.dry_run or gallery is None:
            self._lookup.pretend(person)
        else:
            note = "; ".join(f"{what} allowed: {why}" for what, why in self._overrides.items())
            templates = [_template(face, digest, gallery.keep_crops) for digest, face in faces.items()]
            Editor(gallery, note=note or None).store(person, templates, new=self._stored is None)
            for digest in faces:
                self._lookup.write_receipt(self._applicant, digest, person)
        for index, face in self._candidates.items():
            self._likeness.add(person.id, face)
            quality = round(face.quality.score, 2)
            self._settled[index] = PhotoOutcome(self._photos[index].source, "added", quality=quality)

    def _all_refused(self) -> bool:
        return {photo.status for photo in self._settled.values()} == {"refused"} and not self._candidates

    def _skip(self, indexes: list[int], why: str) -> None:
        for index in indexes:
            self._candidates.pop(index, None)
            self._settled[index] = PhotoOutcome(self._photos[index].source, "skipped", detail=why)

    def _refuse(self, index: int, refusal: Refusal) -> None:
        self._candidates.pop(index, None)
        self._refusals.append(refusal)
        self._settled[index] = PhotoOutcome(self._photos[index].source, "refused", refusal.reason, refusal.detail)

    def _name_of(self, person_id: str) -> str:
        person = self._lookup.person(person_id)
        if person is None:  # a dry run holds no lock
            return "somebody who has just been removed"
        return f"{person.name} (id {person.external_id})" if person.external_id else person.name

    def _outcome(self, person: Person | None, status: Status, refusal: Refusal | None = None) -> Outcome:
        applicant, stored = self._applicant, self._stored
        return Outcome(
            source=applicant.source,
            name=person.name if person and not refusal else applicant.name,
            external_id=person.external_id if person and not refusal else applicant.external_id,
            id=person.id if person and (stored or not self._run.dry_run) else None,
            status=status,
            reason=refusal.reason if refusal else None,
            detail=refusal.detail
            if refusal
            else (applicant.row and status == "skipped" and applicant.row.inactive) or None,
            photos=tuple(self._settled[index] for index in sorted(self._settled)),
            warnings=tuple(self._warnings),
            changes=details.describe_changes(stored, person) if stored and person else (),
        )


def _template(portrait: Portrait, digest: str, keep_crop: bool) -> Template:
    file = io.BytesIO()
    if keep_crop:
        Image.fromarray(portrait.crop[..., ::-1]).save(file, "PNG", compress_level=1)
    return Template.from_map(
        portrait.map,
        pattern=portrait.pattern,
        quality=portrait.quality.score,
        crop=file.getvalue() or None,
        source_digest=digest,
    )
