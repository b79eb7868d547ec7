"""What the log adds up to: the monthly report, and who has trouble getting in."""

from typing import Annotated, Literal

import msgspec
from fastapi import Path, Query, Response

from edge.terminal.audit import Filter
from edge.terminal.audit.query import LARGEST
from edge.terminal.pictures import RefusalPictures
from edge.terminal.report import monthly_report, second_tries
from edge.terminal.report_formats import as_csv, as_html
from edge.web.errors import WebError
from edge.web.fields import ZoneName
from edge.web.routing import TheServices, attachment, guarded_router, needs, replies_with

MONTH = "^2[0-9]{3}-(0[1-9]|1[0-2])$"

router = guarded_router("reports")


@router.get(
    "/report", openapi_extra=needs("viewer", "bulk"), **replies_with("application/json", "text/csv", "text/html")
)
def report(
    services: TheServices,
    month: Annotated[str | None, Query(pattern=MONTH, description="Such as 2027-01 [this month].")] = None,
    zone: Annotated[ZoneName | None, Query(description="Of its days [the terminal's].")] = None,
    door: str = "",
    form: Annotated[Literal["json", "csv", "html"], Query(alias="format")] = "json",
) -> Response:
    """As from `facelatch report`. The HTML is one page with plots, which prints."""
    made = monthly_report(services.audit, month, zone, door or None)
    if form == "json":
        return Response(msgspec.json.encode(made), media_type="application/json")
    if form == "html":
        return Response(as_html(made), media_type="text/html")
    return Response("".join(as_csv(made)), headers=attachment(f"report-{made.month}.csv"), media_type="text/csv")


@router.get("/report/second-tries", openapi_extra=needs("viewer", "bulk"), **replies_with("application/json"))
def list_second_tries(services: TheServices, days: Annotated[int, Query(ge=1, le=366)] = 30) -> Response:
    """Those who most often needed more than one attempt: `id`, `name`, `entries` and `second_tries`."""
    return Response(msgspec.json.encode(second_tries(services.audit, days)), media_type="application/json")


@router.get("/events/{seq}/picture", openapi_extra=needs("operator"), **replies_with("image/jpeg"))
def refusal_picture(seq: Annotated[int, Path(ge=1, lt=LARGEST)], services: TheServices) -> Response:
    """The face of a refusal, at a door that sets `audit.refusal_picture_days`."""
    for entry in services.audit.page(Filter(), after=seq - 1, before=seq + 1, limit=1):
        name = str(entry.event.details.get("picture"))
        if jpeg := RefusalPictures(services.gallery).read(name, entry.event.person_id):
            return Response(jpeg, media_type="image/jpeg")
    raise WebError(404, "that entry has no picture here; one expires within days, and stays at its door")
