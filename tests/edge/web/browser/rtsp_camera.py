"""An H.264 camera on loopback that shows FOLDER/0.jpg and 1.jpg by turns, as they are now: rtsp_camera.py PORT FOLDER

The system's Python runs it.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

port, folder = sys.argv[1:]
Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f'( multifilesrc location="{folder}/%d.jpg" loop=true stop-index=1 caps=image/jpeg,framerate=8/1 ! jpegdec '
    "! videoconvert ! videorate ! video/x-raw,format=I420 ! clocksync "
    "! x264enc tune=zerolatency speed-preset=ultrafast key-int-max=4 threads=1 "
    "! rtph264pay name=pay0 pt=96 config-interval=1 )"
)
server.get_mount_points().add_factory("/door", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
