"""One connection to a live camera: a child process and the pipe that its frames come through."""

import contextlib
import fcntl
import os
import select
import subprocess
import sys
import threading
import time

import cv2
import msgspec
import numpy as np

from edge.cameras.base import CameraError, Image
from edge.cameras.capture import HEADER
from edge.cameras.geometry import with_square_pixels
from edge.cameras.settings import CameraSettings
from edge.system.processes import Child, python_command

PIPE_BYTES = 1 << 20  # the most that Linux gives without privileges
POLL_S = 0.05
KEPT_OUTPUT_BYTES = 8192

# A child's messages may quote the address, so they are never passed on: they only choose one of these.
CAUSES = {
    b"Unauthorized": "it refuses the user name or password",
    b"CERTIFICATE_VERIFY_FAILED": "its certificate does not verify; give its `fingerprint` or a `ca_file` in [camera]",
    b"WRONG_FINGERPRINT": "its certificate does not have the fingerprint in [camera]",
    b"SSLError": "it does not speak TLS at that port, or only an outdated kind",
    b"ConnectionRefusedError": "it refuses the connection",
    b"gaierror": "its host name is unknown",
    b"Not Found": "it has no stream at that path",
    b"Connection refused": "it refuses the connection",
    b"No route to host": "it cannot be reached",
    b"Network is unreachable": "the network is down",
    b"Failed to resolve": "its host name is unknown",
    b"PermissionError": "this user may not open it; join the video group",
    b"FileNotFoundError": "there is no such device",
    b"can't open camera": "it is in use, or is not a capture device",
    b"can't be used to capture": "it is in use, or is not a capture device",
    b"resource busy": "it is in use",
    b'no element "nv': "GStreamer lacks NVIDIA's plug-ins; install nvidia-l4t-gstreamer",
    b"CaptureSession": "Argus cannot start a capture; restart nvargus-daemon",
    b"No cameras available": "Argus finds no sensor; check the ribbon cable and the device tree overlay",
    b"not-negotiated": "the sensor has no mode of that size and rate",
}


def csi_source(settings: CameraSettings) -> list[str]:
    """The GStreamer elements that only a Jetson has."""
    sensor, (width, height) = str(settings.source).removeprefix("csi:"), settings.size
    mode = f"video/x-raw(memory:NVMM),width={width},height={height},format=NV12,framerate={settings.fps}/1"
    return ["nvarguscamerasrc", f"sensor-id={sensor}", "!", mode, "!", "nvvidconv"]


class Connection:
    def __init__(self, settings: CameraSettings, closing: threading.Event) -> None:
        self._settings, self._closing = settings, closing
        self._output = b""
        self._previous_arrival = 0.0
        # Frames get a pipe of their own, as NVIDIA's plug-ins print on standard output.
        self._frames, frames_in = os.pipe()
        try:
            if sys.platform == "linux":
                with contextlib.suppress(PermissionError):  # a small pipe is only slower
                    fcntl.fcntl(frames_in, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            self._child = Child(
                self._command(frames_in),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[frames_in],
                # With a display named, Argus tries to use it, and fails on a board that has none.
                env={name: value for name, value in os.environ.items() if name != "DISPLAY"} | {"LC_ALL": "C.UTF-8"},
                # An interrupt lets Argus end its session; after a kill its daemon can refuse the next one.
                interrupt=settings.kind == "csi",
                grace_s=1.0 if settings.kind == "csi" else 0.0,
            )
        except OSError as error:
            os.close(self._frames)
            raise CameraError(f"cannot start {error.filename or 'its reader'}: {error.strerror}") from None
        finally:
            os.close(frames_in)
        assert self._child.output
        self._messages = self._child.output
        self._child.send_line(msgspec.json.encode(settings))

    def receive(self, deadline: float) -> tuple[Image, float]:
        """The next picture and when it was captured."""
        if self._settings.kind == "csi":
            return self._receive_bare(deadline)
        header = bytearray(HEADER.size)
        self._fill(memoryview(header), deadline)
        width, height, captured = HEADER.unpack(header)
        image = np.empty((height, width, 3), np.uint8)
        self._fill(image.data.cast("B"), deadline)
        return image, captured

    def close(self) -> None:
        os.close(self._frames)
        self._child.close()

    def _command(self, frames_fd: int) -> list[str]:
        if self._settings.kind != "csi":
            return python_command("edge.cameras.capture", frames_fd)
        width, height = self._settings.size
        sink = (
            f"! video/x-raw,format=BGRx,width={width},height={height} "
            f"! queue max-size-buffers=1 leaky=downstream ! fdsink fd={frames_fd} sync=false"
        )
        return ["gst-launch-1.0", "-q", *csi_source(self._settings), *sink.split()]

    def _receive_bare(self, deadline: float) -> tuple[Image, float]:
        width, height = self._settings.size
        padded = np.empty((height, width, 4), np.uint8)
        self._fill(padded.data.cast("B"), deadline)
        # These frames carry no time. The queue holds one, so each is about as old as the last one's arrival.
        captured, self._previous_arrival = self._previous_arrival, time.monotonic()
        return with_square_pixels(cv2.cvtColor(padded, cv2.COLOR_BGRA2BGR), self._settings.pixel_aspect or 1), captured

    def _fill(self, buffer: memoryview, deadline: float) -> None:
        poller = select.poll()
        poller.register(self._frames, select.POLLIN)
        poller.register(self._messages, select.POLLIN)
        while buffer:
            if self._closing.is_set() or time.monotonic() > deadline:
                raise self._failure("it sends no fresh frames")
            ready = dict(poller.poll(POLL_S * 1000))
            if self._messages.fileno() in ready and not self._note_messages():
                poller.unregister(self._messages)
            if self._frames in ready:
                count = os.readv(self._frames, [buffer])
                if not count:
                    raise self._failure("the connection was lost")
                buffer = buffer[count:]

    def _note_messages(self) -> bool:
        data = self._messages.read(KEPT_OUTPUT_BYTES)
        self._output = (self._output + data)[-KEPT_OUTPUT_BYTES:]
        return bool(data)

    def _failure(self, symptom: str) -> CameraError:
        return CameraError(next((cause for sign, cause in CAUSES.items() if sign in self._output), symptom))
