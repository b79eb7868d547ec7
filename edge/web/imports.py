"""Bulk imports: files are uploaded to a private folder, tried in a dry run, and then enrolled from there."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, ConfigDict, Field

from edge.enrolment import Applicant, Enroller, Outcome, Rules, read_folders, read_roster
from edge.errors import FacelatchError
from edge.gallery.records import new_id
from edge.web.errors import WebError, without_options
from edge.web.workspace import Workspace

MAX_IMPORTS = 8
MAX_FILES = 300_000
MAX_DEPTH = 12
IDLE_S = 3600.0

Stage = Literal["uploading", "running", "tried", "done", "failed"]

log = logging.getLogger(__name__)


class ImportOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dry_run: bool = Field(description="Report what would happen, and write nothing.")
    roster: str | None = Field(None, description="The path of an uploaded CSV file. Without it, a folder is a person.")
    flat: bool = Field(False, description="Each photo outside a folder is a person, named by the file.")
    update: bool = Field(False, description="Write the CSV's names and details over those in the gallery.")
    allow_removed: bool = Field(False, description="Enrol again people and photos that were removed.")
    encoding: Literal["utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "gb18030", "shift_jis"] = "utf-8"
    date_order: Literal["dmy", "mdy"] | None = None
    time_zone: str | None = Field(None, description="Of the CSV's dates, such as Europe/Madrid [the terminal's].")
    columns: dict[str, str] = Field({}, description="The field that each unusual heading holds.")


class Import:
    def __init__(self, workspace: Workspace) -> None:
        self.id, self._workspace, self._folder = new_id(), workspace, workspace.new_folder()
        self.stage: Stage = "uploading"
        self.options: ImportOptions | None = None  # of the latest run
        self.files = self.total = 0
        self.outcomes: list[Outcome] = []
        self.ignored_columns: list[str] = []
        self.error: str | None = None
        self.touched_at = time.monotonic()
        self._uploads = 0
        self._mutex, self._cancelled = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    @contextmanager
    def receiving(self, name: str, size: int) -> Iterator[BinaryIO]:
        """A file that is kept only if it arrives whole."""
        path = self._path(name)
        self._workspace.check_room(size)
        with self._mutex:
            self._check_open()
            if self.files >= MAX_FILES:
                raise WebError(413, f"an import holds at most {MAX_FILES:,} files; split it")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                is_new, file = not path.exists(), path.open("wb")
            except (FileExistsError, IsADirectoryError, NotADirectoryError):
                raise WebError(409, "one name was uploaded both as a file and as a folder") from None
            self._uploads, self.files, self.stage = self._uploads + 1, self.files + is_new, "uploading"
        whole = False
        try:
            with file:
                yield file
            whole = True
        finally:
            with self._mutex:
                self._uploads, self.files = self._uploads - 1, self.files - (not whole)
                if not whole:
                    path.unlink(missing_ok=True)

    def start(self, enroller: Callable[[], Enroller], options: ImportOptions, actor: str) -> None:
        if options.time_zone and options.time_zone not in available_timezones():
            raise WebError(422, "the time zone is not one such as Europe/Madrid or UTC")
        if options.roster is not None and not self._path(options.roster).is_file():
            raise WebError(422, "the roster is not among the uploaded files")
        with self._mutex:
            self._check_open()
            if self._uploads:
                raise WebError(409, "files are still being uploaded")
            self.stage, self.options, self.outcomes, self.total, self.error = "running", options, [], 0, None
            self._thread = threading.Thread(target=self._run, args=(enroller, options, actor), name="import")
            self._thread.start()

    def close(self) -> None:
        """People who are in the gallery by now stay there."""
        self._cancelled.set()
        if self._thread:
            self._thread.join()
        with self._mutex:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _check_open(self) -> None:
        if self.stage in ("running", "done") or self._cancelled.is_set():
            raise WebError(409, f"this import is {'running' if self.stage == 'running' else 'over'}")

    def _path(self, name: str) -> Path:
        parts = PurePosixPath(name.replace("\\", "/")).parts
        fits = 0 < len(parts) <= MAX_DEPTH and all(len(part.encode(errors="replace")) <= 255 for part in parts)
        if (
            not fits
            or parts[0].startswith("/")
            or ".." in parts
            or any(c == "\0" or "\ud800" <= c <= "\udfff" for c in name)
        ):
            raise WebError(422, f"a file's path is relative, with no “..”, and at most {MAX_DEPTH} names of 255 bytes")
        return self._folder.joinpath(*parts)

    def _run(self, enroller: Callable[[], Enroller], options: ImportOptions, actor: str) -> None:
        rules = Rules(update=options.update, allow_removed=options.allow_removed)
        stage: Stage = "failed"
        try:
            applicants = self._read(options)
            self.total = len(applicants)
            for outcome in enroller().enrol_all(applicants, rules, dry_run=options.dry_run, actor=actor):
                self.outcomes.append(reworded(outcome, self._plain))
                if self._cancelled.is_set():
                    return
            if not options.dry_run:
                shutil.rmtree(self._folder)  # photos are kept no longer than they are needed
            stage = "tried" if options.dry_run else "done"
        except (FacelatchError, OSError) as error:
            self.error = self._plain(str(error))
        except Exception:
            log.exception("unexpected error in an import")
            self.error = "an unexpected error; the server's log has the details"
        finally:
            self.touched_at, self.stage = time.monotonic(), stage

    def _read(self, options: ImportOptions) -> list[Applicant]:
        self.ignored_columns = []
        if options.roster is None:
            return read_folders(self._folder, flat=options.flat)
        roster = read_roster(
            self._path(options.roster),
            encoding=options.encoding,
            date_order=options.date_order,
            zone=ZoneInfo(options.time_zone) if options.time_zone else None,
            columns=options.columns,
            confined=True,
        )
        self.ignored_columns = roster.ignored_columns
        return roster.applicants

    def _plain(self, text: str) -> str:
        return without_options(text.replace(f"{self._folder}/", "").replace(str(self._folder), "the upload"))


class Imports:
    """One runs at a time."""

    def __init__(self, workspace: Workspace, enroller: Callable[[], Enroller]) -> None:
        self._workspace, self._enroller = workspace, enroller
        self._imports: dict[str, Import] = {}
        self._mutex = threading.Lock()

    def create(self) -> Import:
        with self._mutex:
            if len(self._imports) >= MAX_IMPORTS:
                finished = next((one for one in self._imports.values() if one.stage == "done"), None)
                if finished is None:
                    raise WebError(429, f"{MAX_IMPORTS} imports are open; finish or discard one", retry_s=60)
                del self._imports[finished.id]
            created = Import(self._workspace)
            self._imports[created.id] = created
        return created

    def all(self) -> list[Import]:
        with self._mutex:
            return list(self._imports.values())

    def find(self, import_id: str) -> Import:
        if (found := self._imports.get(import_id)) is None:
            raise WebError(404, "there is no such import; one is dropped after an idle hour")
        found.touched_at = time.monotonic()
        return found

    def start(self, import_id: str, options: ImportOptions, actor: str) -> Import:
        with self._mutex:
            found = self.find(import_id)
            if any(other.stage == "running" for other in self._imports.values() if other is not found):
                raise WebError(429, "another import is running", retry_s=10)
            found.start(self._enroller, options, actor)
        return found

    def drop(self, dropped: Import) -> None:
        dropped.close()
        with self._mutex:
            self._imports.pop(dropped.id, None)

    def drop_idle(self) -> None:
        for one in self.all():
            if one.stage != "running" and time.monotonic() - one.touched_at > IDLE_S:
                self.drop(one)

    def close(self) -> None:
        for one in self.all():
            self.drop(one)


def reworded(outcome: Outcome, reword: Callable[[str], str] = without_options) -> Outcome:
    photos = tuple(
        replace(photo, source=reword(photo.source), detail=photo.detail and reword(photo.detail))
        for photo in outcome.photos
    )
    detail, warnings = outcome.detail and reword(outcome.detail), tuple(map(reword, outcome.warnings))
    return replace(outcome, source=reword(outcome.source), detail=detail, photos=photos, warnings=warnings)
