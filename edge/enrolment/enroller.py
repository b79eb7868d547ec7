"""Enrols people: photos are examined on all cores, while decisions are made in order and committed in batches."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from edge.backends import open_backend
from edge.backends.cores import usable_cores
from edge.enrolment.agreement import Agreement
from edge.enrolment.application import Application, Run
from edge.enrolment.lookalikes import Lookalikes
from edge.enrolment.lookup import Lookup
from edge.enrolment.photos import CheckedPhoto, PhotoChecker
from edge.enrolment.records import Applicant, EnrolmentError, Outcome, Photo, Rules
from edge.gallery.bundles import bundle_for
from edge.gallery.capacity import face_limit
from edge.gallery.store import Gallery
from edge.vision.analyzer import Analyzer

MAX_THREADS = 16  # each may hold a decoded photo, and beyond this they mostly wait for the GIL
BATCH_PHOTOS = 64
BATCH_SECONDS = 0.5
DEFAULT_RULES = Rules()

Examined = tuple[Applicant, list[CheckedPhoto]]


class Enroller:
    """Borrows a gallery and one or more analyzers, which nothing else may use meanwhile. Threads may share it."""

    def __init__(self, gallery: Gallery | None, analyzers: Sequence[Analyzer], *, threads: int | None = None) -> None:
        """Without a gallery, only dry runs are possible: they tell what would go into a new one."""
        self.gallery = gallery
        self.backend_description = analyzers[0].backend.description
        self.checker = PhotoChecker(analyzers, threads or len(analyzers))
        self._bundle, head = analyzers[0].bundle, analyzers[0].head
        self.agreement = Agreement(self._bundle.manifest.calibration, head)
        self._new_lookalikes = partial(Lookalikes, gallery, self._bundle, head, analyzers[0].backend)
        self._lookalikes = self._new_lookalikes()
        self._turn = threading.Lock()
        if gallery and gallery.feature_space != self._bundle.manifest.feature_space:
            raise EnrolmentError("the gallery holds faces from another trunk; run `facelatch gallery re-embed`")

    def enrol(
        self, applicant: Applicant, rules: Rules = DEFAULT_RULES, *, dry_run: bool = False, actor: str | None = None
    ) -> Outcome:
        [outcome] = self.enrol_all([applicant], rules, dry_run=dry_run, actor=actor)
        return outcome

    def enrol_all(
        self,
        applicants: Iterable[Applicant],
        rules: Rules = DEFAULT_RULES,
        *,
        dry_run: bool = False,
        actor: str | None = None,
        lookup: Lookup | None = None,
    ) -> Iterator[Outcome]:
        """An outcome for each applicant, in order, once it is on disk. `actor` is whom the audit log names."""
        if self.gallery is None and not dry_run:
            raise EnrolmentError("without a gallery, only a dry run is possible")
        # A dry run has its own, or its faces would linger.
        with closing(self._new_lookalikes()) if dry_run else nullcontext(self._lookalikes) as lookalikes:
            run = Run(
                self.gallery, lookup or Lookup(self.gallery), lookalikes, self.agreement, rules, dry_run, self._room()
            )
            with closing(self._examine(applicants, run.lookup, rules)) as examined:
                for batch in _batches(examined):
                    if self.gallery and not dry_run:
                        yield from self._commit(self.gallery, batch, run, actor)
                    else:
                        yield from (Application(*entry, run).decide() for entry in batch)

    def close(self) -> None:
        self.checker.close()
        self._lookalikes.close()

    def __enter__(self) -> "Enroller":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _room(self) -> int | None:
        limit = face_limit(self.gallery, self._bundle)
        return None if limit is None else limit - (self.gallery.face_count() if self.gallery else 0)

    def _commit(self, gallery: Gallery, batch: list[Examined], run: Run, actor: str | None) -> list[Outcome]:
        has_new_faces = any(photo.result for _, photos in batch for photo in photos)
        with self._turn:
            try:
                if has_new_faces:
                    self._lookalikes.refresh()  # the long first read holds no lock on the gallery
                with gallery.transaction(actor=actor):
                    if has_new_faces:
                        self._lookalikes.refresh()
                        if run.room is not None and run.room >= 0:  # others may be enrolling too
                            run.room = self._room()
                    outcomes = [Application(*entry, run).decide() for entry in batch]
                if has_new_faces:
                    self._lookalikes.refresh()  # so the next recogniser starts without reading their maps
            except BaseException:
                self._lookalikes.close()  # it holds faces that were rolled back
                raise
        return outcomes

    def _examine(
        self, applicants: Iterable[Applicant], lookup: Lookup, rules: Rules
    ) -> Generator[Examined, None, None]:
        """Keeps a bounded number of photos in flight, enough to keep the cores busy during a commit."""
        waiting: deque[tuple[Applicant, list[Future[CheckedPhoto]]]] = deque()
        in_flight = 0

        def submit(applicant: Applicant, photo: Photo) -> Future[CheckedPhoto]:
            if rules.allow_removed or applicant.namesake or applicant.person_id:
                return self.checker.submit(photo, rules)
            return self.checker.submit(photo, rules, partial(lookup.is_settled, applicant))

        def oldest() -> Examined:
            photos = [future.result() for future in waiting[0][1]]
            return waiting.popleft()[0], photos

        try:
            for applicant in applicants:
                photos = () if applicant.refusal and (applicant.external_id or not applicant.row) else applicant.photos
                waiting.append((applicant, [submit(applicant, photo) for photo in photos]))
                in_flight += len(photos) + 1
                while in_flight > 2 * BATCH_PHOTOS + 4 * self.checker.threads:
                    in_flight -= len(waiting[0][1]) + 1
                    yield oldest()
            while waiting:
                yield oldest()
        finally:
            for _, futures in waiting:
                for future in futures:
                    future.cancel()


def _batches(examined: Iterable[Examined]) -> Iterator[list[Examined]]:
    """One commit, and so one flush to disk, serves many people."""
    batch: list[Examined] = []
    photos, started = 0, time.monotonic()
    for entry in examined:
        batch.append(entry)
        photos += max(len(entry[1]), 1)
        if photos >= BATCH_PHOTOS or time.monotonic() - started > BATCH_SECONDS:
            yield batch
            batch, photos, started = [], 0, time.monotonic()
    if batch:
        yield batch


@contextmanager
def open_enroller(
    folder: Path | str,
    *,
    bundle: Path | str | None = None,
    backend: str = "auto",
    key_file: Path | None = None,
    create: bool = True,
    keep_crops: bool = False,
    threads: int | None = None,
) -> Iterator[Enroller]:
    """An enroller with its own gallery and networks. For a dry run, pass `create=False`."""
    opened, folder = bundle_for(Path(folder), bundle, key_file), Path(folder)
    threads = threads or min(usable_cores(), MAX_THREADS)
    with ExitStack() as resources:

        def open_analyzer() -> Analyzer:
            return Analyzer(opened, resources.enter_context(closing(open_backend(opened, backend, threads=1))))

        analyzers = [open_analyzer()]
        if analyzers[0].backend.description.startswith("cpu"):  # a GPU serves all threads
            analyzers += [open_analyzer() for _ in range(threads - 1)]
        gallery = None
        if create or Gallery.exists(folder):
            space = opened.manifest.feature_space
            gallery = resources.enter_context(Gallery.open_or_create(folder, space, key_file=key_file))
            if create and keep_crops and not gallery.keep_crops:
                gallery.set_keep_crops(True)
        resources.enter_context(threadpool_limits(1, "blas"))  # its idle threads spin on the cores that check photos
        yield resources.enter_context(Enroller(gallery, analyzers, threads=threads))
