"""Makes a gallery follow a staff list: first all that takes access away, at once, and then an ordinary import."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from edge.enrolment import details
from edge.enrolment.enroller import DEFAULT_RULES, Enroller
from edge.enrolment.lookup import Lookup
from edge.enrolment.records import ANOTHER_FACE, Applicant, Outcome, Refusal, RefusedError, Rules, Status
from edge.enrolment.staff_list import StaffList
from edge.errors import ConfirmationError, GalleryError
from edge.gallery.cards import card_value
from edge.gallery.editor import Editor
from edge.gallery.records import Person, clean_text, utc_now

# An empty cell clears these, where the list has their column. A retention date and consent are the site's to clear.
_EMPTY = {"card": None, "groups": (), "schedule": None, "valid_from": None, "valid_until": None, "without_face": None}


class Sync:
    """The plan is made at once, and nothing changes before `run`.

    The photos of people who are enrolled already are read only with `rules.update`, or if their name has changed.
    """

    def __init__(self, enroller: Enroller, staff: StaffList, rules: Rules = DEFAULT_RULES) -> None:
        self._enroller, self._gallery, self._rules = enroller, enroller.gallery, rules
        self._stored = {person.id: person for person in self._gallery.people()} if self._gallery else {}
        applicants = [_as_the_whole_truth(applicant, staff.fields) for applicant in staff.applicants]
        self._rows = self._settle_cards(list(zip(applicants, self._match(applicants), strict=True)))
        self._restricted = self._restrictions()
        self.question: str | None = None  # why it needs confirming, if it does
        try:
            if self._gallery:
                Editor(self._gallery).check_sweep(self._final_records())
        except ConfirmationError as error:
            self.question = str(error)

    def __len__(self) -> int:
        """About how many outcomes there will be."""
        return len(self._rows) + len(self._restricted.keys() - {person.id for _, person in self._rows if person})

    def run(self, *, dry_run: bool = False, confirmed: bool = False, actor: str | None = None) -> Iterator[Outcome]:
        """An outcome for each person who is newly missing from the list, and then one for each row."""
        if self.question and not (confirmed or dry_run):
            raise ConfirmationError(self.question)
        lookup = Lookup(self._gallery)
        self._store(list(self._restricted.values()), lookup, dry_run, actor)
        return self._outcomes(lookup, dry_run, actor)

    def _outcomes(self, lookup: Lookup, dry_run: bool, actor: str | None) -> Iterator[Outcome]:
        listed = {person.id for _, person in self._rows if person}
        yield from (self._news_of(person_id, lookup) for person_id in self._restricted if person_id not in listed)
        with_faces = self._gallery.people_with_faces() if self._gallery else set()
        applicants = [self._with_photos_needed(applicant, person, with_faces) for applicant, person in self._rows]
        rules = replace(self._rules, update=True)
        outcomes = self._enroller.enrol_all(applicants, rules, dry_run=dry_run, actor=actor, lookup=lookup)
        for (applicant, person), outcome in zip(self._rows, outcomes, strict=True):
            is_namesake = person and (outcome.id != person.id or outcome.reason in ANOTHER_FACE)
            if person and is_namesake and not self._is_sure(applicant, person):
                if latest := lookup.person(person.id):
                    self._store([details.suspended(latest, "only a namesake is listed")], lookup, dry_run, actor)
                yield self._news_of(person.id, lookup)
            elif outcome.id and outcome.id in self._restricted:
                status = "updated" if outcome.status == "unchanged" else outcome.status
                outcome = replace(outcome, status=status, changes=self._news_of(outcome.id, lookup).changes)
            yield outcome

    def _store(self, people: list[Person], lookup: Lookup, dry_run: bool, actor: str | None) -> None:
        if dry_run:
            for person in people:
                lookup.pretend(person)
        elif self._gallery and people:
            Editor(self._gallery, actor, confirmed=True).store_all(people)

    def _news_of(self, person_id: str, lookup: Lookup) -> Outcome:
        old = self._stored[person_id]
        changes = details.describe_changes(old, lookup.person(person_id) or old)
        status: Status = "updated" if changes else "unchanged"
        return Outcome("not in the list", old.name, old.external_id, old.id, status, changes=changes)

    def _match(self, applicants: Sequence[Applicant]) -> list[Person | None]:
        """Whom each row means: by id, else the one person of that name who has no other id."""
        by_id = {person.external_id: person for person in self._stored.values() if person.external_id}
        by_name = defaultdict(list)
        for person in self._stored.values():
            by_name[person.name].append(person)

        def match(applicant: Applicant) -> Person | None:
            with suppress(GalleryError):
                if applicant.external_id and (person := by_id.get(clean_text(applicant.external_id, "an id"))):
                    return person
                named = by_name[clean_text(applicant.name, "a name")]
                named = [person for person in named if not (applicant.external_id and person.external_id)]
                return named[0] if len(named) == 1 else None
            return None

        return [match(applicant) for applicant in applicants]

    def _settle_cards(self, rows: list[tuple[Applicant, Person | None]]) -> list[tuple[Applicant, Person | None]]:
        """A card that several rows have goes to the one that is active, else to whoever has it now, else to nobody."""
        claims = defaultdict(list)
        for index, (applicant, _) in enumerate(rows):
            with suppress(GalleryError):
                if card := applicant.details.get("card"):
                    claims[card_value(card)].append(index)
        for indexes in (indexes for indexes in claims.values() if len(indexes) > 1):
            active = [index for index in indexes if not rows[index][0].has_left]
            holders = [i for i in active or indexes if (one := rows[i][1]) and _has_card(one, rows[i][0])]
            keepers = active if len(active) == 1 else holders[:1]
            for index in set(indexes) - set(keepers):
                applicant, person = rows[index]
                sources = " and ".join(rows[each][0].source for each in active)
                refusal = Refusal("conflict", f"{sources} have the same card") if index in active else None
                card = {**applicant.details, "card": None}
                rows[index] = replace(applicant, details=card, refusal=applicant.refusal or refusal), person
        return rows

    def _restrictions(self) -> dict[str, Person]:
        """The records that lose something, by id."""
        people, listed, claimed = dict(self._stored), set(), {}
        for applicant, person in self._rows:
            if person:
                listed.add(person.id)
                people[person.id] = details.restricted(
                    people[person.id], applicant, update=self._is_sure(applicant, person)
                )
            with suppress(GalleryError):
                if not (applicant.has_left or applicant.refusal) and (card := applicant.details.get("card")):
                    claimed[card_value(card)] = person and person.id
        for person in people.values():
            if person.id not in listed:
                person = details.suspended(person, "missing from the list")
            if person.card and claimed.get(card_value(person.card), person.id) != person.id:
                person = person.replace(card=None)
            people[person.id] = person
        return {person.id: person for person in people.values() if person != self._stored[person.id]}

    def _final_records(self) -> Iterator[tuple[Person, Person]]:
        """Each record now, and as it will be where that decides whether they are shut out."""
        final = dict(self._restricted)
        for applicant, person in self._rows:
            if person and not applicant.refusal:
                with suppress(GalleryError):
                    given = {field: applicant.details[field] for field in applicant.details.keys() & {"card", "groups"}}
                    final[person.id] = final.get(person.id, person).replace(**given)
        return ((self._stored[person.id], person) for person in final.values())

    def _is_sure(self, applicant: Applicant, person: Person) -> bool:
        return self._rules.trust_names or bool(applicant.external_id and person.external_id)

    def _with_photos_needed(self, applicant: Applicant, person: Person | None, with_faces: set[str]) -> Applicant:
        if person is None:
            return replace(applicant, photos=()) if applicant.has_left else applicant
        present = [photo for photo in applicant.photos if photo.exists]
        if person.id not in with_faces:
            return replace(applicant, photos=present)
        with suppress(RefusedError):
            changes = details.differences(applicant, details.draft_person(applicant), person)
            # The face shows that a new name, or a row without an id, is the same person.
            if self._rules.update or "name" in changes or not self._is_sure(applicant, person):
                return replace(applicant, photos=present)
        return replace(applicant, photos=())


def _as_the_whole_truth(applicant: Applicant, columns: frozenset[str]) -> Applicant:
    assert applicant.row
    row, end = replace(applicant.row, says_active=True), applicant.details.get("valid_until")
    if end and end <= utc_now():
        row = replace(row, inactive=row.inactive or "their last day has passed")
    empty = {field: value for field, value in _EMPTY.items() if field in columns - row.unreadable}
    return replace(applicant, row=row, details={**empty, **applicant.details})


def _has_card(person: Person, applicant: Applicant) -> bool:
    return details.same_card(person.card, applicant.details["card"])
