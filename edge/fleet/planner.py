"""Works out which records each door group is due, from changes to the gallery and to the groups."""

import hashlib
import itertools
from collections.abc import Iterator

from msgspec import msgpack

from edge.fleet.ledger import BULK, URGENT, Ledger, Progress
from edge.fleet.registry import Door, Group, Record, Registry
from edge.fleet.wire import SCHEDULES
from edge.gallery.carry_over import UNKNOWN, suspended_by_restore
from edge.gallery.editor import Editor
from edge.gallery.records import Change, Person

BATCH = 500


class Surveyed(Record, frozen=True, kw_only=True):
    """A group as it was when the ledger was last brought into line with it."""

    admits: tuple[str, ...] | None
    epoch: int


def _surveyed(group: Group) -> Surveyed:
    return Surveyed(id=group.id, admits=group.admits, epoch=group.epoch)


class Planner:
    def __init__(self, registry: Registry, ledger: Ledger) -> None:
        self._registry, self._ledger, self._gallery = registry, ledger, registry.gallery
        self.groups: dict[str, Group] = {}
        self.doors: dict[str, Door] = {}
        self.edits, self._revision = -1, -1
        self._surveying: dict[str, Group] = {}
        self._survey: Iterator[bool] = iter(())

    def is_current(self, group: str) -> bool:
        """Whether the server holds all that the gallery says of this group."""
        unread = self._gallery.revision() != self._revision or self._registry.edits() != self.edits
        return not (unread or group in self._surveying or self._ledger.is_waiting(group))

    def step(self) -> bool:
        """Do a bounded piece of work, and say whether there was any."""
        self.read_registry()
        changed = self._read_changes()
        if not self._surveying:
            return changed
        if not next(self._survey, False):
            self._surveying = {}
        return True

    def read_registry(self) -> None:
        if (edits := self._registry.edits()) == self.edits:
            return
        with self._registry.database.transaction(write=False):
            self.groups = {group.id: group for group in self._registry.all(Group)}
            self.doors = {door.id: door for door in self._registry.all(Door)}
        done = {group.id: group for group in self._registry.all(Surveyed)}
        changed = {name: group for name, group in self.groups.items() if done.get(name) != _surveyed(group)}
        if changed != self._surveying:
            self._surveying, self._survey = changed, self._survey_groups(list(changed.values()), done)
        revoked = (door for door in self.doors.values() if door.revoked and door.group in self.groups)
        self._ledger.mark([(door.group, door.id) for door in revoked if not self._ledger.about(door.id)], URGENT)
        self.edits = edits

    def _survey_groups(self, groups: list[Group], done: dict[str, Surveyed]) -> Iterator[bool]:
        """One pass over the gallery, a batch at a time, serves all the groups whose rule has changed."""
        new_rules = [group for group in groups if group.id not in done or done[group.id].admits != group.admits]
        with self._registry.writing():
            for group in groups:
                self._ledger.mark([(group.id, SCHEDULES)], URGENT)
                if group.id in done and done[group.id].epoch != group.epoch:
                    self._ledger.mark_group(group.id)
                # Until the survey ends, the ledger fits neither the old rule nor the new. No group admits ().
                self._registry.put(Surveyed(id=group.id, admits=(), epoch=group.epoch))
        people = self._gallery.people() if new_rules else iter(())
        while batch := list(itertools.islice(people, BATCH)):
            with self._registry.writing():
                for person in batch:
                    held = {row.group for row in self._ledger.about(person.id) if row.kind == "person"}
                    for group in new_rules:
                        if (group.id in held) != group.takes(person):
                            self._ledger.mark([(group.id, person.id)], URGENT if group.id in held else BULK)
            yield True
        self._registry.put(*map(_surveyed, groups))

    def _read_changes(self) -> bool:
        gallery, ledger = self._gallery, self._ledger
        if (revision := gallery.revision()) == self._revision:
            return False
        progress = ledger.progress
        if gallery.generation() != progress.generation or revision < progress.revision or progress.rolled_back:
            self._start_over(progress)
            return True
        with gallery.session() as session:
            revision, journal = session.header.revision, session.header.journal_sequence
            changes = list(itertools.islice(gallery.changes(progress.revision), BATCH))
            people = [(change, gallery.person(change.person_id)) for change in changes]
            schedules = hashlib.sha256(msgpack.encode(hours := gallery.schedules(), order="deterministic")).digest()
        with_hours = tuple(sorted({group for schedule in hours for group in schedule.groups}))
        reached = changes[-1].revision if len(changes) == BATCH else revision
        with self._registry.writing():
            for change, person in people:
                self._mark(change, person)
            if schedules != progress.schedules:
                ledger.mark([(group, SCHEDULES) for group in self.groups], URGENT)
            if not set(with_hours) <= set(progress.groups_with_hours):
                for group in self.groups:
                    ledger.mark_group(group)
            ledger.advance(revision=reached, journal=journal, schedules=schedules, groups_with_hours=with_hours)
        self._revision = reached
        return True

    def note_rollback(self) -> None:
        self._ledger.advance(rolled_back=True)
        self._revision = -1

    def _mark(self, change: Change, person: Person | None) -> None:
        rows = self._ledger.about(change.person_id)
        sent = {row.group for row in rows if row.revision >= change.revision}
        held = {row.group for row in rows if row.kind == "person" or person is None}
        wanted = {group.id for group in self.groups.values() if person and group.takes(person)}
        for groups, due in ((held - sent, URGENT), (wanted - held - sent, BULK)):
            if groups:
                self._ledger.mark([(group, change.person_id) for group in groups], due)

    def _start_over(self, progress: Progress) -> None:
        generation, space = self._gallery.generation(), self._gallery.feature_space
        re_embedded = space != progress.feature_space and not progress.rolled_back
        journal = self._gallery.journal(progress.journal) if progress.generation else ()
        restores = [entry.details for entry in journal if entry.action == "restored"]
        if restores or not re_embedded:
            self._keep_revocations(any(facts.get("unchecked") and not facts.get("trusted") for facts in restores))
        with self._registry.writing():
            for group in self.groups:
                self._ledger.mark_group(group)
            self._ledger.advance(revision=0, generation=generation, feature_space=space, rolled_back=False)

    def _keep_revocations(self, only_servers_know: bool) -> None:
        """After a restore, shut out whomever the backup would let in on other terms than the doors have."""
        gallery = self._gallery
        with gallery.transaction(actor="fleet"):
            for group in self.groups.values():
                for row in self._ledger.of_group(group.id):
                    if not row.version or (person := gallery.person(row.id)) is None:
                        continue
                    if row.kind == "erased":
                        gallery.erase(person.id, reason="erased_since_backup")
                    elif group.takes(person) and not person.suspended:
                        if row.terms != self._registry.terms(person):
                            self._suspend(person, "their access was changed after the backup")
                        elif only_servers_know and not row.seq:  # and they were lost too
                            self._suspend(person, UNKNOWN)

    def _suspend(self, person: Person, why: str) -> None:
        Editor(self._gallery, note=why).store(suspended_by_restore(person, why), new=False)
