"""The connection to the servers, and reading a stream without leaving any state on them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from random import SystemRandom
from typing import NamedTuple

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from edge.errors import FacelatchError
from edge.fleet import subjects
from edge.fleet.certificates import SERVER_NAME, client_context
from edge.fleet.wire import Credentials, FleetError

TIMEOUT_S = 5.0
RETRY_S = (0.25, 15.0)  # the first wait, and the longest
MAX_WINDOW, WINDOW_BYTES = 128, 2 << 20
SETBACKS = (nats.errors.Error, asyncio.TimeoutError, OSError, FacelatchError)

random = SystemRandom()
log = logging.getLogger(__name__)


class Stored(NamedTuple):
    seq: int
    subject: str
    data: bytes


async def connect(credentials: Credentials) -> Client:
    async def ignore(_: Exception) -> None:
        """Whatever matters also fails the call that met it."""

    context, failures = client_context(credentials), []
    for server in random.sample(credentials.servers, len(credentials.servers)):
        client = Client()
        try:
            opening = client.connect(
                f"tls://{server}",
                tls=context,
                tls_hostname=SERVER_NAME,
                inbox_prefix=subjects.inbox(credentials.user),
                allow_reconnect=False,  # `stay_connected` starts afresh, so that no half-done step is resumed
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=int(TIMEOUT_S),
                ping_interval=20,
                error_cb=ignore,
            )
            await opening
        except SETBACKS as error:
            failures.append(f"{server}: {describe(error)}")
            await close(client)
        except asyncio.CancelledError:
            await close(client)
            raise
        else:
            return client
    raise FleetError(f"no server took the connection ({'; '.join(sorted(failures))})")


async def close(client: Client) -> None:
    with suppress(*SETBACKS):
        await asyncio.wait_for(client.close(), 1)


def describe(error: BaseException) -> str:
    if "authorization violation" in str(error).lower():
        return "this user is not in its users.conf, or the server has not been reloaded"
    return str(error) or type(error).__name__


async def stay_connected(
    credentials: Credentials, work: Callable[[Client], Awaitable[None]], on_problem: Callable[[str], None]
) -> None:
    """Run `work` on one connection after another, until cancelled."""
    wait_s, last_problem, clock = RETRY_S[0], None, asyncio.get_running_loop().time
    while True:
        began_at = clock()
        try:
            client = await connect(credentials)
            try:
                await together(work(client), _until_closed(client))
            finally:
                await close(client)
        except SETBACKS as error:
            if clock() - began_at > RETRY_S[1]:
                wait_s, last_problem = RETRY_S[0], None
            if (problem := describe(error)) != last_problem:
                log.warning("fleet: %s; trying again", last_problem := problem)
            on_problem(problem)
        await asyncio.sleep(wait_s * random.uniform(0.5, 1))  # a site's doors must not all return at once
        wait_s = min(1.5 * wait_s, RETRY_S[1])


async def together(*jobs: Awaitable[None]) -> None:
    """Until the first ends or fails."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        # Before Python 3.12, `wait_for` swallows a cancellation that arrives together with its result.
        while running := [task for task in tasks if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=0.1)
        await asyncio.gather(*tasks, return_exceptions=True)


async def wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), max(seconds, 0.001))
    event.clear()


async def _until_closed(client: Client) -> None:
    while not client.is_closed:
        await asyncio.sleep(0.2)
    raise FleetError("the server closed the connection")


class Reader:
    """Asks for "the first message from N on", for many N at once. Any replica answers, and needs no consumer."""

    def __init__(self, client: Client, stream: str) -> None:
        self._client, self._subject, self._window = client, subjects.read(stream), 2

    async def after(self, seq: int) -> list[Stored]:
        """The next messages in order; none at the end of the stream."""
        asked = range(seq + 1, seq + 1 + self._window)
        answers = await asyncio.gather(*map(self._first_from, asked), return_exceptions=True)
        found: list[Stored] = []
        while seq + 1 in asked:
            answer = answers[seq + 1 - asked.start]
            if isinstance(answer, BaseException) and not found:
                raise answer
            if not isinstance(answer, Stored) or answer.seq <= seq:
                break
            found.append(answer)
            seq = answer.seq
        # Over a gap, many requests bring the same message: narrow the window there.
        largest = max((len(message.data) for message in found), default=0)
        self._window = max(1, min(2 * len(found) or 2, MAX_WINDOW, WINDOW_BYTES // (largest + 1)))
        return found

    async def _first_from(self, seq: int) -> Stored | None:
        question = b'{"seq":%d,"next_by_subj":">"}' % seq
        answer: Msg = await self._client.request(self._subject, question, timeout=TIMEOUT_S)
        headers = answer.headers or {}
        if headers.get("Status") == "404":
            return None
        try:
            return Stored(int(headers["Nats-Sequence"]), headers["Nats-Subject"], answer.data)
        except (KeyError, ValueError):
            raise FleetError(f"the server would not read its stream: {headers.get('Description')!r}") from None
