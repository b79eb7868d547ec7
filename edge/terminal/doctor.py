"""Checks a terminal part by part, and names each cure. It drives no output and creates no gallery."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from edge.backends import open_backend
from edge.bundle import Bundle
from edge.bundle.installed import chosen_bundle
from edge.cameras import open_camera
from edge.cameras.base import Image
from edge.errors import FacelatchError, GalleryError
from edge.gallery.bundles import bundle_for
from edge.gallery.store import Gallery
from edge.samples import portraits
from edge.system.clock import Clock
from edge.system.secrets import read_secret
from edge.terminal.aim import examine_picture
from edge.terminal.audit import AuditLog
from edge.terminal.audit.storage import RESERVE_BYTES
from edge.terminal.board import check_gpu_access, check_pins, check_serial_port
from edge.terminal.config import TerminalConfig
from edge.terminal.doors.extras import require
from edge.terminal.doors.osdp_store import load_key
from edge.terminal.policy import Policy, open_clock, open_recognizer
from edge.terminal.readiness import Finding, check_backup, check_liveness, check_people, check_terms
from edge.vision.analyzer import Analyzer

WATCH_S = 2.0
FILE_FRAMES = 100
PICTURES = 4  # of those that were watched
SLOWEST_FPS = 8
LOW_DISK_BYTES = 500 << 20
MEMORY_FILESYSTEMS = ("tmpfs", "ramfs")


class Doctor:
    def __init__(self, config: TerminalConfig, *, has_gallery: bool = True) -> None:
        self._config, self._has_gallery = config, has_gallery
        self._bundle: Bundle | None = None
        self._gallery: Gallery | None = None
        self._analyzer: Analyzer | None = None  # once it has been seen to work
        self._pictures: list[Image] = []
        self._log: AuditLog | None = None
        self._resources = ExitStack()

    def examine(self) -> Iterator[tuple[str, Finding]]:
        """Each part's findings, as they are made. One part's failure does not stop the others."""
        checks: dict[str, Callable[[], Iterator[Finding]]] = {
            "bundle": self._check_bundle,
            "gpu": self._check_inference,
            "key": self._check_key,
            "audit": self._check_audit,
            "people": partial(self._check_site, check_people),
            "backup": partial(self._check_site, check_backup),
            "disk": self._check_disk,
            "clock": self._check_clock,
            "policy": self._check_policy,
            "pins": partial(check_pins, self._config),
            "outputs": self._check_outputs,
            "camera": self._check_camera,
            "picture": self._check_picture,
        }
        with self._resources:
            for part, check in checks.items():
                try:
                    for finding in check():
                        yield part, finding
                except (FacelatchError, OSError) as error:
                    yield part, Finding("failed", str(error))

    def _check_bundle(self) -> Iterator[Finding]:
        config = self._config
        try:
            bundle = bundle_for(config.gallery, config.bundle, config.key_file)
        except GalleryError:  # the key's check names that
            bundle = chosen_bundle(config.bundle)
        for name in bundle.manifest.files:
            bundle.read(name)
        self._bundle = bundle
        yield Finding("ok", f"{bundle.manifest.name}: every file matches its hash")
        yield check_terms(bundle)

    def _check_inference(self) -> Iterator[Finding]:
        if self._bundle is None:
            yield Finding("skipped", "needs the bundle")
            return
        if self._config.backend != "cpu":
            yield from check_gpu_access()
        backend = open_backend(self._bundle, self._config.backend, threads=self._config.threads)
        analyzer = Analyzer(self._bundle, self._resources.enter_context(closing(backend)))
        for stage in self._bundle.manifest.stages:
            backend.load(stage)
        picture = next(iter(portraits().values()))
        if analyzer.describe(picture, analyzer.find_in_frame(picture)):
            self._analyzer = analyzer
            yield Finding("ok", f"{backend.description} finds and describes the test portrait")
        else:
            cure = "run `facelatch-export engines --force`, or export the bundle again"
            yield Finding("failed", f"{backend.description} finds no face in the test portrait", cure)

    def _check_key(self) -> Iterator[Finding]:
        config = self._config
        if not self._has_gallery:
            yield Finding("skipped", "no gallery was named")
            return
        gallery = self._gallery = self._resources.enter_context(Gallery.open(config.gallery, key_file=config.key_file))
        key = gallery.key_file.path
        yield Finding("ok", f"{key} opens the gallery; people: {gallery.count():,}")
        if _filesystem(key) in MEMORY_FILESYSTEMS:
            yield Finding("ok", "it is in memory only, so something must put it there at each boot")
        elif _disk(key) == _disk(gallery.folder):
            cure = "run `facelatch-key seal`, or keep it on another medium"
            yield Finding("warning", "it is on the gallery's own disk, so whoever takes that can read the faces", cure)
        if not gallery.key_file.can_record_erasures:
            cure = f"let this user write in {key.parent}"
            yield Finding("warning", "erasures cannot be noted beside it, so a restore could undo them", cure)

    def _check_audit(self) -> Iterator[Finding]:
        if self._gallery is None:
            yield Finding("skipped", "needs the gallery and its key")
            return
        log = self._log = self._resources.enter_context(AuditLog(self._gallery))
        log.sync()
        last = log.last()
        if last and last.damaged:
            yield Finding("failed", f"entry {last.seq} is damaged", "run `facelatch audit verify`")
        else:
            yield Finding("ok", f"the log opens; its last entry is number {last.seq if last else 0:,}")
        if log.reserve_left < 1:
            message = f"only {log.reserve_left:.0%} of the space for a full disk is in reserve"
            yield Finding("warning", message, f"free {2 * RESERVE_BYTES >> 20} MB or more")

    def _check_site(self, check: Callable[[AuditLog], Finding]) -> Iterator[Finding]:
        yield check(self._log) if self._log else Finding("skipped", "needs the gallery and its log")

    def _check_disk(self) -> Iterator[Finding]:
        wanted = self._config.gallery.absolute()
        folder = next(path for path in (wanted, *wanted.parents) if path.exists())
        free = shutil.disk_usage(folder).free
        message, cure = f"{free >> 20:,} MB free at {folder}", "free some space, or shorten audit.retention_days"
        if not os.access(folder, os.W_OK):
            yield Finding(
                "failed", f"{folder} cannot be written", "check its owner, and that it is not mounted read-only"
            )
        elif free < LOW_DISK_BYTES:
            yield Finding("failed" if free < RESERVE_BYTES else "warning", message, cure)
        else:
            yield Finding("ok", message)
        if _filesystem(folder) in MEMORY_FILESYSTEMS:
            yield Finding("warning", "the gallery is in memory, and a reboot erases it", "move it to a disk")

    def _check_clock(self) -> Iterator[Finding]:
        trust = self._config.access.clock
        clock = open_clock(self._log, trust) if self._log else Clock(trust=trust)
        if doubt := clock.doubt():
            cure = "run `timedatectl set-ntp true` with a time server in reach, or fit a clock battery and set the time"
            yield Finding("warning", f"{doubt}; people with end dates or schedules are refused", cure)
        elif doubt := clock.erasure_doubt():
            cure = "if the date is right, confirm it with `facelatch gallery purge --today DATE`"
            yield Finding("warning", f"{doubt}; erasure runs late", cure)
        else:
            yield Finding("ok", f"{clock.now():%Y-%m-%d %H:%M} UTC")

    def _check_policy(self) -> Iterator[Finding]:
        config = self._config
        if self._gallery is None or self._analyzer is None:
            yield Finding("skipped", "needs the gallery and a working back end")
            return
        with open_recognizer(config) as recognizer:
            policy = Policy(config, recognizer)
            if problem := policy.problem():
                yield Finding("failed", problem)
            else:
                access = replace(config.access, factors="card_and_face" if policy.needs_card() else "face")
                yield check_liveness(recognizer.bundle, access, config.liveness)

    def _check_outputs(self) -> Iterator[Finding]:
        """Only what is local: `facelatch door test` talks to the peers."""
        config = self._config
        if osdp := config.osdp:
            require("osdp")
            if unusable := check_serial_port(osdp.port):
                yield unusable
                return
            if load_key(osdp) is None:
                yield Finding("warning", "OSDP is in install mode: any panel may set its key", "pair it with yours")
        if mqtt := config.mqtt:
            require("paho.mqtt.client")
            if mqtt.password_file:
                read_secret(mqtt.password_file, "mqtt.password_file")
        if config.webhook:
            read_secret(config.webhook.secret_file, "webhook.secret_file")
        if config.doors.has_real_output:
            yield Finding("ok", "nothing that they need is missing here; `facelatch door test` tries them")
        else:
            yield Finding("warning", "the door is simulated", "set a live camera and an output in the config")

    def _check_camera(self) -> Iterator[Finding]:
        settings = self._config.camera
        with open_camera(settings) as camera:
            while (first := camera.read(0.1)) is None and not camera.fault:
                pass
            self._pictures = [first.image] if first else []
            if first and not camera.live:
                self._pictures += [frame.image for frame in islice(camera, 0, FILE_FRAMES, FILE_FRAMES // PICTURES)]
                yield Finding("ok", f"{camera.name} is a video file of {first.image.shape[1]}x{first.image.shape[0]}")
                return
            count, started = 0, time.monotonic()
            # With nothing new after the first frame, wait for the fault that says why.
            while first and not camera.fault and (time.monotonic() - started < WATCH_S or not count):
                if frame := camera.read(0.1):
                    count += 1
                    if time.monotonic() - started > len(self._pictures) * WATCH_S / PICTURES:
                        self._pictures.append(frame.image)
            if first is None or camera.fault:
                cure = "check its cable and `source`; stop facelatch.service if that is using it"
                yield Finding("failed", camera.fault or f"{camera.name} comes and goes", cure)
                return
            fps = count / (time.monotonic() - started)
        message = f"{camera.name}: {first.image.shape[1]}x{first.image.shape[0]} at {fps:.0f} frames a second"
        if fps < min(SLOWEST_FPS, 0.8 * settings.fps):
            yield Finding("warning", message, "add light, or ask for a smaller picture")
        else:
            yield Finding("ok", message)

    def _check_picture(self) -> Iterator[Finding]:
        if self._analyzer is None or not self._pictures:
            yield Finding("skipped", "needs the camera and a working back end")
            return
        views = [examine_picture(self._analyzer, picture) for picture in self._pictures]
        views = [findings for findings in views if findings[0].status != "skipped"] or views
        # One frame can mislead, so take the one in the middle, from the least trouble to the most.
        views.sort(key=lambda findings: sum(finding.status != "ok" for finding in findings))
        yield from views[len(views) // 2]


def _filesystem(path: Path) -> str:
    """The type of the innermost mount that holds the path, where the system says."""
    table = Path("/proc/self/mounts")
    mounts = [line.split() for line in table.read_text(errors="replace").splitlines()] if table.exists() else []
    types = {Path(mount[1].replace("\\040", " ")): mount[2] for mount in mounts}
    path = path.resolve()
    return next((types[folder] for folder in (path, *path.parents) if folder in types), "")


def _disk(path: Path) -> Path:
    """The same for two partitions of one card."""
    device = path.stat().st_dev
    node = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
    return node.parent if (node / "partition").exists() else node
