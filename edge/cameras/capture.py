"""The child process that reads a USB or RTSP camera: settings on standard input, frames into a pipe.

OpenCV can block for ever in a driver or on a socket, and only a process can be killed. The address comes through
a pipe so that the process list does not show its password.
"""

import math
import os
import struct
import sys
import time
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from edge.cameras.settings import CameraSettings
from edge.system.processes import end_with_parent

if TYPE_CHECKING:
    import cv2

HEADER = struct.Struct("<IId")  # width, height, time.monotonic() at capture; BGR bytes follow
CLOCK_DRIFT = 1e-3  # how much slower than ours a camera's clock may run
SETTLE_S = 0.25  # of stream that gains nothing on the clock; a shorter lull may be only a busy processor
UNTIMED_STEP_S = 0.1  # what a frame counts for when its timestamp has not moved, as FFmpeg's second has not
LONGEST_DRAIN_S = 2.0  # a camera whose timestamps run fast gains for ever


class CaptureClock:
    """Dates frames by the stream's own timestamps, so that one that waited in a buffer is known to be old."""

    def __init__(self) -> None:
        self._offset = math.inf  # the least (arrival - timestamp) seen: that of a frame that did not wait
        self._timestamp = -math.inf
        self._first_arrival = math.inf
        self._steady_s = 0.0
        self._caught_up = False

    def date(self, timestamp: float, arrival: float) -> float | None:
        """None while the frames that piled up during connection are being drained."""
        step, offset = timestamp - self._timestamp, arrival - timestamp
        self._timestamp, self._first_arrival = timestamp, min(arrival, self._first_arrival)
        if step <= 0:  # the timestamps restarted, or the source has none
            self._offset = offset
            self._steady_s += UNTIMED_STEP_S
        elif math.isfinite(step):  # not the first
            self._steady_s = self._steady_s + step if offset > self._offset - step / 4 else 0.0
        self._caught_up |= self._steady_s >= SETTLE_S or arrival - self._first_arrival >= LONGEST_DRAIN_S
        self._offset = min(offset, self._offset + CLOCK_DRIFT * max(step, 0))
        return timestamp + self._offset if self._caught_up else None


def open_capture(settings: CameraSettings) -> "cv2.VideoCapture":
    import cv2

    source = str(settings.source)
    if settings.kind == "rtsp":
        os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "rtsp_transport;tcp|analyzeduration;500000"
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "16"
        address = settings.address()
        if address.scheme == "rtsps":
            from edge.cameras.tls import open_tunnel

            address = replace(address, scheme="rtsp", host="127.0.0.1", port=open_tunnel(address, settings))
        # Each further decoding thread holds a frame back.
        return cv2.VideoCapture(address.url, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    device = f"/dev/video{int(source)}" if source.isdigit() else source
    if sys.platform == "linux":
        os.close(os.open(device, os.O_RDWR | os.O_NONBLOCK))  # names the cause of a failure, which OpenCV does not
        capture = cv2.VideoCapture(os.path.realpath(device), cv2.CAP_V4L2)
    else:
        capture = cv2.VideoCapture(int(source))
    capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # USB 2 carries raw 720p at only 10 fps
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.size[0])
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.size[1])
    capture.set(cv2.CAP_PROP_FPS, settings.fps)
    return capture


def send_frames(settings: CameraSettings, pipe: BinaryIO) -> None:
    import cv2

    from edge.cameras.geometry import pixel_aspect, with_square_pixels

    capture, clock = open_capture(settings), CaptureClock()
    while capture.grab():
        now = time.monotonic()
        captured = clock.date(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, now)
        if captured is None or now - captured > settings.max_age_s:
            continue  # skipping the colour conversion helps to catch up
        ok, image = capture.retrieve()
        if ok:
            image = with_square_pixels(image, pixel_aspect(capture, settings))
            pipe.write(HEADER.pack(image.shape[1], image.shape[0], captured))
            pipe.write(image.data)
            pipe.flush()


def main() -> None:
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=CameraSettings)
    end_with_parent()
    # The pipe stays open until the process ends, so that the parent has any message before it sees the end.
    send_frames(settings, os.fdopen(int(sys.argv[1]), "wb", closefd=False))


if __name__ == "__main__":
    main()
