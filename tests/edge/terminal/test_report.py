import csv
import json
from datetime import date, datetime, timedelta, timezone

import pytest

from edge.gallery.records import Person
from edge.gallery.store import Gallery
from edge.terminal import report
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event, utc_now
from edge.terminal.report import monthly_report, second_tries

MARCH = datetime(2026, 3, 1, tzinfo=timezone.utc)
LONG_AGO = MARCH - timedelta(days=400)


@pytest.fixture
def log(tmp_path):
    with Gallery.open_or_create(tmp_path / "gallery", "space") as gallery, AuditLog(gallery, reserve_bytes=0) as opened:
        yield opened


def add(log, name, **fields):
    return log.gallery.add_person(Person(name=name, enrolled_at=LONG_AGO, **fields))


def grant(person, time, attempt=1, seconds=0.5, door="front", **more):
    details = {"attempt": attempt, "seconds": seconds, **more}
    return Event(
        type="granted", reason="match", door=door, time=time, person_id=person.id, name=person.name, details=details
    )


def test_a_month_is_counted_by_the_sites_own_days(log):
    ada, bo, _ = add(log, "Ada"), add(log, "Bo"), add(log, "Cy", valid_until=utc_now() + timedelta(days=10))
    add(log, "Left", valid_until=LONG_AGO + timedelta(days=1)), add(log, "Suspended", suspended=True)
    log.extend(
        [
            grant(bo, MARCH - timedelta(hours=2)),  # 23:00 on 28 February in Madrid
            grant(ada, MARCH - timedelta(minutes=30), seconds=1.0),
            grant(ada, MARCH + timedelta(days=30, hours=21), attempt=2, seconds=3.0, door="back"),  # summer time by now
            grant(ada, MARCH + timedelta(days=30, hours=22)),
            grant(ada, MARCH + timedelta(days=4), seconds=12.0, was_refused=True),  # out of order, as after a jump
            Event(type="denied", reason="unknown", time=MARCH, details={"cause": "cover"}),
            Event(type="forced", reason="no_grant", time=MARCH),
        ]
    )
    made = monthly_report(log, "2026-03", "Europe/Madrid")
    assert (made.entries, made.refusals, made.alarms) == ({"match": 3}, {"unknown": 1}, {"forced": 1})
    assert [(day.date.day, day.entries) for day in made.days if day.entries] == [(1, 1), (5, 1), (31, 1)]
    assert (made.hours[0], made.hours[23], made.mismatch_causes) == (1, 1, {"cover": 1})
    assert (made.first_try, made.median_seconds, made.seconds[10]) == (pytest.approx(1 / 3), 3.0, 1)
    assert [(person.name, person.last_entry) for person in made.absent] == [("Bo", date(2026, 2, 28)), ("Cy", None)]
    assert [(end.name, end.what) for end in made.ending] == [("Cy", "access")]
    assert monthly_report(log, "2026-03", "Europe/Madrid", "back").entries == {"match": 1}
    assert monthly_report(log, "2024-01").first_try is None


def test_a_sample_does_not_fall_into_step_with_a_routine(log, monkeypatch):
    monkeypatch.setattr(report, "SAMPLE", 250)
    ada = add(log, "Ada")
    log.extend([grant(ada, MARCH + timedelta(minutes=n), attempt=1 + (n % 4 == 0)) for n in range(2000)])
    made = monthly_report(log, "2026-03", "UTC")
    assert (made.entries, made.sampled) == ({"match": 2000}, pytest.approx(250, rel=0.1))
    assert made.first_try == pytest.approx(0.75, abs=0.04)


def test_those_who_need_second_tries_come_first_and_the_erased_not_at_all(log):
    ada, bo, cy, gone = (add(log, name) for name in ("Ada", "Bo", "Cy", "Gone"))
    tries = [(ada, 2), (bo, 3), (bo, 2), (bo, 1), (cy, 1), (gone, 2)]
    log.extend([grant(cy, LONG_AGO, 2), *(grant(person, utc_now(), attempt) for person, attempt in tries)])
    log.gallery.erase(gone.id)
    assert [(row.name, row.second_tries, row.entries) for row in second_tries(log)] == [("Bo", 2, 3), ("Ada", 1, 1)]


def test_the_command_writes_each_form_and_names_stay_text(log, facelatch, tmp_path):
    add(log, "=1+1<script>")

    def run(*options):
        return facelatch("report", "--gallery", log.gallery.folder, *options)

    assert run("-o", tmp_path / "month.html").exit_code == 0
    page = (tmp_path / "month.html").read_text()
    assert "=1+1&lt;script&gt;" in page and page.count("<svg") == 4
    assert [row[2] for row in csv.reader(run().stdout.splitlines()) if row[0] == "absent_since"] == ["'=1+1<script>"]
    assert json.loads(run("--json").stdout)["absent"][0]["name"] == "=1+1<script>"
    assert "written as 2027-01" in run("--month", "January").stderr
    assert "not a time zone" in run("--zone", "Mars/Olympus").stderr
