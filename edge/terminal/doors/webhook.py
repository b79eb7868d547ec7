"""Events as signed HTTP POSTs. `http.client` follows no redirect and uses no proxy, which is what we want."""

import contextlib
import hashlib
import hmac
import http.client
import queue
import socket
import threading
import time
from urllib.parse import urlsplit, urlunsplit

from edge.errors import ConfigError
from edge.system.network import client_context
from edge.system.secrets import read_secret
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.payload import Payload
from edge.terminal.doors.records import MAX_WAITING_GRANTS
from edge.terminal.doors.settings import WebhookSettings

MAX_WAITING_EVENTS = 1000
MIN_SECRET_LENGTH = 16
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 30.0
_DRAIN_S = 1.0


def sign(secret: str, timestamp: int, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), b"%d.%b" % (timestamp, body), hashlib.sha256).hexdigest()


class Webhook:
    def __init__(self, settings: WebhookSettings, notifier: Notifier) -> None:
        self._secret = read_secret(settings.secret_file, "webhook.secret_file")
        if len(self._secret) < MIN_SECRET_LENGTH:
            raise ConfigError(f"webhook.secret_file: the secret needs at least {MIN_SECRET_LENGTH} characters")
        self._url = urlsplit(settings.url)
        self._tls = client_context("webhook", settings.ca_file) if self._url.scheme == "https" else None
        self._timeout_s = settings.timeout_s
        self._notifier = notifier
        self._closing = threading.Event()
        self._stop = threading.Event()
        # Grants have a lane of their own, so that a backlog of other events cannot make them late.
        self._grants: queue.Queue[Payload] = queue.Queue(MAX_WAITING_GRANTS)
        self._events: queue.Queue[Payload] = queue.Queue(MAX_WAITING_EVENTS)
        self._threads = [
            threading.Thread(target=self._run, args=[lane], name="door-webhook", daemon=True)
            for lane in (self._grants, self._events)
        ]
        notifier.watch("webhook")
        for thread in self._threads:
            thread.start()

    @property
    def busy(self) -> bool:
        return bool(self._grants.unfinished_tasks or self._events.unfinished_tasks)

    def publish(self, payload: Payload) -> None:
        try:
            (self._grants if payload.is_grant else self._events).put_nowait(payload)
        except queue.Full:
            self._notifier.fault("webhook", "overflow", "the webhook is too far behind, so new events are not sent")

    def close(self) -> None:
        self._closing.set()
        deadline = time.monotonic() + _DRAIN_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._stop.set()

    def _run(self, lane: "queue.Queue[Payload]") -> None:
        while not (self._stop.is_set() or (self._closing.is_set() and lane.empty())):
            with contextlib.suppress(queue.Empty):
                self._deliver(lane.get(timeout=0.1))
                lane.task_done()

    def _deliver(self, payload: Payload) -> None:
        pause_s = _FIRST_RETRY_S
        while payload.seconds_left and not self._attempt(payload) and not payload.is_grant:
            if self._closing.wait(pause_s):
                return
            pause_s = min(2 * pause_s, _LAST_RETRY_S)

    def _attempt(self, payload: Payload) -> bool:
        """Whether the payload is finished with."""
        try:
            status = self._post(payload)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            # Of a bad answer, only the kind: its text is the receiver's to choose.
            cause = type(error).__name__ if isinstance(error, http.client.HTTPException) else error
            self._notifier.fault("webhook", "unreachable", f"cannot post to {self._url.hostname}: {cause}")
            return False
        if status // 100 == 2:
            self._notifier.ok("webhook")
            return True
        self._notifier.fault("webhook", "refused", f"{self._url.hostname} answered {status}")
        return status < 500 and status not in (408, 429)

    def _post(self, payload: Payload) -> int:
        connection = (
            http.client.HTTPSConnection(self._url.netloc, timeout=self._timeout_s, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._url.netloc, timeout=self._timeout_s)
        )
        with contextlib.closing(connection):
            connection.connect()
            if not payload.seconds_left:
                raise TimeoutError("the event expired while connecting")
            # The socket's timeout is for each read, so an answer that trickles in would never meet it.
            limit = threading.Timer(self._timeout_s, _cut, [connection.sock])
            limit.daemon = True
            limit.start()
            try:
                timestamp = int(time.time())
                headers = {
                    "Content-Type": "application/json",
                    "Facelatch-Timestamp": str(timestamp),
                    "Facelatch-Signature": sign(self._secret, timestamp, payload.body),
                }
                target = urlunsplit(("", "", self._url.path or "/", self._url.query, ""))
                connection.request("POST", target, payload.body, headers)
                with connection.getresponse() as response:
                    return response.status
            finally:
                limit.cancel()


def _cut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
