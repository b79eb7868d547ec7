"""Every frame of a video file, decoded a little ahead in a thread."""

import os
import threading
from collections import deque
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
        self._frames: deque[Frame] = deque()
        self._changed = threading.Condition()
        self._finished = False
        self._fault: str | None = None
        self._thread = threading.Thread(target=self._decode, name="video", daemon=True)
        self._thread.start()
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._finished)
        if not self._frames:
            self.close()
            raise CameraError(f"cannot read {self.name}: it is damaged or is not a video")

    def read(self, timeout: float | None = None) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._finished, timeout)
            self._changed.notify_all()
            return self._frames.popleft() if self._frames else None

    @property
    def ended(self) -> bool:
        return self._finished and not self._frames

    @property
    def fault(self) -> str | None:
        return self._fault if self.ended else None

    def close(self) -> None:
        with self._changed:
            self._finished = True
            self._frames.clear()
            self._changed.notify_all()
        self._thread.join()

    def _decode(self) -> None:
        try:
            self._queue_frames()
        except cv2.error as error:
            self._fault = f"cannot decode {self.name}: {error.err}"
        finally:
            self._capture.release()
            with self._changed:
                self._finished = True
                self._changed.notify_all()

    def _queue_frames(self) -> None:
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        interval = 1 / (fps if fps > 0 else 25)
        number, time, aspect = 0, -interval, pixel_aspect(self._capture, self._settings)
        while (image := self._capture.read()[1]) is not None:
            position = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            time = position if position > time else time + interval  # raw streams carry no times
            frame = Frame(straightened(with_square_pixels(image, aspect), self._settings), number, time)
            with self._changed:
                self._changed.wait_for(lambda: len(self._frames) < FRAMES_AHEAD or self._finished)
                if self._finished:
                    return
                self._frames.append(frame)
                self._changed.notify_all()
            number += 1
        length = self._capture.get(cv2.CAP_PROP_FRAME_COUNT) * interval
        if time + interval < 0.9 * length - 1:  # some containers only estimate their length
            self._fault = f"{self.name} is cut off or damaged at {time:.1f} s of {length:.1f} s"
