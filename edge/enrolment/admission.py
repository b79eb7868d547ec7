"""Decides what becomes of one applicant and each of their photos."""

from collections import Counter
from collections.abc import Sequence

from edge.bundle.patterns import CLEAR
from edge.enrolment.examiners import Finding
from edge.enrolment.likeness import Likeness
from edge.enrolment.records import Applicant, Outcome, PhotoOutcome, Portrait, Refusal, Rules, Status
from edge.enrolment.register import RefusedError, Register, differences, draft_person
from edge.errors import GalleryError
from edge.gallery.records import MAX_TEMPLATES, Person


class Admission:
    """Photos start as candidates, and each check settles some. Those left at the end are stored."""

    def __init__(
        self, applicant: Applicant, findings: Sequence[Finding], register: Register, likeness: Likeness, rules: Rules
    ) -> None:
        self._applicant, self._findings = applicant, findings
        self._register, self._likeness, self._rules = register, likeness, rules
        self._stored: Person | None = None
        self._candidates: dict[int, Portrait] = {}  # by position in `findings`
        self._settled: dict[int, PhotoOutcome] = {}
        self._refusals: list[Refusal] = []
        self._warnings: list[str] = []
        self._overrides: dict[str, str] = {}

    def decide(self) -> Outcome:
        try:
            return self._admit()
        except RefusedError as error:
            refusal = error.refusal
        for index in range(len(self._findings)):
            if index not in self._settled:
                self._refuse(index, refusal)
        return self._outcome(self._stored, "refused", refusal)

    def _admit(self) -> Outcome:
        applicant, register = self._applicant, self._register
        if applicant.refusal:
            raise RefusedError(applicant.refusal.reason, applicant.refusal.detail)
        draft = draft_person(applicant)
        digests = [finding.digest for finding in self._findings if finding.digest]
        stored = self._stored = register.look_up(applicant, draft, digests)
        if stored is None and not self._rules.allow_removed and any(register.receipt(applicant, d) for d in digests):
            raise RefusedError("removed", "they were removed from this gallery; --allow-removed enrols them again")
        person = self._amended(stored, draft) if stored else draft
        enrolled = register.digests(stored) if stored else []
        self._sort_photos(enrolled)
        if self._candidates or person != stored:
            register.check(person)
        self._compare_faces(person)
        self._keep_best(MAX_TEMPLATES - len(enrolled))
        if not self._candidates and person == stored and not self._all_refused():
            return self._outcome(stored, "unchanged")
        if not self._candidates and (stored is None or person == stored or self._may_be_somebody_else(person, stored)):
            first = next(iter(self._refusals), Refusal("no_photo", "there is no photo"))
            raise RefusedError(first.reason, first.detail)
        self._store(person)
        return self._outcome(person, "updated" if stored else "added")

    def _amended(self, stored: Person, draft: Person) -> Person:
        if stored.suspended:
            self._warnings.append("they are suspended, and stay so")
        changes = differences(self._applicant, draft, stored)
        if changes and not self._rules.update:
            self._warnings.append(f"the gallery has another {', '.join(changes)}, which stays; --update changes it")
            return stored
        try:
            return stored.replace(**changes)
        except GalleryError as error:
            raise RefusedError("invalid", str(error)) from None

    def _sort_photos(self, enrolled: Sequence[str | None]) -> None:
        offered: set[str | None] = set()
        for index, finding in enumerate(self._findings):
            if finding.digest and finding.digest in enrolled:
                self._settled[index] = PhotoOutcome(finding.source, "unchanged")
            elif finding.result is None:
                self._refuse(index, Refusal("removed", "this photo was removed; --allow-removed adds it again"))
            elif isinstance(finding.result, Refusal):
                self._refuse(index, finding.result)
            elif finding.digest in offered:
                self._settled[index] = PhotoOutcome(finding.source, "skipped", detail="a copy of an earlier photo")
            else:
                self._candidates[index] = finding.result
                offered.add(finding.digest)

    def _compare_faces(self, person: Person) -> None:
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

    def _keep_best(self, room: int) -> None:
        for index in sorted(self._candidates, key=lambda index: -self._candidates[index].quality.score)[room:]:
            del self._candidates[index]
            detail = f"a person can have {MAX_TEMPLATES} templates"
            self._settled[index] = PhotoOutcome(self._findings[index].source, "skipped", detail=detail)

    def _store(self, person: Person) -> None:
        if self._rules.allow_occluded and any(face.pattern != CLEAR for face in self._candidates.values()):
            self._overrides["occluded photo"] = self._rules.allow_occluded
        note = "; ".join(f"{what} allowed: {why}" for what, why in self._overrides.items())
        faces = {str(self._findings[index].digest): face for index, face in self._candidates.items()}
        self._register.write(self._applicant, self._stored, person, faces, note or None)
        for index, face in self._candidates.items():
            self._likeness.add(person.id, face.embedding * face.length, face.pattern)
            quality = round(face.quality.score, 2)
            self._settled[index] = PhotoOutcome(self._findings[index].source, "added", quality=quality)

    def _all_refused(self) -> bool:
        return {photo.status for photo in self._settled.values()} == {"refused"}

    def _may_be_somebody_else(self, person: Person, stored: Person) -> bool:
        """A row with a mistyped id must not rename the person who has that id, or give them its card."""
        reasons = {refusal.reason for refusal in self._refusals}
        other_face = bool(reasons & {"already_enrolled", "unlike_other_photos"})
        return self._all_refused() and (other_face or person.name != stored.name)

    def _refuse(self, index: int, refusal: Refusal) -> None:
        self._candidates.pop(index, None)
        self._refusals.append(refusal)
        self._settled[index] = PhotoOutcome(self._findings[index].source, "refused", refusal.reason, refusal.detail)

    def _name_of(self, person_id: str) -> str:
        person = self._register.person(person_id)
        if person is None:  # a dry run holds no lock
            return "somebody who has just been removed"
        return f"{person.name} (id {person.external_id})" if person.external_id else person.name

    def _outcome(self, person: Person | None, status: Status, refusal: Refusal | None = None) -> Outcome:
        applicant = self._applicant
        return Outcome(
            source=applicant.source,
            name=person.name if person and not refusal else applicant.name,
            external_id=person.external_id if person and not refusal else applicant.external_id,
            id=person.id if person and (self._stored or not self._register.dry_run) else None,
            status=status,
            reason=refusal.reason if refusal else None,
            detail=refusal.detail if refusal else None,
            photos=tuple(self._settled[index] for index in sorted(self._settled)),
            warnings=tuple(self._warnings),
        )
