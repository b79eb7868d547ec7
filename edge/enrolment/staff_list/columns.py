"""What the columns of a staff list mean, and which of those that nobody has explained may restrict access."""

import re
from collections.abc import Iterable, Mapping

from edge.enrolment.records import EnrolmentError
from edge.enrolment.staff_list import cells
from edge.gallery.directory import fold

IGNORE = "ignore"
# Each field's headings, in lower case and without spaces or punctuation.
HEADINGS = {
    "id": "externalid employeeid employeenumber employeeno empid empno staffid staffnumber staffno personid userid "
    "studentid personnelnumber personnelno payrollnumber payrollno",
    "name": "fullname displayname employeename staffname",
    "first_name": "givenname forename",
    "last_name": "surname familyname",
    "photo": "photos picture pictures image images photofile photopath imagefile imagepath file filename",
    "card": "cardnumber cardno cardid badge badgenumber badgeno badgeid cardhex",
    "facility": "facilitycode sitecode fc",
    "groups": "group accessgroup accessgroups",
    "valid_from": "from start startdate starttime startdatetime hiredate dateofhire firstday activationdate",
    "valid_until": "validto until end enddate endtime enddatetime expiry expirydate expirytime expirydatetime expires "
    "expiration expirationdate expirationtime terminationdate termdate leavingdate leavedate dateleft exitdate lastday "
    "lastworkingday contractend contractenddate deactivationdate",
    "status": "employmentstatus employeestatus staffstatus active isactive enabled",
    "inactive": "disabled terminated suspended blocked leaver",
    "schedule": "",
    "without_face": "",
    "consent": "consentdate consentgiven",
    "consent_reference": "consentref consentform",
    "retain_until": "retention retentiondate deleteafter",
    IGNORE: "",
}
# Of several columns for one of these, the strictest counts. Photos add up.
REPEATABLE = frozenset({"photo", "valid_from", "valid_until", "status", "inactive", IGNORE})

_RESTRICTING = re.compile(
    r"status|activ|aktiv|actif|terminat|expir|valid|gultig|leav|abled|block|suspen|revok|sperr|austritt|consent|access"
    r"|\b(end|ends|until|left|exit|term|banned|barred|locked|denied|allowed|departure|departed|retired|last day|baja)\b"
)
_HARMLESS = re.compile(r"birth|geburt|naissance|nacimiento|marital|reason|\b(dob|born|created|modified|updated)\b")


def known_headings(columns: Mapping[str, str]) -> dict[str, str]:
    """The field of each heading, in its plain form. `columns` gives those that are not among the usual ones."""
    if unknown := set(columns.values()) - HEADINGS.keys():
        raise EnrolmentError(f"there is no field {min(unknown)!r}; choose from {', '.join(HEADINGS)}")
    known = {plain(heading): field for field, others in HEADINGS.items() for heading in (field, *others.split())}
    del known[IGNORE]
    return known | {plain(heading): field for heading, field in columns.items()}


def field_of(heading: str, known: Mapping[str, str]) -> str | None:
    name = plain(heading)
    return known.get(name) or ("photo" if known.get(name.rstrip("0123456789")) == "photo" else None)


def plain(heading: str) -> str:
    """Without case, punctuation, or a hint such as "(optional)"."""
    return re.sub(r"\(.*?\)|[\W_]", "", heading[:200].casefold())


def may_restrict(heading: str, values: Iterable[str]) -> bool:
    """Going by its heading, or by cells that are dates, yes and no, or words such as "terminated"."""
    words = re.sub(r"[\W_]+", " ", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading[:200])))
    given = {value for value in values if not cells.is_blank(value)}
    if not given or _HARMLESS.search(words):
        return False
    flags = all(cells.read_flag(value) is not None for value in given) and given != {"1"}
    marks = (cells.looks_like_date(value) or cells.is_leaver_word(value) for value in given)
    return bool(_RESTRICTING.search(words)) or flags or any(marks)
