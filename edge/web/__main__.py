"""The process that `launcher` starts. Its arguments are three descriptors, and its input is its settings."""

import json
import os
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from edge.system.processes import end_with_parent


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    if settings["web"]["low_priority"]:
        _lower_priority()  # before any thread starts, since each inherits it
    end_with_parent()

    import msgspec

    from edge.errors import FacelatchError
    from edge.web.door_client import DoorClient
    from edge.web.server import serve
    from edge.web.settings import ServerSettings

    listener, questions, commands = map(int, sys.argv[1:])
    door = DoorClient(Connection(questions), Connection(commands))
    try:
        serve(msgspec.convert(settings, ServerSettings), socket.socket(fileno=listener), door)
    except FacelatchError as error:
        sys.exit(f"Error in the web server: {error}")


def _lower_priority() -> None:
    """Take the processor last, only half of its cores, and be the first to go if memory runs out."""
    os.nice(10)  # not 19: the screen and a lockdown must still get through when the door keeps every core busy
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[len(cores) // 2 :])
        with suppress(OSError):  # some containers mount /proc read-only
            Path("/proc/self/oom_score_adj").write_text("500")


if __name__ == "__main__":
    main()
