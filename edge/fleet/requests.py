"""Enrolments that were made at doors, from their arrival at the host to the decision on them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from edge.errors import ConfirmationError
from edge.fleet.registry import Door, Group, Registry, Request
from edge.fleet.wire import ERASED, MAX_REQUESTS, Enrolment, FleetError, Report
from edge.gallery.capacity import TOO_MANY, face_limit
from edge.gallery.editor import Editor
from edge.gallery.records import MAX_NOTE, Person, clean_text, utc_now

if TYPE_CHECKING:
    from edge.enrolment.lookalikes import Lookalikes


class Approved(NamedTuple):
    person: Person
    lookalikes: list[Person]  # whom a door might take them for


class Requests:
    def __init__(self, registry: Registry, actor: str | None = None) -> None:
        self._registry, self._gallery, self._actor = registry, registry.gallery, actor

    def waiting(self) -> list[Request]:
        return [request for request in self._registry.all(Request) if request.state == "waiting"]

    def find(self, request_id: str) -> Request:
        request = self._registry.get(Request, request_id)
        if request is None or request.state != "waiting":
            raise FleetError(f"no request with the id {request_id[:64]!r} is waiting; see `facelatch fleet requests`")
        return request

    def take(self, door: Door, enrolment: Enrolment) -> None:
        """A new request, or a waiting one that was changed at its door."""
        with self._registry.writing():
            known = self._registry.get(Request, enrolment.person.id)
            if known is None and sum(each.door == door.id for each in self.waiting()) < MAX_REQUESTS:
                known = Request(id=enrolment.person.id, door=door.id, at=utc_now(), enrolment=None)
            if known and known.state == "waiting" and known.door == door.id and not door.revoked:
                self._registry.put(replace(known, enrolment=enrolment, digest=enrolment.digest))

    def answer(self, door: Door, group: Group, report: Report) -> tuple[list[str], list[str]]:
        """Follow what was done to them at the door. Returns the ids of those to send, and of those that are settled."""
        wanted, settled = [], []
        for name, digest in {**dict.fromkeys(report.requests), **report.request_digests}.items():
            request = self._registry.get(Request, name)
            is_open = request and request.door == door.id and (request.state == "waiting" or request.digest)
            if request and is_open and digest not in (None, request.digest):
                self._follow_change(request, door, erased=digest == ERASED)
                if request.state == "waiting" and digest != ERASED:
                    wanted.append(name)
            if digest == ERASED:
                settled.append(name)
            elif request is None:
                wanted.append(name)
            elif request.state != "waiting" and not ((person := self._gallery.person(name)) and group.takes(person)):
                settled.append(name)
        return wanted, settled

    def tidy(self, reports: dict[str, Report]) -> None:
        """Once a door has the decision, it has no more say over the person. `reports` are by door."""
        now = utc_now()
        with self._registry.writing():
            for request in self._registry.all(Request):
                report = reports.get(request.door)
                door_has_heard = report and request.id not in report.request_digests
                if self._was_erased_here(request):
                    self.reject(request)
                elif request.state != "waiting" and request.digest and door_has_heard:
                    self._registry.put(replace(request, digest=""))
        self._gallery.forget_erased_names(now)

    def approve(
        self,
        request_id: str,
        groups: Sequence[str],
        lookalikes: "Lookalikes | None",
        allow_lookalike: str | None = None,
        allow_large: bool = False,
    ) -> Approved:
        """The groups are the administrator's to give: those that the door asked for count for nothing.

        A door knows only its own group's people, so `lookalikes` compares the face with everybody's. The face of
        somebody enrolled is refused, unless `allow_lookalike` gives a reason.
        """
        if allow_lookalike is not None:
            allow_lookalike = clean_text(allow_lookalike, "the reason for an override", MAX_NOTE // 4)
        if self._was_erased_here(request := self.find(request_id)):
            self.reject(request)
            raise FleetError("the request is rejected: somebody with this name, id or card was erased while it waited")
        if lookalikes:
            lookalikes.refresh()  # the long first read holds no lock
        with self._registry.writing():
            request = self.find(request_id)
            enrolment, door = request.enrolment, self._registry.get(Door, request.door)
            assert enrolment is not None and door is not None
            if enrolment.feature_space != self._gallery.feature_space:
                raise FleetError("the door enrolled this face with another trunk; reject it, and enrol them here")
            person, note = enrolment.person.replace(groups=tuple(groups), revision=0), f"enrolled at {door.name}"
            with self._gallery.transaction():
                alike = self._alike(enrolment, lookalikes) if lookalikes else []
                if same := next((other for other, is_duplicate in alike if is_duplicate), None):
                    if not allow_lookalike:
                        raise FleetError(
                            f"this is the face of {same.name} ({same.id}); reject the request, or for twins give "
                            "--allow-lookalike a reason"
                        )
                    note += f"; look-alike allowed: {allow_lookalike}"
                is_full = lookalikes and face_limit(self._gallery, lookalikes.bundle) == self._gallery.face_count()
                if is_full and enrolment.templates and not allow_large:
                    raise ConfirmationError(f"{TOO_MANY}; if it may, pass --allow-large")
                person = Editor(self._gallery, self._actor, note).store(person, enrolment.templates, new=True)
            self._registry.put(replace(request, enrolment=None, state="approved"))
        self._registry.database.empty_log(0)  # it holds a copy of the face
        return Approved(person, list(dict.fromkeys(other for other, _ in alike)))

    def reject(self, request: Request) -> None:
        self._registry.put(replace(request, enrolment=None, state="rejected", digest=""))

    def _follow_change(self, request: Request, door: Door, *, erased: bool) -> None:
        """An approval may have overtaken the news of it."""
        editor = Editor(self._gallery, "fleet")
        person = self._gallery.person(request.id) if request.state == "approved" else None
        if erased:
            if person:
                editor.erase(person.id)
            self.reject(request)
            self._registry.database.empty_log(0)
        elif person:
            why = f"they were changed at {door.name} after the request that was approved"
            editor.store(person.replace(suspended=True, suspension=why), new=False)
            self._registry.put(replace(request, digest=""))

    def _was_erased_here(self, request: Request) -> bool:
        """They may have been enrolled at the host too, under another id."""
        return bool(request.enrolment and self._gallery.erased_namesake(request.enrolment.person, request.at))

    def _alike(self, enrolment: Enrolment, lookalikes: "Lookalikes") -> list[tuple[Person, bool]]:
        """Each with whether it is the same face."""
        if any(
            len(template.data) != math.prod(lookalikes.bundle.manifest.map_shape) for template in enrolment.templates
        ):
            raise FleetError("the door sent a face that does not fit this trunk; reject it, and enrol them here")
        lookalikes.refresh()
        found = filter(None, (lookalikes.nearest(face, without=enrolment.person.id) for face in enrolment.templates))
        return [(other, one.is_duplicate) for one in found if (other := self._gallery.person(one.person_id))]
