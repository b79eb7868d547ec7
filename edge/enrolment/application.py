"""Decides on one applicant: who they are, what their record becomes, and which faces join it."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge.enrolment import details
from edge.enrolment.agreement import Agreement
from edge.enrolment.lookalikes import Lookalikes
from edge.enrolment.lookup import Lookup
from edge.enrolment.photo_review import PhotoReview
from edge.enrolment.photos import CheckedPhoto
from edge.enrolment.records import Applicant, Outcome, Refusal, RefusedError, Rules, Status
from edge.errors import GalleryError
from edge.gallery.capacity import TOO_MANY
from edge.gallery.editor import Editor
from edge.gallery.records import Person, Template, utc_now
from edge.gallery.store import FROM_THE_FLEET, Gallery


@dataclass
class Run:
    """What the applicants of one enrolment or import share."""

    gallery: Gallery | None
    lookup: Lookup
    lookalikes: Lookalikes
    agreement: Agreement
    rules: Rules
    dry_run: bool
    room: int | None = None  # how many more people can have a face before the door asks everybody for a card


class Application:
    """Any step may refuse it, by raising RefusedError. Nothing is stored before the last."""

    def __init__(self, applicant: Applicant, photos: Sequence[CheckedPhoto], run: Run) -> None:
        self._applicant, self._photos, self._run = applicant, photos, run
        self._lookup, self._rules = run.lookup, run.rules
        self._review = PhotoReview(photos, run.lookalikes, run.agreement, run.rules)
        self._stored: Person | None = None
        self._by_name = False  # nothing but the name says that the applicant is the stored person
        self._warnings: list[str] = []

    def decide(self) -> Outcome:
        try:
            return self._enrol()
        except RefusedError as error:
            self._review.refuse_the_rest(error.refusal)
            return self._outcome(self._store_restrictions(), "refused", error.refusal)

    def _enrol(self) -> Outcome:
        applicant, review = self._applicant, self._review
        self._identify()
        if self._stored is None and applicant.has_left and not applicant.refusal:
            return self._outcome(None, "skipped")
        enrolled = self._sort_photos()
        person = self._record()
        self._check_faces(person, enrolled)
        if not review.candidates and not self._stands_without_photo(person):
            first = next(iter(review.refusals), Refusal("no_photo", "there is no photo"))
            raise RefusedError(first.reason, first.detail)
        if not review.candidates and person == self._stored:
            return self._outcome(person, "unchanged")
        if review.candidates and not enrolled:
            self._take_room()
        self._store(person)
        return self._outcome(person, "updated" if self._stored else "added")

    def _identify(self) -> None:
        applicant = self._applicant
        try:
            draft = Person(name=applicant.name or "-", external_id=applicant.external_id)
        except GalleryError:  # it is refused later, with the rest of the record
            return
        if found := self._lookup.find(applicant, draft, [photo.digest for photo in self._photos if photo.digest]):
            self._stored, self._by_name = found.person, found.by_name and not self._rules.trust_names

    def _sort_photos(self) -> list[Template]:
        """Returns those that the person has already."""
        enrolled = self._lookup.photos_of(self._stored) if self._stored else []
        self._review.begin([template.source_digest for template in enrolled])
        if self._stored and self._by_name:
            self._check_namesake(self._stored)
        return enrolled if self._stored else []

    def _check_namesake(self, stored: Person) -> None:
        """Under a name alone, a face is added only if the door would take it for that person."""
        review = self._review
        strangers = review.strangers_to(stored)
        if strangers and len(strangers) == len(review.candidates) and self._applicant.external_id:
            self._warnings.append(f"another {stored.name} is enrolled, with no id and another face")
            self._stored = None
        else:
            detail = f"the face does not match that of the {stored.name} who is enrolled ({stored.id})"
            review.refuse_unlike(strangers, Refusal("namesake", detail))
        self._by_name = not review.candidates

    def _record(self) -> Person:
        """As it is to be stored."""
        applicant, stored, row = self._applicant, self._stored, self._applicant.row
        if applicant.refusal and not (stored and applicant.refusal.reason == "no_consent"):
            raise RefusedError(applicant.refusal.reason, applicant.refusal.detail)
        draft = details.draft_person(applicant)
        receipts = (photo.digest and self._lookup.receipt(applicant, photo.digest) for photo in self._photos)
        if stored is None and not self._rules.allow_removed and any(receipts):
            raise RefusedError("removed", "they were removed from this gallery; --allow-removed enrols them again")
        person = self._amended(stored, draft) if stored else draft
        if row and (row.inactive or row.refuses_consent):
            self._review.skip(list(self._review.candidates), "they have left, or do not consent")
        if self._review.candidates or person != stored:
            self._check_record(person)
        return person

    def _amended(self, stored: Person, draft: Person) -> Person:
        applicant, rules, review = self._applicant, self._rules, self._review
        changes = details.differences(applicant, draft, stored)
        if rules.update and details.is_back(stored, applicant):
            changes["suspended"] = False
        elif stored.suspended and not applicant.has_left:
            self._warnings.append("they are suspended, and stay so")
        restricted = details.restricted(stored, applicant, update=rules.update)
        changes = {field: value for field, value in changes.items() if getattr(restricted, field) != value}
        if self._by_name and review.all_refused:
            raise RefusedError(review.refusals[0].reason, review.refusals[0].detail)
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

    def _check_record(self, person: Person) -> None:
        """Refuse what the gallery would, so that a dry run tells the same story."""
        gallery = self._run.gallery
        if self._review.candidates and person.withdrew_consent:
            raise RefusedError("no_consent", "they have withdrawn their consent")
        if person.retain_until and person.retain_until <= utc_now():
            raise RefusedError("invalid", "the retention date has passed")
        if person.schedule and not (gallery and gallery.schedule(person.schedule)):
            raise RefusedError(
                "invalid", f"no schedule is called {person.schedule!r}; see `facelatch gallery schedule`"
            )
        if person.card and (holder := self._lookup.card_holder(person.card)) and holder.id != person.id:
            raise RefusedError("conflict", f"the card belongs to {holder.name}")
        if gallery and gallery.is_the_fleets(person.id):
            raise RefusedError("invalid", FROM_THE_FLEET)

    def _check_faces(self, person: Person, enrolled: list[Template]) -> None:
        self._review.check_rows(self._applicant)
        lookalikes = self._review.check_faces(person, enrolled, self._lookup.name_of, is_new=self._stored is None)
        self._warnings += [f"looks like {name}; check that they are two people" for name in sorted(lookalikes)]
        self._review.keep_best(len(enrolled))

    def _stands_without_photo(self, person: Person) -> bool:
        """Whether the details count although no face is added."""
        stored = self._stored
        if not self._review.all_refused:
            return stored is not None or bool(person.without_face and person.card)
        if stored is None or person == stored or self._applicant.row is None:
            return False
        # A row with a mistyped id must not rename the person who has that id, or give them its card.
        return person.name == stored.name and not self._review.shows_another_face

    def _take_room(self) -> None:
        if self._run.room == 0 and not self._rules.allow_large:
            raise RefusedError("gallery_full", TOO_MANY)
        if self._run.room is not None:
            self._run.room -= 1

    def _store(self, person: Person) -> None:
        gallery, review = self._run.gallery, self._review
        if self._run.dry_run or gallery is None:
            self._lookup.pretend(person)
        else:
            faces = {str(self._photos[index].digest): face for index, face in review.candidates.items()}
            templates = [face.template(digest, gallery.keep_crops) for digest, face in faces.items()]
            Editor(gallery, note=review.note).store(person, templates, new=self._stored is None)
            for digest in faces:
                self._lookup.write_receipt(self._applicant, digest, person)
        review.mark_added(person)

    def _store_restrictions(self) -> Person | None:
        """What restricts access is applied even though the rest of a staff list's row is refused."""
        stored, applicant, gallery = self._stored, self._applicant, self._run.gallery
        if stored is None or gallery is None or applicant.row is None or gallery.is_the_fleets(stored.id):
            return stored
        if self._by_name and self._review.shows_another_face:
            return stored
        person = details.restricted(stored, applicant, update=self._rules.update and not self._by_name)
        if self._rules.update:
            with_hours = {group for schedule in gallery.schedules() for group in schedule.groups}
            person = details.without_groups(person, applicant, with_hours)
        if person != stored:
            self._store(person)
        return person

    def _outcome(self, person: Person | None, status: Status, refusal: Refusal | None = None) -> Outcome:
        applicant, stored = self._applicant, self._stored
        named = person if person and not refusal else applicant
        why_skipped = applicant.row.inactive if applicant.row and status == "skipped" else None
        return Outcome(
            source=applicant.source,
            name=named.name,
            external_id=named.external_id,
            id=person.id if person and (stored or not self._run.dry_run) else None,
            status=status,
            reason=refusal.reason if refusal else None,
            detail=refusal.detail if refusal else why_skipped,
            photos=self._review.outcomes,
            warnings=tuple(self._warnings),
            changes=details.describe_changes(stored, person) if stored and person else (),
        )
