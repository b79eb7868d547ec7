"""Who an applicant is. An id says so, and so does a photo that was enrolled before. A name alone does not."""

import hmac
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from edge.enrolment.records import Applicant, RefusedError
from edge.gallery.cards import card_value
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery


class Found(NamedTuple):
    person: Person
    by_name: bool = False  # so it may be a namesake, until the face shows otherwise


class Lookup:
    """Serves one run. In a dry run it answers as if the run's changes had been stored, and there may be no gallery."""

    def __init__(self, gallery: Gallery | None) -> None:
        self._gallery = gallery
        self._receipt_key = gallery.subkey("enrolment receipts") if gallery else b""
        self._space = gallery.feature_space if gallery else ""
        self._unwritten: dict[str, Person] = {}
        self._unwritten_cards: dict[int, str] = {}

    def find(self, applicant: Applicant, draft: Person, digests: Sequence[str]) -> Found | None:
        if applicant.person_id is not None:
            if (person := self.person(applicant.person_id)) is None:
                raise RefusedError("invalid", f"nobody has the id {applicant.person_id[:64]!r}")
            return Found(person)
        if self._gallery is None:
            return None
        if draft.external_id and (person := self._gallery.person_by_external_id(draft.external_id)):
            if applicant.namesake:
                raise RefusedError("conflict", f"the external id belongs to {person.name} ({person.id})")
            return Found(self._latest(person))
        if applicant.namesake:
            return None
        for digest in digests:  # finds those renamed since, and tells namesakes apart
            if (person_id := self.receipt(applicant, digest)) and (person := self.person(person_id)):
                return Found(person)
        named = [self._latest(person) for person in self._gallery.people_named(draft.name)]
        if draft.external_id:  # somebody who came from a folder gets their id from a later staff list
            named = [person for person in named if not person.external_id]
        for person in named:
            if any(template.source_digest in digests for template in self.photos_of(person)):
                return Found(person)
        if len(named) > 1 and not draft.external_id:
            raise RefusedError("conflict", f"{len(named)} people have this name; say which by their id")
        return Found(named[0], by_name=True) if len(named) == 1 else None

    def person(self, person_id: str) -> Person | None:
        return self._unwritten.get(person_id) or (self._gallery.person(person_id) if self._gallery else None)

    def name_of(self, person_id: str) -> str:
        if (person := self.person(person_id)) is None:  # a dry run holds no lock
            return "somebody who has just been removed"
        return f"{person.name} (id {person.external_id})" if person.external_id else person.name

    def card_holder(self, card: str) -> Person | None:
        stored = self._gallery.person_by_card(card) if self._gallery else None
        value = card_value(card)
        holders = (self._unwritten.get(self._unwritten_cards.get(value, "")), stored and self._latest(stored))
        return next((one for one in holders if one and one.card and card_value(one.card) == value), None)

    def photos_of(self, person: Person) -> list[Template]:
        """Their templates, less the looks that a door has learned."""
        templates = self._gallery.templates_of(person.id) if self._gallery else []
        return [template for template in templates if template.origin == "photo"]

    def pretend(self, person: Person) -> None:
        """For a dry run, in place of storing them."""
        self._unwritten[person.id] = person
        if person.card:
            self._unwritten_cards[card_value(person.card)] = person.id

    def receipt(self, applicant: Applicant, digest: str) -> str | None:
        """The id of the person to whom this photo was once added under this name or external id.

        A receipt is a keyed hash and a random id. It outlives the person, so that an old folder cannot bring them back.
        """
        return self._receipt(applicant, digest)[0] or None

    def is_settled(self, applicant: Applicant, digest: str) -> bool:
        """Whether this photo went in under the present trunk: it is enrolled still, or was removed on purpose."""
        return bool(self._gallery) and self._receipt(applicant, digest)[2] == self._space

    def write_receipt(self, applicant: Applicant, digest: str, person: Person) -> None:
        assert self._gallery
        self._gallery.set_state(self._receipt_name(applicant, digest), f"{person.id} {self._space}".encode())

    def _latest(self, person: Person) -> Person:
        return self._unwritten.get(person.id, person)

    def _receipt(self, applicant: Applicant, digest: str) -> tuple[str, str, str]:
        found = self._gallery.state(self._receipt_name(applicant, digest)) if self._gallery else None
        return (found or b"").decode().partition(" ")

    def _receipt_name(self, applicant: Applicant, digest: str) -> str:
        message = f"{digest} {identity(applicant)}".encode(errors="surrogatepass")
        return "receipt " + hmac.digest(self._receipt_key, message, "sha256")[:16].hex()


def identity(applicant: Applicant) -> str:
    """Equal for two entries of one import that may mean the same person."""
    label = f"id {applicant.external_id}" if applicant.external_id else f"name {applicant.name}"
    return " ".join(unicodedata.normalize("NFC", label).split())
