"""What an administrator does at the host. Each change is stored here; `fleet sync` carries it out."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from edge.fleet.registry import Door, Group, Registry, Request, Settings
from edge.fleet.servers import Address, server_folders, write_private, write_servers, write_users
from edge.fleet.wire import Enrolment, FleetError, Invitation
from edge.gallery import lease
from edge.gallery.records import MAX_GROUPS, MAX_NOTE, Person, clean_text, new_id
from edge.gallery.store import Gallery

if TYPE_CHECKING:
    from edge.enrolment.likeness import Likeness


class Approved(NamedTuple):
    person: Person
    lookalikes: list[Person]  # whom a door might take them for


def init(
    gallery: Gallery,
    folder: Path,
    servers: Sequence[str],
    *,
    listen: str | None = None,
    max_age_s: float = lease.WEEK_S,
) -> list[Path]:
    """Make the gallery a fleet's host, and return the servers' folders."""
    addresses = [Address.parse(server) for server in servers]
    listen = listen and Address.parse(listen).host
    if len(addresses) not in (1, 3, 5) or len(set(addresses)) < len(addresses):
        raise FleetError("a fleet has one server, or three or five different ones")
    if Registry.exists(gallery.folder) or lease.read(gallery):
        raise FleetError(f"{gallery.folder} is in a fleet already")
    if folder.exists() and any(folder.iterdir()):
        raise FleetError(f"{folder} is not empty")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    settings = Settings(
        fleet=new_id(), servers=tuple(map(str, addresses)), folder=str(folder.resolve()), max_age_s=max_age_s
    )
    with Registry.create(gallery, settings) as registry:
        write_servers(folder, addresses, listen, registry.authority("clients"), registry.authority("routes"))
        admin = Admin(registry)
        admin.write_users()
        admin.log("fleet_created", servers=len(addresses))
        return admin.server_folders()


class Admin:
    def __init__(self, registry: Registry, actor: str | None = None) -> None:
        self._registry, self._gallery, self._actor = registry, registry.gallery, actor

    @property
    def feature_space(self) -> str:
        return self._gallery.feature_space

    def set_group(self, name: str, admits: Sequence[str] | None) -> Group:
        """Add a door group, or change whom it admits: people in any of these groups, or with None everybody."""
        name = clean_text(name, "a door group's name")
        labels = None if admits is None else tuple(dict.fromkeys(clean_text(label, "a group") for label in admits))
        if labels is not None and not 0 < len(labels) <= MAX_GROUPS:
            raise FleetError(f"a door group admits everybody, or the people of 1 to {MAX_GROUPS} groups")
        with self._registry.writing():
            known = next((group for group in self._registry.all(Group) if group.name == name), None)
            group = replace(known, admits=labels) if known else Group(id=new_id(), name=name, admits=labels)
            self._registry.put(group)
        self.log("door_group_set", name=name, admits=labels or "everybody")
        return group

    def remove_group(self, name: str) -> None:
        with self._registry.writing():
            group = self._group(name)
            if doors := [door for door in self._doors() if door.group == group.id]:
                raise FleetError(f"the door group {group.name!r} still has doors, such as {doors[0].name!r}")
            self._registry.delete(group)
        self.log("door_group_removed", name=group.name)

    def set_max_age(self, seconds: float) -> None:
        self._registry.put(replace(self._registry.settings, max_age_s=seconds))
        self.log("roster_limit_set", seconds=seconds)

    def invite(self, name: str, group_name: str, path: Path) -> Door:
        name, registry = clean_text(name, "a door's name"), self._registry
        if path.exists():
            raise FleetError(f"{path} exists already")
        with registry.writing():
            if any(door.name == name for door in self._doors()):
                raise FleetError(f"there is a door called {name!r}; revoke it first, or choose another name")
            door = Door(id=new_id(), name=name, group=self._group(group_name).id)
            registry.put(door)
            invitation = Invitation(
                name=name,
                group=door.group,
                host_key=registry.signing_key.public_key().public_bytes_raw(),
                secret=registry.door_secret(door.id),
                credentials=registry.credentials(door.id),
            )
            write_private(path, msgspec.json.encode(invitation).decode() + "\n")
            self.write_users()
        self.log("door_invited", name=name, group=group_name)
        return door

    def revoke_door(self, name: str) -> Door:
        """Its group gets a new key, and with it each of its people."""
        name, registry = clean_text(name, "a door's name"), self._registry
        with registry.writing():
            door = next((door for door in self._doors() if name in (door.name, door.id)), None)
            if door is None:
                raise FleetError(f"there is no door called {name!r}; see `facelatch fleet status`")
            group = registry.get(Group, door.group)
            assert group is not None
            registry.put(replace(door, revoked=True), replace(group, epoch=group.epoch + 1))
            for request in self.requests():
                if request.door == door.id:
                    registry.put(replace(request, enrolment=None, state="rejected"))
        self.log("door_revoked", name=door.name)
        self.write_users()
        return door

    def server_folders(self) -> list[Path]:
        settings = self._registry.settings
        return server_folders(Path(settings.folder), len(settings.servers))

    def write_users(self) -> None:
        write_users(self.server_folders(), [(door.id, door.group) for door in self._doors()])

    def requests(self) -> list[Request]:
        return [request for request in self._registry.all(Request) if request.state == "waiting"]

    def approve(
        self, request_id: str, groups: Sequence[str], likeness: "Likeness | None", allow_lookalike: str | None = None
    ) -> Approved:
        """The groups are the administrator's to give: those that the door asked for count for nothing.

        A door knows only its own group's people, so `likeness` compares the face with everybody's. The face of somebody
        enrolled is refused, unless `allow_lookalike` gives a reason.
        """
        if allow_lookalike is not None:
            allow_lookalike = clean_text(allow_lookalike, "the reason for an override", MAX_NOTE // 4)
        self._request(request_id)
        if likeness:
            likeness.catch_up(self._gallery)  # the long first read holds no lock
        with self._registry.writing():
            request = self._request(request_id)
            enrolment, door = request.enrolment, self._registry.get(Door, request.door)
            assert enrolment is not None and door is not None
            if enrolment.feature_space != self._gallery.feature_space:
                raise FleetError("the door enrolled this face with another trunk; reject it, and enrol them here")
            person, note = enrolment.person.replace(groups=tuple(groups), revision=0), f"enrolled at {door.name}"
            with self._gallery.transaction(actor=self._actor):
                lookalikes = self._lookalikes(enrolment, likeness) if likeness else []
                if same := next((other for other, is_duplicate in lookalikes if is_duplicate), None):
                    if not allow_lookalike:
                        raise FleetError(
                            f"this is the face of {same.name} ({same.id}); reject the request, or for twins give "
                            "--allow-lookalike a reason"
                        )
                    note += f"; look-alike allowed: {allow_lookalike}"
                person = self._gallery.add_person(person, enrolment.templates, note=note)
            self._registry.put(replace(request, enrolment=None, state="approved"))
        self._registry.database.empty_log(0)  # it holds a copy of the face
        return Approved(person, list(dict.fromkeys(other for other, _ in lookalikes)))

    def reject(self, request_id: str) -> None:
        with self._registry.writing():
            self._registry.put(replace(self._request(request_id), enrolment=None, state="rejected"))
        self._registry.database.empty_log(0)
        self.log("request_rejected", request=request_id)

    def log(self, action: str, **details: object) -> None:
        with self._gallery.transaction(actor=self._actor), self._gallery.session(write=True) as session:
            self._gallery.log(session, action, None, details)

    def _lookalikes(self, enrolment: Enrolment, likeness: "Likeness") -> list[tuple[Person, bool]]:
        """Each with whether it is the same face."""
        if any(len(template.data) != likeness.map_elements for template in enrolment.templates):
            raise FleetError("the door sent a face that does not fit this trunk; reject it, and enrol them here")
        likeness.catch_up(self._gallery)
        found = filter(None, (likeness.nearest_other(face, enrolment.person.id) for face in enrolment.templates))
        return [(other, one.is_duplicate) for one in found if (other := self._gallery.person(one.person_id))]

    def _doors(self) -> list[Door]:
        return [door for door in self._registry.all(Door) if not door.revoked]

    def _group(self, name: str) -> Group:
        name = clean_text(name, "a door group's name")
        if group := next((group for group in self._registry.all(Group) if group.name == name), None):
            return group
        raise FleetError(f"there is no door group called {name!r}; `facelatch fleet group set` makes one")

    def _request(self, request_id: str) -> Request:
        request = self._registry.get(Request, request_id)
        if request is None or request.state != "waiting":
            raise FleetError(f"no request with the id {request_id[:64]!r} is waiting; see `facelatch fleet requests`")
        return request
