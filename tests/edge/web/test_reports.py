import csv
import io
import json
from datetime import datetime, timezone

import numpy as np

from edge.gallery.records import Person
from edge.terminal.events import Event
from edge.terminal.pictures import RefusalPictures
from edge.vision.pictures import load_picture
from tests.edge.web.support import AWKWARD_NAMES

MARKUP, FORMULA, _ = AWKWARD_NAMES


def test_the_report_is_the_command_lines_in_every_form(web, facelatch):
    gallery, late = web.services.gallery, datetime(2020, 2, 29, 23, 30, tzinfo=timezone.utc)
    for name in (MARKUP, FORMULA):
        gallery.add_person(Person(name=name))
    web.services.audit.append(Event(type="denied", reason="unknown", time=late))

    def report(**query):
        return web.admin.get("/api/report", params=query)

    printed = facelatch(
        "report", "--month", "2020-03", "--zone", "Europe/Madrid", "--json", "--gallery", gallery.folder
    )
    assert report(month="2020-03", zone="Europe/Madrid").json() == json.loads(printed.stdout)
    assert [report(month="2020-03", zone=zone).json()["refusals"] for zone in ("Europe/Madrid", "UTC")] == [
        {"unknown": 1},
        {},
    ]
    rows = csv.DictReader(io.StringIO(report(format="csv").content.decode("utf-8-sig")))
    assert [row["name"] for row in rows if row["section"] == "absent_since"] == [MARKUP, f"'{FORMULA}"]
    assert "&lt;img" in (page := report(format="html").text) and "<img" not in page
    for field, value in (("month", "March"), ("month", "2020-13"), ("zone", "Europe"), ("zone", "Mars/Olympus")):
        refused = report(**{field: value})
        assert (refused.status_code, list(refused.json()["fields"])) == (422, [field])


def test_a_refusals_picture_goes_with_its_person(web):
    gallery = web.services.gallery
    person = gallery.add_person(Person(name="Ada"))
    name = RefusalPictures(gallery).keep(np.full((112, 112, 3), 90, np.uint8), person.id, days=1)
    web.services.audit.append(Event(type="denied", reason="expired", person_id=person.id, details={"picture": name}))
    seq = web.events(type="denied")[0]["seq"]
    assert load_picture(web.admin.get(f"/api/events/{seq}/picture").content).shape == (112, 112, 3)
    assert [web.admin.get(f"/api/events/{other}/picture").status_code for other in (seq - 1, seq + 9)] == [404, 404]
    web.admin.delete(f"/api/people/{person.id}")
    assert web.admin.get(f"/api/events/{seq}/picture").status_code == 404
