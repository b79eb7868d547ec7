import unicodedata
from datetime import date, datetime, timedelta, timezone
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.errors import GalleryError
from edge.gallery.access import AccessCheck, Barred
from edge.gallery.cards import card_value
from edge.gallery.records import Consent, Person, Template, parse_moment
from edge.gallery.schedules import Schedule, Window

NOW = datetime(2030, 1, 7, 12, tzinfo=timezone.utc)  # a Monday
HOUR = timedelta(hours=1)


def schedule(*windows, zone="UTC"):
    return Schedule(name="shift", zone=zone, windows=tuple(map(Window.parse, windows)))


def test_text_is_normalised_and_stays_text():
    person = Person(name=unicodedata.normalize("NFD", " José\u00a0 Ñúñez\n"), external_id="007", groups=["a", "a "])
    assert (person.name, person.external_id, person.groups) == ("José Ñúñez", "007", ("a",))


@pytest.mark.parametrize(
    "fields",
    [
        {"name": " "},
        {"name": "x" * 201},
        {"name": "\x1b[31mred"},
        {"name": "\udcff"},
        {"card": "12/7000000"},
        {"card": "1.5E+07"},
        {"groups": "staff"},
        {"id": "007"},
        {"valid_from": datetime(2030, 1, 1)},
        {"valid_from": NOW, "valid_until": NOW},
    ],
)
def test_bad_fields_are_refused_when_made_and_when_edited(fields):
    with pytest.raises(GalleryError):
        Person(**{"name": "Ada", **fields})
    with pytest.raises(GalleryError):
        Person(name="Ada").replace(**fields)


def test_both_spellings_of_a_card_agree():
    assert card_value("123/45678") == card_value("008106606")


@pytest.mark.parametrize(
    "printed", ["045,12345", "45:12345", "45-12345", "0x2D3039", "2D3039", "2d3039h", "0002961465"]
)
def test_a_card_is_read_as_it_is_printed(printed):
    assert card_value(printed) == card_value("45/12345") != card_value("45/77881")


def test_a_last_day_is_included_even_when_the_clocks_change():
    madrid = ZoneInfo("Europe/Madrid")
    start, end = (parse_moment("2030-03-31", end=end, zone=madrid) for end in (False, True))
    assert end - start == 23 * HOUR
    assert parse_moment("2030-01-07T12:00:00Z", end=True) == NOW
    assert parse_moment("0001-01-01") < NOW < parse_moment("9999-12-31", end=True)
    with pytest.raises(GalleryError, match="not a date"):
        parse_moment("01/02/2030")


@given(st.integers(0, 2**32 - 1), st.floats(1e-6, 1e6))
def test_a_map_comes_back_within_half_a_step(seed, size):
    original = (np.random.default_rng(seed).normal(size=(4, 7, 7)) * size).astype(np.float32)
    template = Template.from_map(original)
    assert template.map.dtype == np.float32
    assert np.abs(template.map - original).max() <= template.scale * 0.501


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_map_without_a_direction_is_refused(value):
    with pytest.raises(GalleryError):
        Template.from_map(np.full(8, value))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"suspended": True}, Barred.SUSPENDED),
        ({"valid_from": NOW}, None),
        ({"valid_from": NOW + HOUR}, Barred.NOT_YET_VALID),
        ({"valid_until": NOW}, Barred.EXPIRED),
        ({"retain_until": NOW}, Barred.RETENTION_PASSED),
        ({"consent": Consent(given_at=NOW, withdrawn_at=NOW)}, Barred.CONSENT_WITHDRAWN),
        ({"schedule": "shift"}, None),
        ({"schedule": "missing"}, Barred.OUTSIDE_SCHEDULE),
    ],
)
def test_why_barred(gallery, fields, expected):
    gallery.put_schedule(schedule("mon 09:00-17:00"))
    assert check_at_noon(gallery).why_barred(Person(name="Ada", **fields)) == expected


def test_an_untrusted_clock_bars_only_those_who_depend_on_it(gallery):
    people = [Person(name="Ada"), Person(name="Ada", valid_until=NOW + HOUR)]
    assert check_at_noon(gallery, doubt="no time server").why_each_barred(people) == [None, Barred.CLOCK_UNTRUSTED]


def check_at_noon(gallery, doubt=None):
    return AccessCheck(gallery, SimpleNamespace(now=lambda: NOW, doubt=lambda: doubt))


def test_an_overnight_window_belongs_to_the_day_it_starts():
    monday = NOW.replace(hour=0)
    covered = [hour for hour in range(7 * 24) if schedule("sun 22:00-02:00").covers(monday + hour * HOUR)]
    assert covered == [0, 1, 166, 167]


@pytest.mark.parametrize(("day", "hours"), [("2030-03-30", 7), ("2030-06-01", 8), ("2030-10-26", 9)])
def test_a_night_shift_follows_the_wall_clock(day, hours):
    night, noon = schedule("sat 22:00-06:00", zone="Europe/Madrid"), parse_moment(f"{day}T12:00Z")
    assert sum(night.covers(noon + hour * HOUR) for hour in range(24)) == hours


@given(st.sets(st.integers(0, 6), min_size=1), st.integers(0, 1439), st.integers(1, 1439))
def test_a_window_is_as_long_as_written_and_reads_back(days, start, length):
    window = Window(tuple(sorted(days)), start, (start + length) % 1440)
    assert Window.parse(str(window)) == window
    week = [date(2030, 1, day) for day in range(1, 8)]
    assert sum(window.covers(day, minute, frozenset()) for day in week for minute in range(1440)) == len(days) * length


@pytest.mark.parametrize("text", ["", "mon", "monday 8:00-9:00", "mon 08:00-08:00", "mon 25:00-26:00", "- 1:00-2:00"])
def test_bad_windows(text):
    with pytest.raises(GalleryError):
        Window.parse(text)


@pytest.mark.parametrize("zone", ["", "Mars/Olympus", "Europe", "../UTC"])
def test_bad_zones(zone):
    with pytest.raises(GalleryError, match="time zone"):
        schedule("fri-mon 08:00-09:00", zone=zone)
