"""The paperwork of enrolment: who an applicant is, what their record becomes, and which photos came in before."""

import hmac
import io
import unicodedata
from collections.abc import Sequence

from PIL import Image

from edge.enrolment.records import Applicant, Portrait, Reason, Refusal
from edge.errors import GalleryError
from edge.gallery.records import Person, Template, card_value, utc_now
from edge.gallery.store import Gallery


class RefusedError(Exception):
    """Ends one applicant's enrolment. It never leaves this package."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.refusal = Refusal(reason, detail)


class Register:
    """Serves one run. In a dry run it remembers what it would have written, and there may be no gallery."""

    def __init__(self, gallery: Gallery | None, *, dry_run: bool) -> None:
        self._gallery, self.dry_run = gallery, dry_run
        self._receipt_key = gallery.subkey("enrolment receipts") if gallery else b""
        self._space = gallery.feature_space if gallery else ""
        self._unwritten: dict[str, Person] = {}
        self._unwritten_cards: dict[int, Person] = {}

    def receipt(self, applicant: Applicant, digest: str) -> str | None:
        """The id of the person to whom this photo was once added under this name or external id.

        A receipt is a keyed hash and a random id. It outlives the person, so that an old folder cannot bring them back.
        """
        found = self._gallery.state(self._receipt_name(applicant, digest)) if self._gallery else None
        return found.decode().split()[0] if found else None

    def is_settled(self, applicant: Applicant, digest: str) -> bool:
        """Whether this photo went in under the present trunk: it is enrolled still, or was removed on purpose."""
        found = self._gallery.state(self._receipt_name(applicant, digest)) if self._gallery else None
        return found is not None and found.decode().endswith(self._space)

    def person(self, person_id: str) -> Person | None:
        return self._unwritten.get(person_id) or (self._gallery.person(person_id) if self._gallery else None)

    def digests(self, person: Person) -> list[str | None]:
        templates = self._gallery.templates_of(person.id) if self._gallery else []
        return [template.source_digest for template in templates]

    def look_up(self, applicant: Applicant, draft: Person, digests: Sequence[str]) -> Person | None:
        """The stored person whom the applicant means, if any."""
        if applicant.person_id is not None:
            if (person := self.person(applicant.person_id)) is None:
                raise RefusedError("invalid", f"nobody has the id {applicant.person_id[:64]!r}")
            return person
        if self._gallery is None:
            return None
        if draft.external_id and (person := self._gallery.person_by_external_id(draft.external_id)):
            if applicant.namesake:
                raise RefusedError("conflict", f"the external id belongs to {person.name} ({person.id})")
            return person
        if applicant.namesake:
            return None
        for digest in digests:  # finds those renamed since, and tells namesakes apart
            if (person_id := self.receipt(applicant, digest)) and (person := self.person(person_id)):
                return person
        named = [person for person in self._gallery.people_named(draft.name) if person.name == draft.name]
        if draft.external_id:  # somebody who came from a folder gets their id from a later CSV with the same photo
            same = (one for one in named if not one.external_id and set(self.digests(one)) & set(digests))
            return next(same, None)
        if len(named) > 1:
            raise RefusedError("conflict", f"{len(named)} people have this name; say which by their id")
        return next(iter(named), None)

    def check(self, person: Person) -> None:
        """Refuse what the gallery would, so that a dry run tells the same story."""
        if person.consent and person.consent.withdrawn_at:
            raise RefusedError("no_consent", "they have withdrawn their consent")
        if person.retain_until and person.retain_until <= utc_now():
            raise RefusedError("invalid", "the retention date has passed")
        if person.schedule and not (self._gallery and self._gallery.schedule(person.schedule)):
            raise RefusedError(
                "invalid", f"no schedule is called {person.schedule!r}; see `facelatch gallery schedule`"
            )
        if person.card:
            holder = self._unwritten_cards.get(card_value(person.card))
            if not holder and self._gallery and (stored := self._gallery.person_by_card(person.card)):
                holder = None if stored.id in self._unwritten else stored
            if holder and holder.id != person.id:
                raise RefusedError("conflict", f"the card belongs to {holder.name}")

    def write(
        self, applicant: Applicant, stored: Person | None, person: Person, faces: dict[str, Portrait], note: str | None
    ) -> None:
        """`faces` are by their photos' digests."""
        gallery = self._gallery
        if self.dry_run or gallery is None:
            self._unwritten[person.id] = person
            if person.card:
                self._unwritten_cards[card_value(person.card)] = person
            return
        keep_crops = gallery.keep_crops
        templates = [_template(portrait, digest, keep_crops) for digest, portrait in faces.items()]
        if stored is None:
            gallery.add_person(person, templates, note=note)
        elif templates:
            gallery.add_templates(person.id, templates, note=note)
        if stored is not None and person != stored:
            gallery.update_person(person)
        for digest in faces:
            gallery.set_state(self._receipt_name(applicant, digest), f"{person.id} {self._space}".encode())

    def _receipt_name(self, applicant: Applicant, digest: str) -> str:
        message = f"{digest} {identity(applicant)}".encode(errors="surrogatepass")
        return "receipt " + hmac.digest(self._receipt_key, message, "sha256")[:16].hex()


def identity(applicant: Applicant) -> str:
    """Equal for two entries of one import that mean the same person."""
    label = f"id {applicant.external_id}" if applicant.external_id else f"name {applicant.name}"
    return " ".join(unicodedata.normalize("NFC", label).split())


def draft_person(applicant: Applicant) -> Person:
    try:
        return Person(name=applicant.name, external_id=applicant.external_id, **applicant.details)
    except GalleryError as error:
        raise RefusedError("invalid", str(error)) from None


def differences(applicant: Applicant, draft: Person, stored: Person) -> dict[str, object]:
    """The fields that the applicant would change. Consent that is on record, and a suspension, are never among them."""
    fields = {*applicant.details, *(["name", "external_id"] if draft.external_id else [])} - {"suspended"}
    if stored.consent:
        fields.discard("consent")
    return {field: getattr(draft, field) for field in sorted(fields) if getattr(draft, field) != getattr(stored, field)}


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
