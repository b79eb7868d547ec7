import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta, timezone
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge.gallery.records import Person
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditError, AuditLog, Filter, find_log_damage
from edge.terminal.events import Event, utc_now

DAY = timedelta(days=1)
NOON = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

WRITER = """
import resource, signal, sys
from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event
log = AuditLog(Gallery.open(sys.argv[1]), reserve_bytes=4096)
if len(sys.argv) > 3:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
for _ in range(int(sys.argv[2])):
    print(log.append(Event(type="granted")), flush=True)
"""


def start_writer(gallery, *arguments):
    command = [sys.executable, "-c", WRITER, str(gallery.folder), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def grant(person, **fields):
    return Event(type="granted", door="front", reason="match", person_id=person.id, name=person.name, **fields)


def alter(log, script):
    with closing(sqlite3.connect(log.path)) as sql:
        sql.executescript(script)


def daily(count):
    return [Event(type="opened", time=NOON + day * DAY) for day in range(count)]


@reusing_fixtures
@given(
    text=st.text(max_size=20),
    details=st.dictionaries(st.text(max_size=5), st.none() | st.booleans() | st.integers(-99, 2**60) | st.text()),
    personal=st.booleans(),
)
def test_an_event_comes_back_as_it_went_in(log, ada, text, details, personal):
    who = {"person_id": ada.id, "name": text} if personal else {}
    event = Event(type="denied", door=text, reason=text, frame=7, details=details, **who)
    seq = log.append(event)
    assert [(entry.seq, entry.event) for entry in log.since(seq - 1)] == [(seq, event)]


def test_numpy_scores_and_nan_are_logged(log):
    log.append(Event(type="fault", details={"score": np.float32(0.5), "other": float("nan")}))
    assert log.last().event.details == {"score": 0.5, "other": None}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "party"}, "unknown event type"),
        ({"time": datetime(2026, 1, 1)}, "no time zone"),
        ({"details": {"message": "x" * 70_000}}, "may take"),
        ({"door": "\udc80"}, "cannot log"),
    ],
)
def test_a_bad_event_is_refused_with_its_whole_batch(log, fields, message):
    with pytest.raises(AuditError, match=message):
        log.extend([Event(type="opened"), Event(**{"type": "opened", **fields})])
    assert log.last() is None


def test_erasure_takes_the_name_and_leaves_the_chain(gallery, log, ada):
    log.append(grant(ada, details={"card": "123:45678"}))
    head = log.head()
    stored = b"".join(path.read_bytes() for path in gallery.folder.iterdir())
    assert b"Lovelace" not in stored and b"123:45678" not in stored
    gallery.erase(ada.id)
    log.append(grant(ada))  # decided just before the erasure
    entries = log.since(0)
    assert [entry.event.reason for entry in entries] == ["person_added", "match", "person_erased", "match"]
    assert all(entry.erased and not entry.damaged for entry in entries)
    assert "Lovelace" not in repr(entries) and "123:45678" not in repr(entries)
    assert log.verify(head).ok


def test_changes_are_chained_once_and_before_what_follows_them(gallery, log, ada):
    with AuditLog(gallery, reserve_bytes=0) as other:
        with gallery.transaction(actor="reception"):
            gallery.update_person(ada.replace(suspended=True), note="lost badge")
        log.append(Event(type="denied", reason="suspended"))
        events = [entry.event for entry in other.since(0)]
    assert [event.reason for event in events] == ["person_added", "person_suspended", "suspended"]
    assert (events[1].name, events[1].details["actor"], events[1].details["note"]) == (
        "Ada Lovelace",
        "reception",
        "lost badge",
    )


def test_a_change_that_is_undone_is_not_logged(gallery, log):
    with pytest.raises(KeyError), gallery.transaction():
        gallery.add_person(Person(name="Nobody"))
        log.sync()
        raise KeyError
    assert log.since(0) == []


def test_threads_and_processes_share_one_chain(gallery, log):
    writers = [start_writer(gallery, 20) for _ in range(2)]
    numbers = [int(writer.stdout.readline()) for writer in writers]

    def enrol_and_grant(number):
        return log.append(grant(gallery.add_person(Person(name=f"Person {number}"))))

    with ThreadPoolExecutor(4) as pool:
        numbers += pool.map(enrol_and_grant, range(20))
    numbers += [int(line) for writer in writers for line in writer.stdout]
    assert [writer.communicate() for writer in writers] == [("", "")] * 2
    assert len(set(numbers)) == 60
    assert len(log.page(Filter(reason="person_added"))) == 20
    assert (log.verify().ok, log.verify().entries) == (True, 80)


def test_a_kill_loses_nothing_that_was_acknowledged(gallery, log):
    writer = start_writer(gallery, 10**6)
    numbers = [writer.stdout.readline() for _ in range(10)]
    writer.kill()
    numbers += writer.stdout
    writer.communicate()
    assert log.last().seq >= int(numbers[-1])
    assert log.verify().ok


def test_a_write_that_fails_raises_and_spoils_nothing(gallery, log):
    output, errors = start_writer(gallery, 1000, 200_000).communicate()
    assert "AuditError" in errors
    assert log.verify().ok
    assert log.last().seq == int(output.split()[-1])


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("UPDATE entries SET type = 'granted' WHERE seq = 3", "entry 3 was altered"),
        ("UPDATE entries SET time = time + 1 WHERE seq = 3", "entry 3 was altered"),
        ("UPDATE entries SET time = 'noon', door = CAST(x'ff' AS TEXT) WHERE seq = 3", "entry 3 was altered"),
        ("UPDATE entries SET personal = NULL WHERE seq = 1", "entry 1 was altered"),
        ("UPDATE entries SET journal = 99 WHERE seq = 1", "entry 1 was altered"),
        ("UPDATE entries SET body = x'00' WHERE seq = 6", "entry 6 was altered"),
        ("DELETE FROM entries WHERE seq = 3", "entry 3 is missing"),
        ("DELETE FROM entries WHERE seq = 3; UPDATE entries SET seq = 3 WHERE seq = 4", "entry 3 was altered"),
        (
            "UPDATE checkpoint SET seq = 2, journal = 1, link = (SELECT link FROM entries WHERE seq = 2);"
            "DELETE FROM entries WHERE seq <= 2",
            "checkpoint",
        ),
    ],
)
def test_verify_names_what_was_changed(log, ada, script, problem):
    log.extend(daily(5))
    alter(log, script)
    assert problem in log.verify().problem


def test_an_altered_entry_is_never_shown_as_true(log):
    log.extend(daily(3))
    alter(log, "UPDATE entries SET type = 'granted' WHERE seq = 2")
    assert [(entry.damaged, entry.event.type) for entry in log.since(1)] == [(True, "fault"), (False, "opened")]


def test_a_cut_tail_is_found_even_after_it_regrows(log):
    log.extend(daily(5))
    head = log.head()
    alter(log, "DELETE FROM entries WHERE seq > 3")
    assert "tail was cut off" in log.verify().problem
    log.extend(daily(5))
    assert "tail was cut off" in log.verify().problem
    log.acknowledge_loss()
    assert log.verify().ok
    assert "cut back or replaced" in log.verify(head).problem
    with pytest.raises(AuditError, match="head was altered"):
        log.verify(msgspec.structs.replace(head, seq=3))


@pytest.mark.parametrize("files", ["audit.db*", "audit.*"])
def test_a_deleted_log_is_found_with_no_saved_head(gallery, ada, files):
    with AuditLog(gallery, reserve_bytes=0) as log:
        log.extend(daily(3))
    assert find_log_damage(gallery) is None
    for path in gallery.folder.glob(files):
        path.unlink()
    for _ in range(2):
        assert "had reached 4" in find_log_damage(gallery)


def test_a_simulated_entry_keeps_its_mark_after_an_erasure(gallery, log, ada):
    log.append(grant(ada, details={"simulated": True, "score": 0.9}))
    gallery.erase(ada.id)
    assert log.since(1)[0].event.details == {"simulated": True}


def test_an_entry_from_before_somebody_was_added_gets_their_name_until_they_are_erased(gallery, log):
    bo = Person(name="Bo")
    seq = log.append(Event(type="denied", reason="awaiting_approval", person_id=bo.id, name=bo.name))
    gallery.add_person(bo)
    assert [(entry.event.name, entry.erased) for entry in log.since(seq - 1, 1)] == [("Bo", False)]
    gallery.erase(bo.id)
    assert [(entry.event.name, entry.erased) for entry in log.since(seq - 1, 1)] == [(None, True)]


def test_the_log_outlives_a_key_rotation(gallery, log, ada):
    log.append(grant(ada))
    head = log.head()
    gallery.rotate_key()
    with Gallery.open(gallery.folder) as reopened, AuditLog(reopened, reserve_bytes=0) as again:
        assert again.verify(head).head_checked and again.verify(head).ok
        assert again.since(1)[0].event.name == ada.name


def test_a_deleted_file_stops_appends(log):
    log.path.unlink()
    with pytest.raises(AuditError, match="moved, deleted or replaced"):
        log.append(Event(type="granted"))


def test_other_files_and_later_formats_are_refused(gallery, log):
    alter(log, "PRAGMA user_version = 2")
    with pytest.raises(AuditError, match="format 2"):
        AuditLog(gallery)
    log.close()
    log.path.write_bytes(b"not a database" * 100)
    with pytest.raises(AuditError, match="damaged"):
        AuditLog(gallery)


def test_pruning_leaves_a_chain_that_verifies(log):
    log.extend(daily(2))
    early = log.head()
    log.extend(daily(1) * 1500 + daily(5)[3:])
    late = log.head()
    assert log.prune(NOON + 2 * DAY) == 1502
    assert log.prune(NOON + 2 * DAY) == 0
    assert [entry.event.reason for entry in log.since(0)] == ["", "", "audit_pruned"]
    assert (log.verify(late).ok, log.verify(late).head_checked, log.verify().pruned) == (True, True, 1502)
    assert (log.verify(early).ok, log.verify(early).head_checked) == (True, False)


def test_pruned_changes_do_not_come_back(gallery, log, ada):
    assert log.prune(utc_now() + DAY) == 1
    assert gallery.journal() == []
    with AuditLog(gallery, reserve_bytes=0) as again:
        gallery.erase(ada.id)
        assert [entry.event.reason for entry in again.since(0)] == ["audit_pruned", "person_erased"]


def test_pruning_stops_at_a_future_date_unless_told(log):
    log.extend([*daily(1), Event(type="opened", time=NOON + 9999 * DAY), *daily(1)])
    assert log.prune(NOON + DAY) == 1
    assert log.prune(NOON + DAY, through=2) == 2


def test_pruning_does_not_cover_up_an_alteration(log):
    log.extend(daily(5))
    alter(log, "UPDATE entries SET reason = 'x' WHERE seq = 2")
    with pytest.raises(AuditError, match="entry 2 was altered"):
        log.prune(NOON + 4 * DAY)
    assert not log.verify().ok


def test_filters_and_pages_agree_with_a_plain_scan(gallery, log, ada):
    chance = np.random.default_rng(0)
    types, words = ["granted", "denied", "forced"], ["a", "b"]
    log.extend(
        [
            Event(
                type=types[chance.integers(3)],
                time=NOON + int(chance.integers(-6, 6)) * DAY / 2,  # in no order, as after jumps of the clock
                door=words[chance.integers(2)],
                reason=words[chance.integers(2)],
                person_id=[None, ada.id][chance.integers(2)],
            )
            for _ in range(120)
        ]
    )
    everything = log.since(0)
    word = st.sampled_from([None, None, *words, "' OR 1 --"])
    moment = st.none() | st.integers(-8, 8).map(lambda halves: NOON + halves * DAY / 2)
    some_types, person = st.lists(st.sampled_from(types), max_size=3).map(tuple), st.sampled_from([None, ada.id])

    @settings(max_examples=150)
    @given(st.builds(Filter, types=some_types, person_id=person, door=word, reason=word, start=moment, end=moment))
    def check(where):
        expected = [
            entry
            for entry in everything
            if entry.event.type in (where.types or [entry.event.type])
            and all(getattr(where, key) in (None, getattr(entry.event, key)) for key in ("person_id", "door", "reason"))
            and (where.start or entry.event.time) <= entry.event.time
            and (where.end is None or entry.event.time < where.end)
        ]
        found = []
        while page := log.page(where, before=found[-1].seq if found else None, limit=17):
            found += page
        assert found[::-1] == expected == list(log.entries(where))

    check()


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill_disk(folder):
    with pytest.raises(OSError, match="No space"), Path(folder, "filler").open("ab", buffering=0) as file:
        while True:
            file.write(os.urandom(1 << 16))


def append_until_refused(log, event):
    count = 0
    with pytest.raises(AuditError, match="is full"):
        while True:
            log.append(event)
            count += 1
    return count


def test_grants_are_logged_on_a_full_disk(small_disk):
    with Gallery.open_or_create(small_disk / "gallery", "space") as gallery:
        ada = gallery.add_person(Person(name="Ada"))
        AuditLog(gallery, reserve_bytes=1 << 20).close()
    fill_disk(small_disk)
    with Gallery.open(gallery.folder) as gallery, AuditLog(gallery, reserve_bytes=1 << 20) as log:
        fill_disk(small_disk)
        refusals = append_until_refused(log, Event(type="denied", reason="unknown"))
        assert log.reserve_left == 0.5
        grants = append_until_refused(log, grant(ada))
        assert min(refusals, grants) > 500 and log.reserve_left == 0
        assert (log.verify().ok, log.verify().entries) == (True, 1 + refusals + grants)
        (small_disk / "filler").unlink()
        log.append(grant(ada))
        assert log.reserve_left > 0.5  # it takes at most a quarter of this small disk
