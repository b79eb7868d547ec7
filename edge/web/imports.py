"""Bulk imports: files are uploaded, tried in a dry run, and then enrolled as they were tried."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from edge.enrolment import Enroller, Outcome, Rules, read_folders, read_roster
from edge.enrolment.records import UnknownColumnError, UnknownStatusError
from edge.enrolment.staff_list import Layout
from edge.enrolment.sync import Sync
from edge.errors import ConfirmationError, FacelatchError
from edge.gallery.records import new_id
from edge.gallery.store import Gallery
from edge.web.errors import WebError, without_options
from edge.web.fields import Body, ZoneName
from edge.web.uploads import Upload
from edge.web.workspace import Workspace

MAX_IMPORTS = 8
MAX_STATUSES = 30  # asked about at once
IDLE_S = 3600.0

Stage = Literal["uploading", "running", "tried", "done", "failed", "discarded"]

log = logging.getLogger(__name__)


class ImportOptions(Body):
    dry_run: bool = Field(description="Report what would happen, and write nothing.")
    roster: str | None = Field(
        None, description="The path of a CSV file or workbook. Without it, a folder is a person."
    )
    sync: bool = Field(False, description="Follow the list: suspend leavers, and whoever is missing from it.")
    flat: bool = Field(False, description="Each photo outside a folder is a person, named by the file.")
    update: bool = Field(False, description="Write the list's names and details over those in the gallery.")
    allow_removed: bool = Field(False, description="Enrol again people and photos that were removed.")
    allow_large: bool = Field(False, description="Go past the number of people whom a door admits by face alone.")
    trust_names: bool = Field(False, description="Take a row for the one person of its name, without an id or a face.")
    encoding: Literal["utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "gb18030", "shift_jis"] = "utf-8"
    date_order: Literal["dmy", "mdy"] | None = None
    time_zone: ZoneName | None = Field(None, description="Of the list's dates [the terminal's].")
    columns: dict[str, str] = Field({}, description="The field that each unusual heading holds, or `ignore`.")
    statuses: dict[str, bool] = Field({}, description="Whether each unusual status is an active one.")


@dataclass
class Run:
    """One run, and what it has found so far."""

    options: ImportOptions | None = None
    actor: str = ""
    confirmed: bool = False
    asked: str | None = None  # the dry run's question, which `confirmed` answers
    total: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    unknown_columns: list[str] = field(default_factory=list)
    unknown_statuses: list[str] = field(default_factory=list)
    question: str | None = None
    error: str | None = None


class Import:
    def __init__(self, workspace: Workspace, gallery: Gallery) -> None:
        self.id, self._workspace, self._gallery = new_id(), workspace, gallery
        self.upload, self.run = Upload(workspace.new_folder()), Run()
        self.stage: Stage = "uploading"
        self.touched_at = time.monotonic()
        self._opened_at_revision, self._had_dry_run = gallery.revision(), False
        self._mutex, self._cancelled = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def add(self, path: str, content: bytes) -> None:
        self._workspace.check_room(len(content))
        with self._mutex:
            self._check_open()
            self.upload.add(path, content)
            self.stage = "uploading"

    def start(self, enroller: Callable[[], Enroller], options: ImportOptions, actor: str, confirmed: bool) -> None:
        if options.roster is not None and not (self.upload.root / options.roster).is_file():
            raise WebError(422, "the staff list is not among the uploaded files", field="roster")
        if options.sync and options.roster is None:
            raise WebError(422, "only a staff list can be followed: upload a CSV file or a workbook", field="sync")
        with self._mutex:
            self._check_open()
            if not options.dry_run:
                self._check_tried(options, confirmed)
            self._had_dry_run |= options.dry_run
            self.stage, self.run = "running", Run(options, actor, confirmed, self.run.question)
            self._thread = threading.Thread(target=self._run, args=(enroller, options), name="import")
            self._thread.start()

    def forget_erased(self) -> None:
        """Nothing can tell whose a photo is once its person is gone, so any erasure ends an import that waits.

        A real run goes on: it refuses those who were erased, and deletes its files when it ends.
        """
        erased, options = self._gallery.erased_since(self._opened_at_revision), self.run.options
        if not erased or self.stage == "discarded" or (self.stage == "running" and options and not options.dry_run):
            return
        if self.stage == "done":
            self.run.outcomes = [one for one in self.run.outcomes if not _mentions(one, erased)]
        else:
            self.close()
            self.stage = "discarded"
            self.run = Run(error="somebody was erased, and this upload might have held them; upload it again")

    def close(self) -> None:
        """People who are in the gallery by now stay there."""
        self._cancelled.set()
        if self._thread:
            self._thread.join()
        with self._mutex:
            self.upload.clear()

    def _check_open(self) -> None:
        if self.stage in ("running", "done") or self._cancelled.is_set():
            raise WebError(409, f"this import is {'running' if self.stage == 'running' else 'over'}")

    def _check_tried(self, options: ImportOptions, confirmed: bool) -> None:
        as_tried = self.stage == "tried" and self.run.options == options.model_copy(update={"dry_run": True})
        if self._had_dry_run and not as_tried:
            raise WebError(409, "these files and options are not those of the last dry run; try them first")
        if self.run.question and not confirmed:
            raise ConfirmationError(self.run.question)

    def _run(self, enroller: Callable[[], Enroller], options: ImportOptions) -> None:
        run = self.run
        stage: Stage = "failed"
        try:
            for outcome in self._outcomes(enroller(), options):
                run.outcomes.append(reworded(outcome))
                if self._cancelled.is_set():
                    return
            if not options.dry_run:
                self.upload.clear()  # photos are kept no longer than they are needed
            stage = "tried" if options.dry_run else "done"
        except UnknownColumnError as error:
            run.unknown_columns = error.headings
            run.error = f"say what these columns hold, since they may restrict access: {', '.join(error.headings)}"
        except UnknownStatusError as error:
            run.unknown_statuses = error.statuses[:MAX_STATUSES]
            run.error = f"say which of these statuses are active: {', '.join(run.unknown_statuses)}"
        except (FacelatchError, OSError) as error:
            run.error = without_options(str(error))
        except Exception:
            log.exception("unexpected error in an import")
            run.error = "an unexpected error; the server's log has the details"
        finally:
            self.touched_at, self.stage = time.monotonic(), stage

    def _outcomes(self, enroller: Enroller, options: ImportOptions) -> Iterator[Outcome]:
        run, root = self.run, self.upload.root
        rules = Rules(**options.model_dump(include={"update", "allow_removed", "allow_large", "trust_names"}))
        staff = None
        if options.roster is not None:
            staff = read_roster(
                root / options.roster,
                photos=[root / options.roster / "..", root],
                zone=ZoneInfo(options.time_zone) if options.time_zone else None,
                remembered=Layout.of(self._gallery),
                **options.model_dump(include={"encoding", "date_order", "columns", "statuses"}),
            )
            run.ignored_columns = staff.ignored_columns
        if staff and options.sync:
            plan = Sync(enroller, staff, rules)
            run.total, run.question = len(plan), plan.question
            confirmed = run.confirmed and run.asked in (None, plan.question)  # the gallery may have changed since
            yield from plan.run(dry_run=options.dry_run, confirmed=confirmed, actor=run.actor)
        else:
            applicants = staff.applicants if staff else read_folders(root, flat=options.flat)
            run.total = len(applicants)
            yield from enroller.enrol_all(applicants, rules, dry_run=options.dry_run, actor=run.actor)
        if staff and not options.dry_run:
            staff.layout.remember(self._gallery)


class Imports:
    """One runs at a time."""

    def __init__(self, workspace: Workspace, gallery: Gallery, enroller: Callable[[], Enroller]) -> None:
        self._workspace, self._gallery, self._enroller = workspace, gallery, enroller
        self._imports: dict[str, Import] = {}
        self._mutex = threading.Lock()

    def create(self) -> Import:
        with self._mutex:
            if len(self._imports) >= MAX_IMPORTS:
                finished = next((one for one in self._imports.values() if one.stage in ("done", "discarded")), None)
                if finished is None:
                    raise WebError(429, f"{MAX_IMPORTS} imports are open; finish or discard one", retry_s=60)
                del self._imports[finished.id]
            created = Import(self._workspace, self._gallery)
            self._imports[created.id] = created
        return created

    def all(self) -> list[Import]:
        with self._mutex:
            return list(self._imports.values())

    def find(self, import_id: str) -> Import:
        if (found := self._imports.get(import_id)) is None:
            raise WebError(404, "there is no such import; one is dropped after an idle hour")
        found.touched_at = time.monotonic()
        found.forget_erased()
        return found

    def start(self, import_id: str, options: ImportOptions, actor: str, confirmed: bool) -> Import:
        with self._mutex:
            found = self.find(import_id)
            if any(other.stage == "running" for other in self._imports.values() if other is not found):
                raise WebError(429, "another import is running", retry_s=10)
            found.start(self._enroller, options, actor, confirmed)
        return found

    def drop(self, dropped: Import) -> None:
        dropped.close()
        with self._mutex:
            self._imports.pop(dropped.id, None)

    def tidy(self) -> None:
        for one in self.all():
            one.forget_erased()
            if one.stage != "running" and time.monotonic() - one.touched_at > IDLE_S:
                self.drop(one)

    def close(self) -> None:
        for one in self.all():
            self.drop(one)


def reworded(outcome: Outcome) -> Outcome:
    photos = tuple(replace(photo, detail=photo.detail and without_options(photo.detail)) for photo in outcome.photos)
    detail, warnings = outcome.detail and without_options(outcome.detail), tuple(map(without_options, outcome.warnings))
    return replace(outcome, detail=detail, photos=photos, warnings=warnings)


def _mentions(outcome: Outcome, ids: set[str]) -> bool:
    """As its subject, or as the person whose face or card it was refused for."""
    return not ids.isdisjoint(re.findall("[0-9a-f]{32}", repr(outcome)))
