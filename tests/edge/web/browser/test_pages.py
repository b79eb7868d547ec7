"""An administrator's and an auditor's pages, with a terminal's process."""

import csv
import io
import re
import zipfile
from datetime import datetime, timezone

import openpyxl
from msgspec.structs import replace
from playwright.sync_api import expect

from edge.gallery.records import Person, new_id
from edge.terminal.audit import AuditLog
from edge.terminal.events import Event
from tests.edge.web.support import AWKWARD_NAMES, EILEEN, GRACE, PASSWORD, jpeg

MARKUP, FORMULA, _ = AWKWARD_NAMES


def test_the_first_run_leads_to_a_door_that_is_fit_for_use(console, site):
    steps = console.open("").page.get_by_role("listitem")
    expect(steps.locator(".badge")).to_have_text([re.compile("To do|Done")] * 2 + ["To do"] * 3)
    console.look("start")
    steps.filter(has_text="Liveness").get_by_role("link").click()
    console.sees("facelatch-export fetch")

    steps.get_by_role("link", name="Enrol a person").click()
    console.press("Enrol")
    console.marks("name", "Fill this in")
    console.type(name=EILEEN)
    console.choose("photos", portrait=jpeg(EILEEN), sunglasses=jpeg(EILEEN, "sunglasses"))
    console.press("Enrol")
    console.sees("is enrolled, with 1 photo")
    console.look("enrol")

    console.open("start").page.get_by_role("link", name="Make a backup").click()
    console.press("Download a backup")
    console.type(passphrase=PASSWORD, again=PASSWORD + "!")
    console.press("Download")
    console.marks("again", "differ")
    console.type(again=PASSWORD)
    assert zipfile.is_zipfile(io.BytesIO(console.download("Download")))
    console.open("start")
    for title in ("The first person", "A backup"):
        expect(steps.filter(has_text=title)).to_contain_text("Done")


def test_an_auditor_filters_by_what_the_log_shows_and_can_do_nothing_else(browser, site):
    person = site.gallery.add_person(Person(name=MARKUP))
    with AuditLog(site.gallery) as audit:
        for day, hour in ((1, 21), (1, 23), (2, 22), (2, 23)):  # Madrid is an hour ahead
            when = datetime(2020, 3, day, hour, 30, tzinfo=timezone.utc)
            audit.append(Event(type="denied", reason="unknown", door="old door", time=when))
        audit.append(Event(type="granted", reason="match", person_id=person.id, name=person.name))
    site.api.post("/accounts", json={"name": "audit", "password": PASSWORD, "role": "auditor"}).raise_for_status()
    tab = browser.tab(site.url).open("people")
    tab.log_in("audit", "not the password")
    tab.sees("Wrong name or password")
    tab.look("log-in")
    tab.type(password=PASSWORD)
    tab.press("Log in")
    expect(tab.page.get_by_role("navigation").get_by_role("link")).to_have_text(["Audit log", "Accounts"])
    tab.sees(MARKUP)
    tab.look("log")

    def filtered(**values):
        tab.type(**values)
        tab.page.keyboard.press("Enter")
        return tab.rows()

    expect(filtered(reason="Recognised", person="<IMG")).to_have_text([re.compile("Granted")])
    expect(filtered(reason="Not recognised", person="", door="old door")).to_have_count(4)
    shown = [re.compile("2 Mar 2020, 23:30"), re.compile("2 Mar 2020, 00:30")]
    expect(filtered(since="2020-03-02", until="2020-03-02")).to_have_text(shown)
    exported = csv.DictReader(io.StringIO(tab.download("Export CSV").decode("utf-8-sig")))
    assert [row["time"][:13] for row in exported] == ["2020-03-01T23", "2020-03-02T22"]
    expect(filtered(until_time="00:30:00")).to_have_text(shown[1:])
    filtered(until="")
    tab.marks("until", "Give a date")
    tab.press("Verify")
    tab.sees("The log is intact")


def test_the_log_misses_no_entry_while_it_loads_or_is_cut_off(console, site):
    def append(count):
        numbers = range(len(written), len(written) + count)
        written.extend(f"number: {number}" for number in numbers)
        with AuditLog(site.gallery) as audit:
            audit.extend([Event(type="exit", door="busy", details={"number": number}) for number in numbers])

    def append_once_answered(route):
        reply = route.fetch()
        append(1)
        route.fulfill(response=reply)

    page, written = console.page, []
    append(60)
    page.route("**/api/events?*", append_once_answered, times=3)
    console.open("log?door=busy").press("Older entries")
    console.sees("number: 62")
    page.context.set_offline(True)
    append(70)
    console.sees("cannot be reached")
    page.context.set_offline(False)
    expect(console.rows().locator("td:last-child")).to_have_text(written[::-1])


def test_an_import_runs_as_it_was_tried_with_its_list_in_a_subfolder(console, site, tmp_path):
    (folder := tmp_path / "staff" / "lists").mkdir(parents=True)
    with (folder / "staff.csv").open("w", newline="") as file:
        rows = [(MARKUP, "1.jpg", "2099-12-31"), (FORMULA, "2.jpg", ""), (GRACE, "../3.jpg", "")]
        csv.writer(file).writerows([("name", "photo", "valid_until"), *rows])
    (folder / "1.jpg").write_bytes(jpeg(EILEEN))
    (folder.parent / "2.jpg").write_bytes(jpeg(GRACE))
    (folder.parent / "3.jpg").write_bytes(jpeg(GRACE, "mask"))
    console.open("import").field("folder").set_input_files(folder.parent)
    console.look("import")
    console.press("Upload and try")
    console.sees("the face is covered")
    console.page.get_by_text("Options", exact=True).click()
    console.look("import-tried")
    console.field("update").check()
    console.press("Import 2 people")
    console.sees("options have changed since the dry run")
    assert site.gallery.count() == 0
    console.field("update").uncheck()
    console.press("Import 2 people")
    console.sees("Imported")
    console.press("Finish")
    expect(console.rows().get_by_role("link")).to_have_text([MARKUP, FORMULA])
    expect(console.main.locator("img")).to_have_count(0)


def test_a_staff_list_is_followed_after_its_questions_are_answered(console, site, tmp_path):
    with site.gallery.transaction():
        for number in range(4):
            site.gallery.add_person(Person(name=f"Nurse {number}", external_id=str(number), card=f"1/{number + 1}"))
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "name", "card", "Contract ends", "Status"])
    workbook.active.append([0, "Nurse 0", "1/2", None, "Active"])
    workbook.active.append([1, "Nurse 1", "1/1", None, "Furlough"])
    workbook.active.append([2, "Nurse 2", None, datetime(2099, 1, 1), "Active"])
    workbook.save(tmp_path / "staff.xlsx")
    console.open("import").field("files").set_input_files(tmp_path / "staff.xlsx")
    console.field("sync").check()
    console.press("Upload and try")
    console.page.get_by_label("Column “Contract ends”").select_option("valid_until")
    console.press("Try again")
    console.page.get_by_label("Status “Furlough”").select_option("No access")
    console.look("import-questions")
    console.press("Try again")
    expect(console.rows("Nurse 0")).to_contain_text("1/1 → 1/2")
    expect(console.rows("Nurse 3")).to_contain_text("not in the list")
    console.look("import-sync")
    console.press("Import 4 people")
    console.confirm("this would shut out", "Go ahead")
    console.sees("Imported")
    assert [person.name for person in site.gallery.people() if person.suspended] == ["Nurse 1", "Nurse 3"]


def test_many_are_edited_at_once_and_given_hours_by_group(console, site):
    with site.gallery.transaction():
        for name in ("Ana", "Ben", "Cai"):
            site.gallery.add_person(Person(name=name))
    console.open("people")
    for name in ("Ana", "Cai"):
        console.page.get_by_label(f"Select {name}").check()
    console.press("Edit many")
    console.type(add_groups="cleaners")
    console.look("edit-many")
    console.press("Next")
    console.confirm("the access of Ana and Cai", "Change them")
    expect(console.rows("cleaners").get_by_role("link")).to_have_text(["Ana", "Cai"])
    console.open("schedules").press("New schedule")
    console.type(name="cleaning", groups="cleaners")
    console.field("hol").check()
    console.press("Save")
    console.confirm("the hours of Ana and Cai", "Change their hours")
    console.sees("Fri, Hol 08:00-18:00")
    console.press("Add a holiday")
    console.type(name="New Year", day="2099-01-01")
    console.press("Add")
    expect(console.rows("New Year")).to_contain_text("1 Jan 2099")
    console.open("people")
    expect(console.rows("cleaning")).to_have_count(2)


def test_the_report_has_plots_prints_and_is_exported(console, site):
    site.gallery.add_person(Person(name=MARKUP))
    with AuditLog(site.gallery) as audit:
        details = ({"attempt": 1 + (number % 4 == 0), "seconds": number % 3} for number in range(40))
        audit.extend([Event(type="granted", reason="match", door="ward", details=one) for one in details])
    console.open("report").type(door="ward")
    console.page.keyboard.press("Enter")
    sheet = console.page.frame_locator("iframe")
    expect(sheet.locator("main")).to_contain_text(re.compile("Door: ward.*Entries40.*first try75%"))
    expect(sheet.get_by_role("img")).to_have_count(4)
    expect(sheet.get_by_role("cell", name=MARKUP)).to_be_visible()
    expect(sheet.locator("dl")).to_have_css("display", "grid")  # the security policy lets its style through
    console.look("report")
    console.page.evaluate("frames[0].print = () => (window.printed = true); null")
    console.press("Print")
    assert console.page.evaluate("window.printed")
    assert b'"entries","match","",40' in console.download("Export CSV")
    console.open(f"{site.url}/api/report?format=html&door=ward").look("report-alone")


def test_a_learned_look_shows_where_it_came_from_and_is_removed(console, site):
    eileen = site.enrol(EILEEN, jpeg(EILEEN))
    (photo,) = site.gallery.templates_of(eileen)
    expires_at = datetime(2099, 1, 1, 12, tzinfo=timezone.utc)
    site.gallery.add_templates(eileen, [replace(photo, id=new_id(), origin="learned", expires_at=expires_at)])
    console.open(f"person/{eileen}")
    console.rows("Learned at the door, until 1 Jan 2099").get_by_role("button").click()
    console.confirm("no longer compare faces with it", "Remove")
    expect(console.rows()).to_have_text([re.compile("A photo")])
    assert site.gallery.templates_of(eileen) == [photo]


def test_enrolling_somebody_again_overwrites_their_details_only_when_asked(console, site):
    eileen = site.enrol(EILEEN, jpeg(EILEEN), card="1/1")
    console.open("enrol").page.get_by_text("Card, hours and consent").click()
    console.type(name=EILEEN, card="9/9")
    for photo, answer in ((b"not a picture", "Nothing was stored"), (jpeg(EILEEN, quality=70), "another card")):
        console.choose("photos", portrait=photo)
        console.press("Enrol")
        console.sees(answer)
        assert site.gallery.person(eileen).card == "1/1"
    console.field("update").check()
    console.press("Enrol")
    console.sees("1/1 → 9/9")


def test_people_are_found_in_plain_letters_and_by_either_spelling_of_a_card(console, site):
    with site.gallery.transaction():
        site.gallery.add_person(Person(name="Łukasz Sørensen", card="123/45678"))
        for number in range(60):
            site.gallery.add_person(Person(name=f"Filler {number:02}", external_id=f"{number:03}"))
    console.open("people").press("Next")
    console.sees("51 to 61 of 61 people")
    console.look("people")
    for typed in ("lukasz sorensen", "8106606"):
        console.type(q="nobody")
        console.sees("Nobody fits")
        console.type(q=typed)
        expect(console.rows().get_by_role("link")).to_have_text(["Łukasz Sørensen"])


def test_a_late_answer_for_one_photo_is_never_shown_with_the_next(console, site):
    site.enrol(EILEEN, jpeg(EILEEN))
    held = []
    console.open("identify").page.route("**/api/identify?*", lambda route: held.append(route), times=1)
    with console.page.expect_request("**/api/identify?*"):
        console.choose("photo", first=jpeg(EILEEN, "mask"))
    with console.page.expect_event("requestfailed"):
        console.choose("photo", second=jpeg(GRACE))
    console.sees("Not recognised")
    held[0].continue_()
    console.look("identify")
    expect(console.main.locator(".badge")).to_have_text(["Not recognised"])


def test_consent_stays_as_entered_in_any_zone_and_through_edits(browser, site):
    east, west = (browser.tab(site.url, site.session, zone) for zone in ("Pacific/Auckland", "America/Los_Angeles"))
    place = f"person/{site.gallery.add_person(Person(name=EILEEN)).id}"

    def save(tab, **values):
        tab.open(place).page.reload()
        tab.type(**values)
        tab.press("Save")
        tab.sees("Saved")
        tab.page.reload()

    save(east, consent_given="2024-03-01", consent_reference="form 17")
    for edit, day in (({"name": GRACE}, "2024-03-01"), ({"consent_given": "2024-03-02"}, "2024-03-02")):
        save(west, **edit)
        expect(west.field("consent_given")).to_have_value(day)
        expect(west.field("consent_reference")).to_have_value("form 17")


def test_a_form_marks_its_errors_and_keeps_what_was_typed(console, site):
    site.gallery.add_person(Person(name=GRACE, card="1/1"))
    eileen = site.enrol(EILEEN, jpeg(EILEEN))
    console.open(f"person/{eileen}").type(external_id="007")
    for card, words in (("a card", "A card is written"), ("1/1", GRACE)):
        console.type(card=card)
        console.press("Save")
        console.confirm(f"none → {card}", "Save")
        console.marks("card", words)
    console.look("person")

    console.type(card="")
    site.api.patch(f"/people/{eileen}", json={"groups": ["night shift"]})
    console.press("Save")
    console.sees("somebody else has changed this person")
    expect(console.field("groups")).to_have_value("night shift")
    console.page.context.clear_cookies()
    console.sees("Log in")
    console.log_in("admin")
    expect(console.field("external_id")).to_have_value("007")
    console.press("Save")
    console.sees("Saved")
    stored = site.gallery.person(eileen)
    assert (stored.external_id, stored.groups) == ("007", ("night shift",))


def test_a_new_schedule_replaces_none_and_an_edit_names_its_people(console, site):
    site.api.post("/schedules", json={"name": "nights", "zone": "UTC", "windows": ["mon 22:00-06:00"]})
    site.gallery.add_person(Person(name=GRACE, schedule="nights"))
    console.open("schedules").press("New schedule")
    console.type(name="nights")
    console.press("Save")
    console.marks("name", "already")
    console.look("schedule-editor")
    console.confirm("already", "Cancel")
    console.press("Edit nights")
    console.type(end="07:00")
    console.press("Save")
    console.confirm(f"the hours of {GRACE}", "Change their hours")
    console.sees("Mon 22:00-07:00")
    console.look("schedules")


def test_a_demotion_warns_of_lost_tokens_and_a_new_password_lifts_a_lock_out(browser, console, site):
    with site.accounts() as accounts:
        accounts.add("bob", "administrator", PASSWORD, "test")
        accounts.add_token("payroll", "viewer", "web:bob")
    attempts = [site.api.post("/session", json={"name": "bob", "password": "wrong"}).status_code for _ in range(6)]
    assert attempts[-1] == 429
    console.open("accounts").press("Edit bob")
    console.field("role").select_option("viewer")
    console.type(password="short")
    console.press("Save")
    console.marks("password", "Use at least 12 characters")
    console.type(password="a brand new password")
    console.press("Save")
    console.confirm("stop working: payroll", "Change the role")
    expect(console.rows("payroll")).to_have_count(0)
    console.look("accounts")
    bob = browser.tab(site.url).open("people")
    bob.log_in("bob", "a brand new password")
    expect(bob.page.get_by_role("navigation")).not_to_contain_text("Enrol")


def test_every_control_of_every_page_is_reached_by_keyboard(console, site):
    eileen = site.enrol(EILEEN, jpeg(EILEEN))
    page = console.open("people").page
    expect(console.rows(EILEEN)).to_be_visible()
    places = page.get_by_role("navigation").get_by_role("link").evaluate_all("(all) => all.map((a) => a.hash.slice(2))")
    for place in (*places, f"person/{eileen}", "start"):
        console.open(place)
        assert console.controls_out_of_reach() == [], place

    console.open("people").sees(EILEEN)
    page.keyboard.type("/eileen")
    for name in (EILEEN, "Suspend"):
        console.tab_to(name)
        page.keyboard.press("Enter")
    console.tab_to("Reason")
    page.keyboard.type("left\n")
    expect(page.get_by_role("button", name="Reinstate")).to_be_visible()
    assert site.events(reason="person_suspended")[0]["details"]["note"] == "left"
    assert page.evaluate("document.activeElement.closest('main') !== null")
