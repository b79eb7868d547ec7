"""Writes a folder for each nats-server. None holds anything that opens or signs a record."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from edge.fleet import subjects
from edge.fleet.certificates import CLIENT, SERVER, SERVER_NAME, Authority, user_name
from edge.fleet.wire import MAX_MESSAGE_BYTES, FleetError
from edge.system.files import make_private_folder, replacing

ROUTE_PORT_OFFSET = 2000  # 4222 for clients, 6222 between servers
USERS_FILE = "users.conf"
_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]{0,252}|\[[0-9A-Fa-f:]{2,39}\])(?::([0-9]{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _ADDRESS.fullmatch(text.strip())
        if match is None or not 0 < int(match[2] or 4222) < 65536 - ROUTE_PORT_OFFSET:
            raise FleetError(f"{text[:80]!r} is not an address such as nats.example.org or 10.0.0.5:4222")
        return cls(match[1], int(match[2] or 4222))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def server_folders(folder: Path, count: int) -> list[Path]:
    return [folder / f"server-{number}" for number in range(1, count + 1)]


def server_config(servers: Sequence[Address], index: int, listen: str | None = None) -> str:
    host, port = listen or servers[index].host, servers[index].port
    text = f"""\
# Written by `facelatch fleet init`. Paths start from the working directory: run nats-server in this folder.
server_name: facelatch-{index + 1}
listen: "{host}:{port}"
max_payload: {MAX_MESSAGE_BYTES}
jetstream {{ store_dir: "data" }}
tls {{
  cert_file: "server.pem"
  key_file: "server.pem"
  ca_file: "clients-ca.pem"
  verify_and_map: true
  timeout: 10
}}
include ./{USERS_FILE}
"""
    routes = ", ".join(f'"nats://{other.host}:{other.port + ROUTE_PORT_OFFSET}"' for other in servers)
    cluster = f"""\
cluster {{
  name: facelatch
  listen: "{host}:{port + ROUTE_PORT_OFFSET}"
  routes: [{routes}]
  no_advertise: true
  # An authority of its own, so that a door's certificate cannot join the cluster.
  tls {{
    cert_file: "route.pem"
    key_file: "route.pem"
    ca_file: "routes-ca.pem"
    timeout: 10
  }}
}}
"""
    return text + cluster if len(servers) > 1 else text


def write_servers(
    folder: Path, servers: Sequence[Address], listen: str | None, clients: Authority, routes: Authority
) -> None:
    make_private_folder(folder)
    for index, place in enumerate(server_folders(folder, len(servers))):
        host = servers[index].host.strip("[]")
        files = {
            "nats.conf": server_config(servers, index, listen),
            "clients-ca.pem": clients.certificate,
            "server.pem": clients.issue([SERVER_NAME, host], SERVER),
        }
        if len(servers) > 1:
            files |= {"routes-ca.pem": routes.certificate, "route.pem": routes.issue([host], SERVER, CLIENT)}
        make_private_folder(place)
        for name, text in files.items():
            write_private(place / name, text)


def write_users(folders: Iterable[Path], doors: Iterable[tuple[str, str]]) -> None:
    """`doors` are ids, each with its group's."""
    users: list[object] = [{"user": user_name(subjects.HOST)}]
    users += [{"user": user_name(door), "permissions": subjects.door_permissions(door, group)} for door, group in doors]
    lines = "".join(f"  {json.dumps(user)}\n" for user in users)
    text = "# Rewritten by `facelatch fleet invite` and `revoke-door`.\n"
    text += f"authorization {{ timeout: 10, users: [\n{lines}] }}\n"
    for folder in folders:
        make_private_folder(folder)
        write_private(folder / USERS_FILE, text)


def write_private(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")
