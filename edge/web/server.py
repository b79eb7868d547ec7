"""Runs the application until it is told to stop."""

import signal
import socket
import sys
from contextlib import closing, nullcontext, suppress

import uvicorn

from edge.fleet.sync_process import SyncProcess
from edge.web.app import create_app
from edge.web.door_client import DoorClient
from edge.web.services import Services
from edge.web.settings import ServerSettings, address_of

MAX_CONNECTIONS = 512


def serve(settings: ServerSettings, listener: socket.socket, door: DoorClient | None = None) -> None:
    with closing(Services(settings, door)) as services, nullcontext() if door else SyncProcess(services.gallery):
        address = address_of(settings.web, listener)
        print(f"console: {address}", file=sys.stderr)
        if services.accounts.needs_set_up():
            token = services.accounts.new_set_up_token()
            print(f"first, make an administrator: {address}/#/setup/{token}", file=sys.stderr)
        config = uvicorn.Config(
            create_app(services),
            ssl_certfile=settings.web.certificate_file,
            ssl_keyfile=settings.web.certificate_key_file,
            ws="none",
            log_level="error",
            access_log=False,  # searches hold names, which would outlive an erasure
            proxy_headers=False,  # or a local client could choose the address that log-in limits count by
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=2,
        )
        # Having shut down, Uvicorn raises the signal again. It must unwind, so that uploaded photos are deleted.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            _Server(config, services).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, services: Services) -> None:
        super().__init__(config)
        self._services = services

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._services.closing.set()  # ends the event streams, which Uvicorn would wait for
        await super().shutdown(sockets)
