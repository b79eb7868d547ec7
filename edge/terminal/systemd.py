"""Tells systemd that the terminal is ready, and still making progress. Outside a unit it does nothing."""

import logging
import os
import socket
import time

log = logging.getLogger(__name__)


class ServiceManager:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._period_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / 4 if ours else 0
        self._due_s = 0.0

    def progress(self) -> None:
        """Call this from the loop itself, and nowhere else: a hang must stop the pings."""
        if self._period_s and (now_s := time.monotonic()) >= self._due_s:
            self._due_s = now_s + self._period_s
            self.notify("WATCHDOG=1")

    def notify(self, state: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)
        except OSError as error:
            log.warning("cannot notify systemd: %s", error)
