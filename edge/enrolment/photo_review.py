"""What becomes of each of one applicant's photos."""

from collections import Counter
from collections.abc import Callable, Sequence

from edge.bundle.patterns import CLEAR
from edge.enrolment.agreement import Agreement
from edge.enrolment.lookalikes import Lookalike, Lookalikes
from edge.enrolment.photos import CheckedPhoto
from edge.enrolment.records import ANOTHER_FACE, Applicant, PhotoOutcome, Portrait, Refusal, RefusedError, Rules
from edge.gallery.records import MAX_TEMPLATES, Person, Template


class PhotoReview:
    """Photos start as candidates, and each check settles some. Those that are left at the end are to be stored."""

    def __init__(
        self, photos: Sequence[CheckedPhoto], lookalikes: Lookalikes, agreement: Agreement, rules: Rules
    ) -> None:
        self._photos, self._lookalikes, self._agreement, self._rules = photos, lookalikes, agreement, rules
        self._settled: dict[int, PhotoOutcome] = {}  # by position in `photos`, as is the next
        self._overrides: dict[str, str] = {}
        self.candidates: dict[int, Portrait] = {}
        self.refusals: list[Refusal] = []

    @property
    def outcomes(self) -> tuple[PhotoOutcome, ...]:
        return tuple(self._settled[index] for index in sorted(self._settled))

    @property
    def all_refused(self) -> bool:
        return {photo.status for photo in self._settled.values()} == {"refused"} and not self.candidates

    @property
    def shows_another_face(self) -> bool:
        return any(refusal.reason in ANOTHER_FACE for refusal in self.refusals)

    @property
    def note(self) -> str | None:
        """The overrides that were needed, for the audit log."""
        overrides = dict(self._overrides)
        if self._rules.allow_occluded and any(face.pattern != CLEAR for face in self.candidates.values()):
            overrides["occluded photo"] = self._rules.allow_occluded
        return "; ".join(f"{what} allowed: {why}" for what, why in overrides.items()) or None

    def begin(self, enrolled_digests: Sequence[str | None]) -> None:
        """Settle the photos that are enrolled already, unfit, or given twice."""
        offered: set[str | None] = set()
        for index, photo in enumerate(self._photos):
            if photo.digest and photo.digest in enrolled_digests:
                self._settled[index] = PhotoOutcome(photo.source, "unchanged")
            elif photo.result is None:
                self._refuse([index], Refusal("removed", "this photo was removed; --allow-removed adds it again"))
            elif isinstance(photo.result, Refusal):
                self._refuse([index], photo.result)
            elif photo.digest in offered:
                self.skip([index], "a copy of an earlier photo")
            else:
                self.candidates[index] = photo.result
                offered.add(photo.digest)

    def strangers_to(self, person: Person) -> list[int]:
        """The candidates that the door would not take for this person."""
        them = Lookalike(person.id, is_duplicate=True)
        return [index for index, face in self.candidates.items() if self._lookalikes.nearest(face) != them]

    def refuse_unlike(self, indexes: list[int], refusal: Refusal) -> None:
        if indexes and self._rules.allow_unlike:
            self._overrides["unlike photo"] = self._rules.allow_unlike
        else:
            self._refuse(indexes, refusal)

    def check_rows(self, applicant: Applicant) -> None:
        """Rows that share only a name are one person if their faces say so."""
        rows: dict[str, list[Portrait]] = {}
        for index, face in self.candidates.items():
            rows.setdefault(applicant.photos[index].joined_from or applicant.source, []).append(face)
        (first, faces), *others = list(rows.items()) or [("", [])]
        for source, theirs in others:
            if not (self._rules.trust_names or self._agreement.any_same(faces, theirs)):
                detail = f"{first} and {source} have the same name and different faces; give each person an id"
                raise RefusedError("conflict", detail)
            faces += theirs

    def check_faces(
        self, person: Person, enrolled: Sequence[Template], name_of: Callable[[str], str], *, is_new: bool
    ) -> set[str]:
        """Refuse other people's faces. Returns the names of those whom the door might still take this person for."""
        nearest = {index: self._lookalikes.nearest(face, without=person.id) for index, face in self.candidates.items()}
        duplicates = {index: other.person_id for index, other in nearest.items() if other and other.is_duplicate}
        if duplicates and self._rules.allow_lookalike:
            self._overrides["look-alike"] = self._rules.allow_lookalike
        elif duplicates:
            commonest, count = Counter(duplicates.values()).most_common(1)[0]
            # Refusing only the photos that match would let the same person in again by their poorest one.
            if is_new and 2 * count > len(self.candidates):
                raise RefusedError("already_enrolled", f"this is the face of {name_of(commonest)}")
            for index, other_id in duplicates.items():
                self._refuse([index], Refusal("already_enrolled", f"this is the face of {name_of(other_id)}"))
        is_odd = self._agreement.odd_ones(list(self.candidates.values()), enrolled)
        odd = [index for index, unlike in zip(self.candidates, is_odd, strict=True) if unlike]
        self.refuse_unlike(odd, Refusal("unlike_other_photos", "the face is unlike their other photos"))
        return {name_of(other.person_id) for index in self.candidates if (other := nearest[index])}

    def keep_best(self, enrolled: int) -> None:
        ranked = sorted(self.candidates, key=lambda index: -self.candidates[index].quality.score)
        self.skip(ranked[MAX_TEMPLATES - enrolled :], f"a person can have {MAX_TEMPLATES} templates")

    def mark_added(self, person: Person) -> None:
        if self.candidates:
            self._lookalikes.add(person.id, self.candidates.values())
        for index, face in self.candidates.items():
            quality = round(face.quality.score, 2)
            self._settled[index] = PhotoOutcome(self._photos[index].source, "added", quality=quality)

    def refuse_the_rest(self, refusal: Refusal) -> None:
        self._refuse([index for index in range(len(self._photos)) if index not in self._settled], refusal)

    def skip(self, indexes: list[int], why: str) -> None:
        for index in indexes:
            self.candidates.pop(index, None)
            self._settled[index] = PhotoOutcome(self._photos[index].source, "skipped", detail=why)

    def _refuse(self, indexes: list[int], refusal: Refusal) -> None:
        for index in indexes:
            self.candidates.pop(index, None)
            self.refusals.append(refusal)
            self._settled[index] = PhotoOutcome(self._photos[index].source, "refused", refusal.reason, refusal.detail)
