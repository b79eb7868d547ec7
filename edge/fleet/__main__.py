"""The process that a terminal or a console starts to sync its gallery. Its arguments are the gallery and its key."""

import os
import signal
import sys
import threading
from pathlib import Path

import msgspec

from edge.errors import FacelatchError
from edge.fleet import service
from edge.fleet.sync_process import Vitals
from edge.gallery.store import Gallery

vitals = Vitals()


def listen_to_parent() -> None:
    global vitals
    try:
        # Unbuffered, since a thread inside `sys.stdin` would abort the interpreter's exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as lines:
            for line in lines:
                vitals = msgspec.json.decode(line, type=Vitals)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    os.nice(10)
    threading.Thread(target=listen_to_parent, daemon=True).start()
    try:
        with Gallery.open(Path(sys.argv[1]), key_file=Path(sys.argv[2])) as gallery:
            service.run(gallery, lambda: vitals)
    except (FacelatchError, OSError) as error:
        sys.exit(f"fleet: cannot sync: {error}")
