"""The access check and the gallery's clock, as a program beside the door sees them."""

import time
from datetime import timedelta

import pytest

from edge.errors import GalleryError
from edge.gallery import lease
from edge.gallery.access import AccessCheck
from edge.gallery.lockdown import store_lockdown
from edge.gallery.records import Consent, Person, utc_now
from edge.gallery.schedules import Schedule, Window
from edge.gallery.store import Gallery
from edge.gallery.timekeeping import GalleryClock, TerminalClock
from tests.edge.terminal.loop.doorway import FakeTime

DAY = timedelta(days=1)


@pytest.fixture
def gallery(tmp_path):
    with Gallery.open_or_create(tmp_path / "gallery", "space") as gallery:
        yield gallery


def ahead(days, synchronised=False):
    """A machine whose system clock and clock chip agree with each other."""
    source = FakeTime(synchronised, rtc=[time.time() + days * 86_400])
    source.ahead_s = days * 86_400
    return source


def test_the_answer_covers_the_fleet_and_the_mode(gallery):
    ada, check = gallery.add_person(Person(name="Ada")), AccessCheck(gallery)
    assert check.why_barred(ada) is None
    store_lockdown(gallery.folder, True)
    assert check.why_barred(ada) == "lockdown"
    store_lockdown(gallery.folder, False)
    lease.write(gallery, lease.Lease(gallery.generation(), confirmed_at=utc_now() - 8 * DAY))
    assert check.why_barred(ada) == "roster_stale"
    lease.write(gallery, lease.Lease(gallery.generation(), confirmed_at=utc_now()))
    assert check.why_barred(ada) == "awaiting_approval"
    gallery.set_state(lease.ITEM + ada.id, b"the fleet's")
    assert check.why_each_barred([ada, ada.replace(suspended=True)]) == [None, "suspended"]


def test_withdrawn_consent_bars_the_face_and_not_a_card_that_is_allowed_alone(gallery):
    ada = Person(name="Ada", card="1/1", consent=Consent(given_at=utc_now(), withdrawn_at=utc_now()))
    check, with_card = AccessCheck(gallery), ada.replace(without_face="card")
    assert check.why_each_barred([ada, with_card]) == ["consent_withdrawn", None]
    assert check.why_barred(with_card) == "consent_withdrawn"


def test_a_groups_hours_bind_its_members_and_need_the_clock(gallery):
    never_now = Window(((utc_now().weekday() + 3) % 7,), 0, 1440)
    gallery.put_schedule(Schedule(name="cleaning", zone="UTC", windows=(never_now,), groups=("cleaners",)))
    people = [Person(name="Ada", groups=("cleaners",)), Person(name="Bo", groups=("nurses",))]
    assert AccessCheck(gallery).why_each_barred(people) == ["outside_schedule", None]
    unset = GalleryClock(gallery, trust="checked", source=FakeTime(synchronised=False))
    assert AccessCheck(gallery, unset).why_each_barred(people) == ["clock_untrusted", None]


def test_others_doubt_the_clock_as_the_terminal_does(gallery):
    ada = gallery.add_person(Person(name="Ada", valid_until=utc_now() + 900 * DAY))
    beside = AccessCheck(gallery, GalleryClock(gallery, source=FakeTime(synchronised=False)))
    assert beside.why_barred(ada) is None  # no terminal has run here
    door = TerminalClock(gallery, trust="checked", source=(source := FakeTime()))
    door.publish(live=True)
    assert beside.why_barred(ada) is None  # the terminal has heard from a time server
    source.is_synchronised, source.ahead_s = False, 3600
    door.publish(live=True)
    assert beside.why_barred(ada) == "clock_untrusted"
    door.publish(live=True, running=False)
    TerminalClock(gallery, trust="always").publish(live=False)
    assert beside.why_barred(ada) == "clock_untrusted"


@pytest.mark.parametrize("days", [0, -5000, 5000])
def test_a_start_date_that_has_passed_needs_no_clock(gallery, days):
    source = FakeTime(synchronised=False)
    source.ahead_s = days * 86_400
    people = [gallery.add_person(Person(name="Ada", valid_from=utc_now() + days * DAY)) for days in (-400, 30)]
    check = AccessCheck(gallery, GalleryClock(gallery, trust="checked", source=source))
    assert check.why_each_barred(people) == [None, "clock_untrusted"]


@pytest.mark.parametrize(
    ("days", "synchronised", "admits", "erases"),
    [
        (3, False, True, True),
        (30, False, True, False),
        (30, True, True, True),
        (2000, False, False, False),
        (2000, True, True, False),
    ],
)
def test_a_leap_is_not_believed_however_often_the_machine_restarts(gallery, days, synchronised, admits, erases):
    gallery.add_person(Person(name="Ada"))
    for _ in range(3):
        clock = GalleryClock(gallery, trust="checked", source=ahead(days, synchronised))
        assert (clock.doubt() is None, clock.erasure_doubt() is None) == (admits, erases)
        assert round((clock.remember() - utc_now()) / DAY) == (days if erases else 0)


def test_a_person_can_confirm_a_leap_for_a_running_terminal(gallery):
    gallery.add_person(Person(name="Ada"))
    door, command = (GalleryClock(gallery, trust="checked", source=ahead(2000)) for _ in range(2))
    assert "leapt 2,000 days" in door.problem()
    command.confirm()
    assert (door.problem(), round((door.reached() - utc_now()) / DAY)) == (None, 2000)


def test_what_is_remembered_gives_way_to_any_commit_and_never_to_an_undone_change(gallery):
    ada = gallery.add_person(Person(name="Ada"))

    def known():
        return gallery.person(ada.id).suspended, gallery.state("note"), len(gallery.schedules())

    assert known() == (False, None, 0)
    with pytest.raises(ZeroDivisionError), gallery.transaction():
        gallery.update_person(ada.replace(suspended=True))
        assert known() == (True, None, 0)
        raise ZeroDivisionError
    assert known() == (False, None, 0)
    with Gallery.open(gallery.folder) as elsewhere:
        elsewhere.set_state("note", b"new")  # which leaves the revision as it was
        assert known() == (False, b"new", 0)
        elsewhere.update_person(ada.replace(suspended=True))
        elsewhere.put_schedule(Schedule(name="days", zone="UTC", windows=(Window.parse("daily 08:00-18:00"),)))
        assert known() == (True, b"new", 1)
    (gallery.folder / "gallery.db").rename(gallery.folder / "moved")
    with pytest.raises(GalleryError, match="moved, deleted or replaced"):
        gallery.person(ada.id)
