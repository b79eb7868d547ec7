"""A site's life as random steps on a real gallery, checked against a model of what it was told.

Its arguments are DISK ELSEWHERE SEED STEPS. If DISK is a small file system of its own, it is filled now and then.
"""

import json
import os
import random
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.cli import main
from edge.enrolment import Applicant, Enroller, Photo, Rules, read_roster
from edge.enrolment.sync import Sync
from edge.errors import FacelatchError
from edge.gallery import archive, records
from edge.gallery.access import AccessCheck
from edge.gallery.carry_over import BY_RESTORE
from edge.gallery.integrity import find_damage
from edge.gallery.store import Gallery
from edge.gallery.timekeeping import GalleryClock
from edge.samples import portraits
from edge.system.clock import KernelTime
from edge.terminal.audit import AuditLog, find_log_damage
from edge.vision.analyzer import Analyzer

DAY_S = 86_400
MOST_PEOPLE = 12


@dataclass
class Terms:
    """The most that a person may have. The gallery may give less, after a restore."""

    card: str | None
    groups: set[str] = field(default_factory=lambda: {"lab", "ward"})
    suspended: bool = False
    withdrew: bool = False
    valid_until: datetime | None = None
    retain_until: datetime | None = None


class Site:
    def __init__(self, disk, elsewhere, seed):
        self.chance, self.disk, self.elsewhere = random.Random(seed), disk, elsewhere
        self.folder, self.key, self.filler = disk / "gallery", disk / "keys" / "key", disk / "filler"
        self.people, self.erased, self.present, self.backups = {}, set(), set(), {}
        self.elapsed_s = self.clock_error_s = self.numbered = self.full_for = 0
        self.done, self.lost_entries = Counter(), False
        os.environ["FACELATCH_PASSPHRASE_FILE"] = str(elsewhere / "phrase")
        (elsewhere / "phrase").write_text("a long passphrase")
        archive.SCRYPT_LOG2_COST = 4
        self._take_over_the_clock()
        bundle = Bundle()
        self.analyzer = Analyzer(bundle, open_backend(bundle, "cpu", threads=1))
        with Enroller(None, [self.analyzer]) as enroller:
            faces = (enroller.checker.submit(Photo("", np.array(one)), Rules()) for one in portraits().values())
            self.faces = [face.result().result for face in faces]
        Gallery.open_or_create(self.folder, bundle.manifest.feature_space, key_file=self.key).close()

    def now(self):
        return datetime.fromtimestamp(time.time() + self.elapsed_s, timezone.utc)

    def _take_over_the_clock(self):
        """The clock chip always agrees with the system clock, and there is no time server."""
        KernelTime.wall_s = lambda _: time.time() + self.elapsed_s + self.clock_error_s
        KernelTime.uptime_s = lambda _: time.monotonic() + self.elapsed_s
        KernelTime.hardware_s = lambda source: [source.wall_s()]
        KernelTime.synchronised = lambda _: False
        real = records.utc_now
        for name, module in list(sys.modules.items()):
            if name.startswith("edge.") and getattr(module, "utc_now", None) is real:
                module.utc_now = lambda: self.now() + timedelta(seconds=self.clock_error_s)

    def open(self):
        return Gallery.open(self.folder, key_file=self.key)

    def run(self, *args, must=False):
        options = ["--gallery", self.folder, "--key", self.key]
        result = CliRunner().invoke(main, ["gallery", *map(str, [*args, *options])], catch_exceptions=False)
        assert result.exit_code == 0 or not must, f"{args}: {result.output}"
        return result.exit_code == 0

    def number(self):
        self.numbered += 1
        return str(self.numbered)

    def somebody(self):
        return self.chance.choice(sorted(self.present, key=int)) if self.present else None

    def enrol(self):
        if len(self.present) < MOST_PEOPLE:
            who, card, face = self.number(), self.number(), Photo("", self.chance.choice(self.faces))
            self.people[who] = Terms(card)
            details = {"card": card, "groups": ("lab", "ward")}
            with suppress(FacelatchError), self.open() as gallery, Enroller(gallery, [self.analyzer]) as enroller:
                outcome = enroller.enrol(Applicant("Sam", [face], who, details), Rules(allow_lookalike="twins"))
                self.present |= {who} if outcome.status == "added" else set()

    def take_away(self):
        """It has to work, even on a full disk."""
        if (who := self.somebody()) is None:
            return
        terms, kind = self.people[who], self.chance.choice(["suspend", "consent", "card", "date", "group", "erase"])
        if kind == "suspend":
            terms.suspended = self.run("suspend", who, must=True)
        elif kind == "consent":
            terms.withdrew = self.run("edit", who, "--withdraw-consent", must=True)
        elif kind == "card":
            terms.card = None
            self.run("edit", who, "--card", "", must=True)
        elif kind == "date":
            terms.valid_until = self.now() + timedelta(self.chance.choice([-1, 2]))
            self.run("edit", who, "--valid-until", terms.valid_until.isoformat(), must=True)
        elif kind == "group":
            terms.groups -= {"lab"} if self.run("edit", who, "--remove-group", "lab") else set()
        else:
            self.run("remove", who, "--yes", must=True)
            self.erased.add(who)
            self.present.remove(who)

    def give(self):
        if (who := self.somebody()) is None:
            return
        terms, kind = self.people[who], self.chance.choice(["all", "all", "card", "retention"])
        if kind == "card" and self.run("edit", who, "--card", card := self.number()):
            terms.card = card
        elif kind == "retention":
            until = self.now() + timedelta(self.chance.choice([2, 6, 400]))
            if self.run("edit", who, "--retain-until", until.isoformat()):
                terms.retain_until = until
        elif kind == "all":
            given = ("--consent-given", self.now().isoformat(), "--valid-until", "", "--add-group", "lab")
            if self.run("edit", who, *given):
                terms.withdrew, terms.valid_until, terms.groups = False, None, terms.groups | {"lab"}
            terms.suspended &= not self.run("reinstate", who)

    def staff_list(self):
        listed = {who: self.chance.random() < 0.9 for who in sorted(self.present) if self.chance.random() < 0.9}
        rows = [f"{who},Sam,{'Active' if active else 'Terminated'}" for who, active in listed.items()]
        (path := self.elsewhere / "staff.csv").write_text("\n".join(["id,name,status", "0,Nobody,Left", *rows]))
        with self.open() as gallery, Enroller(gallery, [self.analyzer]) as enroller:
            by_list = {one.external_id for one in gallery.people() if "staff list" in (one.suspension or "")}
            outcomes = Sync(enroller, read_roster(path)).run(confirmed=True)
            for who in self.present:
                self.people[who].suspended = not listed.get(who) or (self.people[who].suspended and who not in by_list)
            with suppress(FacelatchError):  # on a full disk, only what restricts access is sure to be stored
                list(outcomes)

    def back_up(self):
        path = self.elsewhere / f"backup-{self.chance.randrange(3)}"
        if self.run("backup", path, "--overwrite", must=not self.full_for):
            self.backups[path] = set(self.present)

    def restore(self):
        if self.backups:
            self.free_the_disk()
            path = self.chance.choice(sorted(self.backups))
            self.run("restore", path, "--yes", must=True)
            self.present = self.backups[path] - self.erased  # the user was asked about those enrolled since
            with self.open() as gallery, AuditLog(gallery) as log:
                if problem := log.verify().problem:
                    assert self.lost_entries and ("cut off" in problem or "cut back" in problem), problem
                    log.acknowledge_loss()

    def damage(self):
        if not self.backups:
            return
        self.free_the_disk()
        kind = self.chance.choice(["gallery.db", "gallery.db", "audit.db", "folder", "key", "list"])
        if kind == "list":
            for path in self.chance.choice([[self.folder / "revocations"], self.key.parent.glob("*.revocations")]):
                path.write_bytes(b"\xff" * 9000)
            self.run("backup", self.elsewhere / "spare", "--overwrite", must=True)
            return
        self.lost_entries |= kind in ("folder", "audit.db")
        if kind == "folder":
            shutil.rmtree(self.folder)
        elif kind == "key":
            shutil.rmtree(self.key.parent)
            shutil.rmtree(self.elsewhere / "files", ignore_errors=True)  # which only that key opened
        else:
            contents = (self.folder / kind).read_bytes()
            kept = self.chance.choice([0, 4096, 8192])
            (self.folder / kind).write_bytes(contents[:kept].ljust(len(contents), b"\xff"))
        good = (path := self.chance.choice(sorted(self.backups))).read_bytes()
        assert not self.run("backup", path, "--overwrite")
        assert path.read_bytes() == good
        if kind == "audit.db":
            with self.open() as gallery:
                assert find_log_damage(gallery)
            for file in self.folder.glob("audit.db*"):
                file.unlink()
        self.restore()

    def copy_files_back(self):
        """As somebody does who has never heard of `backup`."""
        self.free_the_disk()
        if (copy := self.elsewhere / "files").exists():
            shutil.rmtree(self.folder)
            shutil.move(copy, self.folder)
            self.present, self.lost_entries = self.copied - self.erased, True
        else:
            shutil.copytree(self.folder, copy, ignore=shutil.ignore_patterns("*reserve"))
            self.copied = set(self.present)

    def fill_the_disk(self):
        if self.disk.is_mount():
            self.full_for = 12
            with suppress(OSError), self.filler.open("ab", buffering=0) as filler:
                while True:
                    filler.write(bytes(1 << 16))

    def free_the_disk(self):
        self.full_for = 0
        self.filler.unlink(missing_ok=True)

    def pass_time(self):
        self.elapsed_s += self.chance.uniform(0, 2) * DAY_S
        self.run("purge", must=True)

    def jump_the_clock(self):
        self.clock_error_s = 0 if self.clock_error_s else self.chance.choice([-9000, -700, 30, 1100]) * DAY_S
        self.run("purge", must=True)

    def check(self, with_log):
        now = self.now()
        with self.open() as gallery:
            people = {person.external_id: person for person in gallery.people()}
            for who in self.present - people.keys():
                assert (self.people[who].retain_until or now) < now, f"{who} was erased, unasked and not due"
                self.erased.add(who)
            assert people.keys() <= self.present, f"{people.keys() - self.present} came back"
            self.present = set(people)
            check = AccessCheck(gallery, GalleryClock(gallery, trust="checked"))
            for who, person in people.items():
                terms = self.people[who]
                if BY_RESTORE in (person.suspension or ""):  # whoever reinstates them has checked the record
                    terms.card, terms.groups, terms.retain_until = person.card, set(person.groups), person.retain_until
                if check.why_barred(person) is None:
                    ended = any(end and end < now for end in (terms.valid_until, terms.retain_until))
                    assert not (terms.suspended or terms.withdrew or ended), f"admitted: {person} on {terms}"
                    assert person.card in (None, terms.card), f"{person} on {terms}"
                    assert set(person.groups) <= terms.groups, f"{person} on {terms}"
                    self.done["admitted"] += 1
            if with_log:
                assert not (problem := find_damage(gallery) or find_log_damage(gallery)), problem

    def live(self, steps):
        weights = {"enrol": 6, "take_away": 8, "give": 8, "staff_list": 1, "back_up": 2, "restore": 1, "damage": 1}
        weights |= {"copy_files_back": 0.5, "fill_the_disk": 0.7, "pass_time": 2, "jump_the_clock": 1}
        for number in range(steps):
            [step] = self.chance.choices(list(weights), list(weights.values()))
            print(number, step, file=sys.stderr)
            getattr(self, step)()
            self.done[step] += 1
            self.done["taken away on a full disk"] += bool(self.full_for) and step == "take_away"
            self.check(with_log=not self.full_for and step in ("restore", "damage", "copy_files_back"))
            self.full_for = max(self.full_for - 1, 0)
            if not self.full_for:
                self.free_the_disk()
        return self.done


if __name__ == "__main__":
    disk, elsewhere, seed, steps = sys.argv[1:]
    print(json.dumps(Site(Path(disk), Path(elsewhere), int(seed)).live(int(steps))))
