"""Frames from USB, RTSP and CSI cameras and from video files. OpenCV is imported when one is opened."""

from pathlib import Path

from edge.cameras.base import Camera, CameraError, Frame
from edge.cameras.settings import CameraSettings

__all__ = ["Camera", "CameraError", "CameraSettings", "Frame", "open_camera"]


def open_camera(source: CameraSettings | Path | str | int) -> Camera:
    """A file that cannot be read raises. A live camera that is away does not: it reports a fault and keeps trying."""
    if not isinstance(source, CameraSettings):
        source = CameraSettings(str(source.absolute() if isinstance(source, Path) else source))
    if source.live:
        from edge.cameras.live import LiveCamera

        return LiveCamera(source)
    from edge.cameras.files import VideoFile

    return VideoFile(source)
