"""Routes that run the networks: enrolment, identification and 1:1 verification."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Form, Response, UploadFile
from pydantic import BaseModel, Field

from edge.enrolment import Applicant, Outcome, Photo, Rules
from edge.enrolment.video import best_frames
from edge.errors import ConfirmationError
from edge.gallery.editor import Editor
from edge.gallery.records import Person
from edge.recognizer import Match
from edge.vision.pictures import load_picture
from edge.web.accounts import Caller
from edge.web.door_client import DoorCamera
from edge.web.errors import WebError
from edge.web.fields import Body
from edge.web.imports import reworded
from edge.web.live import block_outlines
from edge.web.routes.people import Details
from edge.web.routing import PHOTO_BYTES, Confirm, Problem, TheCaller, TheServices, guarded_router, needs
from edge.web.services import Services

MAX_PHOTOS = 20
ENROLMENT_BYTES = 60_000_000
# The door decides on no face while its camera is in use, nor while the frames are stored and the person steps away.
LONGEST_ENROLMENT_S, STEP_AWAY_S = 30.0, 3.0
_OUTCOMES: dict[int | str, dict[str, Any]] = {
    201: {"model": Outcome, "description": "A new person."},
    422: {"model": Outcome | Problem, "description": "Refused; `reason` and each photo say why."},
}

router = guarded_router("faces")


class Capture(Body):
    photos: list[UploadFile] = Field([], max_length=MAX_PHOTOS)
    camera_seconds: float = Field(0, ge=0, le=15, description="Also take the best frames of the door's camera.")
    allow_occluded: str = Field("", description="The reason to take a partly covered face.")
    allow_lookalike: str = Field("", description="The reason to take a face that matches somebody else's.")
    allow_unlike: str = Field("", description="The reason to take a face unlike the person's other photos.")
    dry_run: bool = False


class Enrolment(Capture, Details):
    name: str
    namesake: bool = Field(False, description="Another person, even if somebody has this name.")
    update: bool | None = Field(None, description="Write the details over an enrolled person's [if a face is given].")


class Face(BaseModel):
    box: list[float] = Field(description="x, y, width, height")
    landmarks: list[list[float]]
    occluded_blocks: list[int]
    outlines: list[list[list[float]]] = Field(description="The corners of each occluded block.")
    candidate: str | None = Field(description="The nearest person, accepted or not.")
    candidate_id: str | None
    score: float | None
    threshold: float | None
    accepted: bool
    reason: str


@dataclass(frozen=True)
class Identification:
    width: int
    height: int
    faces: list[Face]  # largest first


@dataclass(frozen=True)
class Verification:
    accepted: bool
    face: Face | None


@router.post("/people", responses=_OUTCOMES, openapi_extra=needs("operator", "faces", ENROLMENT_BYTES))
def enrol(
    form: Annotated[Enrolment, Form(media_type="multipart/form-data")],
    response: Response,
    services: TheServices,
    caller: TheCaller,
    confirm: Confirm = False,
) -> Outcome:
    """Enrol a person. If somebody has this external id, or this name and face, the faces are added to theirs."""
    edit = form.as_edit()
    draft, details = edit.applied_to(Person(name=form.name)), edit.details()  # a mistake shows before anybody poses
    has_face = bool(form.photos or form.camera_seconds)  # else a mistyped id would give away somebody's record
    rules = replace(_rules(form, confirm), update=has_face if form.update is None else form.update)
    applicant = Applicant(
        draft.name, _photos(form, rules, services, caller), draft.external_id, details, namesake=form.namesake
    )
    return _decide(applicant, rules, form, response, services, caller)


@router.post(
    "/people/{person_id}/templates", responses=_OUTCOMES, openapi_extra=needs("operator", "faces", ENROLMENT_BYTES)
)
def add_templates(
    person_id: str,
    form: Annotated[Capture, Form(media_type="multipart/form-data")],
    response: Response,
    services: TheServices,
    caller: TheCaller,
    confirm: Confirm = False,
) -> Outcome:
    person, rules = Editor(services.gallery).person(person_id), _rules(form, confirm)
    applicant = Applicant(person.name, _photos(form, rules, services, caller), person_id=person.id)
    return _decide(applicant, rules, form, response, services, caller)


@router.post("/identify", openapi_extra=needs("operator", "faces", PHOTO_BYTES))
def identify(photo: UploadFile, services: TheServices) -> Identification:
    """Who is in a picture. It opens no door."""
    with services.recognizer() as recognizer:
        picture = load_picture(photo.file.read())
        faces = [_face(match, services) for match in recognizer.identify(picture)]
    return Identification(picture.shape[1], picture.shape[0], faces)


@router.post("/people/{person_id}/verify", openapi_extra=needs("operator", "faces", PHOTO_BYTES))
def verify(person_id: str, photo: UploadFile, services: TheServices) -> Verification:
    """Whether the largest face is this person's. It opens no door."""
    person = Editor(services.gallery).person(person_id)
    with services.recognizer() as recognizer:
        match = recognizer.verify(photo.file.read(), person.id)
    return Verification(match.accepted, _face(match, services)) if match else Verification(False, None)


def _rules(form: Capture, confirm: bool) -> Rules:
    reasons = (form.allow_occluded, form.allow_lookalike, form.allow_unlike)
    occluded, lookalike, unlike = (reason.strip() or None for reason in reasons)
    # As with `gallery add`: naming one person is deliberate.
    return Rules(
        allow_occluded=occluded,
        allow_lookalike=lookalike,
        allow_unlike=unlike,
        allow_removed=True,
        allow_large=confirm,
    )


def _photos(form: Capture, rules: Rules, services: Services, caller: Caller) -> list[Photo]:
    photos = [Photo(upload.filename or "photo", upload.file.read()) for upload in form.photos]
    if form.camera_seconds:
        services.door.enrolling(form.camera_seconds + LONGEST_ENROLMENT_S, caller.actor)
        try:
            photos += best_frames(services.enroller(), DoorCamera(services.door), rules, seconds=form.camera_seconds)
        finally:
            services.door.enrolling(STEP_AWAY_S, caller.actor)
    if not photos and not (isinstance(form, Enrolment) and form.without_face):
        raise WebError(422, "give at least one photo, or use the door's camera", field="photos")
    return photos


def _decide(
    applicant: Applicant, rules: Rules, form: Capture, response: Response, services: Services, caller: Caller
) -> Outcome:
    outcome = services.enroller().enrol(applicant, rules, dry_run=form.dry_run, actor=caller.actor)
    if outcome.reason == "gallery_full":
        raise ConfirmationError(outcome.detail)
    response.status_code = {"refused": 422, "added": 200 if form.dry_run else 201}.get(outcome.status, 200)
    return reworded(outcome)


def _face(match: Match, services: Services) -> Face:
    record = match.to_json()
    return Face(**record, outlines=block_outlines(record["landmarks"], match.face.pattern, services.bundle))
