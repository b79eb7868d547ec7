"""Real processes, forked from this one so that each costs milliseconds."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from edge.errors import GalleryError
from edge.gallery.backup import back_up, restore
from edge.gallery.integrity import find_damage
from edge.gallery.records import Person, Template
from edge.gallery.store import ConflictError, Gallery

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


def start(target, *args):
    process = FORK.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def finish(*processes):
    for process in processes:
        process.join(60)
        assert process.exitcode == 0


def face():
    return Template(data=os.urandom(6272), shape=(128, 7, 7), scale=0.1)


def contents(gallery):
    """People, and the journal's length: a change and its entry must arrive together."""
    people = {p.id: [p.name, [t.id for t in gallery.templates_of(p.id)]] for p in gallery.people()}
    return {"people": people, "journal": gallery.journal()[-1].sequence}


def write_for_ever(folder, seed, pipe):
    """Announces what each change will lead to, then makes it. The next announcement acknowledges it."""
    rng = random.Random(seed)
    gallery = Gallery.open(folder)
    state = contents(gallery)
    people = state["people"]

    def announce(action, entries=1):
        state["journal"] += entries
        pipe.send((action, state))

    while True:
        action = rng.choice(["add", "rename", "add_template", "remove_template", "erase", "rotate"])
        action = "add" if len(people) < 3 else "erase" if len(people) > 10 else action
        who = rng.choice(sorted(people))
        if action == "add":
            batch = [(Person(name="new"), face()) for _ in range(rng.randint(1, 3))]
            people.update({person.id: [person.name, [template.id]] for person, template in batch})
            announce(action, len(batch))
            with gallery.transaction():
                for person, template in batch:
                    gallery.add_person(person, [template])
        elif action == "rename":
            people[who][0] = name = os.urandom(8).hex()
            announce(action)
            gallery.update_person(gallery.person(who).replace(name=name))
        elif action == "add_template":
            people[who][1].append((template := face()).id)
            announce(action)
            gallery.add_templates(who, [template])
        elif action == "remove_template" and people[who][1]:
            template_id = people[who][1].pop()
            announce(action)
            gallery.remove_template(template_id)
        elif action == "erase":
            del people[who]
            announce(action)
            gallery.erase(who)
        elif action == "rotate":
            announce(action)
            gallery.rotate_key()


@pytest.mark.parametrize("kills", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_kills_lose_no_acknowledged_change(folder, kills):
    with Gallery.open_or_create(folder, "trunk-a") as gallery:
        gallery.add_person(Person(name="first"), [face()])
        state = contents(gallery)
    rng, outcomes, acknowledged = random.Random(0), Counter(), 0
    for seed in range(kills):
        receiver, sender = FORK.Pipe(duplex=False)
        writer = start(write_for_ever, folder, seed, sender)
        sender.close()
        history = [(None, state)] + [receiver.recv() for _ in range(rng.randint(1, 4))]
        time.sleep(rng.uniform(0, 0.01))
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        with receiver, suppress(EOFError):
            while True:
                history.append(receiver.recv())
        with Gallery.open(folder) as gallery:
            state = contents(gallery)
            assert state in (history[-2][1], history[-1][1])
            assert find_damage(gallery) == []
            gallery.trim_journal(state["journal"] - 1)
        outcomes[history[-1][0], "done" if state == history[-1][1] else "undone"] += 1
        acknowledged += len(history) - 2
    print(f"{acknowledged} acknowledged changes; killed during: {sorted(outcomes.items())}")
    assert len({action for action, _ in outcomes}) >= 3


def restore_for_ever(backup, folder, started):
    while True:
        restore(backup, folder, "a long passphrase", replace=True)
        started.send(None)


def test_a_killed_restore_leaves_a_whole_gallery(folder, tmp_path):
    with Gallery.open_or_create(folder, "trunk-a") as gallery:
        ada, bo = (gallery.add_person(Person(name=name), [face()]) for name in ("Ada", "Bo"))
        back_up(gallery, tmp_path / "backup", "a long passphrase")
        gallery.erase(bo.id)
    rng = random.Random(0)
    for _ in range(10):
        receiver, sender = FORK.Pipe(duplex=False)
        process = start(restore_for_ever, tmp_path / "backup", folder, sender)
        sender.close()
        receiver.recv()
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.join()
        with Gallery.open(folder) as gallery:
            assert (list(gallery.people()), find_damage(gallery)) == ([ada], [])


def fill_until_refused(folder, limit, pipe):
    acknowledged = []
    with Gallery.open(folder) as gallery:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(GalleryError, match="full"):
            while True:
                acknowledged.append(gallery.add_person(Person(name="P"), [face()]).id)
        # Large enough to spill from SQLite's cache, which ends the transaction. The caller swallows each refusal.
        with pytest.raises(GalleryError), gallery.transaction():
            for _ in range(500):
                with suppress(GalleryError):
                    gallery.add_person(Person(name="batch"), [face()])
        assert gallery.count() == len(acknowledged)
    pipe.send(acknowledged)


@pytest.mark.parametrize("limit", [150_000, 333_333, 1_000_000])
def test_files_that_cannot_grow(folder, limit):
    Gallery.open_or_create(folder, "trunk-a").close()
    receiver, sender = FORK.Pipe(duplex=False)
    finish(start(fill_until_refused, folder, limit, sender))
    acknowledged = receiver.recv()
    with Gallery.open(folder) as gallery:
        assert [person.id for person in gallery.people()] == acknowledged != []
        assert find_damage(gallery) == []
        gallery.add_person(Person(name="room again"), [face()])


ON_A_FULL_DISK = """
import json, os, sys
from contextlib import suppress
from pathlib import Path
from edge.errors import GalleryError
from edge.gallery.integrity import find_damage
from edge.gallery.store import Gallery, Person, Template

def fill():
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))

disk, acknowledged = Path(sys.argv[1]), []
with Gallery.open_or_create(disk / "gallery", "trunk-a") as gallery:
    try:
        while True:
            face = Template(data=os.urandom(6272), shape=(6272,), scale=0.1)
            acknowledged.append(gallery.add_person(Person(name="P"), [face]).id)
    except GalleryError as error:
        refusal = str(error)
fill()
with Gallery.open(disk / "gallery") as gallery:
    found, damage = [person.id for person in gallery.people()], find_damage(gallery)
    (disk / "filler").unlink()
    gallery.erase(found[0])
print(json.dumps([acknowledged, refusal, found, damage]))
"""


def test_a_full_disk(tmp_path):
    on_a_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=3m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_a_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    result = subprocess.run([*on_a_small_disk, sys.executable, "-c", ON_A_FULL_DISK, tmp_path], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    acknowledged, refusal, found, damage = json.loads(result.stdout)
    assert "disk is full" in refusal
    assert (found, damage) == (acknowledged, [])
    assert found


def count_up(gallery, times):
    """An increment that loses an update unless revisions are honoured, and a person who comes and may go."""
    for step in range(times):
        while True:
            with suppress(ConflictError):
                counter = gallery.person_by_external_id("counter")
                gallery.update_person(counter.replace(name=str(int(counter.name) + 1)))
                break
        person = gallery.add_person(Person(name="P"), [face()])
        if step % 2:
            gallery.erase(person.id)


def create_and_write(folder):
    with Gallery.open_or_create(folder, "trunk-a") as gallery, ThreadPoolExecutor(2) as threads:
        with suppress(ConflictError):
            gallery.add_person(Person(name="0", external_id="counter"))
        list(threads.map(count_up, [gallery] * 2, [6] * 2))
        gallery.rotate_key()


def follow(folder, done, pipe):
    with Gallery.open_or_create(folder, "trunk-a") as gallery:
        seen, revision, last_round = {}, 0, False
        while not last_round:
            last_round, now = done.wait(0.01), gallery.revision()
            for change in gallery.changes(revision):
                seen[change.person_id] = None if change.erased else [entry.id for entry in change.templates]
            revision = now
    pipe.send({person_id: ids for person_id, ids in seen.items() if ids is not None})


def test_processes_and_threads_agree(folder):
    done, pipes = FORK.Event(), [FORK.Pipe(duplex=False) for _ in range(2)]
    readers = [start(follow, folder, done, sender) for _, sender in pipes]
    try:
        finish(*[start(create_and_write, folder) for _ in range(3)])
    finally:
        done.set()
    finish(*readers)
    with Gallery.open(folder) as gallery:
        assert (gallery.person_by_external_id("counter").name, gallery.count()) == ("36", 19)
        expected = {person_id: ids for person_id, (_, ids) in contents(gallery)["people"].items()}
        assert [receiver.recv() for receiver, _ in pipes] == [expected, expected]
        assert [entry.sequence for entry in gallery.journal()] == list(range(1, 1 + 1 + 36 + 36 + 18 + 3))
        assert find_damage(gallery) == []
