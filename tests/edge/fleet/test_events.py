"""The events' way from the doors to the host's log."""

from datetime import datetime, timedelta

import pytest

from edge.fleet import subjects
from edge.fleet.bus import Stored
from edge.fleet.collector import Collector
from edge.fleet.wire import Channel, EventBatch
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event, utc_now
from tests.edge.fleet.rig import until
from tests.edge.fleet.test_roster import in_step

pytestmark = pytest.mark.fleet


def log(door, frames, /, **fields):
    with AuditLog(door.gallery) as audit:
        audit.extend([Event(**{"type": "denied", "frame": frame, **fields}) for frame in frames])


def arrived(fleet, door, frames):
    def found():
        return [event.frame for event in fleet.host.events(door=door, types=("denied",))]

    until(lambda: frames[-1] in found())
    assert found() == list(frames)


def test_events_arrive_once_and_in_order_through_every_outage(fleet):
    front, back, server = fleet.door("front"), fleet.door("back").start(), fleet.servers[0]
    log(front, range(1200))
    log(back, range(5), door="front")  # a door cannot speak for another
    fleet.host.start()
    front.start()
    arrived(fleet, "front", range(1200))
    arrived(fleet, "back", range(5))

    server.kill()
    log(front, range(1200, 1210))
    front.stop()
    front.start()
    server.start()
    arrived(fleet, "front", range(1210))

    fleet.host.stop()
    log(front, range(1210, 1220))
    until(lambda: fleet.stream(subjects.EVENT_STREAM))
    fleet.call(lambda client: client.jetstream().purge_stream(subjects.EVENT_STREAM))  # acknowledged, and then lost
    log(front, range(1220, 1230))
    fleet.host.start()
    arrived(fleet, "front", range(1230))

    front.stop()
    for path in front.folder.glob("audit.db*"):
        path.unlink()
    log(front, range(1230, 2600))
    front.start()
    arrived(fleet, "front", range(2600))
    with AuditLog(fleet.host.gallery) as audit:
        assert audit.verify().ok


def test_the_one_log_names_people_until_they_are_erased(fleet):
    ada, door = fleet.enrol("Ada"), fleet.door("front").start()
    fleet.host.start()
    in_step(fleet, door)
    log(door, [1], type="granted", person_id=ada.id, name="Somebody else", details={"score": 0.7})
    (event,) = until(lambda: fleet.host.events(door="front", person_id=ada.id))
    assert (event.type, event.name, event.details) == ("granted", "Ada", {"score": 0.7})
    fleet.host.gallery.erase(ada.id)
    (event,) = fleet.host.events(door="front", person_id=ada.id)
    assert (event.name, event.details) == (None, {})


def test_what_retention_removed_unsent_is_reported(fleet):
    door = fleet.door("front")
    log(door, range(7))
    with AuditLog(door.gallery) as audit:
        removed = audit.prune(utc_now() + timedelta(days=1))
    door.start()
    fleet.host.start()
    (fault,) = until(lambda: fleet.host.events(door="front", reason="events_lost"))
    assert f"removed {removed} entries" in fault.details["message"]


@pytest.fixture
def sender(fleet):
    invitation = fleet.door("front").mirror.invitation

    def message(*events):
        batch = EventBatch(log="a" * 32, start=0, after=0, upto=len(events), events=list(enumerate(events, 1)))
        return Stored(1, subjects.events(invitation.credentials.user), Channel(invitation.secret).seal(batch))

    return message


@pytest.mark.parametrize("written", [False, True])
def test_a_crash_beside_the_logs_commit_neither_loses_nor_repeats(fleet, sender, monkeypatch, written):
    message = sender(Event(type="denied", frame=1), Event(type="denied", frame=2))
    with AuditLog(fleet.host.gallery) as audit:
        extend = audit.extend

        def crash(events):
            if written:
                extend(events)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(audit, "extend", crash)
            Collector(fleet.registry, audit).store([message])
        Collector(fleet.registry, audit).store([message, message])
    arrived(fleet, "front", [1, 2])


def test_a_bad_event_does_not_block_the_rest(fleet, sender):
    bad = [Event(type="held", time=datetime(2030, 1, 1)), Event(type="held", details={"text": "\x01" * 12_000})]
    ahead = Event(type="held", person_id="é", time=utc_now() + timedelta(days=900))
    message = sender(*bad, ahead, Event(type="denied", frame=3))
    with AuditLog(fleet.host.gallery) as audit:
        Collector(fleet.registry, audit).store(
            [message._replace(data=b"noise"), message._replace(subject="é"), message]
        )
    assert [event.reason or event.type for event in fleet.host.events(door="front")] == [
        *["event_refused"] * 2,
        "held",
        "denied",
    ]
    assert fleet.host.events(start=utc_now()) == []
