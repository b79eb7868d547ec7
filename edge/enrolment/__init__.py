"""Puts people into a gallery: from photos, a video or a camera, one at a time or from folders and staff lists."""

from edge.enrolment.enroller import Enroller, open_enroller
from edge.enrolment.folders import read_folders
from edge.enrolment.records import Applicant, EnrolmentError, Outcome, Photo, PhotoOutcome, Refusal, Rules
from edge.enrolment.staff_list import read_roster

__all__ = [
    "Applicant",
    "Enroller",
    "EnrolmentError",
    "Outcome",
    "Photo",
    "PhotoOutcome",
    "Refusal",
    "Rules",
    "open_enroller",
    "read_folders",
    "read_roster",
]
