"""Runs the application until it is told to stop."""

import signal
import socket
import sys
from contextlib import closing, nullcontext, suppress

import uvicorn

from edge.fleet.companion import Companion
from edge.web.app import create_app
from edge.web.door import RemoteDoor
from edge.web.setup import Setup, address_of
from edge.web.site import Site

MAX_CONNECTIONS = 512


def serve(setup: Setup, listener: socket.socket, door: RemoteDoor | None = None) -> None:
    with closing(Site(setup, door)) as site, nullcontext() if door else Companion(site.gallery):
        address = address_of(setup.web, listener)
        print(f"console: {address}", file=sys.stderr)
        if site.accounts.needs_set_up():
            print(f"first, make an administrator: {address}/#/setup/{site.accounts.invite()}", file=sys.stderr)
        config = uvicorn.Config(
            create_app(site),
            ssl_certfile=setup.web.certificate_file,
            ssl_keyfile=setup.web.certificate_key_file,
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
            _Server(config, site).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, site: Site) -> None:
        super().__init__(config)
        self._site = site

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._site.closing.set()  # ends the event streams, which Uvicorn would wait for
        await super().shutdown(sockets)
