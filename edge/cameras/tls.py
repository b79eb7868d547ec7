"""Checks an rtsps camera's certificate, which OpenCV's FFmpeg cannot be told to do, and carries the stream to it.

It runs in the camera's child process. FFmpeg speaks plain RTSP to a port on loopback, which takes one connection.
"""

import asyncio
import hashlib
import queue
import ssl
import threading
from contextlib import suppress

from edge.cameras.address import Address
from edge.cameras.settings import CameraSettings
from edge.system.network import client_context

DEFAULT_PORT = 322


def open_tunnel(address: Address, settings: CameraSettings) -> int:
    """The port on loopback. Nothing is sent to the camera, its password least of all, unless it passes the check."""
    outcome: queue.SimpleQueue[int | Exception] = queue.SimpleQueue()

    def run() -> None:
        try:
            asyncio.run(_carry(address, settings, outcome))
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=run, daemon=True).start()
    if isinstance(port := outcome.get(), Exception):
        raise port
    return port


async def _carry(address: Address, settings: CameraSettings, outcome: "queue.SimpleQueue[int | Exception]") -> None:
    context = client_context("camera", settings.ca_file)
    if settings.fingerprint:  # which stands in for the authority and the name
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    reader, writer = await asyncio.open_connection(address.host.strip("[]"), address.port or DEFAULT_PORT, ssl=context)
    if settings.fingerprint:
        certificate = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        if hashlib.sha256(certificate).hexdigest() != settings.fingerprint.replace(":", "").lower():
            raise ssl.SSLError("WRONG_FINGERPRINT")
    client: asyncio.Future[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Future()
    server = await asyncio.start_server(lambda *streams: client.set_result(streams), "127.0.0.1", 0)
    outcome.put(server.sockets[0].getsockname()[1])
    local_reader, local_writer = await client
    server.close()
    await asyncio.gather(_copy(reader, local_writer), _copy(local_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
