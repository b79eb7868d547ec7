"""What an administrator does at the host. Each change is stored here; `fleet sync` carries it out."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from edge.fleet.registry import Door, Group, Registry, Settings
from edge.fleet.requests import Requests
from edge.fleet.servers import Address, server_folders, write_private, write_servers, write_users
from edge.fleet.wire import COPY_PROBLEM, FleetError, Invitation
from edge.gallery import lease
from edge.gallery.editor import check_shut_out
from edge.gallery.records import MAX_GROUPS, clean_text, new_id, utc_now
from edge.gallery.store import ConflictError, Gallery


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
    if gallery.is_fleet_host or lease.read(gallery):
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
        if registry.gallery.is_copy:  # it would write over the servers' list of users
            raise FleetError(COPY_PROBLEM)
        registry.apply_revocations()
        self.registry, self._gallery, self._actor = registry, registry.gallery, actor
        self.requests = Requests(registry, actor)

    def set_group(
        self, name: str, admits: Sequence[str] | None, *, new: bool = False, confirmed: bool = False
    ) -> Group:
        """Add a door group, or change whom it admits: people in any of these groups, or with None everybody.

        With `new`, a group of this name is never changed. A change that shuts many out must be `confirmed`.
        """
        name = clean_text(name, "a door group's name")
        labels = None if admits is None else tuple(dict.fromkeys(clean_text(label, "a group") for label in admits))
        if labels is not None and not 0 < len(labels) <= MAX_GROUPS:
            raise FleetError(f"a door group admits everybody, or the people of 1 to {MAX_GROUPS} groups")
        with self.registry.writing():
            known = self.registry.group_named(name)
            if known and new:
                raise ConflictError(f"there is a door group called {name!r} already", field="name")
            group = replace(known, admits=labels) if known else Group(id=new_id(), name=name, admits=labels)
            if known and not confirmed and any(door.group == group.id for door in self._doors()):
                admitted = [one for one in self._gallery.people() if known.takes(one) and one.has_access(utc_now())]
                check_shut_out(sum(not group.takes(one) for one in admitted), len(admitted))
            self.registry.put(group)
        self.log("door_group_set", name=name, admits=labels or "everybody")
        return group

    def remove_group(self, name: str) -> None:
        with self.registry.writing():
            group = self._group(name)
            if doors := [door for door in self._doors() if door.group == group.id]:
                raise FleetError(f"the door group {group.name!r} still has doors, such as {doors[0].name!r}")
            self.registry.delete(group)
        self.log("door_group_removed", name=group.name)

    def set_max_age(self, seconds: float) -> None:
        self.registry.put(replace(self.registry.settings, max_age_s=seconds))
        self.log("roster_limit_set", seconds=seconds)

    def invite(self, name: str, group_name: str, path: Path) -> Door:
        name, registry = clean_text(name, "a door's name"), self.registry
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
        name, registry = clean_text(name, "a door's name"), self.registry
        with registry.writing():
            door = next((door for door in self._doors() if name in (door.name, door.id)), None)
            if door is None:
                raise FleetError(f"there is no door called {name!r}; see `facelatch fleet status`")
            group = registry.get(Group, door.group)
            assert group is not None
            with self._gallery.transaction():
                self._gallery.revoke(f"door {door.id}")
                for epoch in range(1, group.epoch + 1):
                    self._gallery.revoke(f"key {group.id} {epoch}")
            registry.apply_revocations()
            for request in self.requests.waiting():
                if request.door == door.id:
                    self.requests.reject(request)
        self.log("door_revoked", name=door.name)
        self.write_users()
        return door

    def server_folders(self) -> list[Path]:
        settings = self.registry.settings
        return server_folders(Path(settings.folder), len(settings.servers))

    def write_users(self) -> None:
        write_users(self.server_folders(), [(door.id, door.group) for door in self._doors()])

    def reject(self, request_id: str) -> None:
        with self.registry.writing():
            self.requests.reject(self.requests.find(request_id))
        self.registry.database.empty_log(0)  # it holds a copy of the face
        self.log("request_rejected", request=request_id)

    def log(self, action: str, **details: object) -> None:
        with self._gallery.transaction(actor=self._actor), self._gallery.session(write=True) as session:
            self._gallery.log(session, action, None, details)

    def _doors(self) -> list[Door]:
        return [door for door in self.registry.all(Door) if not door.revoked]

    def _group(self, name: str) -> Group:
        if group := self.registry.group_named(name):
            return group
        raise FleetError(f"there is no door group called {name!r}; `facelatch fleet group set` makes one")
