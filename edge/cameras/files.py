"""Every frame of a video file, decoded a little ahead in a thread."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import cv2

from edge.cameras.base import Camera, CameraError, Frame
from edge.cameras.geometry import pixel_aspect, straightened, with_square_pixels
from edge.cameras.settings import CameraSettings

FRAMES_AHEAD = 4


class VideoFile(Camera):
    live = False

    def __init__(self, settings: CameraSettings) -> None:
        self.name = settings.name
        self._settings = settings
        path = Path(str(settings.source)).absolute()  # FFmpeg would take the "a:" of "a:b.mp4" for a protocol
        if not path.is_file():
            raise CameraError(f"{self.name} is not a video file, a camera number, /dev/video*, csi:N or rtsp://...")
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: failures are reported below
        with path.open("rb"):  # names a lack of permission, which OpenCV does not
            self._capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # phones store a turn; OpenCV 4.11 ignores it by default
        self._fault: str | None = None
        self._frames, self._decoder = self._decode(), ThreadPoolExecutor(1, "video")
        self._ahead = deque(self._decode_next() for _ in range(FRAMES_AHEAD))
        if self._ahead[0].result() is None:
            self.close()
            raise CameraError(f"cannot read {self.name}: it is damaged or is not a video")

    def read(self, timeout: float | None = None) -> Frame | None:
        if self.ended or not wait([self._ahead[0]], timeout).done:
            return None
        self._ahead.append(self._decode_next())
        return self._ahead.popleft().result()

    @property
    def ended(self) -> bool:
        return not self._ahead or (self._ahead[0].done() and self._ahead[0].result() is None)

    @property
    def fault(self) -> str | None:
        return self._fault if self.ended else None

    def close(self) -> None:
        self._ahead.clear()
        self._decoder.shutdown(cancel_futures=True)
        self._capture.release()

    def _decode_next(self) -> Future[Frame | None]:
        def decode() -> Frame | None:
            try:
                return next(self._frames, None)
            except cv2.error as error:
                self._fault = f"cannot decode {self.name}: {error.err}"
                return None

        return self._decoder.submit(decode)

    def _decode(self) -> Iterator[Frame]:
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        interval = 1 / (fps if fps > 0 else 25)
        number, time, aspect = 0, -interval, pixel_aspect(self._capture, self._settings)
        while (image := self._capture.read()[1]) is not None:
            position = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            time = position if position > time else time + interval  # raw streams carry no times
            yield Frame(straightened(with_square_pixels(image, aspect), self._settings), number, time)
            number += 1
        length = self._capture.get(cv2.CAP_PROP_FRAME_COUNT) * interval
        if time + interval < 0.9 * length - 1:  # some containers only estimate their length
            self._fault = f"{self.name} is cut off or damaged at {time:.1f} s of {length:.1f} s"
